"""A copy of a model that shares no state with it, where ``deepcopy`` gives none.

``deepcopy`` refuses a tensor that autograd made, as pruning, ``weight_norm`` and an
earlier call leave behind, and it leaves a lambda pointing at the original's layers.
"""

import copy
from collections.abc import Mapping
from types import CellType, FunctionType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from optrail._torch.heap import NOTHING, is_users_object, reachable, slots_of

_T = TypeVar("_T")


def copy_of(root: _T, replacements: Mapping[int, Any] | None = None) -> _T:
    """``replacements`` has, by ``id``, the objects to put in place of some."""
    memo: dict[int, Any] = {id(NOTHING): NOTHING, **(replacements or {})}
    modules, functions, others = [], [], []
    for thing in reachable(root):
        is_compiled = isinstance(thing, torch.fx.GraphModule | torch.jit.ScriptModule)
        if id(thing) in memo or is_compiled:
            continue
        if isinstance(thing, nn.Module):
            # Not through __getstate__, in which a recurrent layer changes itself.
            memo[id(thing)] = object.__new__(type(thing))
            modules.append(thing)
        elif isinstance(thing, Tensor) and not thing.is_leaf:
            memo[id(thing)] = thing.detach().clone()
        elif isinstance(thing, FunctionType):
            if model_parts(thing):
                memo[id(thing)] = _twin(thing)
                functions.append(thing)
        elif is_users_object(thing) or not any(slots_of(thing)):
            others.append(thing)
    # The innermost first, so that only what cannot be copied is shared.
    others.reverse()
    for thing in sorted(others, key=is_users_object):
        try:
            copy.deepcopy(thing, memo)
        except Exception:  # A lock, an open file or the like, which has to be shared.
            memo[id(thing)] = thing
    for module in modules:
        vars(memo[id(module)]).update(copy.deepcopy(vars(module), memo))
    for function in functions:
        _fill(memo[id(function)], function, memo)
    return copy.deepcopy(root, memo)


def model_parts(root: Any, *, through_code: bool = False) -> set[int]:
    """The ``id`` of each module and tensor that it holds."""
    things = reachable(root, through_code=through_code)
    return {id(it) for it in things if isinstance(it, nn.Module | Tensor)}


def shared_by(twin: Any, original: Any) -> list[Any]:
    """What running a copy can change outside it: classes, globals, closures."""
    own = set(map(id, reachable(twin))) - set(map(id, reachable(original)))
    return [it for it in reachable(twin, through_code=True) if id(it) not in own]


def _twin(function: FunctionType) -> FunctionType:
    """The same code, with cells of its own, and globals if a layer is among them."""
    cells = tuple(CellType() for _ in function.__closure__ or ())
    scope = function.__globals__
    if any(slot.holder is scope for slot in slots_of(function, through_code=False)):
        scope = dict(scope)
    twin = FunctionType(function.__code__, scope, function.__name__, None, cells)
    vars(twin).update(vars(function))
    return twin


def _fill(twin: FunctionType, function: FunctionType, memo: dict[int, Any]) -> None:
    slots = (slots_of(it, through_code=False) for it in (twin, function))
    for new, old in list(zip(*slots, strict=True)):
        if old.read() is not NOTHING:
            new.write(copy.deepcopy(old.read(), memo))
