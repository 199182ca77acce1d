"""Complex tensors as their real and imaginary parts, which every kernel takes.

A call with no rule, such as the FFT itself, stays complex, between a
``view_as_complex`` and a ``view_as_real``.
"""

from typing import Any, NamedTuple, TypeAlias

import torch
from torch.fx import Graph, Node, map_arg

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, beside, example, shape_of

Real: TypeAlias = Node | float
#: These treat the two parts alike.
_LINEAR = dag.operators(
    "alias cat clone constant_pad_nd copy cumsum expand flip index index_select mean "
    "neg permute repeat select select_scatter slice slice_scatter split_with_sizes "
    "squeeze sum unfold unsqueeze view where"
)


class _Complex(NamedTuple):
    re: Real
    im: Real = 0.0
    #: The same as pairs and as one complex tensor, where the graph has those anyway.
    pairs: Node | None = None
    whole: Node | None = None


def _is_complex(argument: Any) -> bool:
    value = example(argument) if isinstance(argument, Node) else argument
    return isinstance(value, complex) or (torch.is_tensor(value) and value.is_complex())


class _Rewrite:
    """The real calls for one node. A part that is known to be 0 or 1 costs none."""

    def __init__(self, node: Node, known: dict[Node, _Complex]) -> None:
        self.node, self.known = node, known

    def call(self, target: Any, *args: Any) -> Node:
        return beside(self.node, target, *args)

    def parts(self, z: Any) -> _Complex:
        if isinstance(z, Node):
            return self.known.get(z, _Complex(z))
        return _Complex(float(z.real), float(z.imag))

    def tensor(self, part: Real, like: Node) -> Node:
        if not isinstance(part, Node):
            number = torch.tensor(part, dtype=example(like).real.dtype)
            part = dag.constant_beside(self.node, number)
        return self.call(aten.expand.default, part, shape_of(like))

    def tensors(self, z: Node) -> list[Node]:
        return [self.tensor(part, z) for part in self.parts(z)[:2]]

    def interleaved(self, z: Node) -> Node:
        if pairs := self.known[z].pairs:
            return pairs
        columns = [self.call(aten.unsqueeze.default, t, -1) for t in self.tensors(z)]
        return self.call(aten.cat.default, columns, -1)

    def whole(self, z: Node) -> Node:
        if z not in self.known:
            return z
        made = self.known[z].whole
        return made or self.call(aten.view_as_complex.default, self.interleaved(z))

    def halves(self, pairs: Node, whole: Node | None = None) -> _Complex:
        re, im = (self.call(aten.select.int, pairs, -1, n) for n in (0, 1))
        return _Complex(re, im, pairs, whole)

    def times(self, a: Real, b: Real) -> Real:
        a, b = (a, b) if isinstance(a, Node) else (b, a)
        if not isinstance(a, Node):
            return a * b
        return 0.0 if b == 0 else a if b == 1 else self.call(aten.mul.Tensor, a, b)

    def plus(self, a: Real, b: Real, sign: float = 1.0) -> Real:
        if isinstance(a, Node) and isinstance(b, Node) and sign == -1:
            return self.call(aten.sub.Tensor, a, b)
        a, b = (a, self.times(b, sign))[:: 1 if isinstance(a, Node) else -1]
        if not isinstance(a, Node):
            return a + b
        return a if b == 0 else self.call(aten.add.Tensor, a, b)

    def product(self, a: _Complex, b: _Complex) -> _Complex:
        return _Complex(
            self.plus(self.times(a.re, b.re), self.times(a.im, b.im), -1),
            self.plus(self.times(a.re, b.im), self.times(a.im, b.re)),
        )

    def power(self, z: _Complex) -> Real:
        return self.plus(self.times(z.re, z.re), self.times(z.im, z.im))

    def conjugate(self, z: _Complex) -> _Complex:
        return _Complex(z.re, self.times(z.im, -1.0))

    def quotient(self, a: _Complex, b: _Complex) -> _Complex:
        divisor = b.re if b.im == 0 else self.power(b)
        a = a if b.im == 0 else self.product(a, self.conjugate(b))
        re, im = (self.tensor(part, self.node) for part in a[:2])
        return _Complex(*(self.call(aten.div.Tensor, t, divisor) for t in (re, im)))

    def polar(self, size: Real, angle: Node) -> _Complex:
        cos, sin = (self.call(f.default, angle) for f in (aten.cos, aten.sin))
        return _Complex(self.times(size, cos), self.times(size, sin))

    def lowered(self) -> _Complex | Node | None:
        node, args = self.node, self.node.args
        family = getattr(dag.operator_of(node), "overloadpacket", None)
        is_fixed = not (node.all_input_nodes or dag.is_random(node))
        if node.op == "call_function" and is_fixed:
            value, name = example(node).resolve_conj(), node.meta.get("name", "")
            real = dag.constant_beside(node, value.real, name)
            return _Complex(real, dag.constant_beside(node, value.imag, name))
        if family is aten._to_copy and example(node).dtype == torch.complex64:
            is_single = example(args[0]).dtype in (torch.float32, torch.complex64)
            return self.parts(args[0]) if is_single else None
        if family in _LINEAR:
            return self.part_by_part()
        if node.kwargs or family is None:
            return None
        return self.arithmetic(family.__name__, *args)

    def part_by_part(self) -> _Complex | None:
        node = self.node
        mixes = any(example(n).is_floating_point() for n in node.all_input_nodes)
        fills = node.target is aten.constant_pad_nd.default and any(node.args[2:])
        if mixes or fills or node.kwargs.get("dtype"):
            return None

        def part(n: int) -> Node:
            args = map_arg(
                node.args, lambda z: self.tensors(z)[n] if z in self.known else z
            )
            return beside(node, node.target, *args, **node.kwargs)

        return _Complex(part(0), part(1))

    def arithmetic(self, name: str, *args: Any) -> _Complex | Node | None:
        match name, *args:
            case "view_as_real", z:
                return self.interleaved(z)
            case "view_as_complex", pairs:
                return self.halves(pairs)
            case "complex", re, im:
                return _Complex(re, im)
            case "polar", size, angle:
                return self.polar(size, angle)
            case "abs", z:
                power = self.tensor(self.power(self.parts(z)), z)
                return self.call(aten.sqrt.default, power)
            case "angle", z:
                return self.call(aten.atan2.default, *self.tensors(z)[::-1])
            case "exp", z:
                (re, im), is_phase = self.tensors(z), self.parts(z).re == 0
                size = 1.0 if is_phase else self.call(aten.exp.default, re)
                return self.polar(size, im)
            case (("_conj" | "_conj_physical" | "conj_physical"), z):
                return self.conjugate(self.parts(z))
            case (("add" | "sub"), a, b):
                a, b, sign = self.parts(a), self.parts(b), 1 if name == "add" else -1
                re, im = self.plus(a.re, b.re, sign), self.plus(a.im, b.im, sign)
                return _Complex(re, im)
            case "mul", a, b:
                return self.product(self.parts(a), self.parts(b))
            case "pow", z, 2:
                return self.product(self.parts(z), self.parts(z))
            case "div", a, b:
                return self.quotient(self.parts(a), self.parts(b))
        return None


def split_complex(graph: Graph) -> None:
    known: dict[Node, _Complex] = {}
    for node in list(graph.nodes):
        is_complex = "val" in node.meta and _is_complex(node)
        if not (is_complex or known.keys() & node.all_input_nodes):
            continue
        rewrite = _Rewrite(node, known)
        result = rewrite.lowered()
        if isinstance(result, Node):
            node.replace_all_uses_with(result)
        elif result:
            known[node] = result
        else:
            node.args = map_arg(node.args, rewrite.whole)
            if is_complex:
                node.append(pairs := rewrite.call(aten.view_as_real.default, node))
                known[node] = rewrite.halves(pairs, node)
    dag.drop_unused(graph)
