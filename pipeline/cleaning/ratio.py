"""Pairs whose length ratio is far from the median of their corpus.

Shape suffixes: B pairs, S sides.
"""

import numpy as np

from pipeline.cleaning.evidence import select_noise
from pipeline.storage.columns import Integers, Mask

# Added to both lengths, since the ratio of short texts ("OK", "D'accord") is unreliable.
_SUSPECT_SMOOTHING, _CONFIRMED_SMOOTHING = 12, 30
_MIN_PAIRS_FOR_MEDIAN = 50
# The factor between the byte and character ratios above which a script inflates one of them.
_MAX_EQUAL_IMBALANCE = 1.5


def find_length_ratio_outliers(
    byte_lengths_BS: Integers, character_lengths_BS: Integers, kept_mask: Mask, max_ratio: float
) -> Mask:
    """Return the mask of rows in `kept_mask` that exceed `max_ratio` in bytes and in characters.

    Bytes make Chinese comparable with English, and characters do so for Thai, so a row in which
    scripts mix is an outlier in at most one measure. The median of a small corpus is unreliable, so
    there a row must also be an outlier against a ratio of 1.
    """
    indices = np.flatnonzero(kept_mask)
    suspect_mask, confirmed_mask = kept_mask.copy(), kept_mask.copy()
    measures = byte_lengths_BS, character_lengths_BS
    medians = [float(np.median(lengths[indices, 1] / lengths[indices, 0])) for lengths in measures]
    # A measure that a script inflates on one side gets proportionally more smoothing.
    imbalances = np.abs(np.log(medians))
    smoothing_factors = np.maximum(1, np.exp(imbalances - imbalances.min()) / _MAX_EQUAL_IMBALANCE)
    for lengths_BS, median, smoothing_factor in zip(
        measures, medians, smoothing_factors, strict=True
    ):
        expected_ratios = [median]
        if len(indices) < _MIN_PAIRS_FOR_MEDIAN:
            expected_ratios.append(1.0)
        for expected_ratio in expected_ratios:
            for row_mask, smoothing in (
                (suspect_mask, _SUSPECT_SMOOTHING),
                (confirmed_mask, _CONFIRMED_SMOOTHING),
            ):
                row_mask[row_mask] = _exceeds_ratio(
                    lengths_BS[row_mask], expected_ratio, smoothing * smoothing_factor, max_ratio
                )
    return select_noise(suspect_mask, confirmed_mask, len(indices))


def _exceeds_ratio(
    lengths_BS: Integers, expected_ratio: float, smoothing: float, max_ratio: float
) -> Mask:
    # Both lengths in the units of the side that is usually longer.
    scaled_BS = lengths_BS * np.maximum(1, [expected_ratio, 1 / expected_ratio]) + smoothing
    ratios = scaled_BS[:, 1] / scaled_BS[:, 0]
    outlier_mask: Mask = (ratios > max_ratio) | (ratios < 1 / max_ratio)
    return outlier_mask
