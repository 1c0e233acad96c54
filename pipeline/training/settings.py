"""The `train` section of params.yaml."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pipeline.config.sections import (
    Auto,
    CaseInsensitive,
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Seed,
    SettingsSection,
)

Probability = Annotated[float, Field(ge=0, le=1)]
Reduction = Literal["token", "sentence", "padded"]


class TeacherForcingSettings(SettingsSection):
    schedule: Annotated[
        Literal["constant", "steps", "linear", "inverse_sigmoid"], CaseInsensitive
    ] = "constant"
    ratio: Probability = 1.0
    floor: Probability = 0.5
    step: Annotated[float, Field(gt=0, le=1)] = 0.1
    every: PositiveInt = 5
    hold: NonNegativeInt = 0
    k: Annotated[float, Field(ge=1, allow_inf_nan=False)] = 5.0

    @model_validator(mode="after")
    def _check_schedule_decreases(self) -> Self:
        if self.schedule != "constant" and self.floor >= self.ratio:
            raise ValueError(
                f"a `{self.schedule}` schedule decreases from `ratio` to `floor`. "
                "Lower `floor`, or use `schedule: constant`."
            )
        return self


class TrainSettings(SettingsSection):
    init_from: Annotated[str, Field(min_length=1)] | None = None
    effort: Annotated[Literal["quick", "normal", "thorough"], CaseInsensitive] = "normal"
    epochs: Auto | PositiveInt = "auto"
    max_steps: PositiveInt | None = None
    batch_tokens: Auto | PositiveInt = "auto"
    batch_sentences: PositiveInt | None = None
    optimizer: Annotated[Literal["muon", "adam"], CaseInsensitive] = "muon"
    init: Annotated[Literal["standard", "xavier"], CaseInsensitive] = "standard"
    learning_rate: Auto | PositiveFloat = "auto"
    final_learning_rate: NonNegativeFloat = 0.0
    warmup: Fraction = 0.08
    weight_decay: Auto | NonNegativeFloat = "auto"
    clip_norm: PositiveFloat | None = 1.0
    loss: Annotated[Reduction, CaseInsensitive] = "token"
    label_smoothing: Auto | Fraction = "auto"
    consistency: Auto | NonNegativeFloat = "auto"
    teacher_forcing: TeacherForcingSettings = TeacherForcingSettings()
    validations: PositiveInt = 5
    patience: PositiveInt | None = None
    keep: Annotated[Literal["best", "last"], CaseInsensitive] = "best"
    precision: Annotated[Literal["auto", "fp32"], CaseInsensitive] = "auto"
    accumulate: Annotated[int, Field(ge=1, le=1024)] = 1
    processes: Annotated[int, Field(ge=1, le=1024)] = 1
    seed: Seed = 1

    @model_validator(mode="after")
    def _check_conflicts(self) -> Self:
        if self.batch_sentences and self.batch_tokens != "auto":
            raise ValueError("set `batch_tokens` or `batch_sentences`, not both.")
        if self.learning_rate != "auto" and self.final_learning_rate > self.learning_rate:
            raise ValueError(
                "the learning rate only decays. Lower `final_learning_rate` to `learning_rate`."
            )
        if self.effort != "normal" and (self.epochs != "auto" or self.max_steps):
            raise ValueError(
                "`effort` sets the length of training, and so does `epochs` or `max_steps`. "
                "Set `effort` to normal, or those to auto and null."
            )
        if self.init_from and self.init != "standard":
            raise ValueError("the weights come from `init_from`. Set `init` to standard.")
        if self.patience and self.patience >= self.validations:
            raise ValueError(
                f"`patience` ({self.patience}) can never run out in {self.validations} "
                "`validations`. Raise `validations`."
            )
        return self
