"""Data as people save it or pass it."""

import re

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from optrail import InputError
from optrail._fit.data import samples_of

X = np.random.default_rng(0).standard_normal((6, 5, 3)).astype(np.float32)
LABELS = np.array([0, 1, 2, 2, 1, 0])
EXAMPLE = [np.zeros((1, 5, 3), np.float32)]


def read(data, example=EXAMPLE):
    samples = samples_of(data, ["x"], example)
    assert {window[0].shape for window in samples.windows} == {example[0].shape}
    assert all(window[0].dtype == example[0].dtype for window in samples.windows)
    labels = samples.labels and samples.labels.values
    return np.array(samples.windows).reshape(X.shape), labels


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "x",
    [
        X,
        X[:, None],
        X.astype(np.float64),
        X.astype(">f4"),
        np.asfortranarray(X),
        X.tolist(),
        torch.tensor(X),
    ],
)
def test_a_file_gives_the_same_however_it_was_saved(tmp_path, save, x):
    save(tmp_path / "d.npz", labels=LABELS, x=x)
    for example in (EXAMPLE, [np.zeros((5, 1, 3), np.float32)]):
        windows, labels = read(tmp_path / "d.npz", example)
        assert (windows == X).all() and (labels == LABELS).all()


def test_tensors_and_batches_give_the_same():
    x, y = torch.tensor(X, requires_grad=True), torch.tensor(LABELS)
    rows = [{"x": a, "labels": b} for a, b in zip(X, LABELS, strict=True)]
    loaders = DataLoader(TensorDataset(x, y), 4), DataLoader(rows, 4)
    for data in (
        (x, y),
        [X, LABELS],
        {"x": x, "labels": y},
        *loaders,
        iter(loaders[0]),
    ):
        windows, labels = read(data)
        assert (windows == X).all() and (labels == LABELS).all()
    for data in (x, (x,), x.split(3), DataLoader(X, 4)):
        windows, labels = read(data)
        assert (windows == X).all() and labels is None


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"arr_0": X}, "no array named 'x', only 'arr_0'"),
        ({"x": X.transpose(0, 2, 1)}, "'x' has shape [6, 3, 5]"),
        ({"x": X[0]}, "'x' has shape [5, 3]"),
        ({"x": 1.0}, "'x' has shape []"),
        ({"x": X[:0]}, "no recordings"),
        ({"x": X.astype(np.int16)}, "'x' has dtype int16"),
        ({"x": X.astype(str)}, "'x' has dtype <U"),
        ({"x": X * np.float64(1e300)}, "which float32 cannot"),
        ({"x": np.array([X[0], X[1, :2]], object)}, "Python objects"),
        ({"x": X, "targets": X[:4]}, "6 in 'x', 4 in 'targets'"),
        ({"x": X, "targets": 1.0}, "'targets' has shape []"),
        ({"x": X, "labels": LABELS, "labels_y": LABELS}, "both 'labels' and"),
        ({"x": np.tile(X, (1, 2, 1))}, "'x' has shape [6, 10, 3]"),
        ({"x": X, "labels": LABELS[:4]}, "6 in 'x', 4 in 'labels'"),
    ],
)
def test_a_wrong_array_is_named_with_the_shape_that_is_wanted(tmp_path, arrays, cause):
    np.savez(tmp_path / "d.npz", **arrays)
    wanted = re.escape(cause) + r".*'x' as float32 \[recordings, 5, 3\]"
    with pytest.raises(InputError, match=wanted):
        read(tmp_path / "d.npz")


def test_other_files_are_refused_and_other_arrays_named(tmp_path):
    np.save(tmp_path / "one.npy", X)
    torch.save({"x": torch.tensor(X)}, tmp_path / "torch.npz")
    np.savez(tmp_path / "d.npz", x=X, y=LABELS)
    whole = (tmp_path / "d.npz").read_bytes()
    (tmp_path / "cut.npz").write_bytes(whole[:300])
    (tmp_path / "flipped.npz").write_bytes(whole[:300] + b"????" + whole[304:])
    for name in ("one.npy", "torch.npz", "cut.npz", "flipped.npz"):
        with pytest.raises(InputError, match=f"{name}: it is (not|damaged|a zip)"):
            read(tmp_path / name)
    with pytest.warns(UserWarning, match="'y' is no input.*'labels'"):
        assert read(tmp_path / "d.npz")[1] is None


def test_targets_come_by_name_or_as_fractions_at_the_end_of_a_tuple():
    wanted = X[:, 0]
    loader = DataLoader(TensorDataset(torch.tensor(X), torch.tensor(wanted)), 4)
    for data in ({"x": X, "targets": wanted}, (X, wanted), loader):
        samples = samples_of(data, ["x"], EXAMPLE)
        assert samples.labels is None and (samples.targets.values == wanted).all()
    samples = samples_of({"x": X, "targets_y1": LABELS}, ["x"], EXAMPLE)
    assert samples.targets.output == "y1"


def test_a_streams_recordings_may_be_longer_than_the_example():
    long, state = np.tile(X, (1, 4, 1)), np.zeros((6, 2), np.float32)
    example = [np.zeros((5, 1, 3), np.float32), state[:1]]
    samples = samples_of({"x": long, "h": state}, ["x", "h"], example, [0, None])
    assert [x.shape for x in samples.windows[5]] == [(20, 1, 3), (1, 2)]
    assert (samples.windows[5][0][:, 0] == long[5]).all()
    for wrong in (X[:, :4], long.swapaxes(1, 2), long[..., :2]):
        with pytest.raises(
            InputError, match=r"has shape.*\[recordings, 5 or more, 3\]"
        ):
            samples_of(wrong, ["x"], EXAMPLE, [1])
    with pytest.raises(InputError, match="lengths differ: 20 in 'a', 5 in 'b'"):
        samples_of({"a": long, "b": X}, ["a", "b"], EXAMPLE * 2, [1, 1])


def test_a_cell_takes_its_recordings_a_step_at_a_time():
    data, example = {"x": X, "targets": X[..., 0]}, [X[0, :1]]
    samples = samples_of(data, ["x"], example, takes_one_step=True)
    assert len(samples.windows) == 30 and (samples.windows[6][0] == X[1, 1]).all()
    assert samples.targets.values[6] == X[1, 1, 0]
    with pytest.raises(InputError, match="5 steps in each recording"):
        samples_of((X, LABELS), ["x"], example, takes_one_step=True)
