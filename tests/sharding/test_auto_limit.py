import json
import random

import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.corpora import WORDS, make_toy_pairs

from pipeline.sharding.policy import resolve_policy
from pipeline.sharding.settings import LengthSettings
from pipeline.storage import partitions
from pipeline.workspace.schema import load_params, resolve_settings

AUTO = {"max_source": "auto", "max_target": "auto"}
LENGTH = st.integers(2, 20) | st.integers(120, 400) | st.integers(4090, 4100)


def find_expected_limit(lengths):
    """The definition: try each limit from 128 to 4,096, in integer arithmetic."""
    totals = [sum(side) for side in zip(*lengths, strict=True)]
    long_pairs = [pair for pair in lengths if max(pair) > 128]
    for limit in range(128, 4096):
        dropped = [pair for pair in long_pairs if max(pair) > limit]
        if all(100 * sum(pair[side] for pair in dropped) <= totals[side] for side in (0, 1)):
            return limit
    return 4096


def resolve_limits(lengths, **settings):
    pairs = pa.table(list(zip(*lengths, strict=True)), ["src_len", "tgt_len"])
    policy = resolve_policy(LengthSettings(**AUTO | settings), pairs)
    return policy.max_source, policy.max_target


@given(
    st.lists(st.tuples(LENGTH, LENGTH), min_size=1, max_size=8),
    st.integers(0, 1000),
    st.sampled_from(["drop", "cut", "cut_keep_eos", "split"]),
)
@example([(200, 2), (100, 100)], 197, "drop")  # exactly 1% of source tokens
@example([(201, 2), (99, 100)], 197, "drop")
@example([(1_000_000, 5)], 10, "drop")
def test_auto_limit_matches_definition(lengths, short_pair_count, overlong):
    lengths = lengths + [(100, 100)] * short_pair_count
    expected = find_expected_limit(lengths)
    assert resolve_limits(lengths, overlong=overlong) == (expected, expected)


@pytest.mark.parametrize("limit", [None, 5, 9000])
def test_auto_limit_is_independent_of_other_side(limit):
    lengths = [(10, 10), (20, 300), (200, 20)]
    assert resolve_limits(lengths, max_source=limit) == (limit, 300)
    assert resolve_limits(lengths, max_target=limit) == (300, limit)


@pytest.mark.parametrize("overlong", ["drop", "split"])
def test_shards_ledger_and_forecast_use_one_auto_limit(workspace, monkeypatch, overlong):
    monkeypatch.setattr(partitions, "MAX_ROWS", 40)
    rng = random.Random(0)
    sentences = [rng.choices(list(WORDS), k=count) for count in [*[150] * 120, 160, 170]]
    long_pairs = [(" ".join(words), " ".join(map(WORDS.get, words))) for words in sentences]
    workspace.add_corpus(make_toy_pairs(50) + long_pairs, use="train")
    workspace.add_corpus([("cat " * 900, "chat " * 900)], name="exam", use="test")
    workspace.set_params(vocab={"kind": "word"}, lengths=AUTO | {"overlong": overlong})
    workspace.run_stages(until="audit")

    metrics = workspace.read_metrics("data")
    assert metrics["limits"] == {"source": 161, "target": 161}
    assert workspace.read_table("shards/train").src_valid_len.max() == 161
    assert workspace.read_table("ledger").query("reason == 'too_long'").src_len.tolist() == [171]
    assert json.loads(workspace.run_cli("audit", "--json").output) == metrics
    assert resolve_settings(load_params(), metrics, {})["lengths.max_target"] == "auto (161)"
