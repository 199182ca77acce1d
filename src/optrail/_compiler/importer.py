"""A .pte's method to the IR. Layout operators become views, and need no node."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from optrail._compiler.aliasing import Aliases
from optrail._compiler.errors import Refusal, Unsupported
from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import Branch, Loop, Node, Note, Program
from optrail._compiler.ir.tensors import Buffer, Counter, Tensor
from optrail._compiler.literals import TYPES
from optrail._compiler.operators import OPERATORS
from optrail._compiler.operators.registry import ON_COMPLEX
from optrail._pte import control
from optrail._pte.dataflow import COPY_INDEX, Access, access
from optrail._pte.program import Instruction, Value
from optrail._target.interface import Interface, Port

_TAKE_A_COUNTER = {"aten::select_copy.int_out", COPY_INDEX}


class Importer:
    def __init__(self, interface: Interface, program: Program) -> None:
        if reasons := list(_ruled_out(interface)):
            known, used = {*OPERATORS, *control.LATCH}, interface.method.operators
            reasons += [f"the operator {name}" for name in used if name not in known]
            raise Unsupported(reasons)
        self._builder = Builder(program, program.run)
        self._interface, self._method = interface, interface.method
        self._values = [_as_floats(value) for value in self._method.body.values]
        self._calls = self._method.body.instructions
        self._aliases = Aliases(interface)
        self._known: dict[int, Any] = {}
        self._first_with: dict[tuple[int, int], int] = {}
        self._refused: list[str] = []

    def run(self) -> None:
        self._enter()
        self._fill(self._builder.block, 0, len(self._calls))
        if self._refused:
            raise Unsupported(self._refused)
        self._leave()

    def _enter(self) -> None:
        p = self._builder
        reset = Builder(p.program, p.program.reset)
        for state in self._interface.state:
            value = self._values[state.index]
            buffer = Buffer("state", value.dtype, value.numel, state.index)
            self._known[state.index] = tensor = Tensor.whole(buffer, value.shape)
            if any(state.initial or b""):
                reset.copy(tensor, self._constant(state.index))
            else:
                reset.fill(tensor, 0)
        for port in self._interface.inputs:
            p.value = index = port.index
            tensor = _in_memory(Buffer("input", port.dtype, port.numel, index), port)
            changed = self._aliases.changes[index]  # The caller's is const.
            self._known[index] = p.clone(tensor) if changed else p.dense(tensor)

    def _leave(self) -> None:
        p, results = self._builder, []
        p.instruction = -1
        for port in self._interface.outputs:
            p.value, result = port.index, self._get(port.index)
            if not isinstance(result, Tensor):
                result = p.constant(np.array(result, port.dtype))
            # Writing one output may overwrite the input that another repeats.
            results.append(p.clone(result) if result.buffer.kind == "input" else result)
        for number, port in enumerate(self._interface.outputs):
            buffer = Buffer("output", port.dtype, port.numel, number)
            p.copy(_in_memory(buffer, port), results[number])

    def _constant(self, index: int) -> Tensor:
        value = self._values[index]
        # A weight and its static views are several values with the same data.
        index = self._first_with.setdefault((value.arena, value.data_index), index)
        data = np.frombuffer(value.content or b"", value.dtype)
        view = _in_memory(Buffer("weight", value.dtype, data.size, index, data), value)
        return self._builder.constant(view.numbers(), index)

    def _get(self, index: int) -> Any:
        """A value as an operator takes it: a Tensor, a number, a list or None."""
        if index < 0:
            return None
        value = self._values[index]
        if value.kind == "IntList" or value.kind.endswith("TensorList"):
            return [self._get(member) for member in value.content]
        if value.kind != "Tensor":
            return self._known.get(index, value.content)
        root = self._aliases.roots[index]
        if root not in self._known:
            if value.content is None and value.numel:
                raise Unsupported([f"tensor %{index}, which has no planned memory"])
            self._known[root] = self._constant(index)
        return self._known[root].reshaped(*value.shape)

    def _fill(
        self, block: list[Node], index: int, end: int, inside: Any = None
    ) -> None:
        p, outer = self._builder, self._builder.block
        p.block = block
        while index < end:
            p.instruction, region = index, self._aliases.regions.get(index)
            if not region or region == inside or region.end > end:
                self._instruction(self._calls[index])
                index += 1
                continue
            is_loop = isinstance(region, control.Loop)
            block += self._loop(region) if is_loop else self._branch(region)
            index = region.end
        p.block = outer

    def _loop(self, region: Any) -> list[Node]:
        depth = sum(isinstance(known, Counter) for known in self._known.values())
        name, latch = f"step{depth or ''}", region.latch
        loop = Loop(latch + 2, Counter(name, region.trips))
        self._known[region.counter] = loop.counter
        self._fill(loop.body, region.start, latch, region)
        del self._known[region.counter]
        loop.body.append(Note(latch, f"{name}++"))
        loop.body.append(Note(latch + 1, f"{name} < {region.trips}"))
        return [loop, Note(latch + 3, f"{name} = 0")]

    def _branch(self, region: Any) -> list[Node]:
        start, otherwise, end = region
        condition = self._get(self._calls[start].arguments[0])
        if not isinstance(condition, Tensor):
            condition = self._builder.constant(np.array(bool(condition)))
        branch = Branch(start, condition.reshaped(), otherwise - 1)
        self._fill(branch.body, start + 1, otherwise - 1)
        self._fill(branch.otherwise, otherwise, end)
        return [branch]

    def _instruction(self, call: Instruction) -> None:
        p, uses = self._builder, access(call, self._method)
        if call.kind == "jump":
            return self._refused.append("a jump that is not part of scan, map or cond")
        if not uses.writes:
            return p.block.append(Note(p.instruction, "nothing to do"))
        p.value, before = uses.writes[0], len(p.block)
        try:
            self._apply(call, uses)
        except Refusal as refusal:
            self._refused.append(f"the operator {call.target} {refusal}".strip())
            for each in uses.writes:  # Go on, so as to name every refusal at once.
                if (value := self._values[each]).kind == "Tensor":
                    buffer = Buffer("arena", value.dtype, value.numel, each)
                    root = self._aliases.roots[each]
                    self._known[root] = Tensor.whole(buffer, value.shape)
        if len(p.block) == before and not self._refused:
            results = [self._get(each) for each in uses.writes]
            views = tuple(each for each in results if isinstance(each, Tensor))
            text = "" if views else f"always {results[0]}"
            p.block.append(Note(p.instruction, text, views))

    def _apply(self, call: Instruction, uses: Access) -> None:
        given, reads, written, in_place = uses
        p, outs = self._builder, [self._values[each] for each in written]
        if call.kind == "move":
            if outs[0].kind != "Tensor":
                raise Unsupported(["a branch that returns a number"])
            return self._bind(written[0], self._get(given[0]))
        if call.target not in OPERATORS:
            raise Refusal("")
        dtypes = {self._method.body.values[each].dtype for each in (*reads, *written)}
        if "complex64" in dtypes and call.target not in ON_COMPLEX:
            raise Refusal("on complex numbers")
        if in_place:
            self._own(written[0])
        arguments = [self._get(each) for each in given]
        has_counter = any(isinstance(argument, Counter) for argument in arguments)
        if has_counter and call.target not in _TAKE_A_COUNTER:
            raise Refusal("on a loop's counter")
        if "as_strided" in call.target and _is_reordered(self._values[given[0]]):
            raise Refusal("on a channels-last tensor")
        results = OPERATORS[call.target](p, outs[0], *arguments)
        if not in_place:
            several = isinstance(results, list)
            for pair in zip(written, results if several else [results], strict=True):
                self._bind(*pair)

    def _own(self, index: int) -> Tensor:
        """The memory of a value that is written more than once."""
        value, root = self._values[index], self._aliases.roots[index]
        if root not in self._known:
            self._known[root] = self._builder.empty(value.shape, value.dtype)
            self._known[root].buffer.index = root
        return self._get(index)

    def _bind(self, index: int, result: Tensor | int) -> None:
        p, value = self._builder, self._values[index]
        if not isinstance(result, Tensor):
            self._known[index] = result
            return
        if (result.size, result.dtype) != (value.numel, value.dtype):
            raise ValueError(f"it gives {result.dtype} {list(result.shape)}")
        p.value, root, buffer = index, self._aliases.roots[index], result.buffer
        if self._aliases.changes[root]:
            p.copy(self._own(index).reshaped(*result.shape), result)
        elif self._aliases.may_share(root, buffer.index, p.instruction):
            self._known[root] = p.dense(result)
        else:
            self._known[root] = p.clone(result)


def _ruled_out(interface: Interface) -> Iterator[str]:
    method = interface.method
    yield from (f"the delegate {backend}" for backend in method.delegates)
    for port in interface.inputs:
        if port.dynamic:
            yield f"the dynamic input {port.position} (up to {list(port.shape)})"
    for port in interface.outputs:
        if port.dtype not in TYPES:
            yield f"the dtype {port.dtype}"
    for value in (
        _as_floats(each) for each in method.body.values if each.kind == "Tensor"
    ):
        # Export makes a float64 constant of a Python number, and then casts it.
        is_number = value.dtype == "float64" and value.data_index and not value.arena
        if value.dtype not in TYPES and not is_number:
            yield f"the dtype {value.dtype}"
        if value.external:
            yield "weights in a separate .ptd file"
        if value.nbytes >= 2**31:
            yield "a tensor of 2 GB or more"
    if len(method.body.chains) > 1:
        yield "several chains of instructions"


def _as_floats(value: Value) -> Value:
    if value.dtype != "complex64":
        return value
    shape, order = (*value.shape, 2), (*value.dim_order, value.length)
    return value._replace(dtype="float32", shape=shape, dim_order=order)


def _is_reordered(value: Value | Port) -> bool:
    return list(value.dim_order) != sorted(value.dim_order)


def _in_memory(buffer: Buffer, value: Value | Port) -> Tensor:
    """The tensor whose axes lie in ``buffer`` in the value's dim order."""
    order = value.dim_order or range(len(value.shape))
    stored = Tensor.whole(buffer, [value.shape[axis] for axis in order])
    return stored.permuted(np.argsort(order).tolist())
