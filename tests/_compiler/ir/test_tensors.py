"""Views of a buffer pick the elements that NumPy's views do."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_programs import Sketch

from optrail._compiler.ir.tensors import LoopCounter, Tensor, collapsed

shapes = st.lists(st.integers(1, 4), min_size=1, max_size=4)
bounds = st.none() | st.integers(-5, 5)


def numbered(shape):
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    return Sketch().weight(array), array


@given(shapes, st.data(), bounds, bounds, st.sampled_from([1, 2, -1, -3]))
def test_a_slice_of_a_permutation(shape, data, start, end, step):
    tensor, array = numbered(shape)
    order = data.draw(st.permutations(range(len(shape))))
    view = tensor.permuted(order).sliced(-1, start, end, step)
    expected = array.transpose(order)[..., start:end:step]
    np.testing.assert_array_equal(view.numbers(), expected, strict=True)
    assert view.is_dense == expected.flags.c_contiguous


@given(shapes, st.data())
def test_the_fewest_loops_visit_the_same_elements(shape, data):
    tensor, _ = numbered(shape)
    view = tensor.permuted(data.draw(st.permutations(range(len(shape)))))
    trips, (strides,) = collapsed(view.shape, [view.strides])
    walked = Tensor(view.buffer, trips, strides).numbers()
    assert walked.ravel().tolist() == view.numbers().ravel().tolist()
    assert len(trips) <= 1 or not view.is_dense


def test_broadcasting_repeats_without_copying():
    tensor, array = numbered([3, 1])
    view = tensor.expanded((2, 3, 4))
    assert view.strides == (0, 1, 0) and view.buffer is tensor.buffer
    np.testing.assert_array_equal(view.numbers(), np.broadcast_to(array, (2, 3, 4)))
    with pytest.raises(ValueError, match="is broadcast to"):
        tensor.expanded((2, 4))


def test_a_view_cannot_leave_its_buffer_in_any_iteration():
    tensor, _ = numbered([3, 2])
    assert not tensor[LoopCounter("step", 3)].is_constant
    with pytest.raises(ValueError, match="outside its tensor"):
        tensor[LoopCounter("step", 4)]
