"""The layout of a fit: the verdict, both runtimes, and what changed or would help."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from optrail._display.blocks import Block, Dump, Paragraph, Table
from optrail._display.json import document, pick
from optrail._display.values import counted
from optrail._fit.layer_table import layer_table
from optrail._target.timing import duration, timing_json, timing_paragraph

if TYPE_CHECKING:
    from optrail._fit.result import DataCheck, Figures, Fit
    from optrail._inspect.findings.report import Report

NAMES = {"executorch": "ExecuTorch", "c": "plain C"}
RESOURCES = {"flash": "flash", "ram": "RAM", "time": "time", "tolerance": "error"}
_FIXED_KEYS = "runtime fits flash_bytes ram_bytes instructions cycles max_abs_error"
_REFERENCES = {
    "eager": "your model in PyTorch",
    "onnxruntime": "ONNX Runtime",
    "executorch": "ExecuTorch on this machine",
}
_TITLES = {
    "flash": ("What takes the flash", "Bytes"),
    "ram": ("What takes the RAM (tensors may reuse the same bytes)", "Bytes"),
    "time": ("What takes the time", "Operations per call"),
}
_WORST_LAYERS = 5


def listed(words: Iterable[str]) -> str:
    """As in "a, b and c"."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def fit_blocks(fit: Fit) -> list[Block]:
    """The whole report, top to bottom."""
    blocks: list[Block] = [
        Dump(ir, f"After {name}", _whole=True) for name, ir in fit.passes.items()
    ]
    blocks += [_verdict(fit), _side_by_side(fit), _method(fit)]
    if fit.layers:
        blocks.append(layer_table(fit.layers))
    if fit.timing:
        blocks.append(timing_paragraph(fit.timing))
    if fit.data:
        blocks.append(_on_the_data(fit.data))
    if fit.errors and (fit.data or fit.weight_errors or fit._excess):
        errors = [
            (e.name, _error(e.max_abs_error), _error(e.relative_error))
            for e in fit.errors
        ]
        blocks.append(
            Table(("Output", "Largest error", "Error over variation"), errors)
        )
    blocks += [
        Paragraph(f"{figures.refusal.rstrip('.')}.", f"Not with {NAMES[name]}:", "note")
        for name, figures in fit.runtimes.items()
        if figures.refusal
    ]
    if fit.changes:
        blocks.append(Paragraph(" ".join(fit.changes), "What fit changed:", "note"))
    if fit.weight_errors:
        worst = list(fit.weight_errors.items())[:_WORST_LAYERS]
        rows = [(layer, f"{error:.1e}") for layer, error in worst]
        title = "The output's largest error when only one layer is rounded"
        blocks.append(Table(("Rounded layer", "Largest error"), rows, title))
    for resource, (title, unit) in _TITLES.items():
        parts = [(s.name, s.amount) for s in fit.largest if s.resource == resource]
        if parts and resource in fit.exceeds and not fit.layers:
            blocks.append(Table(("Part", unit), parts, title))
    blocks += [Paragraph(advice, "Next:", "note") for advice in fit.advice]
    blocks += [Paragraph(warning, "Warning:", "warning") for warning in fit.warnings]
    return blocks


def _verdict(fit: Fit) -> Paragraph:
    """Whether it fits, and by how much."""
    limits = fit._limits
    text = f"The firmware for {fit.target} uses {NAMES[fit.runtime]}."
    for memory, needed, limit in (
        ("Flash", fit.flash_bytes, limits.flash),
        ("RAM", fit.ram_bytes, limits.ram),
    ):
        if needed is not None and limit is not None:
            spare = f"{abs(limit - needed):,} {'over' if needed > limit else 'spare'}"
            about = "about " if fit.estimated else ""
            text += f" {memory}: {about}{needed:,} bytes of {limit:,} ({spare})."
    if fit._excess:
        text += f" {fit._excess}."
        if fit.weight_errors:
            worst = next(iter(fit.weight_errors))
            text += f" Rounding the weights of `{worst}` causes the largest error."
    if fit.exceeds == ("tolerance",):
        return Paragraph(text, "Not accurate enough.", "error")
    verdicts = {True: ("Fits.", "ok"), False: ("Does not fit.", "error")}
    if fit.fits is not None:
        return Paragraph(text, *verdicts[fit.fits])
    if limits.given:
        return Paragraph(text, "Not measured.", "warning")
    text += (
        " To learn whether it fits your part, give `--flash`, `--ram`, or `--mhz` "
        "with `--deadline`."
    )
    return Paragraph(text, "Compiled, but no limits were given.", "note")


