import sys

import pyarrow as pa
import pytest
from support.corpora import make_toy_pairs
from support.imports import ROOT

from pipeline import Translator
from pipeline.errors import UserError
from pipeline.search.hypothesis import Hypothesis
from pipeline.storage import layout, partitions
from pipeline.translation.settings import DecodeSettings


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA covers mmap only on Linux")
def test_evaluate_memory_is_bounded_when_one_source_has_many_references(trained):
    targets = [f"{target} {target} {target}" for _, target in make_toy_pairs(1000)]
    columns = {"source": targets, "output": targets, "src_len": [5] * 1000}
    columns |= {"references": [targets[:200], *([target] for target in targets[1:])]}
    table = pa.table(columns | {"cut_off": [False] * 1000})
    partitions.write_table(table, layout.DECODED / "test.parquet")
    code = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30)); "
        f"sys.path.insert(0, {str(ROOT)!r}); from stages.evaluate import main; main()"
    )
    trained.run_subprocess("python", "-c", code, timeout=60)
    assert trained.read_metrics("test")["test"]["bleu"] == 100


@pytest.mark.parametrize(
    ("role", "pair"), [("test", ("x" * 200_000, "rouge")), ("valid", ("red", "chat " * 5000))]
)
def test_overlong_held_out_record_is_rejected_before_training(workspace, role, pair):
    workspace.add_corpus(make_toy_pairs(40), use="train")
    workspace.add_corpus([("blue", "bleu"), pair], name="external", use=role)
    with pytest.raises(
        UserError, match=rf"external\.tsv:2 is a {role} record .* the limit is 4,096"
    ):
        workspace.run_stages(until="shard")


def test_translator_rejects_overlong_input_without_splitting(trained):
    translator, line = Translator.load("model"), "red " * 5000
    with pytest.raises(UserError, match=r"Source 2 has [\d,]+ tokens, and the limit is 4,096"):
        translator.score(["red", line], ["rouge", "rouge"])
    with pytest.raises(UserError, match="Target 1 has"):
        translator.score(["red"], [line])
    with pytest.raises(UserError, match="Source 1 has"):
        translator.search([line], DecodeSettings(), split_overlong=False)


@pytest.mark.parametrize("line", ["redcat" * 30_000, "w" * 50_000 + " red" * 9000], ids=len)
def test_overlong_line_is_split_into_bounded_parts(trained, monkeypatch, line):
    translator, token_counts = Translator.load("model"), []

    def record_search(sources, settings):
        token_counts.extend(sources.value_lengths().to_pylist())
        return [[Hypothesis([], 0.0, False)]] * len(sources)

    monkeypatch.setattr(translator._engine, "search", record_search)
    assert next(translator.n_best([line]))[0].parts > 500
    assert max(token_counts) <= max(2 * translator.metadata.longest_source, 52)
