"""State that a model keeps between calls, made into inputs and outputs.

Export cannot branch on the numbers in a tensor, so a call's graph follows from Python
values and shapes alone. Once a call leaves those as it found them, every later call
has the same graph, and writes to the same places.
"""

import contextlib
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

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
    """Reads ``tensor.data`` as ``tensor.detach()``, and refuses an assignment to it.

    Neither export nor a tensor's version follows a write through ``.data``.
    """

    def __init__(self, names: Mapping[int, str] | None = None) -> None:
        """``names`` has what to call a tensor in the refusal, by its ``id``."""
        super().__init__()
        self.names = names or {}

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func == Tensor.data.__get__:
            return args[0].detach()
        if func == Tensor.data.__set__ and not torch.compiler.is_exporting():
            tensor, new = args
            if not tensor.is_set_to(new):
                raise Refused(
                    f"`{self.names.get(id(tensor), 'tensor')}.data` is assigned to, "
                    "which export does not see. Use `.copy_(new)`, or assign without "
                    "`.data`."
                )
        return func(*args, **kwargs or {})


class ModelState:
    """The places in a model to which some call writes tensors."""

    def __init__(self, model: nn.Module, paths: Sequence[str]) -> None:
        self.model = model
        self._paths = paths
        self._slots = self._find_slots()
        #: What the places hold before a call. A first call may find some empty.
        self.tensors: list[Tensor] = []
        #: The place of each of those tensors, as the user would write it.
        self.names: list[str] = []
        for slot in self._slots:
            for tensor in _tensors_in(slot):
                self.tensors.append(tensor.detach().clone())
                self.names.append(_name_of(slot))

    def _find_slots(self) -> list[Slot]:
        slots = walk(self.model).slots
        return [slots[path] for path in self._paths if path in slots]

    def in_model(self, model: nn.Module) -> "ModelState":
        """The same places in another copy of the model."""
        return ModelState(model, self._paths)

    @contextlib.contextmanager
    def replaced(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        """Put ``tensors`` in the places, and afterwards undo all that a call did."""
        objects = (thing for _, thing in walk(self.model).things.values())
        undo = undoing(thing for thing in objects if not isinstance(thing, Tensor))
        clones = (tensor.clone() for tensor in tensors)
        try:
            for slot in self._slots:
                _replace_tensors(slot, clones)
            yield
        finally:
            undo()

    def after_call(self) -> list[Tensor]:
        """What the places hold after a traced call."""
        symbolic = torch.SymInt | torch.SymFloat | torch.SymBool
        for slot in walk(self.model).slots.values():
            if any(isinstance(leaf, symbolic) for leaf in leaves(slot.read())):
                _refuse_python_value(slot.name, "is taken from the data")
        return [tensor for slot in self._find_slots() for tensor in _tensors_in(slot)]


class _Changes(NamedTuple):
    """What one call did to a model."""

    #: The names of the Python values and shapes that it changed.
    python_values: list[str]
    #: The paths of the places to which it wrote tensors.
    written: list[str]


def find_state(original: Original) -> tuple[ModelState, bool]:
    """The state of a copy that has run, and whether the first call is different."""
    model = original.copy()
    first = _watch_call(original, model, "on its example inputs")
    later = _watch_call(original, model, "on a second call")
    if later.python_values:
        _refuse_python_value(later.python_values[0], "changes from call to call")
    paths = list(dict.fromkeys([*first.written, *later.written]))
    return ModelState(model, paths), bool(first.python_values)


def _watch_call(original: Original, model: nn.Module, when: str) -> _Changes:
    """Call the model once. ``when`` is for the message if the model raises."""
    _unshare_tensors(model)
    before = Snapshot(model)
    paths = {_place_of(slot): path for path, slot in before.slots.items()}.values()
    held = [(path, tensor) for path in paths for tensor in before.tensors(path)]
    stamps = {id(tensor): _stamp(tensor) for _, tensor in held}
    names = {id(tensor): _name_of(before.slots[path]) for path, tensor in held}
    with DataAsDetach(names), refusing_outside_input(model):
        original.run(model, original.example, when)
    after = Snapshot(model)

    tensors = [tensor for _, tensor in held]
    overwritten = [it for it in tensors if _stamp(it) != stamps[id(it)]]
    _require_own_memory(overwritten, tensors, names)
    written = _written_paths(before, after, set(map(id, overwritten)))
    return _Changes(before.other_forms(after), written)


def _written_paths(
    before: Snapshot, after: Snapshot, overwritten: set[int]
) -> list[str]:
    """One path for each place that got new tensors, or new values in its old ones."""
    written: dict[Hashable, str] = {}
    for path, slot in after.slots.items():
        old = list(map(id, before.tensors(path)))
        new = list(map(id, after.tensors(path)))
        if new and (old != new or overwritten.intersection(new)):
            written.setdefault(_place_of(slot), path)
    return list(written.values())


def _require_own_memory(
    overwritten: Iterable[Tensor], held: Iterable[Tensor], names: Mapping[int, str]
) -> None:
    """Refuse a write in place that would change another of the model's tensors."""
    owners = Counter(_address(it) for it in held if it.layout == torch.strided)
    for tensor in overwritten:
        if tensor.numel() and owners[_address(tensor)] > 1:
            raise Refused(
                f"`{names[id(tensor)]}` is changed in place, and shares its "
                "memory with another tensor that the model keeps. Give each a clone."
            )


def _unshare_tensors(model: nn.Module) -> None:
    """Give each place a tensor object of its own, so that any assignment shows."""
    slots = {_place_of(slot): slot for slot in walk(model).slots.values()}
    seen: set[int] = set()
    for slot in slots.values():
        tensors = _tensors_in(slot)
        ids = {id(it) for it in tensors if not isinstance(it, nn.Parameter)}
        if seen & ids:
            _replace_tensors(slot, (tensor.detach() for tensor in tensors))
        seen |= ids


def _refuse_python_value(name: str, how: str) -> NoReturn:
    raise Refused(
        f"`{name.removeprefix('self.')}` is a Python value, or a shape, that {how}, "
        "and firmware would freeze it. Keep it in a tensor of a fixed shape, or take "
        "it out of forward."
    )


def _tensors_in(slot: Slot) -> list[Tensor]:
    return list(filter(is_tensor, leaves(slot.read())))


def _replace_tensors(slot: Slot, tensors: Iterator[Tensor]) -> None:
    """Put the next of ``tensors`` in the place of each that the slot holds."""

    def swap(leaf: Any) -> Any:
        return next(tensors) if is_tensor(leaf) else leaf

    slot.write(pytree.tree_map(swap, slot.read(), is_leaf=is_leaf))


def _name_of(slot: Slot) -> str:
    return slot.name.removeprefix("self.")


def _place_of(slot: Slot) -> Hashable:
    """Equal for two slots that are one place, reached by different paths."""
    return id(slot.holder), slot.key


def _stamp(tensor: Tensor) -> Hashable:
    """A value that changes whenever the tensor is written in place."""
    version = None if tensor.is_inference() else tensor._version
    # A write through numpy leaves no other trace than the values.
    return version, fingerprint(tensor)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
