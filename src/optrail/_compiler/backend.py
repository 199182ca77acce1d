"""The back end: a .pte to the IR, through the passes, to C that needs no runtime."""

from collections import ChainMap
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from optrail._base.errors import InputError
from optrail._compiler import passes
from optrail._compiler.codegen import library
from optrail._compiler.codegen.names import Names
from optrail._compiler.codegen.statements import INDENT, statements
from optrail._compiler.errors import Unsupported
from optrail._compiler.importing.damage import blame
from optrail._compiler.importing.importer import imported
from optrail._compiler.ir.locations import Layer
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.verifier import verify
from optrail._compiler.origins import Origins
from optrail._compiler.passes.quantization import Rounding
from optrail._compiler.translation import Translation
from optrail._pte.program import Method, Pte
from optrail._target.interface import interface_of


def translate(
    pte: Pte,
    name: str = "model",
    weights: str = "float32",
    only: Collection[Layer] | None = None,
    *,
    origins: Origins | None = None,
    explain: bool = False,
) -> Translation:
    """Compile a file from `load_pte`. ``only`` limits ``weights`` to some layers."""
    if weights not in ("float32", "int16", "int8"):
        raise InputError(f"weights must be float32, int16 or int8, not {weights!r}")
    interface, explanation = interface_of(pte, name), {}

    def finish(stage: str, program: Program) -> None:
        kernels = ChainMap(program.definitions, library.definitions())
        verify(program, kernels)
        if explain:
            body = statements(program.run, Names(program, kernels))
            lines = (statement.text.removeprefix(INDENT) for statement in body)
            explanation[stage] = "\n".join(lines)

    with _blaming(interface.method, "import"):
        program = imported(interface, origins or Origins())
        finish("import", program)
    for stage, run_pass in passes.pipeline(Rounding(weights, only)).items():
        with _blaming(interface.method, stage):
            run_pass(program)
            finish(stage, program)
    return Translation(program, interface, explanation)


@contextmanager
def _blaming(method: Method, stage: str) -> Iterator[None]:
    """Report a crash as damage to the file if it is that, and otherwise as a bug."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise blame(method, f"its pass {stage}", error) from error


def refusals(pte: Pte) -> tuple[str, ...]:
    """Why plain C cannot run the file; nothing if it can."""
    try:
        imported(interface_of(pte), Origins())
    except Unsupported as error:
        return error.reasons
    except Exception as error:  # A damaged file cannot run either.
        return (str(error),)
    return ()
