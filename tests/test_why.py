import json

import pytest
from executorch.exir.operator.convert import to_out_variant

import optrail
from optrail._torch import schemas
from optrail._torch.capture import operator_name


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("lstm.input", "aten::lstm.input"),
        ("ATEN.LSTM.INPUT", "aten::lstm.input"),
        ("torch.ops.aten.add.tensor", "aten::add.Tensor"),
        ("aten::add.out", "aten::add.out"),
        ("nn.LSTMCell", "aten::lstm_cell.default"),
        ("F.relu6", "aten::relu6.default"),
        ("Missing operator: [0] aten::sort.values", "aten::sort.values"),
        (
            "in operator aten::_local_scalar_dense.: 0x12",
            "aten::_local_scalar_dense.default",
        ),
        (
            "Could not run 'aten::_thnn_fused_lstm_cell.default' with",
            "aten::_thnn_fused_lstm_cell.default",
        ),
        ("_clone_dim_order.out", "dim_order_ops::_clone_dim_order.out"),
        ("cortex_m::quantized_add.out", "cortex_m::quantized_add.out"),
    ],
)
def test_any_spelling(query, first):
    assert [facts.name for facts in optrail.why(query).overloads] == [first]


def test_a_name_without_an_overload_gives_them_all():
    names = {facts.name for facts in optrail.why("torch.fft.rfft").overloads}
    assert names == {"aten::fft_rfft.default", "aten::fft_rfft.out"}


def test_the_facts(no_checkout):
    lstm = optrail.operator_facts("aten::lstm.input")
    assert lstm == optrail.OperatorFacts(
        "aten::lstm.input", False, True, True, None, ()
    )
    sort = optrail.operator_facts("aten::sort.default")
    assert sort.core and (sort.out_variant, sort.lists) == (
        "aten::sort.values",
        ("aten (recorded)",),
    )
    assert (
        optrail.operator_facts("aten::permute.default").out_variant
        == "aten::permute_copy.out"
    )
    assert optrail.operator_facts("aten::add.out").out_variant_of == "aten::add.Tensor"
    assert optrail.operator_facts("aten::sym_size.int").lists == ("built in",)


@pytest.mark.pinned
def test_the_onnx_registry_is_still_readable():
    assert optrail.operator_facts("aten::addmm.default").onnx is True
    assert optrail.operator_facts("aten::_thnn_fused_lstm_cell.default").onnx is False


def test_out_variants_agree_with_executorch_wherever_it_has_one():
    agreed = 0
    for name in schemas.registered():
        operator = schemas.overload(name)
        if name.startswith("aten::") and not operator.is_view:
            try:
                theirs = operator_name(to_out_variant(operator)[0])
            except (AssertionError, RuntimeError, AttributeError):
                continue
            assert schemas.out_variant(name) == theirs
            agreed += 1
    assert agreed > 1000


@pytest.mark.parametrize(
    ("query", "suggestion"),
    [
        ("sigmiod", "aten::sigmoid"),
        ("aten::add.Tensr", "aten::add.Tensor"),
        ("ltsm", "aten::lstm"),
    ],
)
def test_a_near_miss_gets_suggestions(query, suggestion):
    answer = optrail.why(query)
    assert not answer.found and suggestion in answer.suggestions


def test_the_command(cli):
    result = cli("why", "LSTM", "add", "", "--json")
    answers = json.loads(result.out)["operators"]
    assert result.code == 1
    assert [(a["query"], a["found"], a["core"]) for a in answers] == [
        ("LSTM", True, False),
        ("add", True, True),
        ("", False, False),
    ]
    result = cli("why", "lstm")
    assert result.code == 0 and "is decomposed" in result.out
