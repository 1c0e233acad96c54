import json
import shutil

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.corpora import format_tsv, make_toy_pairs
from support.workspace import Workspace

from pipeline.errors import UserError
from pipeline.storage import partitions
from pipeline.tokenization.special_tokens import EOS
from stages import audit

SENTENCES = st.lists(st.sampled_from(make_toy_pairs(12, max_length=4)), min_size=1, max_size=3).map(
    lambda pairs: "\t".join(
        " ".join(f"{text.capitalize()}." for text in side) for side in zip(*pairs, strict=True)
    )
)
INVALID_LINES = ["", "no tab", "a\t", "\tb", "a\ufffd\tb", "a\t" + "long " * 30]
LINES = SENTENCES | st.sampled_from(INVALID_LINES)
LIMITS = st.none() | st.integers(4, 14)


def add_policy_example(overlong, kind, max_partition_rows):
    """An explicit example with every invalid line, a duplicate, and overlong, splittable pairs."""
    lines = [
        f"{source.capitalize()}. Big tree.\t{target.capitalize()}. Grand arbre."
        for source, target in make_toy_pairs(12, max_length=4)
    ]
    return example(
        lines=[*lines, lines[0], *INVALID_LINES],
        lengths={"max_source": 5, "max_target": 6, "overlong": overlong},
        split={"valid": 2, "test": 2, "seed": 0},
        kind=kind,
        max_partition_rows=max_partition_rows,
    )


@settings(max_examples=8)
@add_policy_example("drop", "bpe", 1000)
@add_policy_example("cut", "bpe", 7)
@add_policy_example("cut_keep_eos", "word", 1000)
@add_policy_example("split", "word", 7)
@given(
    st.lists(LINES, max_size=30),
    st.fixed_dictionaries(
        {
            "max_source": LIMITS,
            "max_target": LIMITS,
            "overlong": st.sampled_from(["drop", "cut", "cut_keep_eos", "split"]),
        }
    ),
    st.fixed_dictionaries(
        {"valid": st.integers(0, 3), "test": st.integers(0, 3), "seed": st.integers(0, 9)}
    ),
    st.sampled_from(["word", "bpe"]),
    st.sampled_from([7, 1000]),
)
def test_ledger_shards_and_metrics_agree(
    tmp_path_factory, lines, lengths, split, kind, max_partition_rows
):
    workspace = Workspace(tmp_path_factory.mktemp("audit"))
    workspace.add_corpus(
        format_tsv(make_toy_pairs(40, seed=3, max_length=2))
        + "".join(f"{line}\n" for line in lines)
    )
    workspace.add_corpus([("Red cat.", "Rouge chat."), ("a", "b")], name="extra", use="train")
    workspace.set_params(lengths=lengths, split=split, vocab={"kind": kind})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(partitions, "MAX_ROWS", max_partition_rows)
        patch.setattr(audit, "write_audit_page", lambda *_: None)
        workspace.run_stages(until="audit")
    metrics, ledger = (
        workspace.read_metrics("data"),
        workspace.read_table("ledger").set_index(["corpus", "line"]),
    )

    pairs = metrics["pairs"]
    assert pairs.pop("raw") == len(ledger) == 42 + len(lines) == sum(pairs.values())
    assert {
        fate: count for fate, count in pairs.items() if count
    } == ledger.fate.value_counts().to_dict()
    assert metrics["dropped"] == ledger.reason.value_counts().to_dict()
    assert (ledger.reason.notna() == (ledger.fate == "dropped")).all()
    for fate in ("valid", "test", "train"):
        shards = workspace.read_table(f"shards/{fate}")
        assert set(zip(shards.corpus, shards.line, strict=True)) == set(
            ledger.index[ledger.fate == fate]
        )
    assert metrics["rows"]["train"] == len(shards)

    candidates = ledger[ledger.src_len.notna() & ~ledger.fate.isin(["valid", "test"])]
    for side, prefix in (("source", "src"), ("target", "tgt")):
        by_record = shards.groupby(["corpus", "line"])[f"{prefix}_valid_len"]
        kept_counts = by_record.sum() - by_record.size() + 1  # each extra part adds an EOS
        lost_counts = candidates[f"{prefix}_len"].sub(kept_counts, fill_value=0)
        assert (lost_counts.sort_index() == candidates[f"{prefix}_tokens_cut"].sort_index()).all()
        assert metrics["limits"][side] == lengths[f"max_{side}"]
        limit = lengths[f"max_{side}"] or 10**9
        assert shards[f"{prefix}_valid_len"].max() <= limit
        assert metrics["truncation"][side] == {
            "overlong": (candidates[f"{prefix}_len"] > limit).sum(),
            "tokens_lost": lost_counts.sum(),
            "eos_lost": sum(ids[-1] != EOS for ids in shards[f"{prefix}_ids"]),
            "token_loss_rate": pytest.approx(
                lost_counts.sum() / candidates[f"{prefix}_len"].sum(), abs=1e-6
            ),
        }
    widths = shards.groupby("bucket")[["src_valid_len", "tgt_valid_len"]]
    padding = 1 - widths.sum().sum().sum() / widths.transform("max").sum().sum()
    assert metrics["padding_share"] == pytest.approx(padding, abs=1e-6)
    shutil.rmtree(workspace.root)


