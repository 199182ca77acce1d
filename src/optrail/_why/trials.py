"""What happened when one sample call was lowered, and the file of such trials."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from optrail._base import opnames, versions
from optrail._inspect.findings.finding import BLOCKING_STAGES

#: The trials of the versions that the guide pins. `sweep` writes it.
SHIPPED = Path(__file__).with_name("trials.json")
RUNS = "runs"
NOT_RUN = "not run"
_OUTCOMES = (RUNS, NOT_RUN, *BLOCKING_STAGES)


@dataclass(frozen=True)
class SampleTrial:
    """One sample call, and how far it got on the portable kernels."""

    #: The call, with each tensor as its dtype and shape.
    call: str
    #: The overloads in its exported graph.
    overloads: tuple[str, ...]
    #: `RUNS`, `NOT_RUN`, or the stage that `optrail inspect` gives as ``blocked_at``.
    outcome: str
    #: The operators of its .pte.
    becomes: tuple[str, ...] = ()
    #: The operators that stopped it, where the stage names any.
    culprits: tuple[str, ...] = ()

    @property
    def runs(self) -> bool | None:
        """Whether it runs and matches eager; None if Python could not run it."""
        if self.outcome == NOT_RUN:
            return None
        return self.outcome == RUNS

    @property
    def main_overload(self) -> str | None:
        """The one overload that the call is a trial of; None if it calls several."""
        overloads = set(self.overloads)
        if len(overloads) > 1:
            # A recurrent layer makes its own first state.
            overloads.discard("aten::zeros.default")
        return overloads.pop() if len(overloads) == 1 else None

    def row(self) -> list[str]:
        """The trial as the file has it: five strings."""
        return [
            self.call,
            _joined(self.overloads),
            self.outcome,
            _joined(self.becomes),
            _joined(self.culprits),
        ]

    @staticmethod
    def of_row(row: list[str]) -> "SampleTrial":
        """Read a row of the file. A damaged one raises."""
        call, overloads, outcome, becomes, culprits = row
        if outcome not in _OUTCOMES or not isinstance(call, str):
            raise ValueError(f"not a trial: {row!r}")
        return SampleTrial(
            call, _split(overloads), outcome, _split(becomes), _split(culprits)
        )


def _joined(operators: tuple[str, ...]) -> str:
    """Operators as the file has them: in one string, without ``aten::``."""
    return " ".join(name.removeprefix("aten::") for name in operators)


def _split(text: str) -> tuple[str, ...]:
    """The operators of a string that `_joined` made."""
    return tuple(
        name if opnames.is_operator(name) else f"aten::{name}" for name in text.split()
    )


#: The trials of each source. A source is ``KIND:NAME``, such as ``op_db:sort``, or
#: ``OVERLOAD@SOURCE`` for one call taken from inside another source's graph.
TrialsBySource = Mapping[str, tuple[SampleTrial, ...]]


class TrialsFile(NamedTuple):
    #: The versions that the trials were made with, in the words of `libraries`.
    libraries: str
    trials: TrialsBySource


def libraries() -> str:
    """The installed versions, such as "torch 2.13.0 and executorch 1.4.1"."""
    return " and ".join(f"{name} {versions.installed(name)}" for name in versions.TRIED)


def dumps(trials: TrialsBySource) -> str:
    """JSON with a line for each trial, so that a diff shows which verdicts moved."""
    sources = []
    for source, source_trials in trials.items():
        lines = ",\n  ".join(json.dumps(trial.row()) for trial in source_trials)
        sources.append(f"{json.dumps(source)}: [{lines}]")
    opening = '{"libraries": ' + json.dumps(libraries()) + ', "trials": {\n'
    return opening + ",\n".join(sources) + "\n}}\n"


def load(path: Path) -> TrialsFile:
    """Read a file that holds what `dumps` gave."""
    data = json.loads(path.read_bytes())
    trials = {
        source: tuple(SampleTrial.of_row(row) for row in rows)
        for source, rows in data["trials"].items()
    }
    return TrialsFile(data["libraries"], trials)
