"""`optrail fit` as a function."""

import os
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from optrail._api import targets
from optrail._api.onnx_files import Shapes, Values
from optrail._base import noise, progress, user_files
from optrail._base.errors import InputError
from optrail._base.limits import MAX_STEPS
from optrail._base.quantities import parse_size
from optrail._compiler.errors import Refused as Refused
from optrail._fit import folder
from optrail._fit.fit_report import nothing_written_json as nothing_written_json
from optrail._fit.options import Limits, Options
from optrail._fit.result import Fit
from optrail._pte.reader import load_pte
from optrail._target.chip import CORTEX_M4
from optrail._target.timing import parse_clock


def fit(
    target: Any = None,
    args: tuple[Any, ...] | None = None,
    kwargs: dict[str, Any] | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    runtime: str | None = None,
    stream: bool = False,
    weights: str = "float32",
    data: Any = None,
    tolerance: float | None = None,
    ram: int | str | None = None,
    flash: int | str | None = None,
    mhz: float | str | None = None,
    deadline: float | str | timedelta | None = None,
    wait_states: int | str | None = None,
    flash_width: int | str | None = None,
    name: str = "model",
    compiler: str | None = None,
    explain: bool = False,
    overwrite: bool = False,
    shape: Shapes | None = None,
    set: Values | None = None,
    state: Mapping[str, str] | None = None,
    max_steps: int = MAX_STEPS,
    verbose: bool = False,
    **settings: Any,
) -> Fit:
    """Make firmware for a Cortex-M4 from a model, and check what it computes.

    ``target``, ``args``, ``kwargs`` and ``settings`` describe the model, as for
    :func:`inspect`. A ``.pte`` has no example, so it is checked on random inputs,
    unless you pass its bytes together with example inputs in ``args``.

    The files go into the folder ``output``. Without ``output``, nothing is written
    until you call :meth:`Fit.write`. ``overwrite`` is the flag ``--force``: it allows
    existing files to be replaced. Every other argument has the name of its flag in
    ``optrail fit``, so ``wait_states=4`` is ``--wait-states 4``.

    ``shape`` and ``set`` are for an ONNX file, as in :func:`from_onnx`. ``state`` maps
    an input's name to that of the output which replaces it in the next call, as in
    ``{"h": "y1"}``. The firmware then keeps that tensor itself.

    ``data`` gives recordings to check the firmware on, in one of these forms:

    - The path of an ``.npz`` file.
    - A dict with the same keys as such a file: ``{"x": x, "labels": labels}``.
    - A tuple with a tensor for each input, and optionally one more: ``(x, labels)``.
      That last tensor is read as labels if it holds only whole numbers, and otherwise
      as targets. So use a dict for targets that are whole numbers. Also use a dict if
      the targets have the input's shape and dtype. In a tuple, they would be read as a
      second batch of inputs.
    - A ``DataLoader``, or any other iterable of such dicts or tuples.

    ``tolerance`` limits each output channel's error, as a share of that channel's
    standard deviation. A tenth of ``tolerance`` limits the share of decisions that
    change. For integer weights the default is 0.1, so 1% of the decisions may change.

    A model that exceeds a limit or the tolerance still gives its firmware, with
    ``fits`` False. A model that cannot be compiled or streamed raises
    :class:`InputError`.
    """
    chip = CORTEX_M4
    clock = parse_clock(mhz, deadline, wait_states, chip, flash_width)
    limits = Limits(parse_size(ram), parse_size(flash), clock)
    # Paths are fixed before the user's script runs and changes the working folder.
    if isinstance(data, str | os.PathLike):
        user_files.require_file(data := Path(data).expanduser().absolute())
    options = Options(
        chip, limits, name, runtime, stream, weights, compiler, tolerance, data, explain
    )
    is_path = isinstance(target, str | os.PathLike)
    source = targets.path_of(target)[0].absolute() if is_path else None
    if output is not None:
        output = Path(output).expanduser().absolute()
        folder.require_free(output, [f"{name}.h"], source, overwrite)

    with targets.resolved(target, args, kwargs, settings, verbose, shape, set) as found:
        pte = None if found.pte is None else load_pte(found.pte)
        if pte and stream:
            raise InputError(
                "a .pte no longer has its layers, so it cannot be streamed; pass the "
                "model's script"
            )
        if pte and state:
            raise InputError(
                "a .pte has its inputs and outputs fixed, so --state cannot move them; "
                "pass the model's script or ONNX file"
            )
        with noise.silenced(verbose):
            progress.step("loading PyTorch")
            from optrail._fit import from_model, from_pte, kept_state, pipeline

            if pte:
                spec = from_pte.specification_of(pte, found.label, options, args)
                result = pipeline.fitted(lambda _: spec, options, source)
            else:
                assert found.job is not None
                with from_model.model_left_unchanged(found.job):
                    job = kept_state.with_state_kept(found.job, state, max_steps)
                    model = from_model.Model(job, found.label, options, max_steps)
                    result = pipeline.fitted(model.specification, options, source)
    if output is not None:
        result.write(output, overwrite=overwrite)
    return result
