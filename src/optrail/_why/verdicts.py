"""Which trial answers for an overload, for a family of them, or for a layer."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from optrail._base import opnames
from optrail._why import spellings
from optrail._why.trials import SampleTrial, TrialsBySource

#: Causes that share a message. Each applies only if a fact about its operator has
#: this value.
CAUSE_NEEDS = {
    "not-core": ("portable", True),
    "not-core-no-kernel": ("portable", False),
    "not-decomposed": ("decomposed", True),
    "no-out-variant": ("decomposed", False),
}


class _SourcedTrial(NamedTuple):
    source: str
    trial: SampleTrial


@dataclass(frozen=True)
class Verdict:
    """Whether an operator or a layer runs, as its sample calls show."""

    #: The most ordinary call, or None if there is no sample.
    trial: SampleTrial | None = None
    #: Other calls, which ended the other way.
    exceptions: tuple[SampleTrial, ...] = ()

    @property
    def runs(self) -> bool | None:
        return self.trial.runs if self.trial else None

    @property
    def becomes(self) -> tuple[str, ...]:
        return self.trial.becomes if self.trial else ()

    @property
    def sample(self) -> str | None:
        return self.trial.call if self.trial else None

    @property
    def blocked_at(self) -> str | None:
        return self.trial.outcome if self.trial and self.runs is False else None

    @property
    def culprits(self) -> tuple[str, ...]:
        return self.trial.culprits if self.trial else ()

    def json_fields(self) -> dict[str, Any]:
        return {
            "runs": self.runs,
            "becomes": self.becomes,
            "sample": self.sample,
            "blocked_at": self.blocked_at,
            "culprits": self.culprits,
        }


def _verdict_of(trials: Sequence[SampleTrial]) -> Verdict:
    """The first trial decides, and those that ended the other way are exceptions."""
    if not trials:
        return Verdict()
    first = trials[0]
    if first.runs is None:
        return Verdict(first)
    opposite = not first.runs
    exceptions = dict.fromkeys(trial for trial in trials if trial.runs == opposite)
    return Verdict(first, tuple(exceptions))


def _likelihood(sourced: _SourcedTrial) -> tuple[bool, ...]:
    """A sort key, greatest for the call that an operator's name most likely means."""
    python_name = spellings.python_name_of(sourced.source)
    overload = sourced.trial.main_overload or ""
    has_python_name = python_name != ""
    is_our_own_sample = sourced.source.startswith("own:")
    has_the_same_name = spellings.has_same_name(overload, python_name)
    is_usual_overload = overload.endswith((".default", ".Tensor"))
    return has_python_name, is_our_own_sample, has_the_same_name, is_usual_overload


def _kernels_judged_by(trial: SampleTrial) -> tuple[str, ...]:
    """The kernels that a trial is evidence about.

    A .pte that ran vouches for each of its kernels, but one that was blocked tells only
    of those that are missing.
    """
    if trial.runs:
        return trial.becomes
    if trial.outcome == "kernels":
        return trial.culprits
    return ()


class Verdicts:
    """A set of trials, indexed by the overloads and the kernels that they judge."""

    def __init__(self, trials: TrialsBySource) -> None:
        self._trials = trials
        self._by_overload: dict[str, list[_SourcedTrial]] = defaultdict(list)
        self._by_kernel: dict[str, list[_SourcedTrial]] = defaultdict(list)
        for source, source_trials in trials.items():
            for trial in source_trials:
                sourced = _SourcedTrial(source, trial)
                if trial.main_overload:
                    self._by_overload[opnames.key(trial.main_overload)].append(sourced)
                for kernel in _kernels_judged_by(trial):
                    self._by_kernel[opnames.key(kernel)].append(sourced)

    def _evidence(self, names: Iterable[str]) -> list[_SourcedTrial]:
        """The trials that call these overloads, or else one that has their kernel."""
        keys = [opnames.key(name) for name in names]
        calls = [sourced for key in keys for sourced in self._by_overload.get(key, ())]
        if calls:
            return sorted(calls, key=_likelihood, reverse=True)
        for key in keys:
            if key in self._by_kernel:
                return [self._evidence_for_kernel(key)]
        return []

    def _evidence_for_kernel(self, key: str) -> _SourcedTrial:
        """The smallest trial that has a kernel, cut down to that one kernel."""
        source, trial = min(
            self._by_kernel[key], key=lambda sourced: len(sourced.trial.becomes)
        )
        kernel = tuple(name for name in trial.becomes if opnames.key(name) == key)
        culprits = () if trial.runs else kernel
        return _SourcedTrial(source, replace(trial, becomes=kernel, culprits=culprits))

    def of(self, *names: str) -> Verdict:
        """The verdict on one overload, or on several that one name stands for."""
        return _verdict_of([sourced.trial for sourced in self._evidence(names)])

    def of_sources(self, sources: Iterable[str]) -> Verdict:
        """The verdict on a layer or function, from its own sources of samples."""
        trials: list[SampleTrial] = []
        for source in sources:
            trials += self._trials.get(source, ())
        return _verdict_of(trials)

    def sources(self, names: Iterable[str]) -> list[str]:
        """The sources whose trials speak of these overloads, in the sweep's order."""
        used = {sourced.source for name in names for sourced in self._evidence([name])}
        return [source for source in self._trials if source in used]
