"""The pairloom library. `Translator` loads on first use, so data stages never import torch."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.translation.translator import Translator

__all__ = ["Translator"]


def __getattr__(name: str) -> object:
    if name == "Translator":
        from pipeline.translation.translator import Translator

        return Translator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
