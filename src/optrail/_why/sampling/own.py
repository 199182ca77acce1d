"""Samples for what PyTorch's databases lack, or show only as training uses it."""

import itertools
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from optrail._why.sampling.calls import Sample, call_text

_ROOTS = {
    "torch": torch,
    "Tensor": torch.Tensor,
    "F": nn.functional,
    "aten": torch.ops.aten,
}


def _call(name: str, /, *args: Any, **kwargs: Any) -> Sample:
    """A sample of the function of that name, such as ``F.relu``."""
    root, _, rest = name.partition(".")
    return Sample(name, operator.attrgetter(rest)(_ROOTS[root]), args, kwargs)


def _layer(name: str, inputs: list[Any], /, *args: Any, **kwargs: Any) -> Sample:
    """A sample of the `nn` layer of that name, built from the other arguments."""
    layer = getattr(nn, name)(*args, **kwargs)
    return Sample(call_text(f"nn.{name}", args, kwargs), layer, tuple(inputs))


def _recurrent() -> Iterator[Sample]:
    """The recurrent layers and cells, at the sizes of the guide's model."""
    steps = [torch.randn(1, 5, 1)]
    step = [torch.randn(1, 1)]
    for name in ("LSTM", "GRU", "RNN"):
        yield _layer(name, steps, 1, 3, batch_first=True)
        yield _layer(f"{name}Cell", step, 1, 3)
    yield _layer("RNN", steps, 1, 3, nonlinearity="relu", batch_first=True)
    yield _layer("RNNCell", step, 1, 3, nonlinearity="relu")
    # What these layers call for a packed sequence.
    data, batch_sizes = torch.randn(3, 1), torch.tensor([2, 1])
    h = torch.randn(1, 2, 3)
    for name, gates in (("lstm", 4), ("gru", 3), ("rnn_tanh", 1), ("rnn_relu", 1)):
        state = [h, h.neg()] if name == "lstm" else h
        weights = [torch.randn(3 * gates, size) for size in (1, 3)]
        # has_biases, num_layers, dropout, train and bidirectional.
        options = (False, 1, 0.0, False, False)
        yield _call(f"aten.{name}.data", data, batch_sizes, state, weights, *options)


def _in_eval_mode() -> Iterator[Sample]:
    """The layers and functions that the databases call as in training."""
    x, image = torch.randn(2, 4), torch.randn(1, 4, 8, 8)
    yield _layer("Dropout", [x])
    yield _layer("Dropout", [x], inplace=True)
    yield _layer("Dropout1d", [torch.randn(1, 4, 8)])
    yield _layer("Dropout2d", [image])
    yield _layer("Dropout2d", [image], inplace=True)
    yield _layer("Dropout3d", [torch.randn(1, 4, 2, 2, 2)])
    yield _call("F.dropout2d", image, training=False)
    yield _call("F.dropout3d", image, training=False)
    yield _layer("AlphaDropout", [x])
    yield _layer("FeatureAlphaDropout", [image])
    yield _layer("RReLU", [x])
    yield _layer("BatchNorm2d", [image], 4)
    yield _call("torch.native_dropout", x, 0.5, False)
    weight, bias, mean, variance = torch.rand(4, 4) + 1
    yield _call(
        "torch.native_batch_norm", image, weight, bias, mean, variance, False, 0.1, 1e-5
    )


