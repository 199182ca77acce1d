import re
import shlex
import subprocess
from dataclasses import replace

import pytest
import torch
import yaml
from executorch import exir
from support import Function, lower, python, tool
from toolchain import compile_for_m4
from torch import nn

import optrail
from optrail._base import opnames
from optrail._executorch.glue import flags


def test_the_header_compiles_to_the_aligned_file(walk, tmp_path):
    optrail.write_header(walk.pte, tmp_path / "net.h", name="net")
    budget = optrail.budget(walk.pte)
    source = (
        '#include "net.h"\n#include "net.h"\nconst void *use(void) { return '
        "net_pte; }\n"
    )
    for figure in ("planned_bytes", "method_allocator_bytes", "temp_bytes"):
        holds = f"NET_{figure.upper()} == {getattr(budget, figure)}"
        source += f"char {figure}[{holds} ? 1 : -1];\n"
    compiled = compile_for_m4(source, tmp_path, "c")
    assert walk.pte in compiled.read_bytes()
    sections = subprocess.check_output(
        [tool("arm-none-eabi-objdump"), "-h", compiled], text=True
    )
    assert re.search(r"\.rodata .* 2\*\*4", sections)


def test_a_methods_name_stays_a_comment(tmp_path):
    relu = torch.export.export(nn.ReLU(), (torch.ones(2),))
    pte = exir.to_edge({"a": relu, "*/ x\n#error \\": relu}).to_executorch().buffer
    optrail.write_header(pte, tmp_path / "m.h")
    source = '#include "m.h"\nchar arena[MODEL_METHOD_1_ARENA_0_BYTES];'
    assert compile_for_m4(source, tmp_path, "c").is_file()


def test_an_existing_header_is_kept_unless_forced(cli, pte_file, tmp_path):
    header = tmp_path / "model.h"
    header.write_text("mine")
    result = cli("header", pte_file, "-o", header)
    assert (result.code, result.out, header.read_text()) == (2, "", "mine")
    result = cli("header", pte_file, "-o", header, "--force")
    assert shlex.split(result.out) == optrail.build_flags(pte_file)
    assert "model_pte[" in header.read_text()


def test_executorchs_generator_selects_exactly_the_files_operators(walk, tmp_path):
    (flag,) = optrail.build_flags(walk.pte)
    option, _, operators = flag.partition("=")
    assert option == "-DEXECUTORCH_SELECT_OPS_LIST"
    output = tmp_path / "selected.yaml"
    generator = ("-m", "executorch.codegen.tools.gen_oplist", f"--output_path={output}")
    python(*generator, f"--root_ops={operators}", check=True)
    selected = yaml.safe_load(output.read_text())["operators"]
    assert sorted(selected) == optrail.read_pte(walk.pte).operators
    slots = len(selected) + len(opnames.PRIMITIVES)
    assert optrail.budget(walk.pte).registry_bytes == 12 * slots


@pytest.fixture(scope="module")
def no_operators():
    return lower(nn.Identity(), torch.ones(2))


def test_no_operators_selects_no_kernels(no_operators):
    assert optrail.build_flags(no_operators) == ["-DEXECUTORCH_BUILD_PORTABLE_OPS=OFF"]


def test_an_operators_name_cannot_reach_the_shell(walk):
    with pytest.raises(optrail.InputError, match="impossible operator"):
        optrail.build_flags(walk.pte.replace(b"aten::sigmoid", b"aten::;$(x y)"))


def test_no_operators_is_told_to_shrink_the_registry(cli, tmp_path, no_operators):
    (tmp_path / "m.pte").write_bytes(no_operators)
    result = cli("header", tmp_path / "m.pte", "-o", tmp_path / "m.h")
    assert f"-DMAX_KERNEL_NUM={len(opnames.PRIMITIVES)}" in result.err


@pytest.fixture(scope="module")
def sigmoid():
    return optrail.read_pte(lower(Function(torch.sigmoid), torch.ones(2)))


def with_more_operators(pte, operators):
    """Only their names matter here, so nothing calls them."""
    (method,) = pte.methods
    method = replace(method, operators=(*method.operators, *operators))
    return replace(pte, methods=(method,))


QUANTIZED = "quantized_decomposed::quantize_per_tensor.out"
CORTEX_M = "cortex_m::quantized_add.out"


@pytest.mark.parametrize(
    ("operators", "lists", "own"),
    [
        ([QUANTIZED], ["quantized"], 0),
        ([CORTEX_M], ["cortex_m"], 0),
        ([CORTEX_M, QUANTIZED, "aten::sym_size.int"], ["quantized", "cortex_m"], 0),
        (["mine::filter.out"], [], 1),
    ],
)
def test_a_further_library_gets_room_in_the_registry(sigmoid, operators, lists, own):
    pte = with_more_operators(sigmoid, operators)
    options = dict(flag[2:].split("=") for flag in flags.build_flags(pte))
    further = sum(len(optrail.kernel_list(name)) for name in lists)
    assert options == {
        "EXECUTORCH_SELECT_OPS_LIST": "aten::sigmoid.out",
        "EXECUTORCH_BUILD_KERNELS_QUANTIZED": "ON" if "quantized" in lists else "OFF",
        "EXECUTORCH_BUILD_CORTEX_M": "ON" if "cortex_m" in lists else "OFF",
        "MAX_KERNEL_NUM": str(1 + len(opnames.PRIMITIVES) + further + own),
    }
    targets = [f"{name}_ops_lib" for name in lists]
    assert flags.libraries(pte) == ["executorch", "executorch_kernels", *targets]
    assert ("mine::filter.out" in " ".join(flags.also_needed(pte))) == bool(own)
