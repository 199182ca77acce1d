"""
All stages side by side
=======================

You will follow one gate of the LSTM from its equation to the C that computes it, in one
view of every stage. Choose a gate, a time step or any line, and what it came from and
what it becomes light up.
"""

# sphinx_gallery_thumbnail_flow = ["f = sigmoid(a1)", "sigmoid.out", "C"]

# %%
# The view
# --------
# We export once, and take a snapshot of each stage on the way to the file.

import torch

import optrail
from optrail.guide import quiet, show, side_by_side

quiet()

from executorch import exir

exported = torch.export.export(*optrail.example.build())
aten, core = optrail.stage(exported), optrail.stage(exported.run_decompositions())
edge_program = exir.to_edge(exported)
edge = optrail.stage(edge_program)
view = side_by_side(aten, core, edge, edge_program.to_executorch())
show(view)
# sphinx_gallery_start_ignore
panes = {pane.key: pane.lines for pane in view.panes}


def marked(pane, label):
    return [line.text for line in panes[pane] if label in line.labels]


def count(pane, word):
    return sum(word in line.text for line in panes[pane])


assert view.opening == "gate=forget&step=1"
for pane in ("core", "edge"):
    picked, squashed = marked(pane, "t1 forget")
    assert "= getitem(" in picked and picked.endswith(", 1)")
    assert "= sigmoid.default(" in squashed
(instruction,), (statement,) = marked("pte", "t1 forget"), marked("c", "t1 forget")
assert instruction.startswith("sigmoid.out(") and "sigmoid" in statement
assert count("yaml", "sigmoid.out") == 1 and count("pte", "sigmoid.out") == 3 * 5
assert count("edge", "= view_copy") > 0 and count("pte", "view") == 0
assert any("addmm" in text for text in marked("pte", "all sum"))
assert core.counts["aten::full.default"] == aten.counts["aten::zeros.default"] == 2
# sphinx_gallery_end_ignore

# %%
# Read it
# -------
# It opens on the forget gate of step ``t1``. Steps count from 0, so that is the second.
#
# 1. **The model and the equation.** One line of Python calls the layer. Of its seven
#    equations, this gate is *f* = σ(*a*\ ₁).
# 2. **ATen.** The whole layer is the one call ``lstm.input``, so every gate of every
#    step leads back to it.
# 3. **Core ATen and Edge.** The gate is two nodes. ``getitem`` picks part 1 of the
#    split sum, and ``sigmoid`` squashes it.
# 4. **The** ``.pte``\ **.** One instruction is left, since picking a part is no work.
# 5. **functions.yaml.** The entry for ``sigmoid.out`` names the :term:`kernel` that
#    ExecuTorch calls for that instruction.
# 6. **C.** With no runtime, the same instruction is one call of a small C function.
#    :doc:`Run it on a Cortex-M4 <../cortex_m4/6_run>` compiles this code.
#
# Things to try
# -------------
# - Choose ``sigmoid.out`` in ``functions.yaml``. One kernel serves three gates in each
#   of five steps.
# - Choose the first ``zeros`` in ATen. It becomes ``full``, which is why that operator
#   is in the file although you never called it.
# - Choose a ``view_copy`` in Edge. Nothing lights after it, because it needs no
#   instruction.
# - Choose the ``sum`` equation. The lines marked ``all`` multiply the input by its
#   weights once, for all five steps.
#
# The page's address keeps your choice, so you can send someone a link to one line.
#
# The same for your own model
# ---------------------------
# ``optrail inspect model.py --html report.html`` writes this view for any model, from
# its own source lines. It follows loops, branches, :term:`delegates <delegate>` and
# further methods, and shows a blocked model as far as it gets. See :doc:`/inspect`.
#
# That is the whole walk. Next comes
# :doc:`what this file costs on a Cortex-M4 <../cortex_m4/1_cost>`.
