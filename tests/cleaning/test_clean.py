"""Normalization and deduplication in the `clean` stage."""

import json
import sys

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cleaning import clean_pairs
from support.corpora import make_toy_pairs

from pipeline.config.languages import Languages
from pipeline.errors import UserError
from pipeline.storage import layout, partitions
from pipeline.text.normalization import Normalizer
from pipeline.tokenization.vocabularies import Vocabularies

EDGE_CASE_TEXT = st.text(
    st.sampled_from("ae \t\u00a0\u0301\u0323\ufeff\u3000\u3099かİΣ\u212b\u1100\u1161\n")
)


@given(st.lists(st.text() | EDGE_CASE_TEXT), st.booleans())
def test_normalize_column_matches_normalize_text(texts, lowercase):
    normalizer = Normalizer(lowercase)
    assert normalizer.normalize_column(pa.array(texts, pa.string())).to_pylist() == list(
        map(normalizer.normalize_text, texts)
    )


def test_normalize_column_matches_normalize_text_for_every_bmp_character():
    texts = [
        f"e{chr(code)}{chr(code)}"
        for code in range(min(0x10000, sys.maxunicode))
        if not 0xD800 <= code < 0xE000
    ]
    assert Normalizer().normalize_column(pa.array(texts)).to_pylist() == list(
        map(Normalizer().normalize_text, texts)
    )


def test_normalization_composes_and_keeps_compatibility_forms():
    assert (
        Normalizer().normalize_text(" e\u0301te\u0301\u00a0 5 m² 好，吗？\t") == "été 5 m² 好，吗？"
    )


def test_reasons_are_assigned_across_partitions(workspace, monkeypatch):
    monkeypatch.setattr(partitions, "MAX_ROWS", 2)
    pairs = [
        ("Summer", "Été"),
        ("a", " "),
        ("Yes", "Oui " * 30),
        ("OK", "D'accord"),
        (" Summer", "E\u0301té"),
    ]
    assert clean_pairs(workspace, pairs) == ["kept", "empty", "length_ratio", "kept", "duplicate"]
    assert workspace.read_table("clean/fates").same_as[4] == "own:1"
    assert clean_pairs(workspace, pairs, duplicates=False, max_length_ratio=None).count("kept") == 4


def test_length_ratio_is_relative_to_corpus_median(workspace):
    long_target_pairs = [(source, " ".join([target] * 4)) for source, target in make_toy_pairs(80)]
    equal_length_pair = (
        "the sides of this pair are equally long",
        "les deux côtés sont de même longueur",
    )
    assert clean_pairs(workspace, [*long_target_pairs, equal_length_pair]) == ["kept"] * 80 + [
        "length_ratio"
    ]


def test_empty_training_set_raises_with_reason_counts(workspace):
    with pytest.raises(UserError, match="No training pairs are left: 2 empty"):
        clean_pairs(workspace, [("a", ""), ("", "b")])


TURKISH = [
    ("The light is on.", "Işık açık."),
    ("Istanbul is big.", "İstanbul büyük."),
    ("The light is on.", "IŞIK AÇIK."),
    ("Good night.", "İyi geceler."),
    ("Good night.", "iyi geceler."),
]


@pytest.mark.parametrize("lowercase", [False, True])
def test_turkish_duplicates_ignore_case(workspace, lowercase):
    workspace.set_params(languages={"target": "tr"})
    expected = ["kept", "kept", "duplicate", "kept", "duplicate"]
    assert clean_pairs(workspace, TURKISH, lowercase=lowercase) == expected


@pytest.mark.parametrize("code", ["tr", "az-Latn", "tur"])
def test_lowercasing_follows_the_language_of_each_side(code):
    normalizer = Normalizer.from_languages(True, Languages(source=code, target="en"))
    assert normalizer.normalize_text("IŞIK İYİ I\u0307") == "ışık iyi i"
    assert normalizer.normalize_text("IT IS", "tgt") == "it is"


def test_vocabularies_store_the_lowercasing_rules(workspace):
    workspace.set_params(languages={"target": "tr"})
    clean_pairs(workspace, TURKISH, lowercase=True)
    assert workspace.read_table("clean/text").iloc[1].tolist() == [
        "istanbul is big.",
        "istanbul büyük.",
    ]
    workspace.run_stages("vocab", start="vocab")
    vocabularies = Vocabularies.load(workspace.root / "data/vocab")
    assert vocabularies.encode_targets(["IŞIK"]) == vocabularies.encode_targets(["ışık"])


def test_fine_tuning_keeps_the_lowercasing_of_a_0_3_0_bundle(workspace):
    workspace.set_params(languages={"target": "tr"})
    clean_pairs(workspace, TURKISH, lowercase=True)
    workspace.write_file(layout.BASE_METADATA, "{}")
    workspace.write_file(layout.BASE / "normalisation.json", json.dumps({"lowercase": True}))
    workspace.run_stages("clean", start="clean")
    assert workspace.read_table("clean/text").tgt[2] == "işik açik."


def test_bidi_controls_are_not_symbols_and_do_not_hide_duplicates(workspace):
    workspace.set_params(languages={"target": "he"})
    pairs = [
        ("Yes.", "\u202b\u200fכן.\u200f\u202c"),
        ("Page %1 of %2", "עמוד \u2068%1\u2069 מתוך \u2068%2\u2069"),
        ("Good morning.", "\u202bבוקר טוב.\u202c"),
        ("Good morning.", "בוקר טוב."),
    ]
    assert clean_pairs(workspace, pairs) == ["kept", "kept", "kept", "duplicate"]


@pytest.mark.parametrize("order", [("zebra", "apple"), ("apple", "zebra")])
def test_duplicate_is_kept_in_first_listed_corpus(workspace, order):
    pairs = {"apple": [("One", "Un"), ("Yes", "Oui")], "zebra": [("Yes", "Oui")]}
    for name in order:
        workspace.add_corpus(pairs[name], name, use="train")
    assert tuple(workspace.params["corpora"]) == order
    workspace.run_stages(until="clean")
    duplicates = workspace.read_table("clean/fates").query("reason == 'duplicate'")
    expected = [order[1], f"{order[0]}:{len(pairs[order[0]])}"]
    assert duplicates[["corpus", "same_as"]].to_numpy().tolist() == [expected]
