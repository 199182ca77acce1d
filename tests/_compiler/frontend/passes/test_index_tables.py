"""Indexing by several fixed tables goes axis by axis, if the tables are independent."""

import pytest
import torch
from small_graphs import after, operators_in

from optrail._compiler.frontend.passes.simplification import simplify


def windows(taps, dilation, count, step):
    return torch.arange(taps)[:, None] * dilation + torch.arange(count) * step


@pytest.mark.parametrize(
    ("rows", "columns", "indexes"),
    [
        (windows(1, 1, 7, 1)[..., None, None], windows(3, 1, 6, 1), 0),
        (windows(2, 3, 2, 2)[..., None, None], windows(2, 2, 3, 1) + 1, 0),
        (torch.tensor([[3], [0], [-1]]), torch.tensor([1, 4]), 1),
        (torch.tensor([0, 1, 2]), torch.tensor([1, 2, 3]), 1),
        (torch.tensor([0, 1, 2]), torch.tensor([[1], [2]]), 1),
    ],
    ids=["one axis", "two axes", "uneven", "paired", "in the other order"],
)
def test_a_table_of_sliding_windows_needs_no_index(rows, columns, indexes):
    graph = after([simplify], lambda x: x[:, rows, columns], (2, 7, 8))
    assert operators_in(graph).count("index") == indexes
