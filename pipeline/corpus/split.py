"""Hold out validation and test sentences, and drop the training pairs that would leak them."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.sections import resolve_auto
from pipeline.corpus.reasons import Reason, drop_records
from pipeline.corpus.settings import CorporaSettings, SplitSettings
from pipeline.errors import UserError
from pipeline.storage import partitions
from pipeline.storage.columns import Hashes, Mask, count_values, hash_texts, set_columns, to_mask
from pipeline.storage.heldout import MAX_REFERENCES, HeldOutSet, join_lines, write_held_out_sets
from pipeline.storage.notes import add_note
from pipeline.storage.partitions import format_addresses
from pipeline.storage.workers import map_partitions
from pipeline.text.sentence_keys import (
    EMPTY_KEY,
    compute_sentence_keys,
    compute_source_keys,
    index_held_out,
)

_ROLES = ("test", "valid")
# `auto` holds out the distinct source count over this divisor, up to a size with stable scores.
_AUTO_SIZE_DIVISORS = {"test": 12, "valid": 24}
_MAX_AUTO_SIZES = {"test": 2000, "valid": 1000}
# A token covers at least a byte, so a sampled pair is within the limit on held-out tokens.
_MAX_SAMPLED_BYTES = 4000
# Published validation and test sets share a few sentences. Above this, they are the same set.
_MAX_SHARED_FRACTION = 0.5


@dataclass(frozen=True)
class _PartitionKeys:
    path: Path
    use: str
    source_ids: Hashes  # equal for the references of one sampled sentence
    sentence_keys: Hashes  # shape (2, rows); equal for sentences that count as a leak
    usable_mask: Mask  # the rows that can be held out, or leak
    candidate_mask: Mask  # the rows that `use: split` can hold out
    copy_count: int  # usable rows that are not candidates because the target repeats the source

    def select_held_out_rows(self, role: str, sampled_ids: dict[str, Hashes]) -> Mask:
        if self.use == "split":
            return self.candidate_mask & _is_in(self.source_ids, sampled_ids[role])
        return self.usable_mask & (self.use == role)


def split_corpora(
    corpora: CorporaSettings,
    settings: SplitSettings,
    monolingual: bool,
    ingested_directory: Path,
    records_directory: Path,
    held_out_directory: Path,
) -> dict[str, dict[str, HeldOutSet]]:
    """Write each record's fate and the held-out sets, and return those by role and name.

    `corpora` are read from `ingested_directory`. `monolingual` is true if both sides are in one
    language, where a copy is a valid reference.
    """
    # Name order, as DVC does not rerun a stage when corpora are only reordered.
    files = [
        (ingested_directory / name / file, corpora[name].use)
        for name in sorted(corpora)
        for file in partitions.list_names(ingested_directory / name)
    ]
    parts = map_partitions(partial(_compute_partition_keys, monolingual), files)
    sampled_ids = _sample_sources(parts, settings)
    held_out_parts = [part for part in parts if part.use != "train"] or parts[:1]
    rows_by_partition = map_partitions(partial(_read_held_out_rows, sampled_ids), held_out_parts)
    held_out_rows = {
        role: pa.concat_tables(rows[role] for rows in rows_by_partition) for role in _ROLES
    }
    held_out_sets = {role: _group_references(held_out_rows[role], role, corpora) for role in _ROLES}
    _check_overlap(held_out_rows)

    all_held_out_rows = pa.concat_tables(held_out_rows.values())
    index = index_held_out(all_held_out_rows, format_addresses(all_held_out_rows))
    leak_counts = map_partitions(
        partial(_write_with_fates, sampled_ids, index, records_directory), parts
    )
    _note_leaks(sum(leak_counts, Counter[str]()))
    for role in _ROLES:
        write_held_out_sets(held_out_sets[role], held_out_directory / role)
    return held_out_sets


def _is_in(keys: Hashes, key_set: Hashes) -> Mask:
    """`np.isin` by a hash table, which does not sort `keys`."""
    return to_mask(pc.is_in(keys.ravel(), pa.array(key_set))).reshape(keys.shape)


def _compute_partition_keys(monolingual: bool, file: tuple[Path, str]) -> _PartitionKeys:
    path, use = file
    table = partitions.read_table(path, ["src", "tgt", "reason"])
    usable_mask = to_mask(pc.is_null(table["reason"]))
    source_ids, keys = np.zeros(len(table), np.uint64), np.full((2, len(table)), EMPTY_KEY)
    sides = [
        table[side] if usable_mask.all() else table[side].filter(usable_mask)
        for side in ("src", "tgt")
    ]
    keys[:, usable_mask] = [compute_sentence_keys(texts) for texts in sides]
    candidate_mask = copy_mask = np.zeros_like(usable_mask)
    if use not in _ROLES:
        usable_mask = usable_mask & (keys != EMPTY_KEY).all(0)
    if use == "split":
        source_ids = compute_source_keys(table["src"])
        copy_mask = usable_mask & (keys[0] == keys[1]) & (not monolingual)
        byte_counts = pc.max_element_wise(
            *(pc.binary_length(table[side]) for side in ("src", "tgt"))
        )
        candidate_mask = (
            usable_mask & ~copy_mask & to_mask(pc.less_equal(byte_counts, _MAX_SAMPLED_BYTES))
        )
    return _PartitionKeys(
        path, use, source_ids, keys, usable_mask, candidate_mask, int(copy_mask.sum())
    )


def _sample_sources(parts: list[_PartitionKeys], settings: SplitSettings) -> dict[str, Hashes]:
    """Return the `source_ids` that each role takes from the `use: split` corpora."""
    ids = np.concatenate([part.source_ids[part.candidate_mask] for part in parts])
    keys = np.hstack([part.sentence_keys[:, part.candidate_mask] for part in parts])
    provided_keys = np.hstack(
        [part.sentence_keys[:, part.usable_mask & (part.use in _ROLES)] for part in parts]
    )

    def exclude_overlapping(candidates: Hashes, held_out_keys: Hashes) -> Hashes:
        return candidates[~_is_in(candidates, ids[_is_in(keys, held_out_keys.ravel()).any(0)])]

    candidate_ids = exclude_overlapping(_list_distinct_sources(ids, keys[1]), provided_keys)
    seed = settings.seed.to_bytes(4, "little")
    shuffled_ids = candidate_ids[
        np.argsort(hash_texts(seed + key.to_bytes(8, "little") for key in map(int, candidate_ids)))
    ]
    sampled_ids = {}
    for role, requested in (("test", settings.test), ("valid", settings.valid)):
        is_provided = any(part.use == role for part in parts)
        auto_size = min(
            len(candidate_ids) // _AUTO_SIZE_DIVISORS[role],
            _MAX_AUTO_SIZES[role],
            len(shuffled_ids),
        )
        size = resolve_auto(requested, 0 if is_provided else auto_size)
        if size > len(shuffled_ids):
            raise UserError(
                f"`split.{role}` requests {size:,} sources, but the `use: split` corpora have only "
                f"{len(shuffled_ids):,} that are translated and share no sentence with another "
                "held-out set. Lower it, or set it to auto."
            )
        sampled_ids[role] = shuffled_ids[:size]
        if role == "test":
            # Validation samples from the other end, so that `split.test` barely changes it.
            shuffled_ids = exclude_overlapping(
                shuffled_ids[size:], keys[:, _is_in(ids, shuffled_ids[:size])]
            )[::-1]
    if copy_count := sum(part.copy_count for part in parts):
        add_note(
            "Pairs whose target repeats their source are not sampled for validation or testing: "
            f"{copy_count:,}. They are cleaned like other training pairs."
        )
    return sampled_ids


def _list_distinct_sources(ids: Hashes, target_keys: Hashes) -> Hashes:
    """Return each of `ids` once, except those with over `MAX_REFERENCES` distinct targets."""
    distinct, row_counts = map(np.asarray, pc.value_counts(ids).flatten())
    frequent_mask = _is_in(ids, distinct[row_counts > MAX_REFERENCES])
    pairs = np.unique([ids[frequent_mask], target_keys[frequent_mask]], axis=1)
    frequent, target_counts = np.unique(pairs[0], return_counts=True)
    return np.asarray(distinct[~_is_in(distinct, frequent[target_counts > MAX_REFERENCES])])


def _read_held_out_rows(
    sampled_ids: dict[str, Hashes], part: _PartitionKeys
) -> dict[str, pa.Table]:
    columns = ["corpus", "line", "file", "file_line", "extra_reference", "src", "tgt"]
    rows = set_columns(
        partitions.read_table(part.path, columns),
        source_id=pa.array(part.source_ids),
        src_key=pa.array(part.sentence_keys[0]),
        tgt_key=pa.array(part.sentence_keys[1]),
    )
    return {role: rows.filter(part.select_held_out_rows(role, sampled_ids)) for role in _ROLES}


def _check_overlap(held_out_rows: dict[str, pa.Table]) -> None:
    """Raise UserError if a set mostly repeats the other role's, and note a smaller overlap."""
    keys = {
        role: np.array([held_out_rows[role]["src_key"], held_out_rows[role]["tgt_key"]])
        for role in _ROLES
    }
    for role, other_role in (_ROLES, _ROLES[::-1]):
        other_keys = keys[other_role][keys[other_role] != EMPTY_KEY]
        names = held_out_rows[role]["corpus"]
        row_counts = count_values(names.filter((keys[role] != EMPTY_KEY).any(0)))
        shared_rows = held_out_rows[role].filter(_is_in(keys[role], other_keys).any(0))
        for name, shared_count in count_values(shared_rows["corpus"]).items():
            first_row = (
                shared_rows.filter(pc.equal(shared_rows["corpus"], name)).slice(0, 1).to_pylist()[0]
            )
            overlap = (
                f"{shared_count:,} of the {row_counts[name]:,} records of `corpora.{name}` (`use: "
                f"{role}`) share a source or a target with a `use: {other_role}` corpus. The "
                f"first is {first_row['file']}:{first_row['file_line']}."
            )
            if shared_count > _MAX_SHARED_FRACTION * row_counts[name]:
                raise UserError(
                    f"{overlap} Validation selects the checkpoint, so the test score would be too "
                    "high. Give different files, divide one with `rows`, or remove the `use: "
                    "valid` corpus."
                )
            if role == "test":
                add_note(f"{overlap} Both sets keep them.")


