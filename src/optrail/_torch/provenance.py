"""Where a graph node came from: its ATen operator, its module and the user's line."""

import functools
import linecache
import os
import re
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from optrail._base import opnames, versions
from optrail._graph.stages import NodeId, Origin

#: Under this key, a node's annotation holds its origin in an earlier graph.
ORIGIN = "optrail_origin"
_NOTEBOOK_CELL = re.compile(r"ipykernel_\d+|^<ipython-input")
_FRAME = re.compile(r'File "(.+)", line (\d+), in .*(?:\n(?!\s*File ")\s*(.*))?')


@functools.cache
def is_users(file: str) -> bool:
    if file.startswith(("<frozen", "<eval_with_key", "<lambda", "<string")):
        return False
    path, here = Path(file), Path(__file__).parents[1]
    if path == here / "example.py":
        return True
    libraries = [here, *map(versions.package_folder, ("torch", "executorch"))]
    if any(path.is_relative_to(folder) for folder in libraries):
        return False
    return "site-packages" in path.parts or not path.is_relative_to(
        sysconfig.get_path("stdlib")
    )


def _users_line(frames: Iterable[tuple[str, object, str | None]]) -> tuple[str, str]:
    for file, line, code in reversed(list(frames)):
        if is_users(file):
            # The name alone keeps a report free of the machine's folders.
            name = "cell" if _NOTEBOOK_CELL.search(file) else os.path.basename(file)
            return f"{name}:{line}", (code or "").strip()
    return "", ""


def _sources(node: Any) -> Iterator[Any]:
    """The nodes of earlier graphs that it was traced from, the latest first."""
    sources = node.meta.get("from_node")
    while sources:
        yield sources[0]
        sources = sources[0].from_node


def ancestors_of(node: Any) -> tuple[NodeId, ...]:
    return tuple((source.graph_id, source.name) for source in _sources(node))


def origin_of(node: Any, operator: str) -> Origin:
    if saved := node.meta.get("custom", {}).get(ORIGIN):
        return Origin(*saved)
    for source in _sources(node):
        if re.fullmatch(r"\w+\.\w+\.\w+", source.target):
            operator = opnames.from_dotted(source.target)
    module = ""
    if modules := node.meta.get("nn_module_stack"):
        path, kind = list(modules.values())[-1]
        module = f"{path} ({str(kind).rpartition('.')[2]})" if path else ""
    source, code = _users_line(_FRAME.findall(node.meta.get("stack_trace") or ""))
    return Origin(operator, module, source, code)


def origin_of_error(error: BaseException) -> Origin | None:
    """The user's innermost line in a traceback, or in the text of a tracing error."""
    frames = traceback.extract_tb(error.__traceback__)
    source, code = _users_line(
        [(frame.filename, frame.lineno, frame.line) for frame in frames]
        + _FRAME.findall(str(error))
    )
    return Origin(source=source, code=code) if source else None


def origin_at(frame: FrameType, operator: str = "") -> Origin:
    file, line = frame.f_code.co_filename, frame.f_lineno
    code = linecache.getline(file, line)
    return Origin(operator, "", *_users_line([(file, line, code)]))
