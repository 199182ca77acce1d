"""Each rule leaves cheaper calls, and the same values."""

import pytest
import torch
from small_graphs import after, graph_of, operators_in

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.passes.simplification import simplify


def assigned_row_by_row(x):
    out = torch.zeros_like(x)
    for row, function in enumerate([torch.sin, torch.cos]):
        out = out.select_scatter(function(x[0]), 0, row)
    return out


def assigned_and_read_back(x):
    out = x.select_scatter(x[0].sin(), 0, 0)
    return out.select_scatter(out[0].cos(), 0, 1)


def grown_by_cat(x):
    out = x[:0]
    for part in (x.sin(), x.cos(), x):
        out = torch.cat([out, part])
    return out


def product_with_copies(x):
    return torch.bmm(x.view(2, 1, 3), x.sin().view(3, 2).expand(2, 3, 2))


#: A function of a (2, 3) tensor, and the operators that are left of it.
CASES = {
    "reshapes": (lambda x: x[None].clone()[0].view(3, 2).sin(), "sin"),
    "a permute of a short axis": (lambda x: x[None].permute(1, 0, 2), ""),
    "a permute that moves elements": (lambda x: x.permute(1, 0), "permute"),
    "a split": (lambda x: x.split([1, 2], 1)[1], "slice"),
    "a repeat of a new axis": (lambda x: x.repeat(4, 1, 1), "expand"),
    "a repeat of a long axis": (lambda x: x.repeat(2, 1), "repeat"),
    "an assignment of everything": (lambda x: x.cos().slice_scatter(x.sin()), "sin"),
    "an assignment to every row": (assigned_row_by_row, "select sin cos cat"),
    "an assignment to every row, which is read back": (
        assigned_and_read_back,
        "select sin select_scatter select cos select_scatter",
    ),
    "an assignment to one row": (
        lambda x: x.select_scatter(x[0], 0, 1),
        "select select_scatter",
    ),
    "a cat in a loop": (grown_by_cat, "sin cos cat"),
    "a product with copies of a matrix": (product_with_copies, "sin mm"),
    "equal calls": (lambda x: x.sin() + x.sin(), "sin add"),
    "calls with 1 and 1.0": (
        lambda x: (x.int() + 1, x.int() + 1.0),
        "_to_copy add add",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_rule_leaves_these_operators(name):
    function, left = CASES[name]
    assert operators_in(after([simplify], function, (2, 3))) == left.split()


def test_a_chain_of_views_is_one():
    graph = after([simplify], lambda x: x.view(6).view(1, 6).view(3, 2), (2, 3))
    assert len(dag.marked(graph, dag.aten.view.default)) == 1


def test_random_calls_are_not_merged():
    graph = graph_of(lambda x: torch.rand_like(x) - torch.rand_like(x), torch.ones(2))
    simplify(graph)
    assert operators_in(graph).count("rand_like") == 2
