"""
Run it on a Cortex-M4
=====================

One call turns the guide's LSTM into plain C that needs no runtime. This page runs that
C on an emulated Cortex-M4, and you can
:download:`download the firmware <firmware.zip>`. :doc:`Installing optrail </install>`
brings the compiler and the emulator.
"""

# sphinx_gallery_archive = "firmware"

# %%
# Fit it to a small part
# ----------------------
# The model is :doc:`the first tutorial's </tutorials/follow/0_whole_script>`,
# unchanged. ``stream=True`` asks for one sample a call, with the LSTM's state kept
# inside. A sample arrives 16,000 times a second.

import torch

import optrail
from optrail.guide import Dump, quiet, show

quiet()

model, example = optrail.example.build()
part = {"flash": "128K", "ram": "16K", "mhz": 80, "deadline": "16kHz"}
fit = optrail.fit(model, example, stream=True, compiler="zig", **part)
show(fit)
# sphinx_gallery_start_ignore
assert fit.runtime == "c" and fit.fits and fit.timing.verdict == "meets"
assert fit.runtimes["executorch"].exceeds == ("time",)
assert 80_000 < fit.runtimes["executorch"].flash_bytes - fit.flash_bytes < 120_000
# sphinx_gallery_end_ignore

# %%
# Plain C meets the deadline, and ExecuTorch would be far too slow. An emulator is not a
# board: the time comes from modelled :term:`cycles` and the flash's
# :term:`wait states`.
#
# Run it
# ------
# Each ``run`` executes the firmware's Arm instructions for one sample. The model was
# exported with five steps, and this signal has 200.

import matplotlib.pyplot as plt

signal = 3 * torch.sin(torch.linspace(0, 4, 200) ** 2)
signal = signal[None, :, None].expand(-1, -1, model.lstm.input_size)

m4 = fit.emulator()
on_m4 = torch.stack([torch.tensor(m4.run(x_t)).flatten() for x_t in signal[0]])
in_pytorch = model(signal)[0].detach()
print(f"Largest difference from PyTorch: {(on_m4 - in_pytorch).abs().max():.0e}")

fig, ax = plt.subplots(figsize=(5.2, 3.2), layout="constrained")
ax.plot(in_pytorch, color="orange", linewidth=4)
ax.plot(on_m4, "--", color="navy", linewidth=1.2)
ax.set(title="PyTorch (broad) and the M4 (dashed)", xlabel="Sample", ylabel="Output")
show(fig)
# sphinx_gallery_start_ignore
assert (on_m4 - in_pytorch).abs().max() < 1e-5 and in_pytorch.std(0).min() > 0.01
# sphinx_gallery_end_ignore

# %%
# Put it on your board
# --------------------

fit.write("firmware", overwrite=True)
for name in ("model.h", "model.c", "selftest/model_selftest.c"):
    show(Dump(fit.files[name], name, "c", folded=True))
# sphinx_gallery_start_ignore
assert "malloc" not in "".join(fit.files.values())
# sphinx_gallery_end_ignore

# %%
# Or use the command line, whose default model this is. The second line below builds
# the *self-test*, which replays recorded calls and returns 0 if every output matches.
#
# .. code-block:: sh
#
#    optrail fit -o firmware --stream --compiler zig
#    cc firmware/*.c firmware/selftest/*.c -o selftest && ./selftest && echo passed
#
# To get the true cycles, :ref:`run the self-test on your board <self-test>`. Then
# :doc:`add the files to your project </projects>`, with the :term:`FPU` on, and call
# the model with this loop:
#
# .. code-block:: c
#
#    #include "model.h"
#
#    /* You write these two. read_input gives the next MODEL_HOP
#       time steps, or returns false at the end of the recording. */
#    bool read_input(float *x);
#    void use_output(const float *y);
#
#    /* Call model_init once, before the first recording. */
#    int run_recording(void) {
#        static float x[MODEL_X_SIZE];
#        static float y[MODEL_Y_SIZE];
#        int calls_to_skip = MODEL_DELAY;
#
#        model_reset();
#        while (read_input(x)) {
#            int error = model_run(x, y);
#            if (error) return error;
#            if (calls_to_skip > 0) calls_to_skip--;
#            else use_output(y);
#        }
#        return 0;
#    }
#
# This LSTM has no delay, but other models do. :ref:`Run a stream <stream-loop>`
# explains the delay, and when to reset.
#
# Why it needs no runtime
# -----------------------
# A :term:`.pte` is a list of :term:`operator` calls, with every shape and address
# settled ahead. ExecuTorch reads that list on the device; ``fit`` writes it out as C.
# That C checks no shapes and chooses among no dtypes, which is why it is small.

show(fit.listing)
# sphinx_gallery_start_ignore
assert len(fit.listing.rows) == optrail.read_pte(fit.pte).methods[0].instruction_count
assert [fit.files["model.c"].count(op) for op in ("op_product", "op_lstm")] == [1, 1]
# sphinx_gallery_end_ignore

# %%
# This is where the LSTM went. ``fit`` recognises these operators as one step, and
# *fuses* them into two calls: one matrix product for all four :term:`gates <gate>`, and
# one pass that updates the state.
#
# Which runtime to choose
# -----------------------
# ``fit`` writes plain C wherever it can. :doc:`ExecuTorch <5_firmware>` is maintained
# with PyTorch and runs far more models, for about 100 KB more flash.
#
# .. list-table::
#    :header-rows: 1
#    :stub-columns: 1
#
#    * - Runtime
#      - Plain C
#      - ExecuTorch
#    * - Operators
#      - Those of sensor and audio models
#      - All :term:`portable kernels`, CMSIS-NN, :term:`delegates <delegate>`
#        and your own
#    * - Input sizes
#      - Fixed
#      - May vary, up to a bound
#    * - A new model
#      - Is compiled again
#      - Can be data for the same kernels
#    * - The build
#      - One C99 file
#      - C++17, and ExecuTorch's sources
#
# Next: :doc:`your own model <7_your_model>`.
