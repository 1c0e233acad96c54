"""The `decode` section of params.yaml."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pipeline.config.sections import (
    CaseInsensitive,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Seed,
    SettingsSection,
)

HypothesisCount = Annotated[int, Field(ge=1, le=256)]


class DecodeSettings(SettingsSection):
    search: Annotated[Literal["beam", "sample"], CaseInsensitive] = "beam"
    beam: HypothesisCount = 4
    length_penalty: Annotated[NonNegativeFloat, Field(le=10)] = 1.0
    n_best: HypothesisCount = 1
    temperature: PositiveFloat = 1.0
    top_k: PositiveInt | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    seed: Seed = 1
    no_repeat_ngram: PositiveInt | None = None
    max_length: Annotated[PositiveInt, Field(lt=2**31)] | None = None

    @model_validator(mode="after")
    def _check_beam_settings(self) -> Self:
        if self.search == "beam":
            if self.n_best > self.beam:
                raise ValueError(
                    f"a beam of {self.beam} cannot give {self.n_best} best. Raise `beam`."
                )
            if (self.temperature, self.top_k, self.top_p) != (1, None, 1):
                raise ValueError("`temperature`, `top_k` and `top_p` need `search: sample`.")
        return self
