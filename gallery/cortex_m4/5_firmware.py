"""
Hand over to firmware
=====================

You will turn a ``.pte`` into C++ sources that run it with ExecuTorch, write the loop
that calls them, get every flag that the build needs, and learn the error codes that a
first firmware meets.
"""

# sphinx_gallery_thumbnail_flow = ["model.pte", "model.cpp", "model_run()"]

# %%
# Write the sources
# -----------------
# A microcontroller has no file system and often no heap. So the ``.pte`` is compiled in
# as an array, and some *glue* code gives the runtime its memory and moves data in and
# out. ``optrail.fit`` writes both. We use :doc:`the step form <2_step>` of the LSTM.

import torch

import optrail
from optrail.guide import must_fail, quiet

quiet()

from executorch import exir

step = optrail.as_step(optrail.example.trained_lstm().lstm)
exported = torch.export.export(step, (torch.zeros(1, 1), *step.initial_state()))
pte = exir.to_edge(exported).to_executorch().buffer

fit = optrail.fit(pte, runtime="executorch", compiler="zig")
# sphinx_gallery_start_ignore
import re

from optrail.guide import Dump, Table, show

purposes = {
    "model.h": "Three C functions, and the size of each tensor.",
    "model.cpp": "The glue behind them.",
    "model_data.cpp": "The `.pte` as an aligned array, which stays in flash.",
    "model_build.md": "How to build ExecuTorch for this file.",
    "selftest/model_selftest.c": "Recorded calls, to check on your board.",
}
show(Table(("File", "What it holds"), [(f"`{n}`", purposes[n]) for n in fit.files]))
assert set(fit.files) == set(purposes)
# sphinx_gallery_end_ignore

# %%
# ``fit.write("firmware")`` saves them in a folder. If you have saved the ``.pte``, the
# command line does both steps:
#
# .. code-block:: sh
#
#    optrail fit model.pte -o firmware --runtime executorch
#
# (``compiler="zig"`` only keeps this page the same on every machine. ``fit`` also
# measures :doc:`the other runtime <6_run>`, and needs a compiler for that.)
#
# Call the model
# --------------
# Your application sees only ``model.h``, and can be plain C. ``model_run`` takes a
# pointer for each input, then one for each output. For the step, the inputs are the
# sample, ``h`` and ``c``; the outputs are ``y`` and the next ``h`` and ``c``.

# sphinx_gallery_start_ignore
header = fit.files["model.h"]
functions = header[header.index("/* Call it") : header.rindex("#ifdef __cplusplus")]
show(Dump(functions.strip(), "The functions of model.h", "c"))
show(Dump(header, "All of model.h", "c", folded=True))
assert "same buffer as an input" in functions
# sphinx_gallery_end_ignore

# %%
# This is a whole streaming application, but for your sensor and what you do with the
# result:
#
# .. code-block:: c
#
#    #include "model.h"
#
#    bool read_sample(float *x);       /* Yours: false to stop. */
#    void use_output(const float *y);  /* Yours. */
#
#    int stream(void) {
#        float x[MODEL_X0_SIZE], y[MODEL_Y0_SIZE];
#        float h[MODEL_X1_SIZE] = {0}, c[MODEL_X2_SIZE] = {0};
#
#        int error = model_init();
#        while (!error && read_sample(x)) {
#            error = model_run(x, h, c, y, h, c);
#            if (!error) use_output(y);
#        }
#        return error;
#    }
#
# The guide's tests take that code from this page, link it with these sources and
# ExecuTorch's runtime on a PC, and compare 300 outputs with eager. They also compile it
# for the M4.
#
# What the glue does
# ------------------
# ``model_init`` hands the runtime its three :term:`pools`, as static arrays of the
# sizes that :doc:`the budget <1_cost>` computes, and loads the method. ``model_run`` is
# this:

# sphinx_gallery_start_ignore
glue = fit.files["model.cpp"]
run = re.search(r"^int model_run\(.*?^}", glue, re.DOTALL | re.MULTILINE)[0]
show(Dump(run, "From model.cpp", "cpp"))
show(Dump(glue, "All of model.cpp", "cpp", folded=True))
assert f"? {optrail.budget(pte).method_allocator_bytes} :" in glue
assert run.rindex("give(") < run.index("execute()") < run.index("take(")
# sphinx_gallery_end_ignore

