"""The process that lowers samples: `worker SOURCE...`, or `worker` to name them."""

import contextlib
import faulthandler
import functools
import gc
import json
import sys

import torch

from optrail._why.sampling import attempts, databases, own
from optrail._why.sampling.calls import Sample, overloads_of
from optrail._why.trials import SampleTrial
from optrail._why.workers import MARK

_SECONDS_A_SOURCE = 600
#: How many samples of one overload may meet a kernel that refuses their arguments.
_ATTEMPTS = 3

_database_sources = functools.cache(databases.sources)


def _sample_groups(source: str) -> list[list[Sample]]:
    """A source's samples, in groups that each call the same overloads."""
    if "@" in source:
        overload, _, outer_source = source.rpartition("@")
        inner = _call_inside(outer_source, overload)
        return [[inner]] if inner else []
    if source.startswith("own:"):
        return own.sources().get(source, [])
    make_samples = _database_sources().get(source)
    if make_samples is None:
        return []
    torch.manual_seed(0)
    return make_samples()


def _call_inside(source: str, overload: str) -> Sample | None:
    """A call of an overload that a source's samples make, in eager or else in Edge."""
    for in_edge in (False, True):
        for group in _sample_groups(source):
            with contextlib.suppress(Exception):
                sample = attempts.in_edge(group[0]) if in_edge else group[0]
                for call in sample.inner_calls():
                    if overloads_of([call]) == (overload,):
                        return call
    return None


def _trials_of(group: list[Sample]) -> list[SampleTrial]:
    """Try a group's first sample and, if a kernel gets it wrong, the next few.

    A later sample that runs decides the verdict, so it goes before the first.
    """
    tried = []
    for sample in group[:_ATTEMPTS]:
        torch.manual_seed(0)
        trial = attempts.trial(sample)
        tried.append(trial)
        if trial.outcome not in ("execute", "compare"):
            break
    first, last = tried[0], tried[-1]
    if last is not first and last.runs:
        return [last, first]
    return [first]


def _rows_of(source: str) -> list[list[str]]:
    """Lower a source's samples, and give the trials that call any overload as rows."""
    trials = [trial for group in _sample_groups(source) for trial in _trials_of(group)]
    return [trial.row() for trial in trials if trial.overloads]


def _reply(value: object) -> None:
    print(MARK + json.dumps(value), flush=True)


def main(sources: list[str]) -> None:
    """Reply with each source's name and rows or, given no source, with all names."""
    if not sources:
        for name in (*own.sources(), *_database_sources()):
            _reply(name)
    for source in sources:
        if "_db:" in source:
            _database_sources()  # A failure to import them is no sample's fault.
        _reply(source)
        gc.freeze()
        faulthandler.dump_traceback_later(_SECONDS_A_SOURCE, exit=True)
        try:
            _reply(_rows_of(source))
        except Exception:
            _reply(None)


if __name__ == "__main__":
    main(sys.argv[1:])
