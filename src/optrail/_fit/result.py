"""What `fit` chose and measured, as frozen records."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from optrail._base.errors import InputError
from optrail._compiler.costs.by_layer import LayerCost
from optrail._display.blocks import Block, Table, View
from optrail._fit import folder
from optrail._fit.fit_report import fit_blocks, fit_json
from optrail._fit.options import Limits
from optrail._target.chip import Chip
from optrail._target.costs import Cost
from optrail._target.emulator import Emulator
from optrail._target.image import Image
from optrail._target.interface import Interface
from optrail._target.timing import Timing


@dataclass(frozen=True)
class OutputError:
    """How far one output of the firmware is from the reference's."""

    name: str
    #: The largest difference in any one value.
    max_abs_error: float
    #: In the worst channel, the root mean square of the differences over the standard
    #: deviation of the reference's values. For an arg-max or a bool, the share that
    #: differ.
    relative_error: float


@dataclass(frozen=True)
class DataCheck:
    """How the firmware does on your data, beside the original."""

    samples: int
    #: The share of decisions in which they agree; None unless the outputs are classes.
    agreement: float | None = None
    #: The share of the labels that the firmware gets right; None without labels.
    accuracy: float | None = None
    #: The same for the original.
    reference_accuracy: float | None = None
    #: The firmware's root mean square error against the targets; None without targets.
    rmse: float | None = None
    #: The same for the original.
    reference_rmse: float | None = None


@dataclass(frozen=True)
class Figures:
    """What a model takes on a Cortex-M4 with one runtime. None is not known."""

    #: ``executorch`` or ``c``.
    runtime: str
    #: Code and weights.
    flash_bytes: int | None = None
    #: Static RAM and the stack, without the caller's input and output buffers.
    ram_bytes: int | None = None
    #: The part of the RAM that is stack.
    stack_bytes: int | None = None
    #: For one call; in plain C, on the slowest input.
    instructions: int | None = None
    #: For that call, modelled from the core's manual, with no wait states.
    cycles: int | None = None
    #: Against :attr:`Fit.reference`, on your data or else on inputs like the example.
    errors: tuple[OutputError, ...] = ()
    #: The scores on your data, if you gave any.
    data: DataCheck | None = None
    #: The time of one call, if a clock was given.
    timing: Timing | None = None
    #: Whether it is within the limits; None if none was given or nothing measured.
    fits: bool | None = None
    #: The limits that it exceeds, of ``flash``, ``ram``, ``time`` and ``tolerance``.
    exceeds: tuple[str, ...] = ()
    #: True for ExecuTorch's figures. Those of plain C are the emulator's.
    estimated: bool = False
    #: The release or compiler that the figures are for.
    build: str = ""
    #: Why this runtime cannot run the model; empty if it can.
    refusal: str = ""
    #: For plain C, what each layer takes, and then what they share.
    layers: tuple[LayerCost, ...] = field(default=(), repr=False)
    #: For plain C, the cycles of that call in each C function, the most first.
    profile: Mapping[str, int] = field(default_factory=dict, repr=False)
    _cost: Cost | None = field(default=None, repr=False)
    #: How it goes past the tolerance.
    _excess: str = field(default="", repr=False)
    #: The least tolerance that would accept that excess.
    _tolerance_needed: float = field(default=0.0, repr=False)
    #: The compiler's level that the figures are for.
    _optimization: str = field(default="O2", repr=False)

    @property
    def max_abs_error(self) -> float | None:
        """The largest difference from the reference in any output."""
        return max((error.max_abs_error for error in self.errors), default=None)


@dataclass(frozen=True)
class Share:
    """One of the largest parts of a firmware."""

    #: ``flash`` or ``ram``, in bytes; or ``time``, which is cycles a call in plain C,
    #: and arithmetic operations a call under ExecuTorch.
    resource: str
    #: A layer, a tensor, or a part of the runtime.
    name: str
    amount: int


@dataclass(frozen=True, kw_only=True)
class Fit(Figures, View):
    """What :func:`fit` made: the :class:`Figures` of the runtime it chose, and these.

    It displays as a verdict and both runtimes' figures.
    """

    #: What was fitted.
    target: str
    #: The figures of both runtimes, by those names.
    runtimes: Mapping[str, Figures]
    #: What errors are measured from: ``eager``, ``onnxruntime``, ``executorch`` on this
    #: machine, or None if nothing here can run the ``.pte``.
    reference: str | None
    #: With ``stream``, the samples that a call takes; otherwise None.
    hop: int | None
    #: With ``stream``, the call, counted from 0, that gives the first output.
    delay: int | None
    #: A sentence for each change to the model.
    changes: tuple[str, ...]
    #: What was not measured or checked, and what else the build needs.
    warnings: tuple[str, ...]
    #: The largest parts of the flash, the RAM and the time.
    largest: tuple[Share, ...]
    #: If it does not fit, what would help; and ``--state`` for what looks like state.
    advice: tuple[str, ...]
    #: With rounded weights, the error that each layer causes by itself, largest first.
    weight_errors: Mapping[str, float]
    #: The text of each source file and note, by its path in the folder.
    files: Mapping[str, str] = field(repr=False)
    #: The program that the firmware computes.
    pte: bytes = field(repr=False)
    #: A table of each instruction of the ``.pte`` beside its line of plain C.
    listing: Table = field(repr=False)
    #: With ``explain``, the compiler's IR as text after each pass, in order.
    passes: Mapping[str, str] = field(repr=False)
    _limits: Limits = field(repr=False)
    _chip: Chip = field(repr=False)
    _interface: Interface = field(repr=False)
    #: The plain C, linked; or why it is not.
    _image: Image | str = field(repr=False)
    #: Every file that any run under this name may write.
    _possible_files: tuple[str, ...] = field(repr=False)
    _source: Path | None = field(repr=False)

    def emulator(self) -> Emulator:
        """A new emulated Cortex-M4 with the plain C, whichever runtime was chosen."""
        if isinstance(self._image, str):
            raise InputError(f"there is no C to emulate: {self._image}")
        return Emulator(self._image, self._interface)

    def write(self, output: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write :attr:`files` and the ``.pte`` into a folder: all of them, or none.

        With ``overwrite``, it replaces them and removes the other runtime's sources.
        It warns on stderr if that changes the C interface.
        """
        contents = {name: text.encode() for name, text in self.files.items()}
        contents[f"{self._interface.name}.pte"] = self.pte
        path = Path(output).expanduser()
        name, possible = self._interface.name, self._possible_files
        folder.write_folder(path, name, contents, possible, self._source, overwrite)

    def _blocks(self) -> list[Block]:
        return fit_blocks(self)

    def to_json(self) -> str:
        """The result as ``optrail fit --json`` prints it."""
        return fit_json(self)