# %%
# ``give`` copies an input into the :term:`planned arena`, and ``take`` copies an output
# out of it. That second copy is why ``h`` and ``c`` can go straight back in. If you
# write your own glue, keep it: feeding ``get_output`` to ``set_input``
# :doc:`silently corrupts the state <2_step>`. For such glue, ``optrail header
# model.pte`` writes just the array and the sizes of the pools.
#
# Build ExecuTorch for this file
# ------------------------------
# All the portable kernels together take 1.1 MB of flash. A *selective build* links only
# those that you name. The build note has the lines for your project, and the flags:

# sphinx_gallery_start_ignore
note = fit.files["model_build.md"]
(_, project), (_, configure) = re.findall(r"```(\w+)\n(.*?)\n```", note, re.DOTALL)
show(Dump(project, "In your CMakeLists.txt", "cmake"))
show(Dump(configure, "To configure the build", "sh"))
show(Dump(note, "All of model_build.md", "text", folded=True))

operators = optrail.read_pte(pte).operators
assert f"-DEXECUTORCH_SELECT_OPS_LIST={','.join(operators)}" in configure
assert f"-DMAX_KERNEL_NUM={len(operators) + 28}" in configure
assert "-DEXECUTORCH_BUILD_KERNELS_QUANTIZED=OFF" in configure
assert "-DEXECUTORCH_BUILD_CORTEX_M=OFF" in configure
# sphinx_gallery_end_ignore

# %%
# The last four flags belong together. ``EXECUTORCH_SELECT_OPS_LIST`` picks the portable
# kernels. By itself it also sizes the kernel registry, for just those and the runtime's
# 28 primitive operators. But any other kernel library registers all of its kernels too,
# and the first that finds no room **aborts the firmware before** ``main``.
#
# So the note switches off the libraries that this file does not need, and sets
# ``MAX_KERNEL_NUM`` itself. For :doc:`an int8 file <4_int8>` it switches the Cortex-M
# library on, and counts its kernels. If you link a library of your own, add its kernels
# to that number.
#
# The flags come from reading ExecuTorch's CMake files; this project does not run that
# build. For more, see ExecuTorch's own pages on
# `building from source <https://github.com/pytorch/executorch/blob/v1.4.1/docs/source/using-executorch-building-from-source.md>`__,
# `selective build <https://github.com/pytorch/executorch/blob/v1.4.1/docs/source/kernel-library-selective-build.md>`__
# and `Cortex-M <https://github.com/pytorch/executorch/blob/v1.4.1/docs/source/backends/arm-cortex-m/arm-cortex-m-overview.md>`__.
#
# When a call returns an error
# ----------------------------
# With logging off, a failure is only a number, and one number can have several causes.

# sphinx_gallery_start_ignore
from pathlib import Path

import executorch.version

include = Path(executorch.version.__file__).parent / "include" / "executorch"
source = (include / "runtime" / "core" / "error.h").read_text()
names = {code: name for name, code in re.findall(r"(\w+) = (0x\w+),", source)}
causes = [
    ("0x2", "InvalidState", "`model_run` came before a successful `model_init`."),
    (
        "0x12",
        "InvalidArgument",
        "From `model_run`: a kernel rejected the dtype, shape or layout of a tensor.",
    ),
    (
        "0x12",
        "InvalidArgument",
        "While loading, with glue of your own: it passed too few arenas (a stateful "
        "file has two), or the array is not aligned to 16 bytes.",
    ),
    ("0x14", "OperatorMissing", "A kernel is not linked. Use this very file's flags."),
    (
        "0x21",
        "MemoryAllocationFailed",
        "A pool is too small. Run `fit` again after an export or an upgrade.",
    ),
]
rows = [(f"{code} `{names[code]}`", cause) for code, _, cause in causes]
show(Table(("Code", "Cause"), rows))
assert all(names[code] == name for code, name, _ in causes)
# sphinx_gallery_end_ignore

# %%
# The guide's tests provoke each of these in the real runtime. Python can show 0x14,
# with a model that has no portable kernel:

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

# %%
# A device gives you only the code, and ``optrail inspect model.pte`` finds the name
# without one. If the kernel exists and you still get 0x14, it was never
# registered. Nothing refers to the code that registers kernels, so link that library
# with ``--whole-archive``, and see that your start-up code runs static constructors.
#
# Check it on the board
# ---------------------
# Build ``selftest/model_selftest.c`` in place of your application. It replays recorded
# calls, and its ``main`` returns 0 if every output matches.
#
# That is the standard route, and for this step it takes more than 64 KB of flash.
# :doc:`The next tutorial <6_run>` runs the same model on a Cortex-M4 in under 2 KB.

# sphinx_gallery_start_ignore
assert optrail.budget(pte, flash="64K").fits is False
assert fit.runtimes["c"].flash_bytes < 2048
# sphinx_gallery_end_ignore
