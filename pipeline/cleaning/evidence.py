"""The two levels of evidence at which a filter flags a row, and when each level is dropped.

Clean corpora contain suspect rows, such as abbreviations and loanwords, but almost no confirmed
ones. The number of confirmed rows therefore shows whether the suspects of a corpus are noise.
"""

import numpy as np
import regex
from numpy.typing import NDArray

from pipeline.storage.columns import Mask

EvidenceLevels = NDArray[np.int8]
# MATCH: the declared script or language. SUSPECT and above: another, with increasing evidence.
UNKNOWN, MATCH, SUSPECT, CONFIRMED = range(4)

_MIN_CONFIRMED_COUNT = 3
_MIN_CONFIRMED_SHARE_OF_ROWS, _MIN_CONFIRMED_SHARE_OF_SUSPECTS = 0.003, 0.1
_LETTER_RUN = regex.compile(r"[\pL\pM]+")
# Letters, with at most punctuation around them: not an identifier, option, path or placeholder.
_PLAIN_WORD = regex.compile(r"""(?<![^ "'’«“„(¿¡])[\pL\pM]+(?![\pL\pM]|[_=/\d]|\.\pL)""")


def has_noise(suspect_count: int, confirmed_count: int, row_count: int) -> bool:
    """Whether enough of the suspects among `row_count` rows are confirmed to drop them all."""
    return confirmed_count >= max(
        _MIN_CONFIRMED_COUNT,
        _MIN_CONFIRMED_SHARE_OF_ROWS * row_count,
        _MIN_CONFIRMED_SHARE_OF_SUSPECTS * suspect_count,
    )


def select_noise(suspect_mask: Mask, confirmed_mask: Mask, row_count: int) -> Mask:
    """Return the mask of rows to drop. `confirmed_mask` is a subset of `suspect_mask`."""
    is_noisy = has_noise(int(suspect_mask.sum()), int(confirmed_mask.sum()), row_count)
    return suspect_mask if is_noisy else confirmed_mask


def find_unshared_words(text: str, other_side: str) -> list[str]:
    """Return the plain words of `text` that `other_side` lacks. Translators copy names and code."""
    shared_words = set(_LETTER_RUN.findall(other_side.lower()))
    return [word for word in _PLAIN_WORD.findall(text) if word.lower() not in shared_words]


def count_common_words(words: list[str]) -> int:
    """Count the `words` that are neither capitalized, as names are, nor single letters."""
    return sum(len(word) > 1 and not word[0].isupper() for word in words)
