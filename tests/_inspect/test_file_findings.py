"""What a .pte and a kernel list show without the model."""

import copy
import dataclasses
import re

import pytest
import torch
from diagnosing import cures, inspect, only, passes, problems, value
from executorch import exir
from support import Function, lower, outputs_of
from torch import nn

import optrail
from optrail._inspect.findings import pte_report
from optrail._inspect.findings.coverage import Libraries
from optrail._pte.program import Storage
from optrail._pte.reader import read_pte
from optrail._torch import runtime

torch.manual_seed(0)
X = torch.rand(1, 4)


@pytest.mark.slow
def test_a_loops_carry_is_not_state_but_a_buffer_beside_it_is():
    looped = optrail.as_scan(outputs_of(nn.LSTM(4, 2)))
    assert problems(optrail.inspect(lower(looped, torch.rand(3, 1, 4)))) == []
    both = Function(
        lambda s, x: s.total.add_(s.rnn(x)[-1]) * 2, rnn=looped, total=torch.zeros(1, 2)
    )
    pte = lower(both, torch.rand(3, 1, 4))
    only(optrail.inspect(pte), "uninitialised-state", None)


@pytest.mark.slow
def test_the_instructions_that_steer_a_loop_have_its_layer():
    model = optrail.as_scan(outputs_of(nn.RNN(4, 2)))
    final = optrail.inspect(model, (torch.rand(3, 1, 4),)).stages[-1]
    (origin,) = final.origins("executorch_prim::eq.Scalar")
    assert (origin.operator, origin.module) == ("scan", "rnn (Scan)")


@cures("needs-ptd", "old-file")
def test_files_that_do_not_load_by_themselves(walk):
    model = nn.Linear(4, 2)
    apart = lower(
        model, X, config=exir.ExecutorchBackendConfig(external_constants=True)
    )
    only(optrail.inspect(apart), "needs-ptd", None)
    assert runtime.run(apart, "forward", [[X]]).failure and passes(model, X)
    old = dataclasses.replace(
        read_pte(walk.pte), storage=Storage(inline_constants=True)
    )
    report = pte_report.report_on(old, "old", Libraries.only("portable"))
    assert "0x23" in only(report, "old-file", None).cause


@cures("lowered-for-m55", "float-layers")
@pytest.mark.pinned
def test_int8_for_the_wrong_core_and_int8_in_name_only():
    from executorch.backends.cortex_m import target_config
    from executorch.backends.cortex_m.passes.cortex_m_pass_manager import (
        CortexMPassManager,
    )
    from executorch.backends.cortex_m.quantizer.quantizer import CortexMQuantizer
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    config = exir.EdgeCompileConfig(
        preserve_ops=[torch.ops.aten.linear.default], _check_ir_validity=False
    )

    def report(model, **settings):
        graph = torch.export.export(model, (X,)).module(check_guards=False)
        observed = prepare_pt2e(graph, CortexMQuantizer())
        observed(X)
        quantized = torch.export.export(convert_pt2e(observed), (X,))
        edge = exir.to_edge(quantized, compile_config=config).exported_program()
        program = copy.deepcopy(CortexMPassManager(edge, **settings).transform())
        pte = exir.EdgeProgramManager(program, compile_config=config).to_executorch()
        return optrail.inspect(pte.buffer, kernels=["portable", "cortex_m"])

    fix = only(report(nn.Linear(4, 2)), "lowered-for-m55", None).fix
    m4 = value(
        fix.replace("`target_config=", "`"), "CortexMTarget", **vars(target_config)
    )
    head = nn.Linear(8, 1)
    stock = Function(lambda s, x: s.head(s.cell(x)), cell=nn.RNNCell(4, 8), head=head)
    assert "float-layers" in problems(report(stock, target_config=m4))
    by_hand = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), head)
    assert problems(report(by_hand, target_config=m4)) == []


TYPED = """\
- op: add.out
  type_alias:
    T0: [{}]
  dim_order_alias:
    D0: [{}]
  kernels:
    - arg_meta:
        self: [T0, D0]
        other: [T0, D0]
        out: [T0, D0]
      kernel_name: my::add_out
"""
GENERAL = "    - arg_meta: null\n      kernel_name: my::any_add_out\n"


@pytest.fixture(scope="module")
def adding():
    return lower(Function(torch.add), X, X * 2)


@cures("kernel-variant")
@pytest.mark.parametrize(
    ("text", "more", "covered"),
    [
        (TYPED.format("Double, Int", "0, 1"), [], False),
        (TYPED.format("Float", "0, 1, 2, 3"), [], False),
        (TYPED.format("Double, Float", "0, 1"), [], True),
        (TYPED.format("Double", "0, 1"), ["portable"], True),
        (TYPED.format("Double", "0, 1") + GENERAL, [], True),
        (TYPED.format("Float", "0, 1") + TYPED.format("Int", "0, 1"), [], True),
    ],
)
def test_arg_meta_limits_a_kernel(adding, tmp_path, text, more, covered):
    (tmp_path / "ops.yaml").write_text(text)
    report = optrail.inspect(adding, kernels=[tmp_path / "ops.yaml", *more])
    assert report.missing == ([] if covered else ["aten::add.out"])
    assert (
        covered or "float32 [0, 1]" in only(report, "kernel-variant", "kernels").cause
    )


@pytest.mark.slow
def test_arg_meta_counts_for_a_model_too(tmp_path):
    path = tmp_path / "ops.yaml"
    path.write_text(TYPED.format("Double", "0, 1"))
    report = inspect(torch.add, X, X * 2, kernels=path)
    assert only(report, "kernel-variant", "kernels").origins
    assert passes(torch.add, X.double(), X.double() * 2, kernels=path)


def test_an_alias_that_is_not_defined_is_named(tmp_path):
    (tmp_path / "ops.yaml").write_text(TYPED.format("Float", "0").replace("T0:", "T1:"))
    with pytest.raises(optrail.InputError, match="line 1: the `arg_meta` of `self`"):
        optrail.kernel_list(tmp_path / "ops.yaml")


@cures("no-c-kernel")
def test_advice_for_plain_c_speaks_of_plain_c():
    report = inspect(lambda x: x.sort().values, X, kernels="c")
    found = only(report, "no-c-kernel", "kernels")
    assert "plain C" in found.cause and not re.search("0x14|YAML|Link", str(report))
    assert ("topk" in found.fix) == ("aten::topk.values" in optrail.kernel_list("c"))
    found = only(inspect(torch.acosh, X + 1, kernels="c"), "no-c-kernel", "kernels")
    assert "--runtime executorch" in found.fix and passes(torch.acosh, X + 1)
    assert passes(lambda x: (x + (x * x - 1).sqrt()).log(), X + 1, kernels="c")
