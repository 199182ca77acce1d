"""`optrail inspect` as a function."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from optrail._api import html_views, targets
from optrail._api.onnx_files import Shapes, Values
from optrail._base.limits import MAX_STEPS
from optrail._compiler import kernel_list
from optrail._inspect.findings import pte_report
from optrail._inspect.findings.coverage import Libraries
from optrail._inspect.findings.report import Report
from optrail._kernels import kernel_lists
from optrail._pte.reader import load_pte, read_pte


def inspect(
    target: Any = None,
    args: tuple[Any, ...] | None = None,
    kwargs: dict[str, Any] | None = None,
    *,
    kernels: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = "portable",
    atol: float | None = None,
    shape: Shapes | None = None,
    set: Values | None = None,
    max_steps: int = MAX_STEPS,
    verbose: bool = False,
    **settings: Any,
) -> Report:
    """Say which operators a model needs and what, if anything, blocks it.

    ``target`` is a module with its example ``args`` and ``kwargs``, an exported
    program, the bytes of a ``.pte``, or a path as on the command line. Without a
    ``target``, the guide's LSTM is used. The model is not changed. ``shape`` and
    ``set`` are for an ONNX file, as in :func:`from_onnx`.

    ``settings`` are keyword arguments that say how to export and lower the model:
    ``dynamic_shapes``, ``methods``, ``edge_config``, ``partitioner`` and
    ``backend_config``. Every other argument has the name of its flag in
    ``optrail inspect``, so ``max_steps=100`` is ``--max-steps 100``.

    A blocked model does not raise an error: the report says what blocks it. Only
    unusable input raises :class:`InputError`. The report keeps the model's exported
    programs in memory, so that ``to_html`` can draw them.
    """
    chosen = kernel_list.chosen(kernels)
    with targets.resolved(target, args, kwargs, settings, verbose, shape, set) as found:
        if found.job is not None:
            from optrail._inspect.model.model_report import report_on

            lists = Libraries(chosen, found.known_lists)
            report, lowered = report_on(found.job, found.label, lists, max_steps, atol)
            view = html_views.ModelView(lowered, report, chosen)
            reference = "ONNX Runtime" if found.job.onnx else "eager PyTorch"
            return replace(report, _side_by_side=view, _reference=reference)
        source, _ = targets.as_exported(found, max_steps)
    pte = read_pte(source)
    # The other lists only explain a missing kernel, and are slow to read.
    covered = all(kernel_lists.providers(name, chosen) for name in pte.operators)
    libraries = Libraries(chosen, () if covered else kernel_lists.available())
    if libraries.is_plain_c:
        from optrail._inspect.findings import plain_c

        report, _ = plain_c.report_on(load_pte(source), found.label, libraries)
    else:
        report = pte_report.report_on(pte, found.label, libraries)
    draw = html_views.file_view(source, pte, report, chosen)
    return replace(report, _side_by_side=draw)
