"""Spellings of one sentence that other tools produce."""

import pyarrow as pa
import pytest

from pipeline.text.sentence_keys import compute_sentence_keys


@pytest.mark.parametrize(
    "texts",
    [
        ('Don\'t say "R&D".', "don &apos;t say &quot; R &amp; D &quot; ."),
        ("Der Laden öffnet.", "Der La\uffed den öffnet \uffed."),
        ("k'ak'", "k\ua78cak\u02bd"),
        ("\u0645\u0631\u062d\u0628\u0627", "\u0645\u0631\u062d\u0640\u0628\u0627"),
        ("Thanks \u2764", "Thanks \u2764\ufe0f"),
    ],
)
def test_spelling_variants_have_equal_sentence_keys(texts):
    first_key, second_key = compute_sentence_keys(pa.array(texts))
    assert first_key == second_key
