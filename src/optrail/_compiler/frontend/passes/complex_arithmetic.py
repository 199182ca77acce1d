"""Complex arithmetic as calls on real tensors."""

from typing import Any, NamedTuple, TypeAlias

from torch.fx import Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten

#: A real tensor, or a number that stands for a tensor full of it.
Real: TypeAlias = Node | float


class Parts(NamedTuple):
    """A complex tensor."""

    re: Real
    im: Real = 0.0
    #: The same as pairs and as one complex tensor, where the graph has those anyway.
    pairs: Node | None = None
    whole: Node | None = None


class Arithmetic:
    """Adds its calls beside one node. A part that is known to be 0 or 1 costs none."""

    def __init__(self, node: Node) -> None:
        self._node = node

    def call(self, target: Any, *args: Any) -> Node:
        return dag.add_beside(self._node, target, *args)

    def times(self, a: Real, b: Real) -> Real:
        if not isinstance(a, Node):
            a, b = b, a
        if not isinstance(a, Node):
            return a * b
        if b == 0:
            return 0.0
        if b == 1:
            return a
        return self.call(aten.mul.Tensor, a, b)

    def plus(self, a: Real, b: Real) -> Real:
        if not isinstance(a, Node):
            a, b = b, a
        if not isinstance(a, Node):
            return a + b
        if b == 0:
            return a
        return self.call(aten.add.Tensor, a, b)

    def minus(self, a: Real, b: Real) -> Real:
        if isinstance(a, Node) and isinstance(b, Node):
            return self.call(aten.sub.Tensor, a, b)
        return self.plus(a, self.times(b, -1))

    def sum(self, a: Parts, b: Parts) -> Parts:
        return Parts(self.plus(a.re, b.re), self.plus(a.im, b.im))

    def difference(self, a: Parts, b: Parts) -> Parts:
        return Parts(self.minus(a.re, b.re), self.minus(a.im, b.im))

    def product(self, a: Parts, b: Parts) -> Parts:
        return Parts(
            self.minus(self.times(a.re, b.re), self.times(a.im, b.im)),
            self.plus(self.times(a.re, b.im), self.times(a.im, b.re)),
        )

    def matrix_product(self, operator: Any, a: Parts, b: Parts) -> Parts:
        """``operator`` is ``mm`` or ``bmm``. Each part is a tensor, or zero."""

        def times(left: Real, right: Real) -> Real:
            if isinstance(left, Node) and isinstance(right, Node):
                return self.call(operator, left, right)
            return 0.0

        return Parts(
            self.minus(times(a.re, b.re), times(a.im, b.im)),
            self.plus(times(a.re, b.im), times(a.im, b.re)),
        )

    def squared_magnitude(self, z: Parts) -> Real:
        return self.plus(self.times(z.re, z.re), self.times(z.im, z.im))

    def conjugate(self, z: Parts) -> Parts:
        return Parts(z.re, self.times(z.im, -1.0))

    def polar(self, magnitude: Real, angle: Node) -> Parts:
        cos = self.call(aten.cos.default, angle)
        sin = self.call(aten.sin.default, angle)
        return Parts(self.times(magnitude, cos), self.times(magnitude, sin))
