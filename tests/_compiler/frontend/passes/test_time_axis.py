"""Each operator's rule names the axes that we expect, and PyTorch bears it out."""

import math

import pytest
import torch
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate, map_arg

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import Pick, aten
from optrail._compiler.frontend.passes.time_axis import resized, strides_in
from optrail._compiler.frontend.time_layout import join_time, sample_shape, split_time
from optrail._graph.stages import Origin

torch.manual_seed(0)
X, SQUARE, ROW = torch.randn(3, 3, 3), torch.randn(3, 3), torch.rand(3)
IMAGE, PLACES = torch.randn(3, 3, 3, 3), torch.randint(3, (3, 3))


def convolution(x, kernel, stride=1, padding=0, transposed=False):
    weight = torch.randn(3, 3, *kernel)
    settings = [stride], [padding], [1], transposed, [0], 1
    return aten.convolution.default, x, weight, None, *settings


#: The axes of the result along which positions stay apart, and the call.
CALLS = [
    ("012", aten.add.Tensor, X, SQUARE[:, :1]),
    ("012", aten.permute.default, X, [2, 0, -2]),
    ("12", aten.expand.default, SQUARE, [2, 3, 3]),
    ("02", aten.cat.default, [X, X], 1),
    ("02", aten._softmax.default, X, -2, False),
    ("12", aten.cumsum.default, X, 0),
    ("1", aten.flip.default, X, [0, 2]),
    ("01", aten.slice.Tensor, X, 2, 1),
    ("02", aten.unfold.default, X, 1, 2, 1),
    ("01", Pick(aten.topk.default, 1), X, 2),
    ("01", aten.select.int, X, 1, 2),
    ("02", aten.select_scatter.default, X, SQUARE, 1, 0),
    ("01", aten.mean.dim, X, [0]),
    ("1", aten.sum.dim_IntList, X, [0, -1], True),
    ("01", Pick(aten.max.dim, 1), X, 1),
    ("01", aten.var.correction, X, [1]),
    ("0", aten.gather.default, SQUARE, 1, PLACES),
    ("", aten.gather.default, SQUARE, 1, PLACES[:2]),
    ("01", aten.addmm.default, ROW, SQUARE, SQUARE + 1),
    ("", aten.mm.default, SQUARE, SQUARE),
    ("012", aten.bmm.default, X, X + 1),
    ("02", aten.repeat.default, X, [1, 2, 1]),
    ("02", aten.constant_pad_nd.default, X, [0, 0, 1, -1]),
    ("01", aten.embedding.default, SQUARE, PLACES),
    ("0123", aten.index.Tensor, X, [None, PLACES]),
    ("012", aten.index_select.default, X, 1, PLACES[0]),
    ("0", Pick(aten.native_layer_norm.default, 0), X, [3, 3], None, None, 1e-5),
    ("0", Pick(aten.native_group_norm.default, 0), X, None, None, 3, 3, 3, 1, 1e-5),
    (
        "02",
        Pick(aten._native_batch_norm_legit_no_training.default, 0),
        *(X, None, None, ROW, ROW, 0.1, 1e-5),
    ),
    ("02", *convolution(IMAGE, (1, 2))),
    ("03", *convolution(IMAGE, (2, 1), transposed=True)),
    ("0", *convolution(X, (1,), stride=2)),
    ("0", *convolution(X, (1,), padding=1)),
    ("013", aten.avg_pool2d.default, IMAGE, [2, 1], [1]),
    ("012", Pick(aten.max_pool2d_with_indices.default, 0), IMAGE, [1, 2], [1, 1]),
    ("", Pick(aten.max_pool2d_with_indices.default, 1), IMAGE, [1, 2], [1, 1]),
    ("012", aten._adaptive_avg_pool2d.default, IMAGE, [3, 2]),
    ("012", aten.upsample_nearest2d.vec, IMAGE, None, [1.0, 2.0]),
    ("013", aten.upsample_bilinear2d.vec, IMAGE, [5, 3], True, None),
    ("01", aten._fft_r2c.default, X, [2], 0, True),
    ("01", aten._fft_c2r.default, torch.fft.rfft(X), [2], 0, 3),
    ("012", aten.view_as_real.default, torch.fft.rfft(X)),
    ("01", aten.view_as_complex.default, torch.randn(3, 3, 2)),
    ("", aten.rand_like.default, X),
    ("", aten.as_strided.default, X, [3, 3], [1, 1]),
]


def node_of(target, *args):
    graph, nodes = Graph(), {}

    def wrap(it):
        if not isinstance(it, torch.Tensor):
            return it
        return nodes.setdefault(id(it), dag.add(graph, Origin(), dag.constant, it))

    return dag.add(graph, Origin(), target, *map_aggregate(args, wrap))


def by_the_sample(node: Node, strides, length):
    def call(index):
        def part(it):
            value = dag.example(it)
            if it not in strides:
                return value
            return split_time(value, strides[it], length)[index].contiguous()

        shape = sample_shape(dag.shape_of(node), strides[node], length)
        return node.target(*resized(node, map_arg(node.args, part), shape))

    samples = torch.stack([call(index) for index in range(length)])
    return join_time(samples, strides[node], dag.shape_of(node))


@pytest.mark.parametrize(
    "call", CALLS, ids=lambda call: str(getattr(call[1], "operator", call[1]))
)
def test_a_rule_gives_the_axes_along_which_samples_stay_apart(call):
    node, found = node_of(*call[1:]), ""
    shape = dag.shape_of(node)
    for axis, length in enumerate(shape):
        stride = math.prod(shape[axis + 1 :])
        strides = strides_in(node, node, stride, length) if length > 1 else None
        if not strides or len(strides) == 1:
            continue
        found += str(axis)
        whole = by_the_sample(node, strides, length)
        torch.testing.assert_close(whole, dag.example(node))
        for known, its_stride in strides.items():
            assert strides_in(node, known, its_stride, length) == strides
    assert found == call[0]
