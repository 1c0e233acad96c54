from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.corpora import make_toy_pairs

from pipeline.errors import UserError
from pipeline.sharding.buckets import assign_buckets, choose_edges
from pipeline.storage import layout
from pipeline.tokenization.special_tokens import EOS
from pipeline.tokenization.vocabularies import Vocabularies

WORD_VOCAB = {"kind": "word", "word": {"min_frequency": 1}}


def read_shard_rows(workspace, fate="train"):
    table = workspace.read_table(f"shards/{fate}").sort_values(["line", "part"])
    vocabularies = Vocabularies.load(layout.VOCAB)
    assert (table.src_ids.map(len) == table.src_valid_len).all()
    assert (table.tgt_ids.map(len) == table.tgt_valid_len).all()
    return [
        (
            row.line,
            row.part,
            " ".join(vocabularies.source.get_pieces(row.src_ids)),
            " ".join(vocabularies.target.get_pieces(row.tgt_ids)),
        )
        for row in table.itertuples()
    ]


@pytest.mark.parametrize(
    ("policy", "expected_rows", "expected_source", "expected_target"),
    [
        ("drop", [], (1, 5, 0, 5 / 8), (0, 3, 0, 3 / 6)),
        ("cut", [(2, 0, "a b c", "x y </s>")], (1, 2, 1, 2 / 8), (0, 0, 0, 0)),
        ("cut_keep_eos", [(2, 0, "a b </s>", "x y </s>")], (1, 2, 0, 2 / 8), (0, 0, 0, 0)),
    ],
)
def test_policy_applies_to_training_pairs_only(
    workspace, policy, expected_rows, expected_source, expected_target
):
    workspace.add_corpus([("a b", "x y"), ("a b c d", "x y")], use="train")
    workspace.add_corpus([("d c b a", "y x y x")], name="exam", use="test")
    workspace.set_params(
        vocab=WORD_VOCAB, lengths={"max_source": 3, "max_target": 3, "overlong": policy}
    )
    workspace.run_stages(until="audit")
    assert read_shard_rows(workspace) == [(1, 0, "a b </s>", "x y </s>"), *expected_rows]
    assert read_shard_rows(workspace, "test") == [(1, 0, "d c b a </s>", "y x y x </s>")]
    assert workspace.read_table("shards/valid").empty
    truncation = workspace.read_metrics("data")["truncation"]
    assert [tuple(side.values()) for side in truncation.values()] == [
        expected_source,
        expected_target,
    ]


@pytest.mark.parametrize(
    "test_pair", [("close the window", "Fermez."), ("Shut it.", "ferme la fenêtre !")]
)
def test_split_keeps_all_parts_or_none_and_drops_leaks(workspace, test_pair):
    pairs = [
        ("We came home. They went away.", "Nous sommes rentrés. Ils sont partis."),
        ("Open the door. Close the window.", "Ouvre la porte. Ferme la fenêtre."),
        ("This one is long and has no break.", "Celle-ci est longue et sans aucune pause."),
        ("Come here. Wait there.", "Viens ici. Attends là-bas."),
    ]
    workspace.add_corpus(pairs, use="train")
    workspace.add_corpus([test_pair], name="exam", use="test")
    workspace.set_params(
        vocab=WORD_VOCAB, lengths={"max_source": 5, "max_target": 5, "overlong": "split"}
    )
    workspace.run_stages(until="audit")
    assert read_shard_rows(workspace) == [
        (1, 0, "We came home. </s>", "Nous sommes rentrés. </s>"),
        (1, 1, "They went away. </s>", "Ils sont partis. </s>"),
        (4, 0, "Come here. Wait there. </s>", "Viens ici. Attends là-bas. </s>"),
    ]
    ledger = workspace.read_table("ledger").query("corpus == 'own'")
    assert ledger.reason.fillna("").tolist() == ["", "leak", "too_long", ""]
    assert ledger.same_as.iloc[1] == "exam:1"
    assert workspace.read_metrics("data")["rows"] == {"train": 3, "split_pairs": 1}


def test_limits_that_drop_all_pairs_raise_error(workspace):
    workspace.add_corpus(make_toy_pairs(30))
    workspace.set_params(lengths={"max_source": 2})
    with pytest.raises(UserError, match="Raise the limits"):
        workspace.run_stages(until="shard")


def test_bucket_width_ranges_are_disjoint(workspace):
    workspace.add_corpus(make_toy_pairs(300))
    workspace.set_params(shards={"buckets": 3})
    workspace.run_stages(until="shard")
    table = workspace.read_table("shards/train")
    width_ranges = (
        np.maximum(table.src_valid_len, table.tgt_valid_len)
        .groupby(table.bucket)
        .agg(["min", "max"])
    )
    assert len(width_ranges) == 3
    assert (width_ranges["min"].to_numpy()[1:] > width_ranges["max"].to_numpy()[:-1]).all()
    assert {ids[-1] for ids in table.tgt_ids} == {EOS}


@given(st.lists(st.integers(1, 12), min_size=1), st.integers(1, 4))
def test_edges_match_brute_force_minimum_padding(widths, bucket_count):
    def compute_padded_size(edges):
        return np.array(edges)[assign_buckets(np.array(widths), edges)].sum()

    inner_widths = sorted(set(widths))[:-1]
    candidate_edges = [
        [*chosen, max(widths)]
        for size in range(bucket_count)
        for chosen in combinations(inner_widths, size)
    ]
    edges = choose_edges(np.array(widths), bucket_count)
    assert len(edges) <= bucket_count
    assert compute_padded_size(edges) == min(map(compute_padded_size, candidate_edges))


def test_edges_of_many_distinct_widths_are_evenly_spaced():
    """A quadratic search would take minutes."""
    assert choose_edges(np.arange(1, 32_001), 64) == list(range(500, 32_001, 500))
