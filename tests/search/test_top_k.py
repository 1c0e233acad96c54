import torch
from hypothesis import given
from hypothesis import strategies as st

from pipeline.search.top_k import select_top_k


@given(st.integers(1, 1200), st.integers(1, 12), st.sampled_from([0, 0.999]))
def test_select_top_k_matches_torch_topk(column_count, k, masked_fraction):
    torch.manual_seed(column_count)
    values = torch.randn(7, column_count).masked_fill(
        torch.rand(7, column_count) < masked_fraction, -torch.inf
    )
    values[0, -1] = 9  # in the remainder columns, outside every group
    top_values, indices = select_top_k(values, k)
    assert torch.equal(top_values, values.topk(min(k, column_count)).values)
    assert torch.equal(values.gather(1, indices), top_values)
    assert all(len(set(row)) == len(row) for row in indices.tolist())
