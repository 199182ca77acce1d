"""The command line: arguments, progress, redirection and exit codes."""

from optrail._cli.process import main

__all__ = ["main"]
