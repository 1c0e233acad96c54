"""Records from a unit that has a text for each of any number of languages, as in TMX."""

from collections.abc import Iterator, Sequence

from pipeline.corpus.formats.base import ReadOptions, Record
from pipeline.corpus.input_files import note_skipped
from pipeline.corpus.language_tags import check_single_variety, select_best_labels
from pipeline.corpus.reasons import Reason


class VariantSelector:
    """Chooses each unit's source and target variants in one file."""

    def __init__(self, name: str, options: ReadOptions) -> None:
        self._name, self._options = name, options
        self._selections: dict[tuple[str, ...], tuple[list[int], list[int]]] = {}
        self._unread_labels: dict[str, None] = {}

    def select_variants(self, line: int, labels: tuple[str, ...]) -> tuple[list[int], list[int]]:
        """The indices in `labels` of the source variants, and of the target variants."""
        if labels not in self._selections:
            location, tags = f"{self._name}:{line}", self._options.tags
            sources, targets = (select_best_labels(labels, tags, side) for side in (0, 1))
            if sources == targets:  # `languages` names one language twice
                sources, targets = sources[:1], targets[1:]
            for side, indices in enumerate((sources, targets)):
                check_single_variety(location, [labels[index] for index in indices], tags)
                if sources and targets:
                    self._options.register_label(location, labels[indices[0]], side)
            selected_labels = {labels[index] for index in sources + targets}
            self._unread_labels |= {label: None for label in labels if label not in selected_labels}
            self._selections[labels] = sources, targets
        return self._selections[labels]

    def create_records(
        self, line: int, labels: tuple[str, ...], texts: Sequence[str]
    ) -> Iterator[Record]:
        sources, targets = (
            [texts[index] for index in side] for side in self.select_variants(line, labels)
        )
        return pair_variants(line, sources, targets, len(labels))

    def note_unread_variants(self) -> None:
        labels = [label or "no stated language" for label in self._unread_labels]
        note_skipped(f"variants of {self._name} in other languages", labels)


def pair_variants(
    line: int, sources: Sequence[str], targets: Sequence[str], variant_count: int
) -> Iterator[Record]:
    """A record for each source with each target. Later targets are further references."""
    if not sources or not targets:
        has_other_language = variant_count > len(sources) + len(targets)
        reason = Reason.OTHER_LANGUAGE if has_other_language else Reason.UNTRANSLATED
        yield Record(line, " ".join(sources), " ".join(targets), reason)
        return
    if len(targets) > 1:
        targets = sorted(targets, key=lambda target: not target.strip())
    for source in sources:
        for offset, target in enumerate(targets):
            yield Record(line, source, target, None, offset)
