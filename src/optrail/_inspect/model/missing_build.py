"""The error for a script without a `build` function, with the lines to add to it."""

import ast
import os
import re
import shlex
import types
from pathlib import Path
from typing import Any

import torch

from optrail._base.errors import InputError
from optrail._inspect.model import script_module

_NAME_OF_AN_INPUT = re.compile("example|sample|dummy|input|^x$", re.IGNORECASE)


def pte_files_near(script: Path) -> dict[Path, int]:
    """The .pte files that a script may write, each with when it last changed."""
    named_in_script = [
        node.value
        for node in script_module.syntax_nodes(script)
        if isinstance(node, ast.Constant)
        and isinstance(node.value, str)
        and node.value.endswith(".pte")
    ]
    modified = {}
    for folder in (Path.cwd(), script.absolute().parent):
        candidates = [*folder.glob("*.pte"), *folder.glob("*/*.pte")]
        candidates += [folder / name for name in named_in_script]
        for file in candidates:
            if os.path.isfile(file):
                modified[file.resolve()] = file.stat().st_mtime_ns
    return modified


def error(
    module: types.ModuleType, path: Path, function: str, ptes_before: dict[Path, int]
) -> InputError:
    """Say that the function is missing, and offer one, or a .pte that the script wrote.

    ``ptes_before`` is what `pte_files_near` gave before the script ran.
    """
    refusal = InputError(
        f"{path} has no function {function}(); define one that returns "
        f"(model, args), or name another as {path}:NAME"
    )
    body = _return_statement(module)
    refusal.add_note(f"Add this at its end:\n\ndef {function}():\n    {body}\n")
    for file, modified in pte_files_near(Path(str(module.__file__))).items():
        if ptes_before.get(file) != modified:
            refusal.add_note(
                f"It wrote {file.name}, which needs no change to the script: "
                f"optrail inspect {shlex.quote(str(file))}"
            )
    return refusal


def _return_statement(module: types.ModuleType) -> str:
    """Guess the function's body from the script's global variables."""
    for name, value in vars(module).items():
        if isinstance(value, torch.export.ExportedProgram) and value.example_inputs:
            return f"return {name}"
    latest_first = dict(reversed(vars(module).items()))
    model = _model_expression(latest_first, module.__name__)
    for name, value in latest_first.items():
        if _NAME_OF_AN_INPUT.search(name):
            if isinstance(value, torch.Tensor):
                return f"return {model}.eval(), ({name},)"
            if isinstance(value, tuple) and any(map(torch.is_tensor, value)):
                return f"return {model}.eval(), {name}"
    return f"return {model}.eval(), (torch.randn(1, 5, 1),)  # Your input's shape."


def _model_expression(variables: dict[str, Any], module_name: str) -> str:
    """The name of the script's model or, failing that, a call of its model class."""
    weight_counts = {
        name: len(list(value.parameters()))
        for name, value in variables.items()
        if isinstance(value, torch.nn.Module)
    }
    if weight_counts:
        # A loss is a module too, so take the one with the most weights.
        return max(weight_counts, key=lambda name: weight_counts[name])
    for name, value in variables.items():
        is_model_class = isinstance(value, type) and issubclass(value, torch.nn.Module)
        if is_model_class and value.__module__ == module_name:
            return f"{name}()"
    return "model"
