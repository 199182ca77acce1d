"""
Compare the LSTM with functions.yaml
====================================

A model runs on a device only if each of its :term:`operators <operator>` has a
:term:`kernel` there: the code that computes that operator. ExecuTorch lists its kernels
in ``functions.yaml``, but its source has two files of that name. This tutorial shows
which file to read, and which names to look up in it. It checks a small LSTM, and then a
model for which the two files disagree. :doc:`The previous tutorial <4_pte>` explains
the ``.pte`` file that the names come from.
"""

# sphinx_gallery_thumbnail_flow = ["model.pte", "functions.yaml"]

# %%
# Two files with one name
# -----------------------
# Both files are :term:`kernel lists <kernel list>`, but they serve different builds.
#
# ``kernels/portable/functions.yaml``, the portable list
#     This file pairs each operator with one of the :term:`portable kernels`, which are
#     written in standard C++ for any processor. ``kernels/portable/CMakeLists.txt``
#     reads it. **A microcontroller build uses this list.**
#
# ``kernels/aten/functions.yaml``, the ATen list
#     This file is for *ATen mode*, a build of ExecuTorch that links PyTorch itself and
#     uses PyTorch's kernels. ``kernels/aten/targets.bzl``, a script for the Buck build
#     system, reads it. This list says nothing about your firmware.
#
# The comparison
# --------------
# An operator's name can change at each :term:`stage`. The function below takes a model
# through all the stages. Its table follows each operator's name from stage to stage.
# *Came from* names the exported operator that was rewritten as this one. *ATen list*
# and *Portable list* say whether each list has the operator, and on which line.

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
# Read the table in three groups of rows.
#
# - **The first two rows**, ``lstm.input`` and ``zeros``, are the operators that
#   ``export`` showed you. Both are :term:`decomposed <decomposition>` into other
#   operators, so they never reach :term:`Core ATen` or the file. It does not matter
#   whether a list has them.
# - **The next twelve rows** are the operators in the :term:`.pte` file, and both lists
#   have all twelve. To find one yourself, search ``functions.yaml`` for the name after
#   the last arrow under *Name at each stage*, such as ``add.out``. The name under
#   *Portable list*, such as ``add_out``, is the C++ function that implements it.
# - **The last two rows**, ``view_copy`` and ``getitem``, are in the :term:`Edge` graph,
#   but :doc:`need no instruction <4_pte>` in this model's file. ``view_copy`` does need
#   an instruction when its result is one of the model's outputs. That happens with a
#   bare ``nn.LSTM``, which also returns its final states, and so has a thirteenth
#   operator, ``view_copy.out``. Both lists have that operator too.
#
# You can also check a file against the portable list in code:

portable = optrail.kernel_list("portable")
covered = [name for name in pte.operators if name in portable]
print(f"The portable list has {len(portable)} entries.")
print(f"It covers {len(covered)} of the model's {len(pte.operators)} operators.")
# sphinx_gallery_start_ignore


def in_aten_list(name):
    return any(found.startswith("aten") for found in optrail.operator_facts(name).lists)


bare = torch.export.export(torch.nn.LSTM(1, 3).eval(), (torch.zeros(2, 1, 1),))
bare_pte = optrail.read_pte(exir.to_edge(bare).to_executorch().buffer)
assert set(bare_pte.operators) == {*pte.operators, "aten::view_copy.out"}
assert "aten::view_copy.out" in portable and in_aten_list("aten::view_copy.default")
assert len(covered) == len(pte.operators) == 12
assert all(in_aten_list(name) for name in pte.operators)
assert not in_aten_list("aten::lstm.input")
assert not any("lstm" in name for name in portable)
# sphinx_gallery_end_ignore

# %%
# When the lists disagree
# -----------------------
# For the LSTM, both lists give the same answer. For other models, reading the ATen list
# can make you believe that a model will run when it will not. One example is a median
# filter, which sorts five values and takes the middle one.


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
# ``sort`` is in Core ATen, so every stage accepts it, and you get a ``.pte`` file with
# no error. The ATen list has it too. But the portable list does not, so firmware would
# fail to load this file.
#
# This example also shows why you should not guess the final name. The
# :term:`out variant` of ``sort`` is ``sort.values``, not ``sort.out``.
#
# So **take the operators' names from the final file, and look them up in the portable
# list.** The command :doc:`optrail inspect </inspect>` does both for you. The next
# tutorial shows :doc:`all the stages side by side <6_side_by_side>`.
