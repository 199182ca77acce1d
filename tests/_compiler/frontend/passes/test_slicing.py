"""An index by a regular table becomes slices."""

import pytest
import torch
from small_graphs import after, operators_in

from optrail._compiler.frontend.passes.slicing import slice_tables


@pytest.mark.parametrize(
    ("places", "left"),
    [
        ([1, 2, 3], "slice"),
        ([-2, -1], "slice"),
        ([2, 1, 0, 1, 2, 3], "slice flip slice cat"),
        ([0, 0, 0, 1, 2], "slice expand slice cat"),
        ([0, 2, 4, 1, 3, 5], "index"),
    ],
)
def test_a_table_of_a_few_stretches_becomes_slices(places, left):
    table = torch.tensor(places)
    graph = after([slice_tables], lambda x, table: x[:, table], (2, 6), table=table)
    assert operators_in(graph) == left.split()


def test_a_table_from_the_data_stays():
    graph = after([slice_tables], lambda x: x[:, x.argmax(1)], (2, 6))
    assert operators_in(graph) == ["argmax", "index"]


def test_a_write_to_one_place_becomes_a_write_to_a_slice():
    graph = after(
        [slice_tables], lambda x, y: x.select_scatter(y, -1, -2), (2, 3), (2,)
    )
    assert "slice_scatter" in operators_in(graph)
    assert "select_scatter" not in operators_in(graph)
