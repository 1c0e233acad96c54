import itertools

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st
from support.corpora import make_toy_pairs

from pipeline.storage import layout
from pipeline.training import batches
from pipeline.training.batches import BatchSize, DataCursor, TrainingShards, group_rows

ROWS = st.lists(
    st.tuples(st.integers(0, 2), st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=200
)
SIZES = st.integers(1, 300).map(BatchSize) | st.integers(1, 20).map(lambda n: BatchSize(None, n))


@given(ROWS, SIZES)
def test_batches_partition_rows_by_bucket_within_size_limit(rows, size):
    bucket, source, target = np.array(rows).T
    table = pa.table({"bucket": bucket, "src_valid_len": source, "tgt_valid_len": target})
    groups = group_rows(table, size, np.random.default_rng(0))
    assert sorted(np.concatenate(groups)) == list(range(len(rows)))
    for group in groups:
        assert len(set(bucket[group])) == 1
        if size.sentences:
            assert len(group) <= size.sentences
        elif len(group) > 1:
            assert len(group) * target[group].max() <= size.tokens
            assert len(group) * source[group].max() <= 2 * size.tokens


def test_epoch_yields_each_row_once_across_windows(workspace, monkeypatch):
    workspace.add_corpus(make_toy_pairs(300), use="train")
    workspace.set_params(shards={"buckets": 4})
    workspace.run_stages(until="shard")
    monkeypatch.setattr(batches, "WINDOW_ROWS", 100)
    shards = TrainingShards(layout.SHARDS / "train", BatchSize(64), seed=1)
    stream = (batch for batch, _ in shards.iter_batches(DataCursor()))

    def read_epoch():
        return [
            (tuple(src[:src_len]), tuple(tgt[:tgt_len]))
            for batch in itertools.islice(stream, shards.steps_per_epoch)
            for src, src_len, tgt, tgt_len in zip(
                *(tensor.tolist() for tensor in vars(batch).values()), strict=True
            )
        ]

    table, first_epoch = workspace.read_table("shards/train"), read_epoch()
    assert sorted(first_epoch) == sorted(
        zip(map(tuple, table.src_ids), map(tuple, table.tgt_ids), strict=True)
    )
    assert read_epoch() != first_epoch
