"""Replacing a folder says so when the code that calls the model must change."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from support import lower
from torch import nn

from optrail._base import progress
from optrail._fit.folder import write_folder
from optrail._fit.interface_changes import interface_changes
from optrail._pte.reader import load_pte
from optrail._target.interface import header_text, interface_of

#: The parts of a header that matter here, in the words of the first release.
RELEASED = """\
/* Written by optrail. Tensors are dense, with the last axis fastest. */
#ifndef OPTRAIL_MODEL_INTERFACE_H
/* A stream: each call takes HOP samples. Call number DELAY after a */
/* reset, counted from 0, gives the first output. Ignore earlier ones. */
#define MODEL_HOP 1
#define MODEL_DELAY 0

/* Input x (x): float32 [1, 1, 1] */
/* The next 1 sample; time is axis 1. */
#define MODEL_X_RANK 3

/* Output y: float32 [1, 150, 1] */
/* Back to the initial state. The original does so every 150 samples. */
void model_reset(void);
"""


@pytest.fixture(scope="module")
def window():
    return interface_of(load_pte(lower(nn.ReLU(), torch.ones(1, 150, 1))))


def changes(old, new):
    return interface_changes(header_text(old), header_text(new))


def with_input(interface, **changed):
    return replace(interface, inputs=(replace(interface.inputs[0], **changed),))


def test_each_change_is_named(window):
    streamed = replace(window, hop=2, delay=4)
    assert changes(window, streamed) == [
        "the firmware is now streamed, with hop 2 and delay 4"
    ]
    assert changes(streamed, replace(streamed, delay=3)) == ["the delay was 4 and is 3"]
    assert changes(window, with_input(window, dtype="int16")) == [
        "input x was float32 [1, 150, 1] and is int16 [1, 150, 1]"
    ]
    (reordered,) = changes(window, with_input(window, dim_order=(0, 2, 1)))
    assert reordered.endswith("in the order [0, 2, 1]")
    assert changes(window, with_input(window, name="x0")) == [
        "input x is gone",
        "input x0 is new",
    ]
    left, right = (with_input(window, label=label) for label in ("left", "right"))
    assert changes(left, right) == ["input x was the model's left and is its right"]
    assert changes(window, left) == [], "a .pte gives no labels"


def test_writing_says_so_only_when_the_interface_changes(window, tmp_path):
    def write():
        contents = {"model.h": header_text(window).encode()}
        write_folder(tmp_path, "model", contents, (), source=None, overwrite=True)

    notices = []
    token = progress.listener.set(SimpleNamespace(notice=notices.append))
    try:
        write()
        write()
        (tmp_path / "model.h").write_bytes(b"\xff /* The user's own. */")
        write()
        assert notices == []
        (tmp_path / "model.h").write_text(RELEASED, newline="\r\n")
        write()
    finally:
        progress.listener.reset(token)
    (notice,) = notices
    assert "no longer streamed (add --stream" in notice
    assert "input x was float32 [1, 1, 1] and is float32 [1, 150, 1]" in notice
    assert "no longer keeps state" in notice and "output y" not in notice


@pytest.mark.slow
def test_force_without_stream_warns_on_stderr(cli, tmp_path):
    first = cli("fit", "-o", tmp_path, "--stream")
    second = cli("fit", "-o", tmp_path, "--force")
    assert (first.code, second.code) == (0, 0) and "interface" not in first.err
    said = " ".join(second.err.split())
    assert "no longer streamed" in said
    assert "input x was float32 [1, 1, 1] and is float32 [1, 5, 1]" in said
