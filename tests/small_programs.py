"""Small programs in the back end's IR, written without a .pte."""

from itertools import count

import numpy as np

from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.locations import Layer, Location
from optrail._compiler.ir.nodes import FunctionCall, Op, walk
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Buffer, Symbol, Tensor, TensorType
from optrail._compiler.operators import OPERATORS


class Sketch:
    """Each call is one instruction, of the layer that `layer` last named."""

    def __init__(self):
        self.program = Program()
        self.builder = Builder(self.program, self.program.run)
        self._numbers, self._instructions, self._layer = count(), count(), None

    def layer(self, path):
        self._layer = Layer(f"{path} (Layer)", path)
        return self._layer

    def _symbol(self, shape, name=""):
        kind = TensorType(tuple(shape), "float32")
        return Symbol(next(self._numbers), kind, name, self._layer)

    def _whole(self, kind, name, shape):
        symbol = self._symbol(shape, name)
        return Tensor.whole(Buffer(kind, "float32", symbol.type.size, symbol), shape)

    def input(self, *shape, name="x"):
        return self._whole("input", name, shape)

    def state(self, *shape, name="h"):
        return self._whole("state", name, shape)

    def weight(self, array, name=""):
        array = np.asarray(array, np.float32)
        return self.builder.constant(array, self._symbol(array.shape, name))

    def _start(self, operator, shape):
        number = next(self._instructions)
        self.builder.location = Location(number, operator, self._layer)
        self.builder.symbol = self._symbol(shape)

    def call(self, name, shape, *arguments):
        """An ATen operator, such as ``add.out``, whose result has this shape."""
        self._start(name.partition(".")[0], shape)
        translator = OPERATORS[f"aten::{name}"]
        result = translator(self.builder, self.builder.symbol.type, *arguments)
        result = result[0] if isinstance(result, list) else result
        return self.builder.dense(result).reshaped(*shape)

    def each(self, name, x, *others):
        return self.call(f"{name}.out", x.shape, x, *others)

    def add(self, a, b):
        return self.each("add", a, b, 1)

    def linear(self, x, weights, bias=None):
        """``weights`` and ``bias`` are tensors, or arrays that become constants."""
        weights, bias = (
            self.weight(each) if isinstance(each, np.ndarray) else each
            for each in (weights, bias)
        )
        shape = x.shape[0], weights.shape[1]
        if bias is None:
            return self.call("mm.out", shape, x, weights)
        return self.call("addmm.out", shape, bias, x, weights, 1, 1)

    def store(self, target, source):
        self._start("copy_", target.shape)
        self.builder.copy(target, source)

    def output(self, tensor, name="y"):
        self.builder.location = Location()
        self.builder.copy(self._whole("output", name, tensor.shape), tensor)
        return self.program


def ops(program):
    return [node for node in walk(program.run) if isinstance(node, Op)]


def op_names(program):
    return [op.name for op in ops(program)]


def kernels(program):
    return [node.kernel for node in walk(program.run) if isinstance(node, FunctionCall)]


def random(*shape, seed=0):
    """Of the size that a layer with so many inputs starts with."""
    numbers = np.random.default_rng([seed, *shape]).uniform(-1, 1, shape)
    return (numbers / shape[0] ** 0.5).astype(np.float32)
