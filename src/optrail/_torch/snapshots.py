"""A model's Python state at one moment: what has changed since, and putting it back."""

import array
import collections
import contextlib
import copy
import numbers
import pickle
import random
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from optrail._torch.heap import NOTHING, Slot, is_leaf, leaves, slots_of, walk

_CONTAINERS = dict | list | set | collections.deque
_ARRAYS = np.ndarray | bytearray | array.array
_GENERATORS = random.Random | np.random.RandomState | np.random.BitGenerator
_PRINTABLE = numbers.Number | np.generic | str | bytes | tuple | set | slice | range
#: The generators behind these modules' functions.
_SHARED_GENERATORS = {
    "random": vars(random)["random"].__self__,
    "numpy.random": vars(np.random)["rand"].__self__,
}


class Content(NamedTuple):
    """Enough of a value to tell whether it has changed, or grown."""

    #: How many slots and tensor elements it has.
    size: int
    #: For each slot, its form and the fingerprints of its tensors.
    parts: list[Any]


class Snapshot:
    """What every slot that a model can reach holds now. Each dict is by path."""

    def __init__(self, root: Any) -> None:
        self.slots, self.things = walk(root)
        self.values = {path: slot.read() for path, slot in self.slots.items()}
        self.names = {path: slot.name for path, slot in self.slots.items()}
        #: All that export takes as fixed: everything but the numbers in tensors.
        self.forms = {path: self._form(path) for path in self.values}
        for name, generator in _SHARED_GENERATORS.items():
            self.names[name] = name
            self.forms[name] = _digest(generator)

    def _form(self, path: str) -> Any:
        """A slot's value, reduced to something that a later snapshot can compare."""
        value = self.values[path]
        outline = None if is_leaf(value) else (type(value), len(value))
        leaf_forms = [
            self._leaf_form(leaf, f"{path}/{index}")
            for index, leaf in enumerate(leaves(value))
        ]
        return outline, leaf_forms

    def _leaf_form(self, leaf: Any, path: str) -> Any:
        if is_tensor(leaf):
            return leaf.shape, leaf.dtype
        if leaf is None or isinstance(leaf, _PRINTABLE):
            return repr(leaf)
        if isinstance(leaf, _ARRAYS | _GENERATORS):
            return _digest(leaf)
        first_path = self.things[id(leaf)].path
        if first_path != path:  # It is described where it was first reached.
            return first_path
        if isinstance(leaf, dict):
            return type(leaf), [repr(key) for key in leaf]
        if isinstance(leaf, _CONTAINERS):
            return type(leaf), len(leaf)
        if isinstance(leaf, types.FunctionType):
            return leaf.__code__
        if any(slots_of(leaf)):  # Its slots have forms of their own.
            return type(leaf)
        return id(leaf)  # What cannot be looked into must stay the same object.

    def tensors(self, path: str) -> list[Tensor]:
        """The tensors that one slot holds, alone or in tuples."""
        return [leaf for leaf in leaves(self.values.get(path)) if is_tensor(leaf)]

    def other_forms(self, later: "Snapshot") -> list[str]:
        """The names of the Python values and shapes that differ in a later snapshot."""
        changed = [
            name
            for path, name in (self.names | later.names).items()
            if self.forms.get(path) != later.forms.get(path)
        ]
        return list(dict.fromkeys(changed))


def contents(value: Any) -> dict[str, Content]:
    """What export would freeze in a value, by the name that the user knows it under.

    That is everything but the numbers in parameters and registered buffers.
    """
    now = Snapshot([value])
    buffer_ids: set[int] = set()
    for _, thing in now.things.values():
        if isinstance(thing, nn.Module):
            buffer_ids.update(map(id, thing.buffers(recurse=False)))
    found: dict[str, Content] = {}
    for path, name in now.names.items():
        tensors = [t for t in now.tensors(path) if not isinstance(t, nn.Parameter)]
        fingerprints = [fingerprint(t) for t in tensors if id(t) not in buffer_ids]
        # The items of a container all have the container's name, and add up.
        size, parts = found.get(name, Content(0, []))
        parts.append((now.forms[path], fingerprints))
        elements = sum(tensor.numel() for tensor in tensors)
        found[name] = Content(size + 1 + elements, parts)
    return found