@pytest.mark.parametrize("policy", ["drop", "cut", "cut_keep_eos", "split"])
def test_forecast_writes_nothing_and_matches_rerun(trained, monkeypatch, policy):
    checksums = trained.compute_checksums(".")
    arguments = ["audit", "--max-len", "7", "--max-target", "6", "--overlong", policy]
    forecast = json.loads(trained.run_cli(*arguments, "--json").output)
    output = trained.run_cli(*arguments).output
    assert ("The largest truncations" in output) == policy.startswith("cut") == ("⟦" in output)
    assert ("The longest dropped pairs" in output) == (policy in ("drop", "split"))
    assert trained.compute_checksums(".") == checksums
    trained.set_params(lengths={"max_source": 7, "max_target": 6, "overlong": policy})
    monkeypatch.setattr(audit, "write_audit_page", lambda *_: None)
    trained.run_stages("audit", start="shard")
    assert forecast == trained.read_metrics("data")
    assert forecast["truncation"]["target"]["overlong"] > 0


def test_forecast_reports_when_all_pairs_are_dropped(trained):
    assert "No pair would be left" in trained.run_cli("audit", "--max-len", "2").output


def test_coverage_returns_minimum_sufficient_limit(trained):
    output = trained.run_cli("audit", "--coverage", "0.6", "--json").output
    limit = json.loads(output)["coverage"]["both"]
    widths = (
        trained.read_table("ledger").query("fate == 'train'")[["src_len", "tgt_len"]].max(axis=1)
    )
    assert (widths < limit).mean() < 0.6 <= (widths <= limit).mean()
    assert f"to {limit}." in trained.run_cli("audit", "--coverage", "0.6").output


def test_why_traces_record_to_shard_or_drop_reason(workspace):
    pairs = [
        ("Good  day", "Bonjour"),
        ("Good day", "Bonjour"),
        ("Go!", "Va\x1b[2J !"),
        ("a good day to (go)", "un bon jour d'été"),
    ]
    workspace.add_corpus(pairs, use="train")
    workspace.add_corpus([("go!", "Pars !")], name="exam", use="test")
    workspace.set_params(
        vocab={"kind": "word", "word": {"min_frequency": 1}},
        lengths={"max_source": 3, "overlong": "cut"},
    )
    workspace.run_stages(until="audit")

    def run_why(record):
        return " ".join(workspace.run_cli("why", record).output.split())

    assert "cleaned Good day (whitespace normalized) 3 tokens Good day </s>" in run_why("own:1")
    assert "data/shards/train/bucket-00.own.00000.parquet" in run_why("own:1")
    assert "own:2 is dropped as duplicate" in run_why("own:2")
    assert "same as own:1 (own.tsv:1)" in run_why("own:2")
    assert "held out at exam:1 (exam.tsv:1)" in run_why("own:3")
    assert "Va\\x1b[2J" in run_why("own:3")
    assert "source a good day (3 truncated, including EOS)" in run_why("TO (GO")
    assert run_why("E\u0301TÉ").startswith("own:4 ")
    assert run_why("good day").index("own:2 ") < run_why("good day").index("own:4 ")
    workspace.add_corpus(pairs[::-1], use="train")
    workspace.run_stages(until="shard")
    for record, message in [
        ("own:1", "ledger is older"),
        ("own:9", "no record 9"),
        ("other:1", "no corpus named .?other"),
        ("zzz", "No record"),
    ]:
        with pytest.raises(UserError, match=message):
            run_why(record)


def test_tatoeba_ledger_shards_and_metrics_agree(workspace, shared_data):
    workspace.set_params(
        corpora={"tatoeba": {"files": [str(shared_data / "tatoeba-fra/fra-eng.zip")]}}
    )
    workspace.run_stages(until="audit")
    ledger, pairs = workspace.read_table("ledger"), workspace.read_metrics("data")["pairs"]
    assert len(ledger) == pairs["raw"] == 167_130
    for fate in ("train", "valid", "test"):
        assert (
            (ledger.fate == fate).sum()
            == pairs[fate]
            == len(workspace.read_table(f"shards/{fate}"))
        )
    assert pd.read_csv("reports/plots/lengths/source.csv").pairs.sum() == pairs["train"]
