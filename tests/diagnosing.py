"""Inspecting a small model, and applying a fix as its reader would."""

import re

import pytest
import torch
import torch.nn.functional as F
from executorch import exir
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from support import Function
from torch import nn

import optrail

#: The kinds whose fix some test outside test_fixes.py applies.
CURED = set()
_NAMES = {"torch": torch, "F": F, "optrail": optrail, "Dim": torch.export.Dim}
_NAMES |= {c.__name__: c for c in (InitializedMutableBufferPass, MemoryPlanningPass)}


def cures(*kinds):
    CURED.update(kinds)
    return pytest.mark.slow


def inspect(model, *args, **settings):
    model = model if isinstance(model, nn.Module) else Function(model)
    return optrail.inspect(model, args, **settings)


def problems(report):
    return [found.kind for found in report.findings if found.severity != "note"]


def only(report, kind, blocked_at):
    """The report's one error or warning, which must be of this kind."""
    assert (problems(report), report.blocked_at) == ([kind], blocked_at), (
        report.findings
    )
    return report.findings[0]


def passes(model, *args, **settings):
    report = inspect(model, *args, **settings)
    assert problems(report) == [] and report.max_abs_error is not None, report.findings
    return True


def lines(found):
    return [origin.code for origin in found.origins]


def snippet(fix, start):
    """The piece of code in a fix that begins so."""
    return next(code for code in re.findall("`(.+?)`", fix) if code.startswith(start))


def value(fix, start, **names):
    return eval(snippet(fix, start), _NAMES | names)


def run(fix, *starts, **names):
    """Execute pieces of a fix in turn, and return the names that they leave."""
    names |= _NAMES
    for start in starts:
        exec(snippet(fix, start), names)
    return names


def initialised(fix):
    return exir.ExecutorchBackendConfig([value(fix, "InitializedMutableBufferPass")])
