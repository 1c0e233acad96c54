import json
import random
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from sacrebleu import BLEU, CHRF
from sacrebleu.significance import PairedTest
from support.corpora import make_toy_pairs

from pipeline.evaluation.bootstrap import create_metrics, run_paired_bootstrap
from pipeline.evaluation.scores import make_length_bins, score_set
from pipeline.evaluation.sentence_metrics import (
    compute_d2l_bleu,
    count_preserved_spans,
    has_repetition_loop,
)
from pipeline.evaluation.settings import EvaluateSettings
from pipeline.metrics.scorer import compute_score, compute_statistics

REFERENCES = [target for _, target in make_toy_pairs(150)]
REFERENCE_LISTS = [[reference] for reference in REFERENCES]


def make_noisy_outputs(error_rate, seed):
    rng = random.Random(seed)
    return [
        " ".join(word if rng.random() > error_rate else "x" for word in line.split())
        for line in REFERENCES
    ]


@pytest.mark.parametrize("error_rate", [0.2, 0.17, 0.05])
def test_p_value_matches_sacrebleu_paired_test(error_rate):
    a, b, metrics = (
        make_noisy_outputs(0.2, 1),
        make_noisy_outputs(error_rate, 2),
        {"BLEU": BLEU(), "chrF2": CHRF()},
    )
    _, results = PairedTest([("a", a), ("b", b)], metrics, [REFERENCES], test_type="bs")()
    for name, metric in metrics.items():
        actual = run_paired_bootstrap(
            metric, *(compute_statistics(metric, outputs, REFERENCE_LISTS) for outputs in (a, b))
        )
        assert actual.p_value == pytest.approx(results[name][1].p_value, abs=0.002)
        assert actual.interval[0] < actual.difference < actual.interval[1]


def test_identical_systems_do_not_differ():
    statistics = compute_statistics(BLEU(), make_noisy_outputs(0.2, 1), REFERENCE_LISTS)
    difference = run_paired_bootstrap(BLEU(), statistics, statistics)
    assert (difference.p_value, difference.interval, difference.is_clear) == (1, (0, 0), False)


@pytest.mark.parametrize(
    ("language", "tokenizer"),
    [("zh", "zh"), ("zh-CN", "zh"), ("cmn", "zh"), ("zho", "zh"), ("th", "char")],
)
def test_tokenizer_follows_target_language(language, tokenizer):
    bleu, text = create_metrics(language, EvaluateSettings())["bleu"], ["我喜欢猫和狗"]
    assert compute_score(bleu, compute_statistics(bleu, text, [text])) == pytest.approx(100)
    assert f"tok:{tokenizer}" in str(bleu.get_signature())


def test_d2l_bleu_matches_known_values():
    assert compute_d2l_bleu("il est bon .", "il est calme .", 2) == pytest.approx(0.658, abs=0.0005)
    assert compute_d2l_bleu("a b", "a b c d", 2) == pytest.approx(np.exp(-1))
    assert compute_d2l_bleu("", "va !", 2) == compute_d2l_bleu("va", "va", 2) == 0


@pytest.mark.parametrize(
    ("output", "reference", "expected"),
    [
        ("un chat un chat un chat", "un chat", True),
        ("的的的的的的", "猫", True),
        ("non non non", "non non non", False),
        ("1 000 000 000 ......", "x", False),
    ],
)
def test_repetition_loop_detection(output, reference, expected):
    assert has_repetition_loop(output, [reference]) is expected


def test_preserved_spans_count_each_occurrence_once():
    counts = count_preserved_spans(
        ["%1 of %1 in {name}: <b>12</b>"], ["%1 dans {nom} : <b>12</b> 12"]
    )
    assert counts == {"placeholders": (1, 3), "tags": (2, 2), "numbers": (1, 1)}


def test_length_bins_partition_sentences_and_meet_minimum_size():
    bins = make_length_bins(np.array([3] * 5 + [7] * 30 + [14] * 25 + [40] * 19 + [900] * 2))
    assert {length_bin.label: length_bin.row_mask.sum() for length_bin in bins} == {
        "1-8": 35,
        "9-16": 25,
        "17+": 21,
    }


def test_reported_bleu_matches_sacrebleu_command(trained):
    pairs = [*make_toy_pairs(30, seed=5), ("red cat", "Un  zèbre court vite"), ("", "")]
    trained.add_corpus(pairs, name="external", use="test")
    trained.run_stages(until="split")
    trained.run_stages("report", start="decode")
    assert trained.read_text("reports/translations/external.ref1.txt").split("\n")[:-1] == [
        " ".join(target.split()) for _, target in pairs
    ]
    files = ["reports/translations/external.ref1.txt", "-i", "reports/translations/external.txt"]
    stdout = trained.run_subprocess("sacrebleu", *files, "-w", "2", "-f", "text").stdout
    scores = trained.read_metrics("test")["external"]
    assert stdout.startswith(f"BLEU|{scores['signature']} = {scores['bleu']:.2f} ")
    assert scores["token_accuracy"]["forced"] >= scores["token_accuracy"]["free"] > 0.5


