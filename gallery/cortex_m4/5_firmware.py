"""
Hand over to firmware
=====================

You will turn a ``.pte`` into a C header with its pool sizes, get the flags that build
only its kernels, and learn the three error codes that a first firmware meets.
"""

# sphinx_gallery_thumbnail_flow = ["model.pte", "model_pte.h"]

# %%
# The header
# ----------
# A microcontroller has no file system, so the model is compiled in as an array. We use
# :doc:`the step form <2_step>` of the LSTM. On the command line, this step and the next
# are ``optrail header model.pte``.

import contextlib
import io
import re
import tempfile
from pathlib import Path

import torch

import optrail
from optrail.guide import Dump, Table, must_fail, quiet, show

quiet()

from executorch import exir

step = optrail.as_step(optrail.example.trained_lstm().lstm)
exported = torch.export.export(step, (torch.zeros(1, 1), *step.initial_state()))
pte = exir.to_edge(exported).to_executorch().buffer

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "model_pte.h")
    optrail.write_header(pte, path)
    header = path.read_text()
show(Dump("\n".join([*header.splitlines()[:17], "    ..."]), "model_pte.h", "c"))

assert bytes.fromhex("".join(re.findall(r"0x(\w\w)", header))) == pte
assert f"_ALLOCATOR_BYTES {optrail.budget(pte).method_allocator_bytes}u" in header

# %%
# The array is ``const``, so it stays in flash. The three sizes are those of the
# :term:`pools`, to the byte, for the ExecuTorch release that the first line names. This
# is how firmware gives them to the runtime:
#
# .. code-block:: cpp
#
#    #include <executorch/runtime/executor/program.h>
#    #include <executorch/runtime/platform/runtime.h>
#    #include "model_pte.h"
#
#    using namespace executorch::runtime;
#
#    alignas(MODEL_ALIGNMENT) static uint8_t arena[MODEL_PLANNED_BYTES];
#    alignas(MODEL_ALIGNMENT) static uint8_t method_pool[MODEL_METHOD_ALLOCATOR_BYTES];
#    alignas(MODEL_ALIGNMENT) static uint8_t temp_pool[MODEL_TEMP_BYTES];
#
#    // For the loader, pass ExecuTorch's BufferDataLoader(model_pte, sizeof model_pte).
#    Error with_model(DataLoader& loader, void (*application)(Method&)) {
#      runtime_init();
#      Result<Program> program = Program::load(&loader);
#      if (!program.ok()) return program.error();
#
#      Span<uint8_t> arenas[] = {{arena, sizeof arena}};
#      HierarchicalAllocator planned({arenas, 1});
#      MemoryAllocator method_allocator(sizeof method_pool, method_pool);
#      MemoryAllocator temp_allocator(sizeof temp_pool, temp_pool);
#      MemoryManager memory(&method_allocator, &planned, &temp_allocator);
#
#      Result<Method> method = program->load_method("forward", &memory);
#      if (!method.ok()) return method.error();
#      application(*method);  // Calls set_input, execute and get_output.
#      return Error::Ok;
#    }
#
# The guide's tests compile that code for the M4, with this header. A file with several
# methods or arenas, such as the stateful form, also gets a size for each arena.
#
# The build flags
# ---------------
# A *selective build* links only the kernels that you name, and shrinks the kernel
# registry to match. Pass this to CMake when you configure ExecuTorch.

(flag,) = optrail.build_flags(pte)
print(flag.replace("=", "=\\\n").replace(",", ",\\\n"))

assert flag.partition("=")[2].split(",") == optrail.read_pte(pte).operators

# %%
# Use it in place of ``EXECUTORCH_SELECT_OPS_MODEL`` or ``EXECUTORCH_SELECT_OPS_YAML``;
# a build takes only one of the three. It selects from the portable kernels, so
# :doc:`an int8 model <4_int8>` needs the Cortex-M library as well.
#
# Kernel code is flash that ``optrail budget`` does not count, and it can be large. For
# the :ref:`emulator <emulator-method>`, the unrolled LSTM's firmware was 145,872 bytes.
# Its twelve kernels took 88,099 of them, and ``split_with_sizes_copy`` alone about
# 37,500. That is why the step form cuts its gates with ``slice_copy``, which took about
# 1,100. The runtime took 13,314 bytes, and the stack about 2 KB of RAM.

assert "split_with_sizes_copy" not in flag and "slice_copy" in flag

# %%
# This project does not build the runtime. For that, follow ExecuTorch's own pages on
# `building from source <https://github.com/pytorch/executorch/blob/v1.4.1/docs/source/using-executorch-building-from-source.md>`__,
# `selective build <https://github.com/pytorch/executorch/blob/v1.4.1/docs/source/kernel-library-selective-build.md>`__
# and `Cortex-M <https://github.com/pytorch/executorch/blob/v1.4.1/docs/source/backends/arm-cortex-m/arm-cortex-m-overview.md>`__.
#
# Errors 0x12, 0x14 and 0x21
# --------------------------
# With logging off, a failure is only a number. We read the names from the runtime's own
# header.

import executorch.version

include = Path(executorch.version.__file__).parent / "include" / "executorch"
source = (include / "runtime" / "core" / "error.h").read_text()
names = {code: name for name, code in re.findall(r"(\w+) = (0x\w+),", source)}

causes = {
    "0x12": "The model array is misaligned. Use the header's array as it is.",
    "0x14": "A kernel is not linked in. Rebuild with the flag for this very file.",
    "0x21": "A pool is too small. Redo the header after an export or an upgrade.",
}
rows = [(code, f"`{names[code]}`", cause) for code, cause in causes.items()]
show(Table(("Code", "Name", "Usual cause when loading"), rows))

assert [names[code] for code in causes] == [
    "InvalidArgument",
    "OperatorMissing",
    "MemoryAllocationFailed",
]

# %%
# One byte too few is enough for 0x21. While a model *runs*, 0x12 means something else:
# a kernel rejected the dtype, shape or layout of its arguments.
#
# Python can provoke 0x14, with a model whose kernel no runtime has.

from executorch.runtime import Runtime


class Sort(torch.nn.Module):
    def forward(self, x):
        return x.sort().values


sort = exir.to_edge(torch.export.export(Sort(), (torch.zeros(5),))).to_executorch()
with must_fail("error: 0x:14"), contextlib.redirect_stderr(io.StringIO()) as log:
    Runtime.get().load_program(sort.buffer).load_method("forward")

print("In the log:", re.search("Missing operator.*", log.getvalue())[0])
print("From the file:", *optrail.inspect(sort.buffer).missing)

# %%
# The error carries only the code. The runtime logs the operator's name, if logging is
# built in; ``optrail inspect model.pte`` finds it without a device. If the kernel
# exists and you still get 0x14, the linker has dropped it: nothing refers to the code
# that registers kernels, so link that library with ``--whole-archive``.
#
# The other two codes need control of memory that Python does not give. The guide's
# tests provoke them in the same runtime, from C++.
