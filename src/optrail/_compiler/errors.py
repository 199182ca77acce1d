"""What the compiler refuses."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from optrail._base.errors import InputError


class Refused(InputError):
    """Firmware would not compute what the model does. The message says why."""

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        #: What `inspect` says of the program, if it lacks kernels.
        self.report = report


class RefusedCall(NamedTuple):
    """One instruction of a .pte that the C kernels cannot do."""

    instruction: int
    operator: str
    #: One of `Unsupported.reasons`.
    reason: str


class Unsupported(InputError):
    """The file needs something that the C kernels lack."""

    def __init__(
        self, reasons: Iterable[str], calls: Iterable[RefusedCall] = ()
    ) -> None:
        #: Each thing refused, such as ``the operator aten::sort.values``.
        self.reasons = tuple(dict.fromkeys(reasons))
        #: The instructions behind those reasons that are about single calls.
        self.calls = tuple(calls)
        super().__init__(f"plain C does not support {'; '.join(self.reasons)}")

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Unsupported, (self.reasons, self.calls)


class UnsupportedCall(Exception):
    """The C kernels cannot do one call. The message continues "the operator X ..."."""


class CompilerBug(Exception):
    """The back end failed on a sound file. It is no fault of the input."""
