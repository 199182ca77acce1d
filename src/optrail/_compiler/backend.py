"""The back end: a .pte to the IR, through the passes, to C that needs no runtime."""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from optrail._base.errors import InputError
from optrail._compiler import passes
from optrail._compiler.codegen import library
from optrail._compiler.codegen.files import SUFFIXES, files
from optrail._compiler.codegen.names import Layers, Names
from optrail._compiler.codegen.statements import statements
from optrail._compiler.damage import blame
from optrail._compiler.errors import Unsupported
from optrail._compiler.importer import Importer
from optrail._compiler.ir.nodes import Node, Program
from optrail._compiler.ir.tensors import Buffer
from optrail._compiler.ir.verifier import verify
from optrail._pte.program import ITEM_SIZES, Pte
from optrail._target.interface import interface_of

__all__ = ["SUFFIXES", "Translation", "Unsupported", "refusals", "translate"]
_UNNAMED = Layers()


@dataclass(frozen=True)
class Translation:
    #: By file name. They include ``<name>.h``, which is not among them.
    files: dict[str, str] = field(repr=False)
    #: For each instruction of the method, its line or lines of C.
    lines: dict[int, str] = field(repr=False)
    #: If it was asked for, the IR as text after each pass, by the pass's name.
    explanation: dict[str, str] = field(repr=False)
    program: Program = field(repr=False)

    @property
    def weights(self) -> dict[int, int]:
        """The bytes of flash of each value, largest first, with any scales."""
        return _bytes(b for b in self.program.buffers if b.kind == "weight")

    @property
    def tensors(self) -> dict[int, int]:
        """The bytes of each value in the arena, which they share, largest first."""
        return _bytes(self.program.offsets)

    @property
    def rounded(self) -> set[int]:
        """The values that are stored as integers."""
        return {i for b in self.program.buffers if b.scales for i in b.sources}

    @property
    def weight_bytes(self) -> int:
        return sum(self.weights.values())

    @property
    def arena_bytes(self) -> int:
        arenas = self.program.arenas or {}
        return sum(size * ITEM_SIZES[dtype] for dtype, size in arenas.items())

    @property
    def state_bytes(self) -> int:
        return sum(b.nbytes for b in self.program.buffers if b.kind == "state")


def _bytes(buffers: Iterable[Buffer]) -> dict[int, int]:
    sizes = Counter[int]()
    for buffer in buffers:
        sizes[buffer.index] += buffer.nbytes
    return dict(sizes.most_common())


def translate(
    pte: Pte,
    name: str = "model",
    weights: str = "float32",
    only: Collection[int] | None = None,
    *,
    layers: Layers = _UNNAMED,
    explain: bool = False,
) -> Translation:
    """``pte`` comes from `load_pte`. ``only`` limits ``weights`` to some values."""
    if weights not in ("float32", "int16", "int8"):
        raise InputError(f"weights must be float32, int16 or int8, not {weights!r}")
    interface, program, explanation = interface_of(pte, name), Program(), {}
    method = interface.method
    kernels = ChainMap(program.definitions, library.definitions())
    chosen = range(method.value_count) if only is None else only
    formats = dict.fromkeys(chosen if weights != "float32" else (), weights)

    def printed(block: list[Node], names: Names) -> list[tuple[int, str]]:
        return [
            *statements(block, names, method.body.instructions, layers.instructions)
        ]

    steps = {"import": lambda program: Importer(interface, program).run()}
    for stage, step in (steps | passes.pipeline(formats)).items():
        try:
            step(program)
            verify(program, kernels)
        except InputError:
            raise
        except Exception as error:
            raise blame(method, f"its pass {stage}", error) from error
        if explain:
            run = printed(program.run, Names(program, interface, layers, kernels))
            explanation[stage] = "\n".join(line[4:] for _, line in run)
    names = Names(program, interface, layers, kernels)
    run, reset = printed(program.run, names), printed(program.reset, names)
    lines = defaultdict(list)
    for instruction, line in run:
        lines[instruction].append(line.strip())
    code = {n: "\n".join(lines[n]) for n in range(method.instruction_count)}
    written = files(interface, program, names, run, reset)
    return Translation(written, code, explanation, program)


def refusals(pte: Pte) -> tuple[str, ...]:
    """Why plain C cannot run the file; nothing if it can."""
    try:
        Importer(interface_of(pte), Program()).run()
    except Unsupported as error:
        return error.reasons
    except Exception as error:
        return (str(error),)
    return ()
