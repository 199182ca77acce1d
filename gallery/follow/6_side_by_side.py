"""
All stages side by side
=======================

This page shows a small LSTM at every :term:`stage` at once, from its equations, through
the graphs and the ``.pte`` file, to the C that computes it. Choose a :term:`gate`, a
:term:`time step` or any line. The view then lights the lines that your choice came
from, and the lines that it became, in every stage. If the LSTM's equations are new to
you, :doc:`the tutorial on decomposition <2_decompose>` explains them.
"""

# sphinx_gallery_thumbnail_flow = ["f = sigmoid(a1)", "sigmoid.out", "C"]

# %%
# The view
# --------
# The code takes a snapshot of each stage with ``optrail.stage``, and passes the
# snapshots to ``side_by_side``, which gives each stage a pane.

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
assert instruction.startswith("sigmoid.out(")
assert statement.startswith("/*") and "recurrent cell's kernels" in statement
assert count("c", "op_lstm_gates") == 5
(call,) = marked("c", "t1")
assert "op_lstm_gates" in call
assert count("yaml", "sigmoid.out") == 1 and count("pte", "sigmoid.out") == 3 * 5
assert count("edge", "= view_copy") > 0 and count("pte", "view") == 0
assert any("addmm" in text for text in marked("pte", "all sum"))
assert core.counts["aten::full.default"] == aten.counts["aten::zeros.default"] == 2
# sphinx_gallery_end_ignore

# %%
# Read it
# -------
# The view opens on the forget gate, *f* = σ(*a*\ ₁), of the second time step. Time
# steps are counted from 0, so that one is ``t1``.
#
# 1. In :term:`ATen`, every gate leads back to the one node ``lstm.input``.
# 2. In :term:`Core ATen` and :term:`Edge`, the sum *a* has been split into one part for
#    each gate. ``getitem`` selects the forget gate's part, and ``sigmoid`` turns it
#    into values between 0 and 1.
# 3. In the :term:`.pte`, only ``sigmoid`` is left. It reads the split's result
#    directly, so ``getitem`` needs no instruction.
# 4. ``functions.yaml`` names that instruction's :term:`kernel`.
# 5. The last pane is the :doc:`plain C <../cortex_m4/6_run>` that ``optrail fit``
#    writes to run the model without ExecuTorch. Two entries are lit. One is a comment,
#    which marks where the instruction was. The other does the whole time step in two
#    calls: ``op_product12`` computes the sum *a*, and ``op_lstm_gates`` computes all
#    four gates and the new states.
#
# Things to try
# -------------
# While a gate or a time step is chosen, the view lights only the lines of that gate or
# time step, if there are any. So press *Clear* before you try each of these.
#
# - Choose ``sigmoid.out`` in ``functions.yaml``. That one kernel computes three gates
#   in each of the five time steps.
# - Choose the first ``zeros`` in ATen. It becomes ``full``, which you never called.
# - Choose a ``view_copy`` in Edge. It needs no instruction, so no later pane lights up.
# - Choose the ``sum`` equation. The lines marked ``all`` multiply the input by its
#   weights once, for all time steps together.
#
# The page's address records your choice, so you can share it as a link.
#
# The same for your own model
# ---------------------------
# To get this view of your own model, run
# ``optrail inspect model.py --html report.html``. :doc:`Inspect your model </inspect>`
# explains what ``model.py`` must contain. The view also handles loops, branches,
# :term:`delegates <delegate>` and files with several :term:`methods <method>`. If a
# stage refuses your model, the view shows the stages before that one.
