"""Calls on constants are computed ahead of time, unless flash would grow."""

import pytest
import torch
from small_graphs import after, graph_of, operators_in

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.passes.folding import fold


def constants_in(graph):
    nodes = dag.marked(graph, dag.constant)
    return {dag.name_of(node): dag.size_of(node) for node in nodes}


def test_a_folded_constant_is_named_after_its_weights():
    weights = {"a": torch.ones(3), "b": torch.arange(3.0)}
    graph = after([fold], lambda x, a, b: x * (a + b).exp(), (3,), **weights)
    assert operators_in(graph) == ["mul"]
    assert constants_in(graph) == {"a and b": 3}


def test_folding_does_not_grow_the_flash():
    def tied(x, table, row):
        return (
            x @ table @ table.t() + torch.full((64, 64), 2.0) + row.exp().expand(64, 64)
        )

    graph = after([fold], tied, (64, 64), table=torch.eye(64), row=torch.ones(64))
    assert operators_in(graph) == ["mm", "t", "mm", "full", "add", "expand", "add"]
    assert constants_in(graph) == {"table": 64 * 64, "row": 64}


def test_it_counts_what_it_folded_and_leaves_chance_alone():
    graph = graph_of(lambda x: x + torch.rand(2) + torch.ones(2).exp(), torch.ones(2))
    assert fold(graph) == 2
    assert operators_in(graph) == ["rand", "add", "add"]


@pytest.mark.parametrize(
    "table_of",
    [
        lambda row: (row[:, None] * row).cumprod(0),
        lambda row: (row[:, None] * row).double().sin().float(),
        lambda row: torch.fft.fft(row[:, None] * row).abs(),
    ],
    ids=["an operator", "a dtype", "complex numbers"],
)
def test_what_c_has_no_kernel_for_is_folded_though_the_flash_grows(table_of):
    row = torch.linspace(0, 1, 49)
    graph = after([fold], lambda x, row: x * table_of(row), (49,), row=row)
    assert operators_in(graph) == ["mul"]