def _layers() -> Iterator[Sample]:
    """Common layers, as a model would call them."""
    x, image = torch.randn(2, 4), torch.randn(1, 4, 8, 8)
    tokens = torch.tensor([[1, 2, 4], [4, 3, 0]])
    yield _layer("Linear", [x], 4, 3)
    yield _layer("Conv1d", [torch.randn(1, 4, 8)], 4, 2, 3)
    yield _layer("Conv2d", [image], 4, 2, 3)
    yield _layer("Conv2d", [image], 4, 2, 3, padding="same")
    yield _layer("LayerNorm", [x], 4)
    yield _layer("Embedding", [tokens], 5, 3)
    yield _layer("EmbeddingBag", [tokens[0], torch.tensor([0, 2])], 5, 3)
    yield _layer("AdaptiveAvgPool2d", [image], 1)
    yield _layer("Flatten", [image])
    yield _layer("Unflatten", [x], 1, (2, 2))
    yield _layer("Upsample", [image], scale_factor=2)
    yield _layer("UpsamplingBilinear2d", [image], scale_factor=2)
    yield _layer("UpsamplingNearest2d", [image], scale_factor=2)
    yield _layer("PixelShuffle", [image], 2)
    yield _layer("Unfold", [image], 2)
    yield _layer("Fold", [torch.randn(1, 4, 9)], (4, 4), 2)
    yield _call("F.fold", torch.randn(1, 4, 9), (4, 4), 2)
    query, key, value = torch.randn(3, 1, 2, 4, 8)
    yield _call("F.scaled_dot_product_attention", query, key, value)
    for name in ("ReLU", "Hardtanh", "LeakyReLU", "ELU", "CELU", "SELU", "SiLU"):
        yield _layer(name, [x], inplace=True)
    for name in ("Hardswish", "Hardsigmoid", "Mish"):
        yield _layer(name, [x], inplace=True)


def _functions() -> Iterator[Sample]:
    """Tensor methods, functions and single overloads."""
    x, y = torch.randn(2, 4), torch.randn(2, 4)
    yield _call("Tensor.to", x, torch.int32)
    yield _call("Tensor.to", x, "cpu", torch.int32)
    yield _call("Tensor.to", x, "cpu")
    yield _call("Tensor.type_as", x, y.int())
    yield _call("Tensor.copy_", x, y)
    yield _call("Tensor.detach", x)
    yield _call("Tensor.repeat_interleave", x, 2, dim=1)
    yield _call("aten.contiguous.default", x)
    yield _call("F.one_hot", torch.tensor([1, 2, 0]), 4)
    yield _call("torch.clamp", x, -1.0, 1.0)
    yield _call("torch.cartesian_prod", x[0], y[0])
    yield _call("torch.conj", torch.complex(x, y))
    yield _call("aten._weight_norm.default", x, y[:, :1])
    yield _call("aten.where.ScalarOther", x > 0, x, 0.0)
    yield _call("aten.where.ScalarSelf", x > 0, 0.0, x)
    yield _call("aten.where.Scalar", x > 0, 1.0, 0.0)
    yield _call("torch.rand", (2, 4))
    yield _call("torch.randperm", 4)
    yield _call("torch.hann_window", 8)
    yield _call("torch.hamming_window", 8)
    for name in ("__and__", "__or__", "__xor__"):
        yield _call(f"Tensor.{name}", x > 0, y > 0)
    for name in ("add", "sub", "mul", "div"):
        yield _call(f"aten.{name}.Scalar", x, 2.0)
    yield _call("aten.div.Scalar_mode", x, 2.0, rounding_mode="floor")
    yield _call("aten._to_copy.default", x, dtype=torch.int32)
    yield _call("aten.alias.default", x)
    for kind, rank in itertools.product(("reflection", "replication"), (1, 2, 3)):
        shape = [1, 2] + [4] * rank
        padding = [1, 1] * rank
        yield _call(f"aten.{kind}_pad{rank}d.default", torch.randn(shape), padding)
    # Any element of these would be arbitrary, and so could not be compared.
    yield _call("torch.empty", (0, 4))
    yield _call("torch.empty_like", x[:0])
    yield _call("Tensor.new_empty", x, (0, 4))


def sources() -> dict[str, list[list[Sample]]]:
    """Every source of this module by its name, with each sample as a group of one."""
    torch.manual_seed(0)
    groups: dict[str, list[list[Sample]]] = {}
    for sample in (*_recurrent(), *_in_eval_mode(), *_layers(), *_functions()):
        without_arguments = sample.name.partition("(")[0]
        groups.setdefault(f"own:{without_arguments}", []).append([sample])
    return groups
