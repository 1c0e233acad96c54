import random
import unicodedata

import pytest
from sacrebleu import BLEU, CHRF, TER
from support.corpora import make_toy_pairs

from pipeline.errors import UserError
from pipeline.metrics.scorer import (
    check_tokenizer,
    compute_score,
    compute_statistics,
    create_bleu_metric,
    normalize_for_scoring,
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (unicodedata.normalize("NFD", "Cửa hàng mở cửa"), "Cửa hàng mở cửa"),
        ("\u0930\u094b\u095b", "\u0930\u094b\u091c\u093c"),
        ("ផ្ទះ\u200bនេះ\u200bធំ", "ផ្ទះនេះធំ"),
        ("e\u200b\u0301", "é"),
        ("\u202bשלום\u202c \u2068Tom\u2069\u200f.", "שלום Tom."),
        ("\ufeffSil\u00adbe \x1b[2J", "Silbe [2J"),
        (" a\u00a0\u202fb\tc\u3000d\u2028", "a b c d"),
        ("Der La@@ den öff@@ net@@", "Der Laden öffnet"),
        ("▁Der ▁La den ▁ öff net .", "Der Laden öffnet."),
        ("Der▁Laden", "Der Laden"),
        ("Der La ##den öff￭ net ￭.", "Der Laden öffnet."),
        ("कि ##ता ##ब", "किताब"),
    ],
)
def test_normalize_for_scoring(text, expected):
    assert normalize_for_scoring(text) == expected


@pytest.mark.parametrize("text", ["می\u200cروم", "5 m² … ，", "@@ -1 +1 @@ a@@b", "a ## b"])
def test_normalization_keeps_spelling(text):
    assert normalize_for_scoring(text) == text


@pytest.mark.parametrize("tokenize", ["13a", "intl", "zh", "char", "none"])
def test_unk_is_one_token(tokenize):
    hypothesis = normalize_for_scoring("a <unk><unk> 猫<unk>")
    assert create_bleu_metric("fr", tokenize).corpus_score([hypothesis], [["a"]]).sys_len == 5


@pytest.mark.parametrize("metric_class", [BLEU, CHRF, TER])
def test_unequal_reference_counts_match_sacrebleu_with_none_padding(metric_class):
    rng, texts = random.Random(1), [target for _, target in make_toy_pairs(200)]
    references = [rng.sample(texts, rng.randint(1, 3)) for _ in range(60)]
    hypotheses = [f"{rng.choice(choices)} chat" for choices in references]
    streams = list(zip(*([*choices, None, None][:3] for choices in references), strict=True))
    metric = metric_class()
    actual = compute_score(metric, compute_statistics(metric, hypotheses, references))
    assert actual == pytest.approx(metric_class().corpus_score(hypotheses, streams).score)
    assert f"nrefs:{'var' if metric_class is TER else 3}|" in str(metric.get_signature())


@pytest.mark.parametrize(
    ("hypotheses", "references"),
    [(["a b c d", "q"], [["a b c d"]]), (["a"], ["a"]), (["a"], [[]]), ([], [])],
)
def test_malformed_references_are_rejected(hypotheses, references):
    with pytest.raises(UserError, match="each hypothesis needs one list"):
        compute_statistics(BLEU(), hypotheses, references)


def test_missing_tokenizer_error_has_install_command(monkeypatch):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    with pytest.raises(UserError, match=r"pip install 'sacrebleu\[ja\]'"):
        check_tokenizer("ja", "auto")
    assert create_bleu_metric("ja", "char").tokenizer_signature == "char"
