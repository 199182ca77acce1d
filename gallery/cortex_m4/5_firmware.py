"""
Firmware for ExecuTorch
=======================

``fit`` can also write C++ that runs the :term:`.pte` under ExecuTorch. This page shows
what that firmware needs and how it fails. It is no recipe for building ExecuTorch,
which this project does not do.
"""

# sphinx_gallery_thumbnail_flow = ["model.pte", "model.cpp", "model_run()"]

# %%
# Write the sources
# -----------------
# With no file system, the ``.pte`` is compiled in as an array, and :term:`glue` runs
# it.
#
# .. code-block:: sh
#
#    optrail fit -o firmware --stream --runtime executorch
#
# A ``model.pte`` of your own can stand in place of ``--stream``. In Python:

import re

import torch

import optrail
from optrail.guide import Dump, must_fail, quiet, show

quiet()

model, example = optrail.example.build()
fit = optrail.fit(model, example, stream=True, runtime="executorch", compiler="zig")
print(*sorted(fit.files), sep="\n")
# sphinx_gallery_start_ignore
plain = optrail.fit(model, example, stream=True, compiler="zig")
assert fit.files["model.h"] == plain.files["model.h"]
# sphinx_gallery_end_ignore

# %%
# ``model.h`` is the one that plain C gets, so
# :doc:`the same application and self-test <6_run>` work with either.
#
# What the glue does
# ------------------
# ``model_init`` gives the runtime its :term:`pools`, as static arrays of
# :doc:`the budget's sizes <1_cost>`, and loads the :term:`method`. ``model_run`` is
# this:

glue = fit.files["model.cpp"]
run = re.search(r"^int model_run\(.*?^}", glue, re.DOTALL | re.MULTILINE)[0]
show(Dump(run, "From model.cpp", "cpp"), Dump(glue, "All of it", "cpp", folded=True))
# sphinx_gallery_start_ignore
assert f"? {optrail.budget(fit.pte).method_allocator_bytes} :" in glue
assert run.rindex("give(") < run.index("execute()") < run.index("take(")
# sphinx_gallery_end_ignore

# %%
# ``give`` copies an input into the :term:`planned arena`, and ``take`` copies an output
# out. Glue of your own must copy too, or
# :doc:`state that is fed back gets corrupted <2_step>`. For such glue,
# ``optrail header model.pte`` writes just the array and the pools' sizes.
#
# What your build needs
# ---------------------
# Follow ExecuTorch's own pages on `building from source
# <https://github.com/pytorch/executorch/blob/v1.4.1/docs/source/using-executorch-building-from-source.md>`__,
# `selective build
# <https://github.com/pytorch/executorch/blob/v1.4.1/docs/source/kernel-library-selective-build.md>`__
# and `Cortex-M
# <https://github.com/pytorch/executorch/blob/v1.4.1/docs/source/backends/arm-cortex-m/arm-cortex-m-overview.md>`__.
# All the :term:`portable kernels` take 1.1 MB of flash, so link only this file's.
# ``model_build.md`` lists them, what the estimates assume, and the known traps.

note = fit.files["model_build.md"]
show(Dump(note, "model_build.md", "text", folded=True))
# sphinx_gallery_start_ignore
assert all(name in note for name in optrail.read_pte(fit.pte).operators)
assert "MAX_KERNEL_NUM" in note
# sphinx_gallery_end_ignore

# %%
# The worst trap: a selective build sizes its table of kernels for your list and the
# runtime's 28 primitives. Any further kernel library overflows it, and **aborts
# before** ``main``. Switch the library off, or count its kernels in ``MAX_KERNEL_NUM``.
#
# When a call returns an error
# ----------------------------
# With logging off, a failure is only a number.
#
# 0x2, ``InvalidState``
#     ``model_run`` came before a successful ``model_init``.
#
# 0x12, ``InvalidArgument``
#     A kernel rejected a dtype, shape or layout. Or your own glue passed too few arenas
#     (a stateful file has two), or an array not aligned to 16 bytes.
#
# 0x14, ``OperatorMissing``
#     A kernel is not linked, or not registered. Link its library with
#     ``--whole-archive``, and let your start-up code run static constructors.
#
# 0x21, ``MemoryAllocationFailed``
#     A pool is too small. Run ``fit`` again after an export or an upgrade.
#
# ``optrail inspect model.pte`` names a missing kernel without a device:

from executorch import exir
from executorch.runtime import Runtime


class Sort(torch.nn.Module):
    def forward(self, x):
        return x.sort().values


sort = exir.to_edge(torch.export.export(Sort(), (torch.zeros(5),))).to_executorch()
# sphinx_gallery_start_ignore
import contextlib
import io

# The runtime's log would name a folder of the machine that built it.
hidden_log = contextlib.ExitStack()
hidden_log.enter_context(contextlib.redirect_stderr(io.StringIO()))
# sphinx_gallery_end_ignore
with must_fail("14"):
    Runtime.get().load_program(sort.buffer).load_method("forward")

print("Missing:", *optrail.inspect(sort.buffer).missing)
# sphinx_gallery_start_ignore
hidden_log.close()
assert list(optrail.inspect(sort.buffer).missing) == ["aten::sort.values"]
# sphinx_gallery_end_ignore
