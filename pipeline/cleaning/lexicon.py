"""Word translation probabilities, learned from the corpus by IBM Model 1.

Shape suffixes: B pairs, G words on the given side, P words on the predicted side.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
from numpy.typing import NDArray

from pipeline.cleaning.rules import UNSPACED_SCRIPTS
from pipeline.storage.columns import (
    Column,
    Integers,
    compute_offsets,
    expand_distinct_words,
    hash_texts,
)

Floats = NDArray[np.float32]

# A stem is a word's first _STEM_LETTERS letters, which merges its inflections. In scripts without
# spaces, each character is a word.
_WORD = regex.compile(rf"[{UNSPACED_SCRIPTS}?]|[^\W{UNSPACED_SCRIPTS}]+")
_STEM_LETTERS = 5
_MAX_STEMS, _MAX_WORDS, _MAX_RARE_STEMS = 3000, 48, 12
_EM_ITERATIONS = 5
BATCH_CELL_COUNT = 1 << 18
# The pseudo-count that smooths rare words, and the probability that a word is aligned to none.
_PRIOR_COUNT, _UNALIGNED_PROBABILITY = 2.0, 0.2


def extract_stems(texts: Column) -> pa.ListArray:
    """Return the list of lowercase stems of each of `texts`."""
    flat_stems, lengths = expand_distinct_words(
        pc.utf8_lower(texts), partial(map, _split_stems), pa.string()
    )
    return pa.ListArray.from_arrays(pa.array(compute_offsets(lengths), pa.int32()), flat_stems)


def _split_stems(chunk: str) -> list[str]:
    return [word[:_STEM_LETTERS] for word in _WORD.findall(chunk.replace("？", "?"))]


@dataclass(frozen=True)
class EncodedStems:
    """Each row's distinct vocabulary stems, and hashes of its rare (out-of-vocabulary) stems.

    `ids` (from 1) has shape (rows, `_MAX_WORDS`) and `rare_hashes` (rows, `_MAX_RARE_STEMS`). Both
    are padded with 0.
    """

    ids: NDArray[np.int16]
    lengths: Integers
    vocabulary_size: int  # the maximum id plus 1
    rare_hashes: NDArray[np.uint32]

    @classmethod
    def from_stems(cls, stem_lists: pa.ListArray, vocabulary: pa.Array) -> Self:
        encoded = stem_lists.flatten().dictionary_encode()
        indices, dictionary = np.asarray(encoded.indices), encoded.dictionary
        ids = (np.asarray(pc.index_in(dictionary, vocabulary).fill_null(-1)) + 1)[indices]
        row_indices = np.asarray(pc.list_parent_indices(stem_lists))

        stem_hashes = hash_texts(np.asarray(dictionary.cast(pa.binary()))).astype(np.uint32)
        rare_mask = ids == 0
        rare_hashes = _pad_rows(
            stem_hashes[indices[rare_mask]],
            row_indices[rare_mask],
            len(stem_lists),
            _MAX_RARE_STEMS,
        )

        distinct_keys = np.asarray(pc.unique((row_indices * (_MAX_STEMS + 1) + ids)[~rare_mask]))
        distinct_ids = (distinct_keys % (_MAX_STEMS + 1)).astype(np.int16)
        padded = _pad_rows(
            distinct_ids, distinct_keys // (_MAX_STEMS + 1), len(stem_lists), _MAX_WORDS
        )
        return cls(padded, np.count_nonzero(padded, 1), len(vocabulary) + 1, rare_hashes)

    def take(self, indices: Integers) -> EncodedStems:
        return EncodedStems(
            self.ids[indices],
            self.lengths[indices],
            self.vocabulary_size,
            self.rare_hashes[indices],
        )

    def count_shared_rare_stems(self, other: EncodedStems) -> Floats:
        """For each row, count the rare stems that are also in the same row of `other`."""
        counts = np.zeros(len(self.ids), np.float32)
        row_indices = np.flatnonzero(other.rare_hashes[:, 0])
        for index in range(_MAX_RARE_STEMS):
            column = self.rare_hashes[:, index]
            row_indices = row_indices[column[row_indices] != 0]
            counts[row_indices] += (
                other.rare_hashes[row_indices] == column[row_indices, None]
            ).any(1)
        return counts


def _pad_rows[T: np.generic](
    values: NDArray[T], row_indices: Integers, row_count: int, width: int
) -> NDArray[T]:
    """A matrix of each row's first `width` values, padded with 0. `row_indices` is sorted."""
    starts = compute_offsets(np.bincount(row_indices, minlength=row_count))
    columns = np.arange(len(values)) - starts[row_indices]
    padded, fits_mask = np.zeros((row_count, width), values.dtype), columns < width
    padded[row_indices[fits_mask], columns[fits_mask]] = values[fits_mask]
    return padded


