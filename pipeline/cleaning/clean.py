"""Normalize every record, and drop the training pairs that a filter rejects.

Writes `text/` (normalized sides) and `fates/`, both row-aligned with the records. Text is loaded
one partition at a time; only `RowFeatures` are held in memory for all rows.
"""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.cleaning.alignment import score_alignment
from pipeline.cleaning.corpus_checks import check_corpus
from pipeline.cleaning.features import KEPT, REASON_CODES, RowFeatures, assign_reason
from pipeline.cleaning.lexicon import Floats
from pipeline.cleaning.per_corpus import apply_alignment_filter, apply_corpus_filters
from pipeline.cleaning.settings import CleanSettings
from pipeline.config.languages import Languages
from pipeline.corpus.reasons import Reason
from pipeline.errors import UserError
from pipeline.storage import partitions
from pipeline.storage.columns import Hashes, Integers, Mask, replace_rows, set_columns
from pipeline.storage.files import write_json
from pipeline.storage.partitions import count_outcomes, format_addresses, has_fate
from pipeline.storage.workers import map_partitions
from pipeline.text.normalization import Normalizer


@dataclass(frozen=True)
class _PartitionResult:
    partition: str
    codes: Integers
    scores: Floats
    originals: pa.Table  # the record that each duplicate repeats


def clean_corpora(
    settings: CleanSettings,
    languages: Languages,
    normalizer: Normalizer,
    corpus_order: list[str],
    records_directory: Path,
    output_directory: Path,
) -> Counter[str]:
    """Clean the partitions in `records_directory`, and return the row count by fate or reason.

    Of duplicates in several corpora, the row whose corpus is first in `corpus_order` is kept.
    """
    names = sorted(
        partitions.list_names(records_directory),
        key=lambda name: corpus_order.index(partitions.get_corpus_name(name)),
    )
    normalizer.save(output_directory)

    partition_features = map_partitions(
        partial(
            _extract_features, settings, languages, normalizer, records_directory, output_directory
        ),
        names,
    )
    partition_slices = partitions.compute_slices(
        {name: len(part.codes) for name, part in zip(names, partition_features, strict=True)}
    )
    features = RowFeatures.concatenate(partition_features)
    corpus_slices = _compute_corpus_slices(partition_slices)
    del partition_features
    codes = features.codes
    for corpus, rows in corpus_slices.items():
        apply_corpus_filters(corpus, features.slice_rows(rows), settings, languages)
    first_indices = _find_first_occurrences(
        features.pair_hashes, (codes == KEPT) & settings.duplicates
    )
    assign_reason(codes, first_indices != np.arange(len(first_indices)), Reason.DUPLICATE)

    text_slices = {
        output_directory / "text" / name: rows for name, rows in partition_slices.items()
    }
    scores, negative_scores = score_alignment(text_slices, (codes == KEPT) & settings.misaligned)
    thresholds = {}
    for corpus, rows in corpus_slices.items():
        if settings.misaligned:
            threshold = apply_alignment_filter(
                corpus, features.slice_rows(rows), scores[rows], negative_scores[rows], settings
            )
            if not np.isnan(scores[rows]).all():
                thresholds[corpus] = threshold
    write_json(output_directory / "alignment_thresholds.json", thresholds)

    addresses = pa.concat_tables(
        partitions.read_table(records_directory / name, ["corpus", "line"]) for name in names
    )
    results = []
    for name, rows in partition_slices.items():
        original_indices = first_indices[rows][codes[rows] == REASON_CODES[Reason.DUPLICATE]]
        results.append(
            _PartitionResult(name, codes[rows], scores[rows], addresses.take(original_indices))
        )
    counts = sum(
        map_partitions(partial(_write_fates, records_directory, output_directory), results),
        Counter[str](),
    )
    if not counts["train"]:
        raise UserError(
            "No training pairs are left: "
            + ", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common())
            + ". Check `corpora` and its `columns`, lower the `split` sizes, or relax `clean`."
        )
    return counts


def _extract_features(
    settings: CleanSettings,
    languages: Languages,
    normalizer: Normalizer,
    records_directory: Path,
    output_directory: Path,
    name: str,
) -> RowFeatures:
    """Write the normalized text of the partition `name`, and return its features."""
    table = partitions.read_table(records_directory / name)
    text = pa.table(
        {side: normalizer.normalize_column(table[side], side) for side in ("src", "tgt")}
    )
    partitions.write_table(text, output_directory / "text" / name)
    if settings.check_corpora:
        check_corpus(table, text, languages)
    return RowFeatures.from_text(text, has_fate(table, "train"), settings, languages)


def _write_fates(
    records_directory: Path, output_directory: Path, result: _PartitionResult
) -> Counter[str]:
    name, codes, scores = result.partition, result.codes, result.scores
    fates = partitions.read_table(
        records_directory / name, ["corpus", "line", "fate", "reason", "same_as"]
    )
    duplicate_mask = codes == REASON_CODES[Reason.DUPLICATE]
    fates = set_columns(
        fates,
        fate=pc.if_else(codes > KEPT, "dropped", fates["fate"]),
        reason=pc.coalesce(fates["reason"], pa.array([None, *Reason]).take(codes.clip(KEPT))),
        same_as=replace_rows(fates["same_as"], duplicate_mask, format_addresses(result.originals)),
        alignment=pa.array(scores, mask=np.isnan(scores)),
    )
    partitions.write_table(fates, output_directory / "fates" / name)
    return count_outcomes(fates)


def _compute_corpus_slices(partition_slices: dict[str, slice]) -> dict[str, slice]:
    corpus_slices: dict[str, slice] = {}
    for name, rows in partition_slices.items():
        corpus = partitions.get_corpus_name(name)
        corpus_slices[corpus] = slice(corpus_slices.get(corpus, rows).start, rows.stop)
    return corpus_slices


def _find_first_occurrences(pair_hashes: Hashes, kept_mask: Mask) -> Integers:
    """For each row, the index of the first kept row with its hash, or its index if not kept."""
    kept_indices = np.flatnonzero(kept_mask)
    # Arrow assigns ids in order of appearance, so the running maximum rises at first occurrences.
    group_ids = np.asarray(pc.dictionary_encode(pair_hashes[kept_indices]).indices)
    group_starts = np.flatnonzero(np.diff(np.maximum.accumulate(group_ids), prepend=-1))
    first_indices = np.arange(len(kept_mask))
    first_indices[kept_indices] = kept_indices[group_starts[group_ids]]
    return first_indices
