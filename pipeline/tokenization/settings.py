"""The `vocab` section of params.yaml."""

from typing import Annotated, Literal

from pydantic import Field

from pipeline.config.sections import Auto, CaseInsensitive, PositiveInt, SettingsSection


class WordSettings(SettingsSection):
    min_frequency: PositiveInt = 2
    split_punctuation: bool = False
    segmenter: Annotated[Literal["auto", "spaces"], CaseInsensitive] = "auto"


class VocabSettings(SettingsSection):
    kind: Annotated[Literal["bpe", "unigram", "word", "char"], CaseInsensitive] = "bpe"
    size: Auto | Annotated[int, Field(ge=8, le=1_000_000)] = "auto"
    shared: bool = True
    word: WordSettings = WordSettings()
