"""Complex tensors as their real and imaginary parts, which every kernel takes.

A call with no rule, such as the FFT itself, stays complex, between a
``view_as_complex`` and a ``view_as_real``.
"""

from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, example
from optrail._compiler.frontend.passes.complex_arithmetic import Arithmetic, Parts, Real

#: These treat the two parts alike.
_LINEAR = dag.operator_families(
    "alias cat clone constant_pad_nd copy cumsum expand flip index index_select mean "
    "neg permute repeat select select_scatter slice slice_scatter split_with_sizes "
    "squeeze sum unfold unsqueeze view where"
)


def split_complex(graph: Graph) -> None:
    """Replace each call on complex tensors by calls on real ones, where it can be."""
    split: dict[Node, Parts] = {}
    for node in list(graph.nodes):
        reads_complex = any(source in split for source in node.all_input_nodes)
        if not reads_complex and not _is_complex(node):
            continue
        splitter = _Splitter(node, split)
        result = splitter.real_form()
        if isinstance(result, Parts):
            split[node] = result
        elif isinstance(result, Node):
            node.replace_all_uses_with(result)
        else:
            splitter.keep_complex()
    dag.drop_unused(graph)


def _is_complex(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, complex) or (torch.is_tensor(value) and value.is_complex())


class _Splitter:
    """Writes the real calls for one node."""

    def __init__(self, node: Node, split: dict[Node, Parts]) -> None:
        """``split`` has the parts of every complex node before this one."""
        self._node, self._split = node, split
        self._math = Arithmetic(node)

    def real_form(self) -> Parts | Node | None:
        """The node's parts, or a real node if it is real. None if there is no rule."""
        node, family = self._node, dag.family_of(self._node)
        is_fixed = not node.all_input_nodes and not dag.is_random(node)
        if node.op == "call_function" and is_fixed:
            value, name = example(node).resolve_conj(), dag.name_of(node)
            real = dag.constant_beside(node, value.real, name)
            return Parts(real, dag.constant_beside(node, value.imag, name))
        if family is aten._to_copy and dag.dtype_of(node) == torch.complex64:
            source = dag.source_of(node)
            keeps_precision = dag.dtype_of(source) in (torch.float32, torch.complex64)
            return self._parts(source) if keeps_precision else None
        if family in _LINEAR:
            return self._part_by_part()
        if node.kwargs or family is None:
            return None
        return self._by_formula(family.__name__, *node.args)

    def keep_complex(self) -> None:
        """Give the node its arguments as complex tensors, and split its result."""
        node = self._node
        node.args = map_arg(node.args, self._whole)
        if _is_complex(node):
            pairs = self._math.call(aten.view_as_real.default, node)
            node.append(pairs)  # Moves it behind the node.
            self._split[node] = self._halves(pairs, node)

    def _part_by_part(self) -> Parts | None:
        """The same call on the real parts, and again on the imaginary ones."""
        node = self._node
        has_real_argument = any(
            example(it).is_floating_point() for it in node.all_input_nodes
        )
        is_pad = node.target is aten.constant_pad_nd.default
        fills_in_a_number = is_pad and dag.settings(node)["value"] != 0
        if has_real_argument or fills_in_a_number or node.kwargs.get("dtype"):
            return None

        def on_part(number: int) -> Node:
            def part_of(z: Node) -> Node:
                return self._tensors(z)[number] if z in self._split else z

            args = map_arg(node.args, part_of)
            return dag.add_beside(node, node.target, *args, **node.kwargs)

        return Parts(on_part(0), on_part(1))

    def _by_formula(self, name: str, *args: Any) -> Parts | Node | None:
        math, parts = self._math, self._parts
        match name, *args:
            case "view_as_real", z:
                return self._pairs(z)
            case "view_as_complex", pairs:
                return self._halves(pairs)
            case "complex", re, im:
                return Parts(re, im)
            case "polar", magnitude, angle:
                return math.polar(magnitude, angle)
            case "abs", z:
                squared = self._tensor(math.squared_magnitude(parts(z)), like=z)
                return math.call(aten.sqrt.default, squared)
            case "angle", z:
                re, im = self._tensors(z)
                return math.call(aten.atan2.default, im, re)
            case "exp", z:
                re, im = self._tensors(z)
                is_phase = parts(z).re == 0
                magnitude = 1.0 if is_phase else math.call(aten.exp.default, re)
                return math.polar(magnitude, im)
            case (("_conj" | "_conj_physical" | "conj_physical"), z):
                return math.conjugate(parts(z))
            case "add", a, b:
                return math.sum(parts(a), parts(b))
            case "sub", a, b:
                return math.difference(parts(a), parts(b))
            case "mul", a, b:
                return math.product(parts(a), parts(b))
            case (("mm" | "bmm"), a, b):
                return math.matrix_product(
                    self._node.target, self._dense(a), self._dense(b)
                )
            case "addmm", bias, a, b:
                product = math.matrix_product(
                    aten.mm.default, self._dense(a), self._dense(b)
                )
                return math.sum(parts(bias), product)
            case "pow", z, 2:
                return math.product(parts(z), parts(z))
            case "div", a, b:
                return self._quotient(parts(a), parts(b))
        return None

    def _quotient(self, a: Parts, b: Parts) -> Parts:
        math = self._math
        if b.im == 0:
            divisor, dividend = b.re, a
        else:
            divisor = math.squared_magnitude(b)
            dividend = math.product(a, math.conjugate(b))
        re = self._tensor(dividend.re, like=self._node)
        im = self._tensor(dividend.im, like=self._node)
        return Parts(
            math.call(aten.div.Tensor, re, divisor),
            math.call(aten.div.Tensor, im, divisor),
        )

    def _parts(self, z: Any) -> Parts:
        """The parts of any argument: a node or a number, complex or real."""
        if isinstance(z, Node):
            return self._split.get(z, Parts(z))
        return Parts(float(z.real), float(z.imag))

    def _tensor(self, part: Real, like: Node) -> Node:
        """One part as a real tensor with the shape of ``like``."""
        if not isinstance(part, Node):
            number = torch.tensor(part, dtype=example(like).real.dtype)
            part = dag.constant_beside(self._node, number)
        return self._math.call(aten.expand.default, part, dag.shape_of(like))

    def _tensors(self, z: Node) -> tuple[Node, Node]:
        """Both parts as real tensors with the shape of ``z``."""
        parts = self._parts(z)
        return self._tensor(parts.re, like=z), self._tensor(parts.im, like=z)

    def _dense(self, z: Node) -> Parts:
        """The parts as tensors with the shape of ``z``, but for one that is zero."""
        parts = self._parts(z)
        re, im = self._tensors(z)
        return Parts(0.0 if parts.re == 0 else re, 0.0 if parts.im == 0 else im)

    def _pairs(self, z: Node) -> Node:
        """``view_as_real(z)``, which has the two parts along a last axis."""
        if pairs := self._split[z].pairs:
            return pairs
        call = self._math.call
        columns = [call(aten.unsqueeze.default, part, -1) for part in self._tensors(z)]
        return call(aten.cat.default, columns, -1)

    def _halves(self, pairs: Node, whole: Node | None = None) -> Parts:
        """The reverse of ``_pairs``."""
        re = self._math.call(aten.select.int, pairs, -1, 0)
        im = self._math.call(aten.select.int, pairs, -1, 1)
        return Parts(re, im, pairs, whole)

    def _whole(self, z: Node) -> Node:
        """An argument as one tensor again, if it was split."""
        if z not in self._split:
            return z
        whole = self._split[z].whole
        return whole or self._math.call(aten.view_as_complex.default, self._pairs(z))
