"""A fix that can be tried."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from optrail._inspect.findings.finding import Finding
from optrail._torch.job import Entry, Job


class Remedy(NamedTuple):
    #: What to say if it works.
    finding: Finding
    #: The job with the fix applied; None for what to say when nothing has worked.
    job: Job | None = None
    #: Kinds of error that, if the fix brings them, show that it is the wrong one.
    ruled_out_by: tuple[str, ...] = ()
    #: False if the trial only has the same effect as the words.
    literal: bool = True


def with_entries(job: Job, change: Callable[[Entry], Entry]) -> Job:
    entries = {name: change(entry) for name, entry in job.entries.items()}
    return replace(job, entries=entries)


def with_models(
    job: Job, change: Callable[[Any], Any], *, same_results: bool = False
) -> Job:
    """With `same_results`, they must still give what the present models give."""

    def changed(entry: Entry) -> Entry:
        if entry.is_exported:
            return entry
        reference = entry.reference
        if same_results:
            reference = reference or entry
        elif reference:
            reference = changed(reference)
        return replace(entry.then(change), reference=reference)

    return with_entries(job, changed)


def with_inputs(entry: Entry, change: Callable[[Any], Any]) -> Entry:
    shapes = entry.plain_shapes  # A collection of shapes knows only the old tensors.
    changed = {id(leaf): change(leaf) for leaf in entry.leaves}
    args, kwargs = entry.inputs_from([changed[id(leaf)] for leaf in entry.leaves])
    reference = entry.reference and replace(entry.reference, args=args, kwargs=kwargs)
    return replace(
        entry, args=args, kwargs=kwargs, dynamic_shapes=shapes, reference=reference
    )
