"""The `clean` section of params.yaml."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from pipeline.config.sections import Fraction, SettingsSection

# Either `false` or `null` turns any filter off.
_FilterSwitch = Annotated[bool, BeforeValidator(lambda value: False if value is None else value)]
_FalseAsNone = BeforeValidator(lambda value: None if value is False else value)


class CleanSettings(SettingsSection):
    lowercase: bool = False
    duplicates: _FilterSwitch = True
    copies: _FilterSwitch = True
    broken_encoding: _FilterSwitch = True
    min_letter_share: Annotated[Fraction | None, _FalseAsNone] = 0.4
    max_word_length: Annotated[Annotated[int, Field(ge=1, le=999)] | None, _FalseAsNone] = 50
    wrong_script: _FilterSwitch = True
    max_length_ratio: Annotated[Annotated[float, Field(gt=1)] | None, _FalseAsNone] = 3.0
    wrong_language: _FilterSwitch = True
    misaligned: _FilterSwitch = True
    check_corpora: _FilterSwitch = True
