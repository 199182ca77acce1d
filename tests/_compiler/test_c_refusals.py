"""What plain C cannot do, it refuses by name."""

import contextlib
import pickle
import random

import pytest
import torch
from c_assembler import Assembler
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from support import Function, lower
from torch import nn

from optrail._base.errors import InputError
from optrail._compiler.backend import translate
from optrail._compiler.errors import Unsupported
from optrail._compiler.translation import Translation
from optrail._pte.reader import load_pte


def refused(pte):
    with pytest.raises(Unsupported) as caught:
        translate(load_pte(pte))
    assert all(reason in str(caught.value) for reason in caught.value.reasons)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    return set(caught.value.reasons)


def test_every_operator_and_every_use_that_is_refused_is_named():
    calls, x = Assembler(constants=0), torch.ones(1, 1, 2, 2, 2)
    calls.call("relu.out", calls.call("acosh.out", x))
    calls.call("sort.values", x)
    calls.call("convolution.out", x, x, None, [1], [0], [1], False, [0], 1)
    calls.call("mm.out", *[torch.ones(2, 2, dtype=torch.int64)] * 2)
    calls.call("index.Tensor_out", x, [torch.tensor([True])])
    calls.call("pow.Tensor_Scalar_out", torch.tensor([2]), 3)
    assert refused(calls.pte()) == {
        "the operator aten::acosh.out",
        "the operator aten::sort.values",
        "the operator aten::convolution.out over 3 axes",
        "the operator aten::mm.out on int64",
        "the operator aten::index.Tensor_out with a bool index",
        "the operator aten::pow.Tensor_Scalar_out on integers",
    }


def test_dtypes_are_named_along_with_operators():
    calls = Assembler(constants=0)
    calls.call("acosh.out", torch.ones(2, dtype=torch.float64))
    calls.call("relu.out", torch.ones(2, dtype=torch.float16))
    assert refused(calls.pte()) == {
        "the dtype float64",
        "the dtype float16",
        "the operator aten::acosh.out",
    }


@pytest.mark.slow
def test_a_dynamic_input():
    shapes = {"input": {0: torch.export.Dim("length", max=9)}}
    pte = lower(nn.Tanh(), torch.ones(3, 2), dynamic_shapes=shapes)
    assert refused(pte) == {"the dynamic input 0 (up to [9, 2])"}


@pytest.mark.slow
def test_a_shape_that_depends_on_the_data():
    pte = lower(Function(lambda x: x.nonzero() + 1), torch.ones(3))
    assert "the operator aten::nonzero.out" in refused(pte)


@pytest.mark.slow
def test_a_delegate():
    exported = torch.export.export(nn.Linear(2, 2), (torch.ones(1, 2),))
    edge = exir.to_edge_transform_and_lower(
        exported, partitioner=[XnnpackPartitioner()]
    )
    assert refused(edge.to_executorch().buffer) == {"the delegate XnnpackBackend"}


@pytest.mark.slow
def test_external_weights():
    config = exir.ExecutorchBackendConfig(external_constants=True)
    pte = lower(nn.Linear(2, 2), torch.ones(1, 2), config=config)
    assert refused(pte) == {"weights in a separate .ptd file"}


def test_shapes_that_do_not_fit_their_call_are_not_translated():
    calls = Assembler(constants=0)
    calls.call("mm.out", torch.ones(2, 3), torch.ones(3, 4))
    calls._values[1].val.sizes = [2, 4]
    with pytest.raises(InputError, match=r"instruction 0 .*\(aten::mm.out\)"):
        translate(load_pte(calls.pte()))


@pytest.mark.slow
def test_a_damaged_file_is_translated_or_refused_but_never_crashes(walk):
    """A crash that is not traced to the damage is a `CompilerBug`, and fails this."""
    draw, outcomes = random.Random(0), set()
    for _ in range(150):
        data = bytearray(walk.pte)
        for _ in range(3):
            data[4 * draw.randrange(10, len(data) // 4)] ^= 1 << draw.randrange(3)
        with contextlib.suppress(InputError):
            pte = load_pte(data)
            try:
                outcomes.add(type(translate(pte)))
            except InputError as error:
                outcomes.add(type(error))
    assert {Translation, InputError} <= outcomes


def test_an_unknown_kind_of_weights():
    calls = Assembler()
    calls.call("relu.out", torch.ones(2))
    with pytest.raises(InputError, match="float32, int16 or int8, not 'int4'"):
        translate(load_pte(calls.pte()), weights="int4")
