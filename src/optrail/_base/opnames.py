"""One operator identity across the ATen, Edge, YAML and .pte spellings.

The canonical spelling is the runtime's: ``namespace::name.overload``.
"""

import re

_WORD = r"[A-Za-z_]\w*"
_QUALIFIED = re.compile(rf"\b({_WORD})::({_WORD})(?:\.({_WORD}))?", re.ASCII)
_PREFIX = r"(?:torch\._?ops\.|exir_ops\.(?:edge|backend)\.|edge\._ops\.|Overload: )"
_PREFIXED = re.compile(
    rf"{_PREFIX}({_WORD})\.({_WORD})(?:\.({_WORD}))?", re.ASCII | re.IGNORECASE
)
_DOTTED_ATEN = re.compile(
    rf"\b(aten)\.({_WORD})(?:\.({_WORD}))?", re.ASCII | re.IGNORECASE
)
#: The catalogue's script gets the patterns below, so JavaScript must read them alike.
IN_TEXT = (_PREFIXED, _QUALIFIED, _DOTTED_ATEN)
#: A name with what people type around it: quotes, a YAML key, a class's repr, a call.
TYPED = re.compile(
    rf"""^[\s'"`,.;:]*(?:(?:-\s*)?(?:op|func):[\s'"]*|<class ')?"""
    rf"""({_WORD}(?:\.{_WORD})*)[\s'"`,.;:>]*(?:\(|$)""",
    re.ASCII | re.IGNORECASE,
)
#: Where Python keeps operators, and the ways to write each place.
HOMES = {
    home: re.compile(pattern, re.IGNORECASE)
    for home, pattern in (
        ("nn.", r"^(?:torch\.)?nn\.(?!functional\.)(?:modules\.\w+\.)?"),
        ("f.", r"^(?:torch\.)?(?:nn\.functional|f)\."),
        ("tensor.", r"^(?:torch\.)?tensor\."),
        ("torch.", r"^torch\."),
    )
}

#: Registered in C++ by every runtime, and so in no kernel list.
PRIMITIVES = frozenset(
    ["aten::_local_scalar_dense", "aten::sym_numel", "aten::sym_size.int"]
    + [
        f"executorch_prim::{name}"
        for name in ("et_copy_index.tensor", "et_view", "floordiv.int", "mod.int")
    ]
    + [
        f"executorch_prim::{name}.Scalar"
        for group in (
            ("add", "sub", "mul", "truediv", "floordiv", "mod", "neg"),
            ("eq", "ge", "gt", "le", "lt", "ceil", "round", "trunc"),
            ("sym_float", "sym_int", "sym_ite", "sym_max", "sym_min", "sym_not"),
        )
        for name in group
    ]
)


def join(qualified: str, overload: str | None) -> str:
    return f"{qualified}.{overload}" if overload else qualified


def key(name: str) -> str:
    """What two spellings of one overload share: ``.default`` may be left out."""
    return name.removesuffix(".default")


def base(name: str) -> str:
    """The name without its overload."""
    return name.partition(".")[0]


def short(name: str) -> str:
    """The name without the parts that nearly every operator has."""
    return key(name).removeprefix("aten::")


def copying(name: str) -> str:
    """The twin that Edge puts in place of a view: ``slice_copy`` for ``slice``."""
    family = base(name)
    return f"{family}_copy{name.removeprefix(family)}"


def python(name: str) -> str:
    """The expression that gives this overload in Python."""
    return f"torch.ops.{name.replace('::', '.')}" + ".default" * ("." not in name)


def is_operator(name: str) -> bool:
    """False for graph plumbing such as ``getitem``, ``alloc`` and ``cond``."""
    return "::" in name


def is_primitive(name: str) -> bool:
    return key(name) in PRIMITIVES


def from_yaml(entry: str) -> str | None:
    """The operator of an ``op:`` or ``func:`` value, or None if it names none."""
    name = entry.partition("(")[0].strip()
    name = name if "::" in name else f"aten::{name}"
    return name if _QUALIFIED.fullmatch(name) else None


def from_dotted(target: str) -> str:
    """``aten.add.Tensor``, as torch prints an overload, in the canonical spelling."""
    return target.replace(".", "::", 1)


def typed(text: str) -> tuple[str, str]:
    """``("f.", "relu")`` for ``F.relu(x)``. Either part is empty if it is not there."""
    name = found[1] if (found := TYPED.match(text)) else ""
    for home, pattern in HOMES.items():
        if prefix := pattern.match(name):
            return home, name[prefix.end() :]
    return "", name


def readings(text: str) -> list[str]:
    """The canonical names that typed or pasted text may mean, likeliest first."""
    # A C++ scope in a log line looks like an operator, so ATen's names go first.
    found = [
        join(f"{namespace}::{name}", overload)
        for pattern in IN_TEXT
        for namespace, name, overload in pattern.findall(text)
    ]
    if found:
        unique = dict.fromkeys(found)
        return sorted(unique, key=lambda name: not name.lower().startswith("aten::"))
    bare = typed(text)[1]
    if not bare or bare.count(".") > 2:
        return []
    names = [f"aten::{bare}"]
    if "." in bare:
        # `quantized_decomposed.add` has a namespace; `fft.rfft` is `aten::fft_rfft`.
        names += [from_dotted(bare), "aten::" + bare.replace(".", "_")]
    return names
