"""Vectorized column operations match their per-row reference implementations."""

import re
import unicodedata

import pyarrow as pa
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from pipeline.storage.columns import contains_characters, count_spaces, remove_spaces
from pipeline.text.sentence_keys import compute_sentence_keys, compute_source_keys

TEXTS = st.lists(st.text("aZ~ \t\x1fßé\u00a0\u200b猫Ａ", max_size=40), max_size=12)


@given(TEXTS, st.integers(0, 3))
def test_count_and_remove_spaces_match_str_methods_on_slice(texts, offset):
    column, texts = pa.array(texts, pa.string())[offset:], texts[offset:]
    assert count_spaces(column).tolist() == [text.count(" ") for text in texts]
    assert remove_spaces(column).to_pylist() == [text.replace(" ", "") for text in texts]


@given(TEXTS)
def test_source_keys_match_the_definition_for_one_text(texts):
    def compute_key(text):
        folded = unicodedata.normalize("NFKC", text.replace("\u200b", "")).casefold()
        return xxhash.xxh3_64_intdigest("".join(folded.split()).encode())

    assert compute_source_keys(pa.array(texts, pa.string())).tolist() == list(
        map(compute_key, texts)
    )


@given(TEXTS, st.integers(0, 3))
def test_contains_characters_matches_substring_search(texts, offset):
    characters = "\u200b\u200eß"
    expected = [not set(characters).isdisjoint(text) for text in texts[offset:]]
    assert (
        contains_characters(pa.array(texts, pa.string())[offset:], characters).tolist() == expected
    )


@given(st.lists(st.text("aE~ .\0…ßẞé\u0301\u200b’कि्\u1100\u1161ﬁＡ+", max_size=12), max_size=12))
def test_sentence_keys_match_the_definition_for_one_text(texts):
    def compute_key(text):
        text = "".join(text.replace("\0", "").replace("\u200b", "").split())
        text = re.sub("[.…’~]", "", text) or text
        folded = unicodedata.normalize("NFC", unicodedata.normalize("NFKD", text).casefold())
        return xxhash.xxh3_64_intdigest(folded.encode())

    actual = compute_sentence_keys(pa.array(texts, pa.string())[1:])
    assert actual.tolist() == list(map(compute_key, texts[1:]))
