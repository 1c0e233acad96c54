"""Per-sentence metrics: repetition loops, preserved spans, and D2L's sentence BLEU."""

import math
import re
from collections import Counter
from collections.abc import Sequence

_REPETITION_PATTERN = re.compile(r"(.{2,80}?)\1{2,}")
_SPAN_PATTERN = re.compile(
    r"(?P<placeholders>%\d+(?:\$[a-z])?|%(?:\(\w+\))?[sdif]|\$?\{\{?\s*[\w.]*\s*\}\}?)"
    r"|(?P<tags></?[A-Za-z][^<>]{0,200}>)"
    r"|(?P<numbers>\d+)"
)


def has_repetition_loop(output: str, references: Sequence[str]) -> bool:
    """Whether `output` has a substring three times in a row, and none of `references` does."""

    def has_repetition(text: str) -> bool:
        return any(
            any(map(str.isalpha, match[1])) for match in _REPETITION_PATTERN.finditer(f"{text} ")
        )

    return has_repetition(output) and not any(map(has_repetition, references))


def count_preserved_spans(
    sources: Sequence[str], outputs: Sequence[str]
) -> dict[str, tuple[int, int]]:
    """Return (preserved in `outputs`, total in `sources`) for placeholders, tags and numbers."""

    def count_spans(text: str) -> Counter[tuple[str, str]]:
        return Counter((str(match.lastgroup), match[0]) for match in _SPAN_PATTERN.finditer(text))

    preserved: Counter[str] = Counter()
    total: Counter[str] = Counter()
    for source, output in zip(sources, outputs, strict=True):
        source_spans = count_spans(source)
        total.update(kind for kind, _ in source_spans.elements())
        preserved.update(kind for kind, _ in (source_spans & count_spans(output)).elements())
    return {
        kind: (preserved[kind], total[kind]) for kind in _SPAN_PATTERN.groupindex if total[kind]
    }


def compute_d2l_bleu(prediction: str, reference: str, max_order: int) -> float:
    """Return the sentence BLEU of Dive into Deep Learning, from 0 to 1.

    Tokens are separated by spaces, and `max_order` is the longest n-gram.
    """
    predicted, expected = prediction.split(), reference.split()
    if len(predicted) < max_order:
        return 0.0
    score = math.exp(min(0, 1 - len(expected) / len(predicted)))
    for n in range(1, max_order + 1):
        ngrams = _count_ngrams(predicted, n)
        score *= ((ngrams & _count_ngrams(expected, n)).total() / ngrams.total()) ** 0.5**n
    return score


def _count_ngrams(tokens: list[str], n: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(tokens[start : start + n]) for start in range(len(tokens) - n + 1))