def test_outputs_truncated_at_max_length_are_counted(trained):
    trained.set_params(decode={"max_length": 2, "n_best": 2})
    trained.run_stages("report", start="decode")
    assert trained.read_metrics("test")["test"]["cut_off_share"] > 0.9
    assert "Cut off at the maximum length</h3>" in trained.read_text("reports/report.html")
    assert trained.read_text("reports/translations/test.nbest.tsv").count("\n") == 2 * 75


def score_outputs(outputs, references, language="fr", **settings):
    columns = {"source": "a", "src_len": 2, "cut_off": False}
    decoded = {name: [value] * len(outputs) for name, value in columns.items()}
    decoded = pa.table(decoded | {"output": outputs, "references": references})
    accuracy = [{"position": 1, "tokens": 1, "forced": 1, "free": 1}]
    diagnostics = {"accuracy": accuracy, "attention": []}
    return score_set(decoded, diagnostics, language, EvaluateSettings(**settings))


@pytest.mark.parametrize(
    ("language", "output", "reference"),
    [
        ("vi", "Làm ơn đóng cửa sổ lại.", unicodedata.normalize("NFD", "Làm ơn đóng cửa sổ lại.")),
        ("hi", "दुकान रो\u091c\u093c नौ बजे खुलती है।", "दुकान रो\u095b नौ बजे खुलती है।"),
        ("km", "គាត់មានឆ្កែពីរ។", "គាត់\u200bមាន\u200bឆ្កែ\u200bពីរ។"),
        ("he", "יש לי 2 כלבים גדולים.", "\u200fיש לי \u20662\u2069 כלבים\u00a0 גדולים."),
    ],
)
def test_perfect_output_scores_100_in_any_encoding_of_the_reference(language, output, reference):
    metrics = score_outputs([output], [[reference]], language, ter=True).metrics
    assert (metrics["bleu"], metrics["chrf"], metrics["ter"]) == (100, 100, 0)


def test_subword_markers_do_not_inflate_bleu_and_tokenized_text_is_flagged():
    outputs = ["Der La@@ den öff@@ net um neun ."]
    references = [["Der La@@ den öff@@ net um zehn ."]]
    expected = BLEU().corpus_score(["Der Laden öffnet um neun ."], [["Der Laden öffnet um zehn ."]])
    scored = score_outputs(outputs, references)
    assert scored.metrics["bleu"] == round(expected.score, 2)
    assert "outputs and references look tokenized" in scored.details["tokenization_warning"]
    assert not score_outputs(outputs, references, tokenize="none").details["tokenization_warning"]


def test_unk_counts_once_in_the_length_ratio():
    assert score_outputs(["il est <unk> ."], [["il est calme."]]).metrics["length_ratio"] == 1


@pytest.mark.parametrize(("language", "is_match"), [("tr", True), ("az-Latn", True), ("de", False)])
def test_lowercase_follows_the_target_language(language, is_match):
    scored = score_outputs(["ışık çok iyi oldu"], [["IŞIK ÇOK İYİ OLDU"]], language, lowercase=True)
    assert (scored.metrics["bleu"] == 100) is is_match


def test_sacrebleu_command_reproduces_scores_from_written_files(workspace):
    outputs = ["ışık çok iyi <unk> oldu", "bu ka@@ pı çok büyük", "ev", ""]
    references = [
        ["IŞIK ÇOK İYİ OLDU", "ışık iyi"],
        [unicodedata.normalize("NFD", "Bu\u200b kapı\tçok büyük.")],
        ["bu bir büyük evdir"],
        [""],
    ]
    scored = score_outputs(outputs, references, "tr", lowercase=True)
    scored.write_translations(workspace.root, "test")
    files = ["test.ref1.txt", "test.ref2.txt", "-i", "test.txt"]
    options = ["-m", "bleu", "chrf", "-lc", "--chrf-lowercase", "-w", "2"]
    bleu, chrf = json.loads(workspace.run_subprocess("sacrebleu", *files, *options).stdout)
    assert (bleu["score"], chrf["score"]) == (scored.metrics["bleu"], scored.metrics["chrf"])
    assert bleu["signature"] == scored.metrics["signature"]
    assert 30 < bleu["score"] < 100