def is_tensor(value: Any) -> bool:
    """Whether a value is a tensor, and not a lazy layer's weight with no shape yet."""
    return isinstance(value, Tensor) and not nn.parameter.is_lazy(value)


def _digest(thing: Any) -> Hashable:
    """A value that changes when an array or a random generator does.

    It is None for the system's generator, which has no state.
    """
    if isinstance(thing, random.SystemRandom):
        return None
    if isinstance(thing, _GENERATORS):
        return pickle.dumps(thing.__getstate__())
    return np.shape(thing), hash(np.asarray(thing).tobytes())


def fingerprint(tensor: Tensor) -> Hashable:
    """A value that changes when a tensor's numbers do; None if they cannot be read."""
    with contextlib.suppress(RuntimeError, TypeError):  # Sparse, say.
        return _digest(bytes_of(tensor))
    return None


def bytes_of(tensor: Tensor) -> np.ndarray:
    """A tensor's bytes, as a flat array."""
    return tensor.detach().reshape(-1).contiguous().view(torch.uint8).numpy()


def undoing(things: Iterable[Any]) -> Callable[[], None]:
    """A function that puts these objects back as they are now, as often as wanted."""
    steps = [_undo_step_for(each) for each in (*things, *_SHARED_GENERATORS.values())]

    def undo() -> None:
        for step in steps:
            step()

    return undo


def _undo_step_for(thing: Any) -> Callable[[], None]:
    """A function that puts one object back as it is now.

    It writes only what has changed, because another thread may be reading.
    """
    if is_tensor(thing):
        return _tensor_undo(thing)
    if isinstance(thing, _CONTAINERS):
        return _container_undo(thing)
    if isinstance(thing, _ARRAYS | _GENERATORS) and (digest := _digest(thing)):
        return _array_or_generator_undo(thing, digest)
    return _slots_undo(thing)


def _tensor_undo(tensor: Tensor) -> Callable[[], None]:
    memory, content = tensor.data, tensor.detach().clone()
    requires_grad = tensor.requires_grad

    def undo() -> None:
        if tensor.requires_grad != requires_grad and tensor.is_leaf:
            tensor.requires_grad_(requires_grad)
        if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized:
            return
        with torch.inference_mode(tensor.is_inference()):
            if not tensor.is_set_to(memory):
                tensor.data = memory
            if not torch.equal(memory, content):
                memory.copy_(content)

    return undo


def _container_undo(container: Any) -> Callable[[], None]:
    saved = dict(container) if isinstance(container, dict) else list(container)

    def undo() -> None:
        if _identities(container) == _identities(saved):
            return
        container.clear()
        if isinstance(container, dict | set):
            container.update(saved)
        else:
            container.extend(saved)

    return undo


def _identities(container: Any) -> list[int]:
    """The ``id`` of each item, or for a dict of each key and each value."""
    values = container.values() if isinstance(container, dict) else ()
    return [*map(id, container), *map(id, values)]


def _array_or_generator_undo(thing: Any, digest: Hashable) -> Callable[[], None]:
    saved = copy.deepcopy(thing)

    def undo() -> None:
        if _digest(thing) == digest:
            return
        if isinstance(saved, _GENERATORS):
            thing.__setstate__(saved.__getstate__())
        elif isinstance(thing, np.ndarray):
            thing[...] = saved  # A slice would fail on an array with no axes.
        else:
            thing[:] = saved

    return undo


def _slots_undo(thing: Any) -> Callable[[], None]:
    def slots_by_place() -> dict[tuple[int, Any], Slot]:
        return {(id(slot.holder), slot.key): slot for slot in slots_of(thing)}

    slots = slots_by_place()
    values = {place: slot.read() for place, slot in slots.items()}

    def undo() -> None:
        for place, slot in (slots_by_place() | slots).items():
            value = values.get(place, NOTHING)  # A slot that was added is removed.
            if slot.read() is not value:
                slot.write(value)

    return undo
