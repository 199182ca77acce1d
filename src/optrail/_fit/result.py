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
    """How far one output of the firmware is from the same output of your model."""

    name: str
    #: The largest difference in any one value.
    max_abs_error: float
    #: The figure that the tolerance limits, for the output's worst channel: the root
    #: mean square of the differences, divided by the standard deviation of your model's
    #: values. For an arg-max or a bool, it is the share of the values that differ.
    relative_error: float


@dataclass(frozen=True)
class DataCheck:
    """The scores of the firmware and of your model on the data that you gave."""

    #: The number of recordings in the data.
    samples: int
    #: The share of decisions in which the firmware and your model choose the same
    #: class; None unless the outputs are classes.
    agreement: float | None = None
    #: The share of the labels that the firmware gets right; None without labels.
    accuracy: float | None = None
    #: The share of the labels that your model gets right.
    reference_accuracy: float | None = None
    #: The firmware's root mean square error against the targets; None without targets.
    rmse: float | None = None
    #: Your model's root mean square error against the targets.
    reference_rmse: float | None = None


@dataclass(frozen=True)
class Figures:
    """The flash, RAM and time that a model takes on a Cortex-M4 with one runtime.

    A figure that is not known is None.
    """

    #: ``executorch`` or ``c``.
    runtime: str
    #: The flash that the code and the weights take.
    flash_bytes: int | None = None
    #: Static RAM and the stack, without the caller's input and output buffers.
    ram_bytes: int | None = None
    #: The part of the RAM that is stack.
    stack_bytes: int | None = None
    #: The instructions that one call executes; in plain C, on the slowest input.
    instructions: int | None = None
    #: The estimated cycles of that call, without the flash's wait states.
    cycles: int | None = None
    #: Each output's difference from :attr:`Fit.reference`. It is measured on your
    #: data if you gave any, and otherwise on inputs like the example.
    errors: tuple[OutputError, ...] = ()
    #: The scores on your data, if you gave any.
    data: DataCheck | None = None
    #: The time of one call, if a clock was given.
    timing: Timing | None = None
    #: Whether the firmware is within your limits; None if you gave no limit, or if
    #: nothing could be measured.
    fits: bool | None = None
    #: The limits that are exceeded: any of ``flash``, ``ram``, ``time``, ``tolerance``.
    exceeds: tuple[str, ...] = ()
    #: True for ExecuTorch, whose figures are worked out from the ``.pte`` file. False
    #: for plain C, which is built and run on the emulator.
    estimated: bool = False
    #: The release or compiler that the figures are for.
    build: str = ""
    #: Why this runtime cannot run the model; empty if it can.
    refusal: str = ""
    #: For plain C, a row for each layer, and a last row for what the layers share.
    layers: tuple[LayerCost, ...] = field(default=(), repr=False)
    #: For plain C, the cycles that one call spends in each C function, largest first.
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

    #: ``flash``, ``ram`` or ``time``.
    resource: str
    #: A layer, a tensor, or a part of the runtime.
    name: str
    #: Bytes, for flash and RAM. For time, the cycles of one call in plain C, or the
    #: arithmetic operations of one call under ExecuTorch.
    amount: int


@dataclass(frozen=True, kw_only=True)
class Fit(Figures, View):
    """The result of :func:`fit`. Print it to get the report.

    It has every attribute of :class:`Figures`, for the runtime that was chosen, and
    also the attributes below.
    """

    #: The name of the model or file that was fitted.
    target: str
    #: The figures of both runtimes, under the keys ``executorch`` and ``c``.
    runtimes: Mapping[str, Figures]
    #: What the firmware was compared with: ``eager`` (PyTorch) for a model,
    #: ``onnxruntime`` for an ONNX file, or ``executorch`` for a ``.pte`` file. None if
    #: this machine cannot run the ``.pte`` file.
    reference: str | None
    #: With ``stream``, the time steps that each call takes; otherwise None.
    hop: int | None
    #: With ``stream``, the number of calls after a reset whose outputs you must ignore.
    delay: int | None
    #: A sentence for each change to the model.
    changes: tuple[str, ...]
    #: What was not measured or checked, and what else the build needs.
    warnings: tuple[str, ...]
    #: The largest parts of the flash, the RAM and the time.
    largest: tuple[Share, ...]
    #: What would help, if the firmware does not fit. It also suggests ``--state`` if
    #: some inputs and outputs look like state.
    advice: tuple[str, ...]
    #: With integer weights, the output's largest error when only one layer is rounded,
    #: for each such layer, largest first.
    weight_errors: Mapping[str, float]
    #: The text of each source file and note, by its path in the folder.
    files: Mapping[str, str] = field(repr=False)
    #: The ``.pte`` file that the firmware was made from.
    pte: bytes = field(repr=False)
    #: A table of each instruction of the ``.pte`` beside its line of plain C.
    listing: Table = field(repr=False)
    #: With ``explain``, the compiler's program as text after each pass, in order.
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
        """Make an emulated Cortex-M4 with the plain C, whichever runtime was chosen."""
        if isinstance(self._image, str):
            raise InputError(f"there is no C to emulate: {self._image}")
        return Emulator(self._image, self._interface)

    def write(self, output: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write :attr:`files` and the ``.pte`` into a folder: all of them, or none.

        With ``overwrite``, existing files are replaced, and any sources for the other
        runtime are removed. If the new header declares a different C interface from
        the old one, a warning goes to stderr.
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
