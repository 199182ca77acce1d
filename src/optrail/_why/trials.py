"""What happened when one sample call was lowered, and the file of such trials."""

import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from pathlib import Path

from optrail._base import opnames, versions
from optrail._inspect.findings.finding import BLOCKING_STAGES

#: The trials of the versions that the guide pins. `sweep` writes it.
SHIPPED = Path(__file__).with_name("trials.json")
#: The other outcomes are the stages that `optrail inspect` gives as ``blocked_at``.
RUNS, NOT_RUN = "runs", "not run"


@dataclass(frozen=True)
class Trial:
    #: The call, with each tensor as its dtype and shape.
    call: str
    #: The overloads in its exported graph.
    overloads: tuple[str, ...]
    outcome: str
    #: The operators of its .pte.
    becomes: tuple[str, ...] = ()
    #: The operators that stopped it, where the stage names any.
    culprits: tuple[str, ...] = ()

    @property
    def runs(self) -> bool | None:
        return None if self.outcome == NOT_RUN else self.outcome == RUNS

    @property
    def subject(self) -> str | None:
        """The overload that earns this verdict. A call of several earns it for none."""
        # A recurrent layer makes its own first state.
        main = set(self.overloads) - {"aten::zeros.default"} or set(self.overloads)
        return main.pop() if len(main) == 1 else None

    def row(self) -> list[str]:
        """As the file has it: five strings, and no ``aten::``."""
        return [
            part if isinstance(part, str) else " ".join(part).replace("aten::", "")
            for part in astuple(self)
        ]

    @staticmethod
    def of_row(row: list[str]) -> "Trial":
        call, overloads, outcome, becomes, culprits = row
        is_known = outcome in (RUNS, NOT_RUN, *BLOCKING_STAGES)
        if not is_known or not isinstance(call, str):
            raise ValueError(f"not a trial: {row!r}")
        later = _names(becomes), _names(culprits)
        return Trial(call, _names(overloads), outcome, *later)


def _names(text: str) -> tuple[str, ...]:
    return tuple(n if opnames.is_operator(n) else f"aten::{n}" for n in text.split())


#: The trials of each source. A source is ``KIND:NAME``, such as ``op_db:sort``, or
#: ``OVERLOAD@SOURCE`` for one call taken from inside another source's graph.
Trials = Mapping[str, tuple[Trial, ...]]


def libraries() -> str:
    """What a verdict holds for."""
    return " and ".join(f"{name} {versions.installed(name)}" for name in versions.TRIED)


def dumps(trials: Trials) -> str:
    """JSON with a line for each trial, so that a diff shows which verdicts moved."""
    sources = []
    for source, found in trials.items():
        lines = ",\n  ".join(json.dumps(trial.row()) for trial in found)
        sources.append(f"{json.dumps(source)}: [{lines}]")
    head = f'{{"libraries": {json.dumps(libraries())}, "trials": {{\n'
    return head + ",\n".join(sources) + "\n}}\n"


def load(path: Path) -> tuple[str, Trials]:
    """The libraries that a file's trials were made with, and those trials."""
    data = json.loads(path.read_bytes())
    found = {s: tuple(map(Trial.of_row, rows)) for s, rows in data["trials"].items()}
    return data["libraries"], found
