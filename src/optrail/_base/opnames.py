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
    "nn.": re.compile(r"^(?:torch\.)?nn\.(?!functional\.)(?:modules\.\w+\.)?", re.I),
    "f.": re.compile(r"^(?:torch\.)?(?:nn\.functional|f)\.", re.I),
    "tensor.": re.compile(r"^(?:torch\.)?tensor\.", re.I),
    "torch.": re.compile(r"^torch\.", re.I),
}

_SCALAR_PRIMITIVES = """
    add sub mul truediv floordiv mod neg eq ge gt le lt ceil round trunc
    sym_float sym_int sym_ite sym_max sym_min sym_not
"""
#: Registered in C++ by every runtime, and so in no kernel list.
PRIMITIVES = frozenset(
    [
        "aten::_local_scalar_dense",
        "aten::sym_numel",
        "aten::sym_size.int",
        "executorch_prim::et_copy_index.tensor",
        "executorch_prim::et_view",
        "executorch_prim::floordiv.int",
        "executorch_prim::mod.int",
        *(f"executorch_prim::{name}.Scalar" for name in _SCALAR_PRIMITIVES.split()),
    ]
)


def join(qualified: str, overload: str | None) -> str:
    """``aten::add.out`` from ``aten::add`` and ``out``. The overload may be empty."""
    return f"{qualified}.{overload}" if overload else qualified


def key(name: str) -> str:
    """The name without ``.default``, so that two spellings of one overload match."""
    return name.removesuffix(".default")


def base(name: str) -> str:
    """The name without its overload."""
    return name.partition(".")[0]


def short(name: str) -> str:
    """The name without ``aten::`` and ``.default``."""
    return key(name).removeprefix("aten::")


def copying(name: str) -> str:
    """The twin that Edge puts in place of a view: ``slice_copy`` for ``slice``."""
    family = base(name)
    return f"{family}_copy{name.removeprefix(family)}"


def python(name: str) -> str:
    """The expression that gives this overload in Python."""
    if "." not in name:
        name += ".default"
    return "torch.ops." + name.replace("::", ".")


def is_operator(name: str) -> bool:
    """Whether a name is an operator's, and not graph plumbing such as ``getitem``."""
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
    """Split what a user typed into a key of `HOMES` and a name.

    ``F.relu(x)`` gives ``("f.", "relu")``. Either part is empty if it is not there.
    """
    found = TYPED.match(text)
    name = found[1] if found else ""
    for home, pattern in HOMES.items():
        if prefix := pattern.match(name):
            return home, name[prefix.end() :]
    return "", name


def readings(text: str) -> list[str]:
    """The canonical names that typed or pasted text may mean, likeliest first."""
    found = []
    for pattern in IN_TEXT:
        for namespace, name, overload in pattern.findall(text):
            found.append(join(f"{namespace}::{name}", overload))
    if found:
        # A C++ scope in a log line looks like an operator, so ATen's names go first.
        in_aten = [name for name in found if name.lower().startswith("aten::")]
        return list(dict.fromkeys(in_aten + found))
    _, bare = typed(text)
    if not bare or bare.count(".") > 2:
        return []
    names = [f"aten::{bare}"]
    if "." in bare:
        # `quantized_decomposed.add` has a namespace; `fft.rfft` is `aten::fft_rfft`.
        names += [from_dotted(bare), "aten::" + bare.replace(".", "_")]
    return names
