"""A fix that can be tried, and the ways to apply one to a job."""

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
    #: False if `job` gets the fix's effect by other means than the finding advises.
    is_as_worded: bool = True


def has_exported_program(job: Job) -> bool:
    """Whether any method came already exported, so that its model cannot be changed."""
    return any(entry.is_exported for entry in job.entries.values())


def with_entries(job: Job, change: Callable[[Entry], Entry]) -> Job:
    """The job with a change made to each method's entry."""
    entries = {method: change(entry) for method, entry in job.entries.items()}
    return replace(job, entries=entries)


def with_models(
    job: Job, change: Callable[[Any], Any], *, same_results: bool = False
) -> Job:
    """The job with a change made to each method's model.

    With ``same_results``, the changed models must give what the present ones give.
    """

    def changed(entry: Entry) -> Entry:
        if entry.is_exported:
            return entry
        if entry.reference is None:
            reference = entry if same_results else None
        else:
            reference = entry.reference if same_results else changed(entry.reference)
        return replace(entry.then(change), reference=reference)

    return with_entries(job, changed)


def with_inputs(entry: Entry, change: Callable[[Any], Any]) -> Entry:
    """The entry with a change made to each leaf of its example inputs."""
    shapes = entry.plain_shapes  # A collection of shapes knows only the old tensors.
    # By identity, so that a tensor given for two inputs stays one tensor.
    changed = {id(leaf): change(leaf) for leaf in entry.leaves}
    args, kwargs = entry.inputs_from([changed[id(leaf)] for leaf in entry.leaves])
    reference = entry.reference
    if reference:
        reference = replace(reference, args=args, kwargs=kwargs)
    return replace(
        entry, args=args, kwargs=kwargs, dynamic_shapes=shapes, reference=reference
    )
