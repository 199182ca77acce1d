"""How many steps a model would unroll to, counted in eager because export is slow."""

import sys
import traceback
from collections import Counter
from collections.abc import Callable, Hashable
from types import CodeType
from typing import Any, NamedTuple, TypeVar

from optrail._torch.modes import Intercepting
from optrail._torch.provenance import is_users
from optrail._torch.upstream import higher_order_ops

LAYERS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
CELLS = tuple(f"{name}_cell" for name in LAYERS)
#: What lowering takes for one step of an LSTM, and for any other call.
_SECONDS_A_STEP, _SECONDS_A_CALL = 0.35, 0.02
#: The code of each function that `rolled_up` marks.
_ROLLED_UP: set[CodeType] = set()
_F = TypeVar("_F", bound=Callable[..., Any])


class Tally(NamedTuple):
    """What one call of a model would unroll into."""

    #: Steps of `nn.LSTM` and its like, over all layers and directions.
    layers: int = 0
    #: Calls of `nn.LSTMCell` and its like.
    cells: int = 0
    #: Iterations of the longest loop that is written by hand.
    iterations: int = 0
    #: Calls of all other operators.
    calls: int = 0

    @property
    def steps(self) -> int:
        """The number that ``max_steps`` limits."""
        # A loop around a cell is the same steps again.
        return max(self.layers + self.cells, self.iterations)

    @property
    def seconds(self) -> float:
        """About how long lowering would take."""
        recurrent = (self.layers + self.cells) * _SECONDS_A_STEP
        return recurrent + self.calls * _SECONDS_A_CALL


class TooLong(BaseException):
    """The model has more steps than the limit.

    It is no `Exception`, so that an `except Exception` in the model cannot catch it.
    """

    def __init__(self, tally: Tally) -> None:
        self.tally = tally


def rolled_up(function: _F) -> _F:
    """Marks a function that runs a Python loop in eager, and exports as one body."""
    _ROLLED_UP.add(function.__code__)
    return function


def _steps_of_layer(args: Any) -> int:
    """The steps of one call of `torch.lstm` or its like, in all its layers."""
    x, _hx, _params, has_biases, layers, _dropout, _train, both_ways, batch_first = args
    if not isinstance(has_biases, bool):  # Other arguments: the sequence is packed.
        return 0
    length = x.shape[1] if batch_first else x.shape[0]
    directions = 2 if both_ways else 1
    return length * layers * directions


def _is_layer_call(name: str, args: Any) -> bool:
    if name not in LAYERS or len(args) != 9:
        return False
    _input, _hx, params, *_ = args
    return isinstance(params, list | tuple)


class Counting(Intercepting):
    """Keeps a `Tally` of torch's calls, and raises `TooLong` past ``limit`` steps.

    Without ``layers`` it leaves out ``nn.LSTM`` and its like. It is a mode because
    hooks would miss loops, and fail on TorchScript.
    """

    def __init__(self, limit: int, *, layers: bool = True) -> None:
        super().__init__()
        self.limit, self.tally = limit, Tally()
        self._skipped = ("__get__",) if layers else ("__get__", *LAYERS)
        self._visits: Counter[Hashable] = Counter()
        self._caller = sys._getframe(1)

    def call(self, func: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(func, "__name__", "")
        if name not in self._skipped:
            call_site = self._call_site()
            if call_site is not None:
                self._count(name, args, call_site)
        return func(*args, **kwargs)

    def _count(self, name: str, args: Any, call_site: tuple[Hashable, ...]) -> None:
        layers, cells, iterations, calls = self.tally
        if _is_layer_call(name, args):
            layers += _steps_of_layer(args)
        elif name in CELLS:
            cells += 1
        elif name not in ("dim", "size", "__len__"):
            calls += 1
            if call_site:  # A site that is visited again is in a loop.
                self._visits[name, call_site] += 1
                iterations = max(iterations, self._visits[name, call_site])
        self.tally = Tally(layers, cells, iterations, calls)
        if self.tally.steps > self.limit:
            raise TooLong(self.tally)

    def _call_site(self) -> tuple[Hashable, ...] | None:
        """What tells the current call's place in the user's code from all others.

        It is empty if no code of the user's made the call, and None if the call is in
        a loop that export will not unroll.
        """
        call_site: tuple[Hashable, ...] = ()
        # One line can call several stock layers, and each several kernels.
        way_through_libraries: list[Hashable] = []
        for frame, _ in traceback.walk_stack(sys._getframe(1)):
            if frame is self._caller:
                break
            package = sys.modules.get(frame.f_globals.get("__package__") or "")
            if frame.f_code in _ROLLED_UP or package is higher_order_ops:
                return None
            if call_site:
                continue  # Further out, only a loop that stays rolled up matters.
            if is_users(frame.f_code.co_filename):
                call_site = (frame.f_code, frame.f_lasti, *way_through_libraries)
            else:
                way_through_libraries.append(frame.f_lasti)
                if frame.f_code.co_name == "forward":
                    way_through_libraries.append(id(frame.f_locals.get("self")))
        return call_site
