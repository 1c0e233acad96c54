"""Hash keys that define when two texts are the same sentence, and held-out leak detection.

Sources and targets are matched alike, so a corpus in the opposite direction leaks too.
"""

import html
import re
import unicodedata
from functools import cache
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.storage.columns import (
    Column,
    Hashes,
    Mask,
    combine_chunks,
    hash_texts,
    match_regex,
    to_mask,
)

EMPTY_KEY = hash_texts([b""])[0]
_SPACING_CATEGORIES = ("Zs", "Zl", "Zp", "Cc", "Cf")
# Not punctuation to Unicode, but typed for it: apostrophes, the wave dash, and the danda. Also
# subword markers, the Arabic tatweel and emoji presentation selectors, which are not spelling.
_PUNCTUATION_SUBSTITUTES = "`\xb4\u02b9\u02bb\u02bc\u02bd\ua78c~|\u2581\uffed\u0640\ufe0e\ufe0f"
# How the Moses tokenizer writes punctuation.
_MOSES_ESCAPE = re.compile(r"&(?:apos|quot|amp|lt|gt|#91|#93|#124);")
_BLOCK_ROWS = 4096  # so that a block's code points stay in the CPU cache
_SEPARATOR, _DELETED = "\0", 0xFFFFFFFF


def compute_source_keys(texts: Column) -> Hashes:
    """A hash of each text in NFKC, case-folded, without white space or format characters."""
    return _hash_folded(combine_chunks(texts), keep_punctuation=True)


def compute_sentence_keys(texts: Column) -> Hashes:
    """As `compute_source_keys`, and without punctuation, unless a text has nothing else.

    A blank text gets `EMPTY_KEY`. Bundles store these hashes, so the definition must not change.
    """
    array = combine_chunks(texts)
    keys = _hash_folded(array, keep_punctuation=False)
    empty_mask = keys == EMPTY_KEY
    keys[empty_mask] = compute_source_keys(array.filter(empty_mask))
    return keys


def has_text(texts: Column) -> Mask:
    """Return a mask of the `texts` with more than white space, control and format characters."""
    return match_regex(texts, r"[^\p{Z}\p{Cc}\p{Cf}]")


def _hash_folded(texts: pa.Array, keep_punctuation: bool) -> Hashes:
    texts = pc.replace_substring(texts.fill_null(""), _SEPARATOR, "")
    blocks = (texts.slice(start, _BLOCK_ROWS) for start in range(0, len(texts), _BLOCK_ROWS))
    return hash_texts(chain.from_iterable(_fold_block(block, keep_punctuation) for block in blocks))


def _fold_block(texts: pa.Array, keep_punctuation: bool) -> list[bytes]:
    """Apply `_fold_character` to all `texts` at once, through a lookup table of code points."""
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), _SEPARATOR)[0].as_py()
    if not keep_punctuation:
        joined = _MOSES_ESCAPE.sub(lambda match: html.unescape(match[0]), joined)
    code_points = np.frombuffer(joined.encode("utf-32-le"), "<u4").astype(np.intp)
    present_mask = np.zeros(code_points.max(initial=0) + 1, bool)
    present_mask[code_points] = True
    table, expansions = np.zeros(len(present_mask), "<u4"), {}
    for code_point in np.flatnonzero(present_mask).tolist():
        replacement = _fold_character(character := chr(code_point), keep_punctuation)
        if len(replacement) > 1:
            expansions[character], replacement = replacement, character
        table[code_point] = ord(replacement) if replacement else _DELETED
    mapped = table.take(code_points)
    folded = mapped.compress(mapped != _DELETED).tobytes().decode("utf-32-le")
    for character, replacement in expansions.items():
        folded = folded.replace(character, replacement)
    # Turkish pairs i with dotted I, which folds to i and a combining dot.
    folded = unicodedata.normalize("NFC", folded).replace("i\u0307", "i")
    return folded.encode().split(_SEPARATOR.encode())


@cache
def _fold_character(character: str, keep_punctuation: bool) -> str:
    def is_kept(candidate: str) -> bool:
        category = unicodedata.category(candidate)
        is_punctuation = category[0] == "P" or candidate in _PUNCTUATION_SUBSTITUTES
        return category not in _SPACING_CATEGORIES and (keep_punctuation or not is_punctuation)

    if character == _SEPARATOR:
        return character
    folded = unicodedata.normalize("NFKC", character).casefold() if is_kept(character) else ""
    return "".join(filter(is_kept, folded)).replace("\u0131", "i")  # Turkish: dotless i with I


def index_held_out(text: pa.Table, addresses: Column) -> pa.Table:
    """Return the `key` of each `src` and `tgt` in `text`, with the `address` of its record."""
    keys = np.concatenate([compute_sentence_keys(text[side]) for side in ("src", "tgt")])
    index = pa.table({"key": keys, "address": pa.concat_arrays([combine_chunks(addresses)] * 2)})
    return index.filter(keys != EMPTY_KEY)


def find_part_leaks(index: pa.Table, sources: pa.ListArray, targets: pa.ListArray) -> Column:
    """Return, for each pair of lists of sentences, a held-out record that shares one, or null."""
    match_by_row = np.full(len(sources), -1)
    for parts in (targets, sources):
        match_indices = pc.index_in(compute_sentence_keys(parts.flatten()), index["key"])
        match_mask = to_mask(pc.is_valid(match_indices))
        row_indices = np.asarray(pc.list_parent_indices(parts))[match_mask]
        match_by_row[row_indices] = np.asarray(match_indices.filter(match_mask))
    return index["address"].take(pa.array(match_by_row, mask=match_by_row < 0))
