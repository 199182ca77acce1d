"""The command line: arguments, progress, redirection and exit codes."""

import gc
import sys


def main() -> int:
    # What a command imports and builds lives to its end, so sweeping it often is waste.
    gc.set_threshold(50_000)
    from optrail._cli import process

    code = process.main()
    if "torch" not in sys.modules:  # No user's code ran, so none needs finalising.
        gc.freeze()
    return code
