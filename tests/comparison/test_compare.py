from dataclasses import replace

import pyarrow as pa
import pytest
from sacrebleu import BLEU
from support.corpora import make_toy_pairs

from pipeline.comparison.compare import compare_runs
from pipeline.comparison.runs import Run
from pipeline.evaluation.bootstrap import Difference
from pipeline.reporting.compare_document import build_compare_document, format_verdict
from pipeline.storage import layout, partitions
from pipeline.workspace.schema import load_params


def read_current_run(workspace, name):
    sentences = {"test": partitions.read_table(layout.SCORED / "test.parquet")}
    return Run(
        name, load_params(), *map(workspace.read_metrics, ("data", "train", "test")), sentences
    )


def test_identical_runs_have_no_differences(trained):
    comparison = compare_runs(read_current_run(trained, "A"), read_current_run(trained, "B"))
    assert comparison.settings == comparison.data == {}
    assert comparison.to_json()["test"]["chrf"]["p_value"] == 1
    assert format_verdict(comparison) == "On test, B and A give identical translations."


def test_overlapping_test_sets_are_compared_on_shared_sentences(trained):
    a = read_current_run(trained, "A")
    second_reference = (a.sentences["test"]["source"][0].as_py(), "une autre")
    trained.add_corpus([*make_toy_pairs(400, seed=8), second_reference], name="more")
    trained.set_params(split={"test": 60})
    trained.run_stages(until="audit")
    trained.run_stages("evaluate", start="decode")
    b = read_current_run(trained, "B")
    comparison = compare_runs(a, b)

    rows_a, rows_b = (
        {row["source"]: row for row in run.sentences["test"].to_pylist()} for run in (a, b)
    )
    shared = [source for source in rows_a if source in rows_b]
    assert 30 <= len(shared) < 60
    references = [[rows_b[source]["references"][index] for source in shared] for index in (0, -1)]
    expected = (
        BLEU().corpus_score([rows_a[source]["output"] for source in shared], references).score
    )
    assert comparison.to_json()["test"]["bleu"]["a"] == pytest.approx(expected, abs=0.005)
    assert comparison.settings["split.test"] == ("auto (75)", 60)
    assert comparison.data["pairs.raw"] == (900, 1301)
    assert (
        f"the {len(shared)} held out in both"
        in build_compare_document(comparison, 1).sections[2].note
    )


def test_disjoint_test_sets_have_no_verdict(trained):
    a, b = read_current_run(trained, "A"), read_current_run(trained, "B")
    table = b.sentences["test"]
    b.sentences["test"] = table.set_column(0, "source", pa.array(map(str, range(len(table)))))
    assert "no verdict, because the two runs hold out no sentence in common" in format_verdict(
        compare_runs(a, b)
    )


def test_verdict_reflects_both_bleu_and_chrf(trained):
    comparison = compare_runs(read_current_run(trained, "A"), read_current_run(trained, "B"))
    result = comparison.sets["test"]
    result.sentences["output_b"] += "!"
    better, worse = Difference(1, 3, 2, (1, 3), 0.001), Difference(3, 1, -2, (-3, -1), 0.001)
    unclear = Difference(1, 1.2, 0.2, (-1, 1), 0.3)
    borderline = Difference(9, 5.71, -3.29, (-6.18, 0.07), 0.027)
    for bleu, chrf, expected in [
        (better, better, "B is better than A (+2.00 BLEU"),
        (unclear, worse, "B is worse than A by chrF alone"),
        (better, unclear, "B is better than A by BLEU alone"),
        (better, worse, "B is better by BLEU and worse by chrF"),
        (borderline, unclear, "borderline, as the p-value and the interval of BLEU disagree"),
        (unclear, replace(better, p_value=0.06), "the interval of chrF disagree"),
        (unclear, unclear, "no clear difference"),
    ]:
        result.scores.update(bleu=bleu, chrf=chrf)
        assert expected in format_verdict(comparison)


def test_run_scored_without_normalization_is_rescored(trained):
    old, new = read_current_run(trained, "A"), read_current_run(trained, "B")
    table = old.sentences["test"].drop_columns(["hypothesis", "bleu"])
    old.sentences["test"] = table.append_column("bleu", pa.array([[1.0] * 10] * len(table)))
    bleu = compare_runs(old, new).to_json()["test"]["bleu"]
    assert bleu["a"] == bleu["b"] == new.test["test"]["bleu"]
