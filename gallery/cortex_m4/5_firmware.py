"""
Firmware for ExecuTorch
=======================

``optrail fit`` normally writes :doc:`plain C <6_run>`, but it can also write C++ that
runs the model's :term:`.pte` file under ExecuTorch. This page shows what that C++ does,
what your build must provide, and what its error codes mean.

You must build ExecuTorch for your chip yourself. This guide does not do that, but it
links to ExecuTorch's own instructions.
"""

# sphinx_gallery_thumbnail_flow = ["model.pte", "model.cpp", "model_run()"]

# %%
# Write the sources
# -----------------
# A microcontroller usually has no file system, so the ``.pte`` file is compiled into
# the firmware as a C array. The firmware also needs :term:`glue`: code that sets up
# ExecuTorch and passes data in and out. This command writes both, for the guide's small
# LSTM with one :term:`time step` in each call:
#
# .. code-block:: sh
#
#    optrail fit -o firmware --stream --runtime executorch
#
# For your own model, add its script: ``optrail fit model.py``. If you already have a
# ``.pte`` file, name that file instead and leave out ``--stream``, because a finished
# file can no longer be converted to a stream.
#
# Here is the same command in Python, with the list of the source files and notes that
# it makes.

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
# ``model_data.cpp`` holds the array, and ``model.cpp`` holds the glue. The header
# ``model.h`` is the same as for plain C. So
# :ref:`the C loop that calls the model <stream-loop>` and
# :ref:`the self-test <self-test>` work with either runtime.
#
# What the glue does
# ------------------
# ``model_init`` gives ExecuTorch its :term:`pools` of RAM, and loads the model's
# :term:`method`. The pools are static arrays, with the sizes that
# :doc:`optrail budget <1_cost>` works out. ``model_run`` then runs the method once:

glue = fit.files["model.cpp"]
run = re.search(r"^int model_run\(.*?^}", glue, re.DOTALL | re.MULTILINE)[0]
show(Dump(run, "From model.cpp", "cpp"), Dump(glue, "All of it", "cpp", folded=True))
# sphinx_gallery_start_ignore
assert f"? {optrail.budget(fit.pte).method_allocator_bytes} :" in glue
assert run.rindex("give(") < run.index("execute()") < run.index("take(")
# sphinx_gallery_end_ignore

# %%
# The helper ``give`` copies an input into the :term:`planned arena`, and ``take``
# copies an output out of it.
#
# If you write your own glue, copy the outputs in the same way. An output that stays in
# the arena can be overwritten when you set the next input, which
# :doc:`corrupts any state that you feed back <2_step>`. To get only the array and the
# sizes of the pools, without the glue, run ``optrail header model.pte``.
#
# What your build needs
# ---------------------
# Follow ExecuTorch's own pages on `building from source
# <https://github.com/pytorch/executorch/blob/v1.4.1/docs/source/using-executorch-building-from-source.md>`__,
# `selective build
# <https://github.com/pytorch/executorch/blob/v1.4.1/docs/source/kernel-library-selective-build.md>`__
# and `Cortex-M
# <https://github.com/pytorch/executorch/blob/v1.4.1/docs/source/backends/arm-cortex-m/arm-cortex-m-overview.md>`__.
#
# Together, the :term:`portable kernels` take 1.1 MB of flash, which is more than most
# chips have. So use a *selective build*, which links only the kernels that you list.
# ``fit`` writes the list for your model into ``model_build.md``, along with the build
# settings that its estimates assume, and the known traps.

note = fit.files["model_build.md"]
show(Dump(note, "model_build.md", "text", folded=True))
# sphinx_gallery_start_ignore
assert all(name in note for name in optrail.read_pte(fit.pte).operators)
assert "MAX_KERNEL_NUM" in note
# sphinx_gallery_end_ignore

# %%
# The worst trap makes the firmware **abort before** ``main`` **starts**. ExecuTorch
# registers every kernel in a table at start-up. A selective build makes that table just
# large enough for the kernels in your list and for the runtime's 28 built-in operators.
# If you link any further library of kernels, the table overflows. Either switch that
# library off, or raise ``MAX_KERNEL_NUM``, the size of the table, by the number of that
# library's kernels.
#
# When a call returns an error
# ----------------------------
# If ExecuTorch is built without logging, a failure gives you only the number that
# ``model_init`` or ``model_run`` returns. These are the common ones:
#
# 0x2, ``InvalidState``
#     You called ``model_run`` before ``model_init`` had succeeded.
#
# 0x12, ``InvalidArgument``
#     A kernel rejected a tensor's dtype, shape or layout. In glue of your own, there
#     are two more causes: you passed too few arenas (a file that keeps its state has
#     two), or the ``.pte`` array is not aligned to 16 bytes.
#
# 0x14, ``OperatorMissing``
#     A kernel is not linked, or it is linked but was never registered. Kernels register
#     themselves in static constructors. So link their library with ``--whole-archive``,
#     and make sure that your start-up code runs static constructors.
#
# 0x21, ``MemoryAllocationFailed``
#     A pool is too small. The sizes depend on the model and on ExecuTorch's version, so
#     run ``fit`` again after you change either.
#
# Error 0x14 does not say which kernel is missing. ``optrail inspect model.pte`` names
# it, and needs no board. In this example, the model sorts its input, and the portable
# kernels have no ``sort``:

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