def build_stem_vocabulary(stem_lists: pa.ListArray) -> pa.Array:
    """Return up to `_MAX_STEMS` stems that repeat in `stem_lists`, the most frequent first."""
    counts = pc.value_counts(stem_lists.flatten())
    order = np.argsort(-np.asarray(counts.field("counts")), kind="stable")
    repeated_count = int(np.sum(np.asarray(counts.field("counts")) > 1))
    return counts.field("values").take(order[: min(_MAX_STEMS, repeated_count)])


class Lexicon:
    """P(predicted word | given word), estimated by EM on the pairs of `given` and `predicted`."""

    def __init__(self, given: EncodedStems, predicted: EncodedStems) -> None:
        self._width = predicted.vocabulary_size
        word_counts = np.bincount(predicted.ids.ravel(), minlength=self._width).astype(np.float32)
        word_counts[0] = 0
        unigram_probabilities = np.maximum(word_counts / max(1.0, float(word_counts.sum())), 1e-9)

        # EM runs on the cells that occur in some pair: a small part of the table.
        batches = [cells_BGP for _, cells_BGP in self._iter_batches(given, predicted)]
        cell_indices = np.zeros(given.vocabulary_size * self._width, np.int32)
        for cells_BGP in batches:
            cell_indices[cells_BGP] = 1
        cells = np.flatnonzero(cell_indices)
        cell_indices[cells] = np.arange(len(cells))
        batches = [cell_indices.take(cells_BGP) for cells_BGP in batches]
        given_ids, predicted_ids = np.divmod(cells, self._width)
        padding_mask = predicted_ids == 0

        # A lift is P(predicted word | given word) / P(predicted word).
        lifts = np.ones(len(cells), np.float32)
        for _ in range(_EM_ITERATIONS):
            counts = np.zeros_like(lifts)
            for indices_BGP in batches:
                lifts_BGP = lifts.take(indices_BGP)
                posteriors_BGP = lifts_BGP / (lifts_BGP.sum(1, keepdims=True) + 1)
                np.add.at(counts, indices_BGP.ravel(), posteriors_BGP.ravel())
            counts[padding_mask] = 0
            totals = (
                np.bincount(given_ids, counts, given.vocabulary_size).astype(np.float32)
                + _PRIOR_COUNT
            )
            lifts = (counts / unigram_probabilities[predicted_ids] + _PRIOR_COUNT) / totals[
                given_ids
            ]
            lifts[padding_mask] = 1

        # Padding and unseen words have a lift of 1.
        self._lifts = np.where(word_counts == 0, np.float32(1), _PRIOR_COUNT / totals[:, None])
        self._lifts.ravel()[cells] = lifts

    def compute_log_odds(self, given: EncodedStems, predicted: EncodedStems) -> Floats:
        """Return log(P(predicted | given) / P(predicted)) for each pair, with shape (B,)."""
        log_odds = np.zeros(len(given.lengths), np.float32)
        for row_indices, cells_BGP in self._iter_batches(given, predicted):
            lift_BP = self._lifts.take(cells_BGP).sum(1) / given.lengths[row_indices, None]
            log_odds[row_indices] = np.log(
                _UNALIGNED_PROBABILITY + (1 - _UNALIGNED_PROBABILITY) * lift_BP
            ).sum(1)
        return log_odds

    def _iter_batches(
        self, given: EncodedStems, predicted: EncodedStems
    ) -> Iterator[tuple[Integers, Integers]]:
        """Yield row indices of equal given length, and their table cell indices, as (B, G, P)."""
        order = np.lexsort((predicted.lengths, given.lengths))
        order = order[(given.lengths[order] > 0) & (predicted.lengths[order] > 0)]
        cell_offsets = compute_offsets(given.lengths[order] * predicted.lengths[order])[:-1]
        batch_boundaries = np.diff(cell_offsets // BATCH_CELL_COUNT) | np.diff(given.lengths[order])
        for row_indices in filter(len, np.split(order, np.flatnonzero(batch_boundaries) + 1)):
            given_BG = given.ids[row_indices, : given.lengths[row_indices[0]]].astype(np.int32)
            predicted_BP = predicted.ids[row_indices, : predicted.lengths[row_indices[-1]]]
            yield row_indices, given_BG[..., None] * self._width + predicted_BP[:, None]
