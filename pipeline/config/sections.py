"""What every section of params.yaml shares: strictness, `auto`, and value types."""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

# For enumerated values, so that `GRU` is accepted as `gru`.
CaseInsensitive = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

Auto = Annotated[Literal["auto"], CaseInsensitive]
NonNegativeInt = Annotated[int, Field(ge=0)]
PositiveInt = Annotated[int, Field(gt=0)]
PositiveFloat = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegativeFloat = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class SettingsSection(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _replace_null_section(cls, values: object) -> object:
        return {} if values is None else values


def resolve_auto[T](value: T | Literal["auto"], auto_value: T) -> T:
    """Return `auto_value` if `value` is `auto`, and otherwise `value`."""
    return auto_value if value == "auto" else value


def _validate_entry_name(name: object) -> object:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name)):
        raise ValueError("rename it: start with a letter, and use only letters, digits, _ and -.")
    return name


EntryName = Annotated[str, BeforeValidator(_validate_entry_name)]
