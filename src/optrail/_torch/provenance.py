"""Where a graph node came from: its ATen operator, its module and the user's line."""

import contextlib
import functools
import linecache
import os
import re
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

from torch.fx.traceback import annotate, preserve_node_meta

from optrail._base import opnames, versions
from optrail._graph.stages import NodeId, Origin

#: Under this key, a node's annotation holds its origin in an earlier graph.
ORIGIN = "optrail_origin"
_NOTEBOOK_CELL = re.compile(r"ipykernel_\d+|^<ipython-input")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
#: A frame of a printed traceback. The groups are its file, its line and its code.
_FRAME = re.compile(r'File "(.+)", line (\d+), in .*(?:\n(?!\s*File ")\s*(.*))?')


@functools.cache
def is_users(file: str) -> bool:
    """Whether a file is none of Python's, torch's, executorch's or optrail's own."""
    if file.startswith(("<frozen", "<eval_with_key", "<lambda", "<string")):
        return False
    path, optrail = Path(file), Path(__file__).parents[1]
    if path == optrail / "example.py":  # The guide's models stand for the user's.
        return True
    libraries = [optrail, *map(versions.package_folder, ("torch", "executorch"))]
    if any(path.is_relative_to(folder) for folder in libraries):
        return False
    if "site-packages" in path.parts:  # That folder may be inside Python's own.
        return True
    return not path.is_relative_to(sysconfig.get_path("stdlib"))


@contextlib.contextmanager
def in_module(name: str) -> Iterator[None]:
    """A block whose exported calls have this module as their origin."""
    with preserve_node_meta(), annotate({ORIGIN: ("", name)}):
        yield


def _users_line(frames: Iterable[tuple[str, object, str | None]]) -> tuple[str, str]:
    """The innermost frame of the user's, as ``file.py:12`` and as code; else empty.

    A line in an installed library, such as torchaudio, counts only if no other does.
    """
    users = [frame for frame in frames if is_users(frame[0])]
    own = [frame for frame in users if not _INSTALLED.search(frame[0])]
    if not users:
        return "", ""
    file, line, code = (own or users)[-1]
    # The name alone keeps a report free of the machine's folders.
    name = "cell" if _NOTEBOOK_CELL.search(file) else os.path.basename(file)
    return f"{name}:{line}", (code or "").strip()


def _sources(node: Any) -> Iterator[Any]:
    """The nodes of earlier graphs that it was traced from, the latest first."""
    sources = node.meta.get("from_node")
    while sources:
        source = sources[0]
        yield source
        sources = source.from_node


def ancestors_of(node: Any) -> tuple[NodeId, ...]:
    return tuple((source.graph_id, source.name) for source in _sources(node))


def origin_of(node: Any, operator: str) -> Origin:
    """Where a node came from. ``operator`` is its own, for if it has no earlier one."""
    saved = Origin(*node.meta.get("custom", {}).get(ORIGIN, ()))
    if saved.operator:
        return saved
    for earlier in _sources(node):  # The earliest operator wins.
        if re.fullmatch(r"\w+\.\w+\.\w+", earlier.target):
            operator = opnames.from_dotted(earlier.target)
    if saved.module:
        return replace(saved, operator=operator)
    source, code = _users_line(_FRAME.findall(node.meta.get("stack_trace") or ""))
    return Origin(operator, _module_of(node), source, code)


def _module_of(node: Any) -> str:
    """The innermost submodule behind a node, as in ``lstm (LSTM)``; else empty."""
    modules = node.meta.get("nn_module_stack")
    if not modules:
        return ""
    path, qualified_class = list(modules.values())[-1]
    _, _, class_name = str(qualified_class).rpartition(".")
    return f"{path} ({class_name})" if path else ""


def origin_of_error(error: BaseException) -> Origin | None:
    """The user's innermost line in a traceback, or in the text of a tracing error."""
    frames = traceback.extract_tb(error.__traceback__)
    raised_through = [(frame.filename, frame.lineno, frame.line) for frame in frames]
    quoted = _FRAME.findall(str(error))
    source, code = _users_line(raised_through + quoted)
    return Origin(source=source, code=code) if source else None


def origin_at(frame: FrameType, operator: str = "") -> Origin:
    """The line that a running frame is at, if it is the user's."""
    file, line = frame.f_code.co_filename, frame.f_lineno
    source, code = _users_line([(file, line, linecache.getline(file, line))])
    return Origin(operator, source=source, code=code)
