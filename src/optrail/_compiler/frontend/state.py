"""State that a model keeps between calls, made into inputs and outputs.

Export cannot branch on the numbers in a tensor, so a call's graph follows from Python
values and shapes alone. Once a call leaves those as it found them, every later call
has the same graph, and writes to the same places.
"""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from optrail._compiler.errors import Refused
from optrail._compiler.frontend.original import Original
from optrail._compiler.frontend.outside_input import refusing_outside_input
from optrail._torch.heap import Slot, is_leaf, leaves, walk
from optrail._torch.snapshots import Snapshot, fingerprint, is_tensor, undoing
from optrail._torch.upstream import pytree


class DataAsDetach(TorchFunctionMode):
    """Neither export nor a tensor's version follows a write through ``.data``."""

    def __init__(self, names: Mapping[int, str] | None = None) -> None:
        super().__init__()
        self.names = names or {}

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func == Tensor.data.__get__:
            return args[0].detach()
        is_assigned = func == Tensor.data.__set__ and not torch.compiler.is_exporting()
        if is_assigned and not args[0].is_set_to(args[1]):
            raise Refused(
                f"`{self.names.get(id(args[0]), 'tensor')}.data` is assigned to, "
                "which export does not see. Use `.copy_(new)`, or assign without "
                "`.data`."
            )
        return func(*args, **kwargs or {})


def _tensors(slot: Slot) -> list[Tensor]:
    return list(filter(is_tensor, leaves(slot.read())))


def _replace(slot: Slot, tensors: Iterator[Tensor]) -> None:
    def swap(leaf: Any) -> Any:
        return next(tensors) if is_tensor(leaf) else leaf

    slot.write(pytree.tree_map(swap, slot.read(), is_leaf=is_leaf))


def _name(slot: Slot) -> str:
    return slot.name.removeprefix("self.")


@dataclasses.dataclass
class State:
    """The places in a model to which some call writes tensors."""

    model: nn.Module
    paths: Sequence[str]

    def __post_init__(self) -> None:
        self._slots = self._find()
        #: What they hold before the call. A first call may find some of them empty.
        self.given = [t.detach().clone() for s in self._slots for t in _tensors(s)]
        self.names = [_name(slot) for slot in self._slots for _ in _tensors(slot)]

    def _find(self) -> list[Slot]:
        slots = walk(self.model).slots
        return [slots[path] for path in self.paths if path in slots]

    def on(self, model: nn.Module) -> "State":
        return State(model, self.paths)

    @contextlib.contextmanager
    def replaced(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        """For one traced call, which then leaves no trace."""
        things = (it for _, it in walk(self.model).things.values())
        undo = undoing(it for it in things if not isinstance(it, Tensor))
        rest = (tensor.clone() for tensor in tensors)
        try:
            for slot in self._slots:
                _replace(slot, rest)
            yield
        finally:
            undo()

    def left(self) -> list[Tensor]:
        """What the places hold after a traced call."""
        for slot in walk(self.model).slots.values():
            symbolic = torch.SymInt | torch.SymFloat | torch.SymBool
            if any(isinstance(it, symbolic) for it in leaves(slot.read())):
                _refuse_python_value(slot.name, "is taken from the data")
        return [tensor for slot in self._find() for tensor in _tensors(slot)]


def _refuse_python_value(name: str, how: str) -> NoReturn:
    raise Refused(
        f"`{name.removeprefix('self.')}` is a Python value, or a shape, that {how}, "
        "and firmware would freeze it. Keep it in a tensor of a fixed shape, or take "
        "it out of forward."
    )


def _separate(model: nn.Module) -> None:
    """Give each place a tensor object of its own, so that any assignment shows."""
    slots = walk(model).slots.values()
    places = {(id(slot.holder), slot.key): slot for slot in slots}.values()
    seen: set[int] = set()
    for slot in places:
        tensors = [t for t in _tensors(slot) if not isinstance(t, nn.Parameter)]
        if seen & set(map(id, tensors)):
            _replace(slot, (tensor.detach() for tensor in _tensors(slot)))
        seen.update(map(id, tensors))


def _stamp(tensor: Tensor) -> Hashable:
    # A write through numpy leaves no other trace than the values.
    return tensor.is_inference() or tensor._version, fingerprint(tensor)


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _watch(
    original: Original, model: nn.Module, when: str
) -> tuple[list[str], list[str]]:
    """One call: the Python values that it changes, and where it writes tensors."""
    _separate(model)
    before = Snapshot(model)
    places = {(id(s.holder), s.key): path for path, s in before.slots.items()}
    held = [(path, t) for path in places.values() for t in before.tensors(path)]
    stamps = {id(tensor): _stamp(tensor) for _, tensor in held}
    names = {id(tensor): _name(before.slots[path]) for path, tensor in held}
    with DataAsDetach(names), refusing_outside_input(model):
        original.run(model, original.example, when)
    after = Snapshot(model)
    overwritten = {id(t): t for _, t in held if _stamp(t) != stamps[id(t)]}
    owners = Counter(_memory(t) for _, t in held if t.layout == torch.strided)
    for key, tensor in overwritten.items():
        if tensor.numel() and owners[_memory(tensor)] > 1:
            raise Refused(
                f"`{names[key]}` is changed in place, and shares its "
                "memory with another tensor that the model keeps. Give each a clone."
            )
    written: dict[Hashable, str] = {}
    for path, slot in after.slots.items():
        old, new = (list(map(id, it.tensors(path))) for it in (before, after))
        if new and (old != new or overwritten.keys() & new):
            written.setdefault((id(slot.holder), slot.key), path)
    return before.other_forms(after), list(written.values())


def state_of(original: Original) -> tuple[State, bool]:
    """The state of a copy that has run, and whether the first call is different."""
    model = original.copy()
    set_up, first = _watch(original, model, "on its example inputs")
    changing, later = _watch(original, model, "on a second call")
    if changing:
        _refuse_python_value(changing[0], "changes from call to call")
    return State(model, list(dict.fromkeys([*first, *later]))), bool(set_up)
