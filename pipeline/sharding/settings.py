"""The `lengths` and `shards` sections of params.yaml."""

from typing import Annotated, Literal

from pydantic import Field

from pipeline.config.sections import Auto, CaseInsensitive, SettingsSection

# The minimum fits one token and EOS.
Limit = Annotated[int, Field(ge=2, lt=2**31)]


class LengthSettings(SettingsSection):
    max_source: Auto | Limit | None = "auto"
    max_target: Auto | Limit | None = "auto"
    overlong: Annotated[Literal["drop", "cut", "cut_keep_eos", "split"], CaseInsensitive] = "drop"


class ShardSettings(SettingsSection):
    buckets: Auto | Annotated[int, Field(ge=1, le=64)] = "auto"
