"""The hypotheses and references of a test set as they are scored, and their text files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pipeline.metrics.scorer import normalize_for_scoring
from pipeline.storage.files import write_text
from pipeline.text.normalization import has_dotless_i, lowercase_text

# sacreBLEU warns from 100 lines that end in " .". Half of a smaller set counts too.
_MIN_TOKENIZED_LINES = 100


@dataclass(frozen=True)
class ScoredText:
    """Hypotheses and references after `normalize_for_scoring`."""

    hypotheses: list[str]
    references: list[list[str]]  # for each hypothesis

    @classmethod
    def from_outputs(
        cls,
        outputs: Iterable[str],
        references: Iterable[Sequence[str]],
        language: str,
        lowercase: bool,
    ) -> Self:
        """Normalize `outputs` and `references`.

        `lowercase` follows the casing rules of `language`, which sacreBLEU's option ignores.
        """
        dotless_i = has_dotless_i(language)

        def prepare_text(text: str) -> str:
            return normalize_for_scoring(lowercase_text(text, dotless_i) if lowercase else text)

        return cls(
            list(map(prepare_text, outputs)),
            [list(map(prepare_text, texts)) for texts in references],
        )

    def list_tokenized_sides(self) -> list[str]:
        """Return which of "outputs" and "references" look tokenized."""
        sides = {"outputs": self.hypotheses, "references": [texts[0] for texts in self.references]}
        threshold = min(_MIN_TOKENIZED_LINES, len(self.hypotheses) / 2)
        return [
            side
            for side, lines in sides.items()
            if sum(line.endswith(" .") for line in lines) >= threshold
        ]

    def write_files(self, output_directory: Path, name: str) -> None:
        """Write NAME.txt and NAME.refN.txt. A missing reference repeats the first."""
        write_lines(output_directory / f"{name}.txt", self.hypotheses)
        for index in range(max(map(len, self.references))):
            stream = (texts[index if index < len(texts) else 0] for texts in self.references)
            write_lines(output_directory / f"{name}.ref{index + 1}.txt", stream)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    write_text(path, "".join(f"{line}\n" for line in lines))
