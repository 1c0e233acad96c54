"""The `evaluate` section of params.yaml."""

from typing import Annotated, Literal

from pydantic import Field

from pipeline.config.sections import CaseInsensitive, SettingsSection

Tokenizer = Literal["auto", "13a", "intl", "zh", "ja-mecab", "ko-mecab", "char", "none"]


class EvaluateSettings(SettingsSection):
    lowercase: bool = False
    tokenize: Annotated[Tokenizer, CaseInsensitive] = "auto"
    ter: bool = False
    d2l_order: Annotated[int, Field(ge=1, le=4)] = 2