def _write_with_fates(
    sampled_ids: dict[str, Hashes], index: pa.Table, output_directory: Path, part: _PartitionKeys
) -> Counter[str]:
    """Return the number of leaks by the side that leaks, the source first."""
    records = partitions.read_table(part.path)
    fates = pc.if_else(pc.is_null(records["reason"]), "train", "dropped")
    training_mask = part.usable_mask
    for role in _ROLES:
        held_out_mask = part.select_held_out_rows(role, sampled_ids)
        fates = pc.if_else(held_out_mask, role, fates)
        training_mask = training_mask & ~held_out_mask
    records = set_columns(records, fate=fates, same_as=pa.nulls(len(records), pa.string()))
    source_matches, target_matches = (
        pc.index_in(keys, index["key"]) for keys in part.sentence_keys
    )
    match_indices = pc.coalesce(source_matches, target_matches)
    leak_mask = training_mask & to_mask(pc.is_valid(match_indices))
    records = drop_records(
        records, leak_mask, Reason.LEAK, index["address"].take(match_indices.filter(leak_mask))
    )
    partitions.write_table(records, output_directory / part.path.name)
    source_count = int((leak_mask & to_mask(pc.is_valid(source_matches))).sum())
    return Counter(source=source_count, target=int(leak_mask.sum()) - source_count)


