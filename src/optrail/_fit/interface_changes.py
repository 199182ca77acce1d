"""What the code that calls a model must do differently, after a header is replaced.

Both headers are read as text, since the old one may be from any release.
"""

import re
from typing import NamedTuple

#: As in `Input x (audio): float32 [1, 6], in memory with its axes in the order [1, 0]`.
_PORT = re.compile(
    r"/\* (?P<name>(?:Input|Output) [xy]\d*)(?: \((?P<label>.*?)\))?: "
    r"(?P<form>\w+ \[[\d, ]*\].*?) \*/"
)
_KEEPS_NO_STATE = "keeps no state"


class _Port(NamedTuple):
    #: Its dtype, shape and order in memory.
    form: str
    #: What the model calls it; empty if that is not known.
    label: str


class _Stream(NamedTuple):
    hop: str
    delay: str


def interface_changes(old_header: str, new_header: str) -> list[str]:
    """A clause for each change. There are none if the old header declares no model."""
    old_ports, new_ports = _ports(old_header), _ports(new_header)
    if not old_ports:
        return []
    changes = _stream_changes(_stream(old_header), _stream(new_header))
    for name in old_ports | new_ports:
        if change := _port_change(old_ports.get(name), new_ports.get(name)):
            changes.append(f"{name} {change}")
    kept_state = _KEEPS_NO_STATE not in old_header
    keeps_state = _KEEPS_NO_STATE not in new_header
    if kept_state != keeps_state:
        verb = "now keeps" if keeps_state else "no longer keeps"
        changes.append(f"the firmware {verb} state between calls")
    return changes


def _ports(header: str) -> dict[str, _Port]:
    """Each port by its role and name, such as ``input x``."""
    return {
        port["name"].lower(): _Port(port["form"], port["label"] or "")
        for port in _PORT.finditer(header)
    }


def _stream(header: str) -> _Stream | None:
    found = re.search(r"_HOP (\d+)\s+#define \w+_DELAY (\d+)", header)
    return _Stream(*found.groups()) if found else None


def _stream_changes(old: _Stream | None, new: _Stream | None) -> list[str]:
    if old and new:
        pairs = zip(_Stream._fields, old, new, strict=True)
        return [
            f"the {it} was {was} and is {now}" for it, was, now in pairs if was != now
        ]
    if old:
        return ["the firmware is no longer streamed (add --stream to keep that)"]
    if new:
        return [
            f"the firmware is now streamed, with hop {new.hop} and delay {new.delay}"
        ]
    return []


def _port_change(old: _Port | None, new: _Port | None) -> str:
    """What happened to one port, to follow its name; empty if nothing did."""
    if old is None:
        return "is new"
    if new is None:
        return "is gone"
    if old.form != new.form:
        return f"was {old.form} and is {new.form}"
    if old.label and new.label and old.label != new.label:
        return f"was the model's {old.label} and is its {new.label}"
    return ""
