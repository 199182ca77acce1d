"""Hiding upstream's known noise from a tutorial."""

from optrail._base.known_noise import filter_known_warnings
from optrail._base.noise import silenced


def quiet() -> None:
    """Hide the harmless warnings that torch and executorch are known to print.

    Call it before importing ``executorch``. Other warnings still show.
    """
    filter_known_warnings()
    with silenced():
        from optrail._torch import upstream

        # The runtime logs five lines about the CPU when it first needs its threads.
        upstream.thread_count()