def _note_leaks(counts: Counter[str]) -> None:
    if counts.total():
        add_note(
            f"Training pairs dropped as leaks: {counts['source']:,} for a held-out source, and "
            f'{counts["target"]:,} more for a held-out target. Short targets such as "Oui." are '
            "no exception. Case, spacing and punctuation are ignored."
        )


def _group_references(
    held_out_rows: pa.Table, role: str, corpora: CorporaSettings
) -> dict[str, HeldOutSet]:
    held_out_sets: dict[str, HeldOutSet] = {}
    references_by_sentence: dict[object, list[str]] = {}
    for row in held_out_rows.to_pylist():
        source, reference = join_lines(row["src"]), join_lines(row["tgt"])
        is_sampled = corpora[row["corpus"]].use == "split"
        key = row["source_id"] if is_sampled else (row["corpus"], row["file_line"])
        if key not in references_by_sentence or not (is_sampled or row["extra_reference"]):
            references_by_sentence[key] = [reference]
            held_out_set = held_out_sets.setdefault(
                role if is_sampled else row["corpus"], HeldOutSet([], [])
            )
            held_out_set.sources.append(source)
            held_out_set.references.append(references_by_sentence[key])
        elif reference.strip() and not (is_sampled and reference in references_by_sentence[key]):
            references_by_sentence[key].append(reference)
            if len(references_by_sentence[key]) > MAX_REFERENCES:
                raise UserError(
                    f"{row['file']}:{row['file_line']} is reference {MAX_REFERENCES + 1} of one "
                    f"{role} source, and the limit is {MAX_REFERENCES}. Remove some."
                )
    return held_out_sets
