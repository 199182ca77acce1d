"""The side-by-side view of a report, put off until its HTML is asked for."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optrail._base import noise
from optrail._base.errors import InputError
from optrail._display.blocks import Block, Heading, Paragraph
from optrail._inspect.findings.report import Report
from optrail._kernels.kernel_lists import KernelList
from optrail._pte.program import Pte
from optrail._pte.reader import PteSource, load_pte, read_pte

_HEADING = Heading("All stages side by side")


def file_view(
    source: PteSource, pte: Pte, report: Report, lists: Sequence[KernelList]
) -> Callable[[], list[Block]]:
    """A function that draws the view of a ``.pte`` when it is called."""
    if isinstance(source, bytes | bytearray):
        source = bytes(source)
    else:
        source = Path(source).absolute()
    return functools.partial(_file_blocks, source, pte, lists, report.missing)


def _file_blocks(
    source: PteSource, pte: Pte, lists: Sequence[KernelList], missing: list[str]
) -> list[Block]:
    from optrail._teach.side_by_side import view

    # Only the C needs the file again, and by now it may have changed or gone.
    with contextlib.suppress(InputError):
        if read_pte(source) == pte:
            pte = load_pte(source)
    earlier = (
        "A `.pte` does not hold the stages before it. Inspect the model for those."
    )
    panes = view.of_file(pte, view.Kernels(lists, missing))
    return [_HEADING, Paragraph(earlier), panes]


@dataclass(frozen=True, eq=False)
class ModelView:
    """Draws the view of a model when it is called, from the programs that it keeps."""

    lowered: Any
    report: Report
    lists: Sequence[KernelList]

    def __call__(self) -> list[Block]:
        from optrail._teach.side_by_side import view
        from optrail._torch import capture

        named = {stage.name: stage for stage in self.lowered.stages}
        core, program = None, self.lowered.program
        with noise.silenced():
            # `to_edge` does not hand out its Core ATen graph. If making that again
            # fails, so did `to_edge`, and the report says why.
            with contextlib.suppress(Exception):
                core = capture.stage(
                    {
                        method: exported.run_decompositions()
                        for method, exported in self.lowered.exported.items()
                    }
                )
            panes = view.of_model(
                named.get("ATen"),
                core,
                named.get("Edge"),
                (capture.stage(program), program.buffer) if program else None,
                view.Kernels(self.lists, self.report.missing),
                [origin for found in self.report._errors for origin in found.origins],
                f"Not reached: the model is blocked at {self.report.blocked_at}.",
            )
        return [_HEADING, panes]

    def __deepcopy__(self, memo: object) -> "ModelView":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a function that returns the finished blocks."""
        blocks = self()  # Drawn now, because the programs cannot be pickled.
        return functools.partial, (list, blocks)
