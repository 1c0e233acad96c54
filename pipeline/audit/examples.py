"""Records that illustrate the audit's counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow.compute as pc

from pipeline.audit.statistics import Audit
from pipeline.corpus.reasons import Reason
from pipeline.sharding.policy import SIDES
from pipeline.storage import layout, partitions
from pipeline.storage.columns import Integers, to_mask
from pipeline.storage.files import Json, read_json
from pipeline.storage.partitions import has_fate
from pipeline.tokenization.vocabulary import Vocabulary

_RECORD_COLUMNS = ["corpus", "line", "file", "file_line", "src", "tgt"]


@dataclass(frozen=True)
class TruncatedText:
    kept: str
    lost: str


@dataclass(frozen=True)
class TokenLoss:
    record: Json
    tokens_lost: int
    sides: list[TruncatedText]  # a dropped pair is not truncated: its full text is in `kept`


@dataclass(frozen=True)
class CorpusAlignment:
    corpus: str
    threshold: float | None
    scored_count: int
    dropped_count: int
    examples: list[Json]  # records with `alignment` and `is_dropped`, by ascending score


def find_drop_examples(audit: Audit, max_count: int) -> dict[str, list[Json]]:
    """Return the first `max_count` raw records that were dropped for each reason."""
    examples: dict[str, list[Json]] = {reason: [] for reason in Reason}
    for name in partitions.list_names(layout.RECORDS):
        reasons = partitions.read_table(layout.CLEAN / "fates" / name, ["reason"])["reason"]
        missing_counts = {
            reason: max_count - len(examples[reason])
            for reason in pc.unique(reasons).drop_null().to_pylist()
            if len(examples[reason]) < max_count
        }
        if missing_counts:
            records = partitions.read_table(layout.RECORDS / name, _RECORD_COLUMNS)
            for reason, missing_count in missing_counts.items():
                indices = np.flatnonzero(to_mask(pc.equal(reasons, reason)))[:missing_count]
                examples[reason] += records.take(indices).to_pylist()
    outcome = audit.outcome
    for reason, row_mask in (
        (Reason.LEAK, outcome.leaked),
        (Reason.TOO_LONG, outcome.dropped & ~outcome.leaked),
    ):
        indices = np.flatnonzero(row_mask)[: max_count - len(examples[reason])]
        examples[reason] += _read_training_records(audit, indices)
    return {reason: records for reason, records in examples.items() if records}


def summarize_alignment(audit: Audit, max_count: int) -> list[CorpusAlignment]:
    """Summarize the alignment filter per corpus, with `max_count` kept and dropped examples.

    Corpora with no training pairs for the filter to score are omitted.
    """
    thresholds = read_json(layout.CLEAN / "alignment_thresholds.json")
    summaries = []
    for corpus, group in groupby(audit.partition_pair_counts, partitions.get_corpus_name):
        names = list(group)
        if corpus in thresholds or any(audit.partition_pair_counts[name] for name in names):
            summaries.append(_summarize_corpus(corpus, names, thresholds.get(corpus), max_count))
    return summaries


def find_largest_losses(audit: Audit, max_count: int) -> list[TokenLoss]:
    """Return the `max_count` pairs that lose the most tokens to the length policy."""
    outcome = audit.outcome
    tokens_lost = outcome.source.tokens_lost + outcome.target.tokens_lost
    indices = np.flatnonzero(tokens_lost)
    indices = indices[np.argsort(-tokens_lost[indices], kind="stable")[:max_count]]
    return [
        TokenLoss(
            record,
            int(tokens_lost[index]),
            [TruncatedText(record[prefix], "") for prefix in SIDES.values()]
            if outcome.dropped[index]
            else _decode_truncated_sides(audit, int(index)),
        )
        for index, record in zip(indices, _read_training_records(audit, indices), strict=True)
    ]


def _summarize_corpus(
    corpus: str, names: Sequence[str], threshold: float | None, max_count: int
) -> CorpusAlignment:
    """The examples are the highest-scoring dropped pairs and the lowest-scoring kept pairs."""
    scored_count = dropped_count = 0
    candidates: dict[bool, list[tuple[float, str, int, float]]] = {True: [], False: []}
    for name in names:
        fates = partitions.read_table(layout.CLEAN / "fates" / name, ["reason", "alignment"])
        scores = np.asarray(fates["alignment"])
        scored_mask = ~np.isnan(scores)
        dropped_mask = to_mask(pc.equal(fates["reason"], Reason.MISALIGNED.value))
        scored_count += int(scored_mask.sum())
        dropped_count += int(dropped_mask.sum())
        for is_dropped, sort_keys in ((True, -scores), (False, scores)):
            indices = np.flatnonzero(scored_mask & (dropped_mask == is_dropped))
            indices = indices[np.argsort(sort_keys[indices], kind="stable")[:max_count]]
            candidates[is_dropped] += [(sort_keys[i], name, int(i), scores[i]) for i in indices]
    examples = [
        partitions.read_row(layout.RECORDS / name, index, _RECORD_COLUMNS)
        | {"alignment": score, "is_dropped": is_dropped}
        for is_dropped, group in candidates.items()
        for _, name, index, score in sorted(group)[:max_count]
    ]
    examples.sort(key=itemgetter("alignment"))
    return CorpusAlignment(corpus, threshold, scored_count, dropped_count, examples)


def _read_training_records(audit: Audit, indices: Integers) -> list[Json]:
    records = []
    for name, position in map(audit.locate_pair, indices):
        fates = partitions.read_table(layout.CLEAN / "fates" / name, ["fate"])
        row_index = int(np.flatnonzero(has_fate(fates, "train"))[position])
        records.append(partitions.read_row(layout.RECORDS / name, row_index, _RECORD_COLUMNS))
    return records


def _decode_truncated_sides(audit: Audit, index: int) -> list[TruncatedText]:
    name, position = audit.locate_pair(index)
    pairs = partitions.read_table(layout.ENCODED / name, ["fate", "src_ids", "tgt_ids"])
    row_index = np.flatnonzero(has_fate(pairs, "train"))[position]
    texts = []
    for side, outcome in audit.outcome.sides.items():
        kept_count = int(outcome.length[index] - outcome.tokens_lost[index])
        kept_count -= audit.policy.overlong == "cut_keep_eos" and bool(outcome.overlong[index])
        ids = pairs[f"{SIDES[side]}_ids"][row_index].as_py()
        texts.append(_decode_truncated_text(getattr(audit.vocabularies, side), ids, kept_count))
    return texts


def _decode_truncated_text(
    vocabulary: Vocabulary, ids: list[int], kept_count: int
) -> TruncatedText:
    # Truncation may split a multi-byte character.
    kept_text = vocabulary.decode(ids[:kept_count]).rstrip("\ufffd")
    return TruncatedText(kept_text, vocabulary.decode(ids)[len(kept_text) :])
