"""The back end's passes, in order. Each changes the program in place."""

from collections.abc import Callable
from functools import partial

from optrail._compiler.ir.program import Program
from optrail._compiler.passes.batches import merge_batches
from optrail._compiler.passes.cell_fusion import fuse_cells
from optrail._compiler.passes.chains import fuse_elementwise
from optrail._compiler.passes.channels_last import choose_layouts
from optrail._compiler.passes.copies import elide_copies
from optrail._compiler.passes.dead_code import eliminate_dead_code
from optrail._compiler.passes.epilogues import fold_norms, fuse_activations
from optrail._compiler.passes.in_place import update_in_place
from optrail._compiler.passes.memory import plan_memory
from optrail._compiler.passes.packing import pack_weights
from optrail._compiler.passes.quantization import Rounding, quantize_weights
from optrail._compiler.passes.rings import use_rings
from optrail._compiler.passes.selection import select_kernels
from optrail._compiler.passes.state_writes import write_into_state
from optrail._compiler.passes.tiling import choose_tiles
from optrail._compiler.passes.trimming import trim_unread


def pipeline(rounding: Rounding) -> dict[str, Callable[[Program], None]]:
    return {
        "eliminate-dead-code": eliminate_dead_code,
        "merge-batches": merge_batches,
        "fuse-cells": fuse_cells,
        "update-in-place": update_in_place,
        "write-into-state": write_into_state,
        "elide-copies": elide_copies,
        "fold-norms": fold_norms,
        "fuse-activations": fuse_activations,
        "fuse-elementwise": fuse_elementwise,
        "trim-unread": trim_unread,
        "choose-layouts": choose_layouts,
        "use-rings": use_rings,
        "quantize-weights": partial(quantize_weights, rounding=rounding),
        "choose-tiles": choose_tiles,
        "pack-weights": pack_weights,
        "select-kernels": select_kernels,
        "plan-memory": plan_memory,
    }
