"""
Run it on a Cortex-M4
=====================

This page turns a small LSTM into firmware for an Arm Cortex-M4, and runs that firmware
on an emulator. The firmware is :term:`plain C`: one C file and its headers, which need
no runtime library, not even ExecuTorch, PyTorch's runtime for small devices. You need
no board, only :doc:`optrail with its compiler and emulator </install>`.

To try the result without installing anything,
:download:`download the firmware <firmware.zip>` and unzip it. The ``README.md`` inside
shows how to test it on your PC and how to add it to a project.
"""

# sphinx_gallery_archive = "firmware"

# %%
# Fit it to a small part
# ----------------------
# The model is the LSTM with three hidden units that
# :doc:`/tutorials/follow/0_whole_script` trains. Suppose that it must run on a chip
# with 128 KB of flash, 16 KB of RAM and an 80 MHz clock, and that a sensor delivers
# 16,000 readings a second. Each reading is one :term:`time step` of the model's input.
#
# ``optrail.fit`` compiles the model and checks it against those limits. With
# ``stream=True``, each call of the firmware takes one time step, and the firmware keeps
# the LSTM's :term:`state` for the next call. A call must therefore finish within
# 1/16,000 of a second, which is 62.5 microseconds.
#
# ``compiler="zig"`` chooses the C compiler that builds the firmware for the emulator.
# ``quiet`` hides harmless warnings, and ``show`` displays a result.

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
# The report opens with the verdict. Its first table compares two ways to run the same
# model: plain C meets the deadline, and ExecuTorch would be too slow.
#
# These times were not measured on a board. ``fit`` estimates the :term:`cycles` of each
# instruction that the emulator executes, and adds the :term:`wait states` that the
# processor would spend waiting for its flash. :ref:`Read the report <fit-report>`
# explains the other parts of the report.
#
# Run it
# ------
# ``fit.emulator()`` gives an emulated Cortex-M4 with the firmware loaded. Each ``run``
# executes the firmware's Arm instructions for one time step. The model was exported
# with an input of five time steps, but :term:`streamed <streaming>` firmware takes a
# signal of any length. This signal has 200 time steps.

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
ax.set(title="PyTorch (broad) and the M4 (dashed)", xlabel="Time step")
ax.set_ylabel("Output")
show(fig)
# sphinx_gallery_start_ignore
assert (on_m4 - in_pytorch).abs().max() < 1e-5 and in_pytorch.std(0).min() > 0.01
# sphinx_gallery_end_ignore

# %%
# The plot has one curve for each of the LSTM's outputs. The firmware's dashed curves
# lie on PyTorch's broad ones, and the two differ by less than 0.00001.
#
# Put it on your board
# --------------------
# ``fit.write`` saves the firmware in a folder. Here are three of its files: the header
# that your code includes, the model itself, and a *self-test*. The self-test replays
# calls that ``fit`` recorded, and returns 0 if every output matches.

fit.write("firmware", overwrite=True)
for name in ("model.h", "model.c", "selftest/model_selftest.c"):
    show(Dump(fit.files[name], name, "c", folded=True))
# sphinx_gallery_start_ignore
assert "malloc" not in "".join(fit.files.values())
# sphinx_gallery_end_ignore

# %%
# You can write the same folder from the command line. When you name no model,
# ``optrail fit`` uses this page's LSTM, and ``--force`` lets it replace the folder that
# you have just written. The second command builds the self-test for your PC and runs
# it.
#
# .. code-block:: sh
#
#    optrail fit -o firmware --stream --compiler zig --force
#    cc firmware/*.c firmware/selftest/*.c -o selftest && ./selftest && echo passed
#
# Three steps then take the firmware to a real board:
#
# 1. :doc:`Add the files to your project </projects>`, and build with the :term:`FPU`
#    switched on.
# 2. :ref:`Run the self-test on your board <self-test>`. It checks the results there,
#    and measures the true cycles.
# 3. Call the model from your own code, with
#    :ref:`the C loop for streams <stream-loop>`.
#
# Why it needs no runtime
# -----------------------
# ``fit`` first exports the model to a :term:`.pte` file, the format that ExecuTorch
# runs. That file is a list of instructions for ExecuTorch, not for the processor. Each
# names an :term:`operator`, and the shape and address of every tensor are already
# fixed.
#
# ExecuTorch reads this list on the device, so it needs code that loads the file, checks
# shapes and handles every dtype. ``fit`` reads the list on your PC instead, and writes
# C for just these shapes and this dtype. That is why the C is small. The table shows
# each instruction beside the C that it became.

show(fit.listing)
# sphinx_gallery_start_ignore
assert len(fit.listing.rows) == optrail.read_pte(fit.pte).methods[0].instruction_count
assert [fit.files["model.c"].count(op) for op in ("op_product", "op_lstm")] == [1, 1]
# sphinx_gallery_end_ignore

# %%
# The table has no LSTM operator, only the matrix products, sigmoids and other simple
# operators that make up one time step. ``fit`` recognises that they form an LSTM, and
# replaces them with the two C functions in the row of ``aten::add.out``. The first is
# one matrix product for all four :term:`gates <gate>`. The second applies the gates and
# updates the state.
#
# Which runtime to choose
# -----------------------
# ``fit`` writes plain C whenever plain C supports the model. It can also write
# :doc:`firmware for ExecuTorch <5_firmware>`, which is maintained together with
# PyTorch and runs far more models. For this LSTM, ExecuTorch takes about 100 KB more
# flash.
#
# .. list-table::
#    :header-rows: 1
#
#    * - Aspect
#      - Plain C
#      - ExecuTorch
#    * - Operators
#      - Those that sensor and audio models use
#      - All :term:`portable kernels`, Arm's CMSIS-NN library,
#        :term:`delegates <delegate>`, and kernels that you write
#    * - Input sizes
#      - Are fixed
#      - May vary, up to a bound that you choose
#    * - To change the model
#      - Compile the firmware again
#      - Load another ``.pte`` file, if the firmware has its kernels
#    * - What you build
#      - One C99 file
#      - C++17, with ExecuTorch's sources
#
# The next tutorial writes firmware for :doc:`your own model <7_your_model>`.
