"""
Compare the LSTM with functions.yaml
====================================

You will look up each of the LSTM's operators in ExecuTorch's two ``functions.yaml``
files, learn which of them your build reads, and meet a model for which the choice
matters.
"""

# sphinx_gallery_thumbnail_flow = ["model.pte", "functions.yaml"]

# %%
# Two files with one name
# -----------------------
# A :term:`kernel list` tells a build which operators to register. Two are called
# ``functions.yaml``.
#
# ``kernels/portable/functions.yaml``, the portable list
#     It pairs each operator with one of the :term:`portable kernels`, plain C++ with no
#     dependencies. ``kernels/portable/CMakeLists.txt`` reads it. **A microcontroller
#     build uses this one.**
#
# ``kernels/aten/functions.yaml``, the ATen list
#     It names operators for ATen mode, a build that links PyTorch itself and calls its
#     kernels. The Buck rules in ``kernels/aten/targets.bzl`` read it. Its folder makes
#     it look like the place to check an ATen operator, but it says nothing about your
#     firmware.
#
# The comparison
# --------------
# We take the model through every stage once more, and follow each operator.

import torch

import optrail
from optrail.guide import kernel_table, quiet, show

quiet()

from executorch import exir


def follow(model, args):
    exported = torch.export.export(model, args)
    aten = optrail.stage(exported)
    core = optrail.stage(exported.run_decompositions())
    edge_program = exir.to_edge(exported)
    edge = optrail.stage(edge_program)
    pte = optrail.read_pte(edge_program.to_executorch().buffer)
    show(kernel_table(aten, core, edge, pte))
    return pte


pte = follow(*optrail.example.build())

# %%
# Read it in three parts.
#
# - **The first two rows** are the operators that ``export`` showed you. Both are
#   decomposed, so the file never calls them, whether a list has them or not.
#   ``lstm.input`` is in neither, and nothing ever looks for it there.
# - **The next twelve** are what the file calls, and both lists have them all. The last
#   name in a row is the one to search for. Each link leads to the entry, and the
#   portable column also names the C++ function.
# - **The last two** :doc:`become no instruction <4_pte>` in this file. ``getitem``
#   never does. ``view_copy`` does when its result is an output, as the final states of
#   a bare ``nn.LSTM`` are, and both lists have it too.

portable = optrail.kernel_list("portable")
covered = [name for name in pte.operators if name in portable]
print(f"The portable list has {len(portable)} entries.")
print(f"It covers {len(covered)} of the model's {len(pte.operators)} operators.")
# sphinx_gallery_start_ignore


def in_aten_list(name):
    return any(found.startswith("aten") for found in optrail.operator_facts(name).lists)


bare = torch.export.export(torch.nn.LSTM(1, 3).eval(), (torch.zeros(2, 1, 1),))
bare_pte = optrail.read_pte(exir.to_edge(bare).to_executorch().buffer)
assert "aten::view_copy.out" in set(bare_pte.operators) - set(pte.operators)
assert "aten::view_copy.out" in portable and in_aten_list("aten::view_copy.default")
assert len(covered) == len(pte.operators) == 12
assert all(in_aten_list(name) for name in pte.operators)
assert not in_aten_list("aten::lstm.input")
assert not any("lstm" in name for name in portable)
# sphinx_gallery_end_ignore

# %%
# When the lists disagree
# -----------------------
# For the LSTM, the wrong file happens to give the right answer. For a median filter it
# does not.


class Median(torch.nn.Module):
    def forward(self, window):
        return window.sort().values[2]


median = follow(Median(), (torch.zeros(5),))
# sphinx_gallery_start_ignore
assert [name for name in median.operators if name not in portable] == [
    "aten::sort.values"
]
assert in_aten_list("aten::sort.values")
assert optrail.operator_facts("aten::sort.default").core
# sphinx_gallery_end_ignore

# %%
# ``sort`` is Core ATen, so every stage accepts it, and the ATen list has it. But there
# is no portable kernel, and firmware would refuse to load this file. Note its name too:
# the out variant is ``sort.values``, so a search for ``sort.out`` would tell you
# nothing.
#
# The rule, then: **take the names from the** ``.pte``\ **, and look them up in the
# portable list.** :doc:`/inspect` does both for your own model in one command. The last
# tutorial puts :doc:`all the stages side by side <6_side_by_side>`.
