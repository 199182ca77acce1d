"""The command line: arguments, progress, redirection and exit codes."""

import gc
import sys


def main() -> int:
    """The ``optrail`` command. Returns its exit code."""
    # Most objects live until the command ends, so collect garbage less often.
    gc.set_threshold(50_000)
    from optrail._cli import process

    code = process.main()
    if "torch" not in sys.modules:
        # No user's code ran, so the exit can skip collecting its objects.
        gc.freeze()
    return code
