"""A .pte's method to the IR. Layout operators become views, and need no node."""

from typing import Any

import numpy as np

from optrail._compiler.errors import RefusedCall, Unsupported, UnsupportedCall
from optrail._compiler.importing.aliasing import Aliases
from optrail._compiler.importing.layers import locations_of
from optrail._compiler.importing.limits import as_floats, require_within_limits
from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.locations import NOWHERE
from optrail._compiler.ir.nodes import Branch, Loop, Node, Note
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Buffer, LoopCounter, Symbol, Tensor, TensorType
from optrail._compiler.operators import OPERATORS
from optrail._compiler.operators.registry import ON_COMPLEX
from optrail._compiler.origins import Origins
from optrail._pte import control
from optrail._pte.dataflow import COPY_INDEX, Access, access
from optrail._pte.program import Instruction, Value
from optrail._target.interface import Interface, Port

_TAKE_A_COUNTER = {"aten::select_copy.int_out", COPY_INDEX}


def imported(interface: Interface, origins: Origins) -> Program:
    """Raises `Unsupported` with everything that the C kernels lack."""
    require_within_limits(interface)
    return _Importer(interface, origins).run()


class _Importer:
    """An ``index`` is a value's, in the file. It is also its symbol's number."""

    def __init__(self, interface: Interface, origins: Origins) -> None:
        self._program = Program()
        self._builder = Builder(self._program, self._program.run)
        self._interface, self._method = interface, interface.method
        self._values = [as_floats(value) for value in self._method.body.values]
        self._calls = self._method.body.instructions
        self._locations = locations_of(self._method, origins)
        self._names = {**origins.names, **{p.index: p.name for p in interface.inputs}}
        self._aliases = Aliases(interface)
        self._symbols: dict[int, Symbol] = {}
        #: What each value is by now: a tensor, a number or a loop's counter.
        self._known: dict[int, Any] = {}
        #: The first value that was seen with each piece of the file's data.
        self._first_with_data: dict[tuple[int, int], int] = {}
        self._refusals: list[str] = []
        self._refused_calls: list[RefusedCall] = []

    def run(self) -> Program:
        self._import_state()
        self._import_inputs()
        self._import_range(self._program.run, 0, len(self._calls))
        if self._refusals:
            raise Unsupported(self._refusals, self._refused_calls)
        self._copy_outputs()
        return self._program

    def _symbol(self, index: int) -> Symbol:
        if index not in self._symbols:
            name, layer = self._names.get(index, ""), self._builder.location.layer
            self._symbols[index] = Symbol(index, self._type(index), name, layer)
        return self._symbols[index]

    def _type(self, index: int) -> TensorType:
        return TensorType(self._values[index].shape, self._values[index].dtype)

    def _new_tensor(self, kind: Any, index: int) -> Tensor:
        value = self._values[index]
        buffer = Buffer(kind, value.dtype, value.numel, self._symbol(index))
        return Tensor.whole(buffer, value.shape)

    def _import_state(self) -> None:
        reset = Builder(self._program, self._program.reset)
        for state in self._interface.state:
            tensor = self._known[state.index] = self._new_tensor("state", state.index)
            if any(state.initial or b""):
                reset.copy(tensor, self._constant(state.index))
            else:
                reset.fill(tensor, 0)

    def _import_inputs(self) -> None:
        builder = self._builder
        for port in self._interface.inputs:
            builder.symbol = self._symbol(port.index)
            buffer = Buffer("input", port.dtype, port.numel, builder.symbol)
            tensor = _in_memory(buffer, port)
            if self._aliases.changes[port.index]:  # The caller's buffer is const.
                self._known[port.index] = builder.clone(tensor)
            else:
                self._known[port.index] = builder.dense(tensor)

    def _copy_outputs(self) -> None:
        builder, results = self._builder, []
        builder.location = NOWHERE
        for port in self._interface.outputs:
            builder.symbol, result = self._symbol(port.index), self._get(port.index)
            if not isinstance(result, Tensor):
                result = builder.constant(np.array(result, port.dtype))
            # Writing one output may overwrite the input that another repeats.
            if result.buffer.kind == "input":
                result = builder.clone(result)
            results.append(result)
        for port, result in zip(self._interface.outputs, results, strict=True):
            symbol = self._symbol(port.index)._replace(name=port.name)
            buffer = Buffer("output", port.dtype, port.numel, symbol)
            builder.copy(_in_memory(buffer, port), result)

    def _constant(self, index: int) -> Tensor:
        value = self._values[index]
        # A weight and its static views are several values with the same data.
        first = self._first_with_data.setdefault((value.arena, value.data_index), index)
        symbol = self._symbol(first)
        data = np.frombuffer(value.content or b"", value.dtype)
        stored = _in_memory(
            Buffer("weight", value.dtype, data.size, symbol, data), value
        )
        return self._builder.constant(stored.numbers(), symbol)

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

    def _import_range(
        self, block: list[Node], start: int, end: int, inside: object = None
    ) -> None:
        """Append these instructions. ``inside`` is the loop whose body they are."""
        builder, outer = self._builder, self._builder.block
        builder.block, number = block, start
        while number < end:
            builder.location = self._locations[number]
            region = self._aliases.regions.get(number)
            if region is None or region == inside or region.end > end:
                self._import_instruction(self._calls[number])
                number += 1
            elif isinstance(region, control.LoopRegion):
                block += self._loop(region)
                number = region.end
            else:
                block.append(self._branch(region))
                number = region.end
        builder.block = outer

    def _loop(self, region: control.LoopRegion) -> list[Node]:
        depth = sum(isinstance(known, LoopCounter) for known in self._known.values())
        name = f"step{depth}" if depth else "step"
        advance, compare, jump, restart = self._locations[region.latch : region.end]
        loop = Loop(jump, LoopCounter(name, region.trips))
        self._known[region.counter] = loop.counter
        self._import_range(loop.body, region.start, region.latch, inside=region)
        del self._known[region.counter]
        loop.body.append(Note(advance, f"{name}++"))
        loop.body.append(Note(compare, f"{name} < {region.trips}"))
        return [loop, Note(restart, f"{name} = 0")]

    def _branch(self, region: control.BranchRegion) -> Branch:
        (tested,) = self._calls[region.start].arguments
        condition = self._get(tested)
        if not isinstance(condition, Tensor):
            condition = self._builder.constant(np.array(bool(condition)))
        skip = region.otherwise - 1  # The jump over the second arm.
        location, else_location = self._locations[region.start], self._locations[skip]
        branch = Branch(location, condition.reshaped(), else_location)
        self._import_range(branch.body, region.start + 1, skip)
        self._import_range(branch.otherwise, region.otherwise, region.end)
        return branch

    def _import_instruction(self, call: Instruction) -> None:
        builder, uses = self._builder, access(call, self._method)
        if call.kind == "jump":
            self._refusals.append("a jump that is not part of scan, map or cond")
            return
        if not uses.writes:
            builder.block.append(Note(builder.location, "nothing to do"))
            return
        builder.symbol, nodes_before = self._symbol(uses.writes[0]), len(builder.block)
        try:
            self._translate(call, uses)
        except UnsupportedCall as reason:
            refusal = f"the operator {call.target} {reason}".strip()
            number = builder.location.instruction
            assert number is not None
            self._refusals.append(refusal)
            self._refused_calls.append(RefusedCall(number, call.target, refusal))
            self._pretend_written(uses.writes)
        if len(builder.block) == nodes_before and not self._refusals:
            builder.block.append(self._note_on(uses.writes))

    def _pretend_written(self, indices: list[int]) -> None:
        """Let the import go on, so that it names every refusal at once."""
        for index in indices:
            if self._values[index].kind == "Tensor":
                root = self._aliases.roots[index]
                self._known[root] = self._new_tensor("arena", index)

    def _note_on(self, indices: list[int]) -> Note:
        """Say what the results of an instruction are, if it needed no code."""
        results = [self._get(index) for index in indices]
        if views := tuple(each for each in results if isinstance(each, Tensor)):
            return Note(self._builder.location, views=views)
        return Note(self._builder.location, f"always {results[0]}")

    def _translate(self, call: Instruction, uses: Access) -> None:
        first_result = uses.writes[0]
        if call.kind == "move":
            if self._values[first_result].kind != "Tensor":
                raise Unsupported(["a branch that returns a number"])
            self._bind(first_result, self._get(uses.given[0]))
            return
        if call.target not in OPERATORS:
            raise UnsupportedCall("")
        touched = [
            self._method.body.values[each] for each in (*uses.reads, *uses.writes)
        ]
        is_complex = any(value.dtype == "complex64" for value in touched)
        if is_complex and call.target not in ON_COMPLEX:
            raise UnsupportedCall("on complex numbers")
        if uses.in_place:
            self._own_memory(first_result)
        arguments = [self._get(each) for each in uses.given]
        has_counter = any(isinstance(each, LoopCounter) for each in arguments)
        if has_counter and call.target not in _TAKE_A_COUNTER:
            raise UnsupportedCall("on a loop's counter")
        if "as_strided" in call.target and _is_reordered(self._values[uses.given[0]]):
            raise UnsupportedCall("on a channels-last tensor")
        translator = OPERATORS[call.target]
        results = translator(self._builder, self._type(first_result), *arguments)
        if uses.in_place:
            return
        if not isinstance(results, list):
            results = [results]
        for index, result in zip(uses.writes, results, strict=True):
            self._bind(index, result)

    def _own_memory(self, index: int) -> Tensor:
        """The memory of a value that is written more than once."""
        value, root = self._values[index], self._aliases.roots[index]
        if root not in self._known:
            tensor = self._known[root] = self._builder.empty(value.shape, value.dtype)
            tensor.buffer.symbol = self._symbol(root)
        return self._get(index)

    def _bind(self, index: int, result: Tensor | int) -> None:
        """Make ``result`` the content of a value: as a view if that is safe."""
        builder, value = self._builder, self._values[index]
        if not isinstance(result, Tensor):
            self._known[index] = result
            return
        if (result.size, result.dtype) != (value.numel, value.dtype):
            raise ValueError(f"it gives {result.dtype} {list(result.shape)}")
        builder.symbol, root = self._symbol(index), self._aliases.roots[index]
        now = builder.location.instruction
        assert now is not None
        if self._aliases.changes[root]:
            builder.copy(self._own_memory(index).reshaped(*result.shape), result)
        elif self._aliases.may_share(root, result.symbol.number, now):
            self._known[root] = builder.dense(result)
        else:
            self._known[root] = builder.clone(result)


def _is_reordered(value: Value | Port) -> bool:
    return list(value.dim_order) != sorted(value.dim_order)


def _in_memory(buffer: Buffer, value: Value | Port) -> Tensor:
    """The tensor whose axes lie in ``buffer`` in the value's dim order."""
    order = value.dim_order or range(len(value.shape))
    stored = Tensor.whole(buffer, [value.shape[axis] for axis in order])
    return stored.permuted(np.argsort(order).tolist())
