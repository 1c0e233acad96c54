"""The `model` section of params.yaml."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pipeline.config.sections import Auto, CaseInsensitive, Fraction, PositiveInt, SettingsSection

Width = Annotated[int, Field(ge=2, le=16_384, multiple_of=2)]
Depth = Annotated[int, Field(ge=1, le=64)]
HeadKind = Literal[
    "tied", "linear", "nonlinear", "fused", "copy", "adaptive", "hierarchical", "sampled"
]
APPROXIMATE_HEADS = ("adaptive", "hierarchical", "sampled")


class RnnSettings(SettingsSection):
    cell: Annotated[Literal["gru", "lstm"], CaseInsensitive] = "gru"
    context: Annotated[Literal["initial", "fixed", "attention"], CaseInsensitive] = "attention"
    attention: Annotated[Literal["multiplicative", "additive"], CaseInsensitive] = "multiplicative"
    bidirectional: bool = True
    embedding: Auto | Width = "auto"
    hidden: Auto | Width = "auto"
    layers: Auto | Depth = "auto"
    decoder_hidden: Width | None = None
    decoder_layers: Auto | Depth = "auto"

    @model_validator(mode="after")
    def _check_additive_attention(self) -> Self:
        if self.attention == "additive" and self.context != "attention":
            raise ValueError(
                f"`attention: additive` needs `context: attention`, not {self.context}."
            )
        return self


class TransformerSettings(SettingsSection):
    width: Auto | Width = "auto"
    heads: PositiveInt = 4
    feed_forward: Auto | Width = "auto"
    encoder_layers: Auto | Depth = "auto"
    decoder_layers: Auto | Depth = "auto"

    @model_validator(mode="after")
    def _check_heads_divide_width(self) -> Self:
        if self.width != "auto" and self.width % self.heads:
            raise ValueError(f"make `width` ({self.width}) a multiple of `heads` ({self.heads}).")
        return self


class ModelSettings(SettingsSection):
    kind: Annotated[Literal["rnn", "transformer"], CaseInsensitive] = "rnn"
    head: Annotated[HeadKind, CaseInsensitive] = "tied"
    dropout: Auto | Fraction = "auto"
    rnn: RnnSettings = RnnSettings()
    transformer: TransformerSettings = TransformerSettings()

    @model_validator(mode="after")
    def _check_copy_head(self) -> Self:
        if self.head == "copy" and self.kind == "rnn" and self.rnn.context != "attention":
            raise ValueError(
                "`head: copy` copies the word that attention points at. "
                "Set `rnn.context` to attention, or choose another head."
            )
        return self
