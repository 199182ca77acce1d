"""The YAML of a kernel list to entries, with their line numbers."""

import functools
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from optrail._base import opnames, user_files
from optrail._base.errors import InputError
from optrail._kernels import signatures
from optrail._kernels.signatures import Signature

MAX_BYTES = 4 * 1024 * 1024
MAX_NODES = 500_000
MAX_DEPTH = 50
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

#: Characters that an editor hides or a paste brings along, and the hint for each.
_STRAY_CHARACTERS = {
    b"\t": "it has a tab, and YAML indents with spaces",
    "\N{NO-BREAK SPACE}".encode(): "it has a no-break space; type a plain one",
    b"```": "it has a Markdown fence (```); delete that",
}


@dataclass(frozen=True)
class Kernel:
    """One entry of a kernel list."""

    #: The operator, such as ``aten::add.out``.
    operator: str
    #: The C++ function that implements it; empty where the list names none.
    function: str
    #: The entry's line in the file.
    line: int
    #: The only calls that it takes, from `arg_meta`; empty if it takes all.
    _signatures: tuple[Signature, ...] = field(default=(), repr=False)


def read_entries(path: Path, *, trusted: bool = False) -> tuple[Kernel, ...]:
    """The entries of a kernel list's file. Malformed YAML raises `InputError`.

    A ``trusted`` list is spared the second parse that guards against expansion.
    """
    if user_files.require_file(path) > MAX_BYTES:
        raise InputError(
            f"{path} is over the {MAX_BYTES >> 20} MB limit for kernel lists"
        )
    return _parsed(path.read_bytes(), path, trusted)


@functools.lru_cache(maxsize=16)
def _parsed(data: bytes, path: Path, trusted: bool) -> tuple[Kernel, ...]:
    try:
        if not trusted:
            _check_expansion(data, path)
        documents = list(yaml.compose_all(data, Loader=_LOADER))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hints = [hint for stray, hint in _STRAY_CHARACTERS.items() if stray in data]
        problem = "; ".join([str(error.problem), *hints])
        raise InputError(f"{path}{line}: malformed YAML: {problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{path}: malformed YAML: not UTF-8 or UTF-16 text") from None
    documents = [document for document in documents if document.value != ""]
    if not documents or not all(isinstance(d, yaml.SequenceNode) for d in documents):
        raise InputError(
            f"{path} is not a kernel list: expected entries such as `- op: add.out`"
        )
    entries = []
    for document in documents:
        entries += [_entry(node, path) for node in document.value]
    return tuple(entries)


def _check_expansion(data: bytes, path: Path) -> None:
    """Refuse YAML that is too large or too deep once its aliases are expanded.

    This only counts the parser's events, so nothing is expanded to find that out.
    """
    total = 0
    open_collections: list[tuple[str | None, int]] = []
    nodes_by_anchor: dict[str | None, int] = {}
    for event in yaml.parse(data, Loader=_LOADER):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
            # Until the collection ends, an alias to it would expand for ever.
            nodes_by_anchor[event.anchor] = MAX_NODES
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            nodes_by_anchor[anchor] = total - start
        if isinstance(event, yaml.AliasEvent):
            total += nodes_by_anchor.get(event.anchor, 1)
        else:
            total += 1
        if total > MAX_NODES:
            raise InputError(
                f"{path} is over the limit of {MAX_NODES:,} YAML nodes "
                "with its aliases expanded"
            )
        if len(open_collections) > MAX_DEPTH:
            raise InputError(f"{path} is nested past the limit of {MAX_DEPTH} levels")


def _fields(node: yaml.Node | None) -> dict[str, yaml.Node]:
    """The nodes of a YAML mapping by their keys; empty for any other node."""
    if not isinstance(node, yaml.MappingNode):
        return {}
    yaml.constructor.SafeConstructor().flatten_mapping(node)  # Resolves `<<:`.
    return {
        key.value: value
        for key, value in node.value
        if isinstance(key, yaml.ScalarNode)
    }


def _entry(node: yaml.Node, path: Path) -> Kernel:
    line = node.start_mark.line + 1
    try:
        fields = _fields(node)
        kernels = fields.get("kernels")
        variants = kernels.value if isinstance(kernels, yaml.SequenceNode) else []
        functions = [_fields(variant).get("kernel_name") for variant in variants]
    except yaml.MarkedYAMLError as error:
        raise InputError(
            f"{path}, line {line}: malformed YAML: {error.problem}"
        ) from None
    named = fields.get("op") or fields.get("func")
    if not isinstance(named, yaml.ScalarNode):
        raise InputError(
            f"{path}, line {line}: an entry needs an `op:` or `func:` name"
        )
    operator = opnames.from_yaml(named.value)
    if operator is None:
        raise InputError(
            f"{path}, line {line}: {named.value[:80]!r} is not an operator name "
            "such as add.out or my_ops::triple.out"
        )
    names = [each.value for each in functions if isinstance(each, yaml.ScalarNode)]
    function = names[0] if names else ""
    metas = [_fields(variant).get("arg_meta") for variant in variants]
    if not metas or not all(isinstance(meta, yaml.MappingNode) for meta in metas):
        return Kernel(operator, function, line)  # It takes every call.
    try:
        entry = yaml.constructor.SafeConstructor().construct_document(node)
        return Kernel(operator, function, line, signatures.of_entry(entry))
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path}, line {line}: {error}") from None