def _on_the_data(data: DataCheck) -> Paragraph:
    recordings = counted(data.samples, "recording")
    text = f"The firmware was compared with your model on {recordings}."
    if data.agreement is not None:
        text = (
            f"On {recordings}, the firmware chooses the same class as your model in "
            f"{_percent(data.agreement)} of the decisions."
        )
    if data.rmse is not None and data.reference_rmse is not None:
        text += (
            " Against the targets, the firmware's root mean square error (RMSE) is "
            f"{data.rmse:.4g}, and your model's is {data.reference_rmse:.4g}."
        )
    if data.accuracy is not None and data.reference_accuracy is not None:
        text += (
            f" Against the labels, the firmware's accuracy is {_percent(data.accuracy)}"
            f", and your model's is {_percent(data.reference_accuracy)}."
        )
    return Paragraph(text, "Your data:", "note")


def _percent(share: float) -> str:
    """As text. A share just short of all is not rounded up to 100%."""
    return f"{share if share == 1 else min(share, 0.999):.1%}"


def _side_by_side(fit: Fit) -> Table:
    """Both runtimes' figures. Of the rows that neither has, only the sizes stay."""
    both = list(fit.runtimes.values())
    rows: dict[str, list[Any]] = {
        "Flash, bytes": [f.flash_bytes for f in both],
        "RAM with stack, bytes": [f.ram_bytes for f in both],
        "Estimated cycles per call": [f.cycles for f in both],
        "Instructions per call": [f.instructions for f in both],
        "Time per call": [f.timing and duration(f.timing.seconds) for f in both],
        "Deadline": [f.timing and f.timing.verdict for f in both],
        "Largest error": [_error(f.max_abs_error) for f in both],
        "Fits": [f.fits for f in both],
    }
    known = [
        (label, *(f"{cell:,}" if type(cell) is int else cell for cell in cells))
        for label, cells in rows.items()
        if any(cell is not None for cell in cells) or label.endswith("bytes")
    ]
    level = fit.runtimes["executorch"]._optimization
    headers = f"ExecuTorch -{level} (estimated)", "Plain C -O2 (emulated)"
    return Table(("Figure", *headers), known)


def _error(error: float | None) -> str | None:
    if error is None:
        return None
    return f"{error:.1e}" if error else "0"


def _method(fit: Fit) -> Paragraph:
    """How the figures were made."""
    executorch, plain, sentences = fit.runtimes["executorch"], fit.runtimes["c"], []
    if executorch.build:
        sentences.append(f"The estimates are for {executorch.build}.")
    if plain.build:
        sentences.append(
            f"The C was built by {plain.build} and ran on an emulator, not a board."
        )
    sentences.append(
        "The figures assume that your build uses the FPU, so compile with "
        f"`{compile_line(fit)}`."
    )
    if fit.reference:
        inputs = "your data" if fit.data else "made-up inputs"
        sentences.append(
            f"An error is a difference from {_REFERENCES[fit.reference]}, on {inputs}."
        )
    return Paragraph(" ".join(sentences))


def compile_line(fit: Fit) -> str:
    if fit.runtime == "c":
        return f"arm-none-eabi-gcc {fit._chip.flags} -O2 -c {fit._interface.name}.c"
    return f"{fit._chip.flags} -{fit._optimization}"


def fit_json(fit: Fit) -> str:
    return document(
        _figures_json(fit)
        | pick(fit, "target reference hop delay changes warnings advice passes")
        | {"compile": compile_line(fit), **pick(fit._limits, "ram flash")}
        | {"runtimes": {k: _figures_json(f) for k, f in fit.runtimes.items()}}
        | {"largest": list(map(asdict, fit.largest))}
        | {"weight_errors": {k: _finite(e) for k, e in fit.weight_errors.items()}}
        | {"files": sorted([*fit.files, f"{fit._interface.name}.pte"])}
    )


def nothing_written_json(refusal: str, report: Report | None) -> str:
    """The fixed keys, and `inspect`'s own if it has a diagnosis."""
    diagnosis = json.loads(report.to_json()) if report else {}
    empty = dict.fromkeys(_FIXED_KEYS.split())
    return document(diagnosis | empty | {"fits": False, "refusal": refusal})


def _figures_json(figures: Figures) -> dict[str, Any]:
    errors = [{k: _finite(v) for k, v in asdict(e).items()} for e in figures.errors]
    return (
        pick(figures, f"{_FIXED_KEYS} stack_bytes exceeds estimated build")
        | pick(figures, "refusal profile")
        | {"layers": list(map(asdict, figures.layers))}
        | {"max_abs_error": _finite(figures.max_abs_error), "errors": errors}
        | {"timing": timing_json(figures.timing)}
        | {"data": _data_json(figures.data) if figures.data else None}
    )


def _data_json(data: DataCheck) -> dict[str, Any]:
    """A score is there only if its labels or targets were given."""
    scores = {k: _finite(v) for k, v in asdict(data).items() if v is not None}
    return pick(data, "samples agreement") | scores


def _finite(value: Any) -> Any:
    """JSON has no infinity."""
    return min(value, 1e308) if isinstance(value, float) else value
