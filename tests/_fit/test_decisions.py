"""Which outputs are classes, and which output the labels or targets are for."""

import numpy as np
import pytest
import torch
from support import Function, lower

from optrail import InputError
from optrail._fit.data import Truth
from optrail._fit.decisions import (
    Decider,
    Output,
    known_deciders,
    matched_labels,
    matched_targets,
)
from optrail._fit.endings import Ending, endings_of
from optrail._pte.reader import load_pte
from optrail._target.interface import interface_of

LABELS = np.array([0, 1, 2, 2, 1, 0])
SCORES = np.eye(3)[LABELS][:, None] * 4 - 1
EMBEDDING = np.random.default_rng(0).standard_normal((6, 1, 8))
#: A class for each of four steps, and their scores as [sample, batch, class, time].
STEPS = np.stack([LABELS, 2 - LABELS, LABELS, LABELS], 1)
OVER_TIME = np.eye(3)[STEPS].swapaxes(1, 2)[:, None]


def outputs(*arrays, ending=Ending.OTHER):
    return [Output(f"y{n}", ending, y, y.shape[1:]) for n, y in enumerate(arrays)]


@pytest.mark.parametrize(
    ("arrays", "labels"),
    [
        ([SCORES], LABELS[:, None]),
        ([SCORES], LABELS * 1.0),
        ([EMBEDDING, SCORES], LABELS),
        ([EMBEDDING, SCORES], np.eye(3)[LABELS]),
        ([SCORES[..., None]], LABELS),
        ([LABELS[:, None]], LABELS),
        ([OVER_TIME], STEPS),
        ([OVER_TIME.swapaxes(2, 3)], STEPS),
        ([OVER_TIME[..., :3]], OVER_TIME[..., :3]),
        ([SCORES[..., 0]], LABELS == 0),
        ([EMBEDDING], EMBEDDING > 0),
    ],
)
def test_labels_find_their_output_and_axis(arrays, labels):
    decider, classes = matched_labels(outputs(*arrays), Truth(labels))
    assert decider.classes(arrays).shape == classes.shape
    assert (decider.classes(arrays) == classes).all()


@pytest.mark.parametrize(
    ("arrays", "labels", "cause"),
    [
        ([SCORES], LABELS + 1, "from 1 to 3, and the model's classes from 0 to 2"),
        ([SCORES], LABELS / 2, "whole numbers.*'targets'"),
        ([SCORES], LABELS * np.nan, "whole numbers"),
        ([SCORES], np.array(list("abcabc")), "whole numbers"),
        ([SCORES], np.zeros((6, 2), int), r"shape \[6, 2\].*`y0` is \[6, 3\]"),
        ([SCORES, -SCORES], LABELS, "ambiguous.*`y0` and axis 1 of `y1`.*'labels_y1'"),
        ([OVER_TIME[..., :3]], STEPS[:, :3], "axis 2 of `y0` and axis 1.*one-hot"),
    ],
)
def test_labels_that_fit_nothing_or_too_much_are_refused(arrays, labels, cause):
    with pytest.raises(InputError, match=cause):
        matched_labels(outputs(*arrays), Truth(labels))


def test_a_key_names_the_output():
    two = outputs(SCORES, -SCORES)
    assert matched_labels(two, Truth(LABELS, "y1")).decider.output == 1
    assert matched_targets(two, Truth(SCORES, "y1")).output == 1
    assert matched_targets(outputs(EMBEDDING, SCORES), Truth(SCORES[:, 0])).output == 1
    for truth, cause in (
        (Truth(SCORES), "ambiguous.*'targets_y0'"),
        (Truth(SCORES, "z"), "names the output 'z'.*'y0', 'y1'"),
        (Truth(LABELS), r"shape \[6\], which fits no output"),
        (Truth(SCORES.astype(str)), "must be numbers"),
        (Truth(SCORES * np.nan, "y0"), "all NaN"),
    ):
        with pytest.raises(InputError, match=cause):
            matched_targets(two, truth)


def test_a_softmax_decides_along_its_own_axis():
    scores = torch.tensor(OVER_TIME)
    arrays = scores.softmax(2), scores.log_softmax(3), scores.softmax(2)[:, :, 1]
    found = known_deciders(outputs(*map(np.asarray, arrays), ending=Ending.SOFTMAX))
    assert found == [Decider(0, -2), Decider(1, -1), Decider(2, threshold=0.5)]
    assert known_deciders(outputs(np.asarray(arrays[0]))) == []


def test_a_program_shows_what_each_output_ends_in():
    cases = [
        (lambda x: x.softmax(0).t().flatten(), Ending.SOFTMAX),
        (lambda x: x.log_softmax(1)[-1], Ending.SOFTMAX),
        (lambda x: torch.stack([x[0].sigmoid(), x[1].sigmoid()]), Ending.SIGMOID),
        (lambda x: x.argmax(1).int(), Ending.CHOICE),
        (lambda x: x.max(0).indices, Ending.CHOICE),
        (lambda x: x > 0, Ending.CHOICE),
        (lambda x: x.max(1).values, Ending.OTHER),
        (lambda x: x * x.sigmoid(), Ending.OTHER),
        (lambda x: torch.cat([x.sigmoid(), x]), Ending.OTHER),
        (lambda x: x.round().long(), Ending.OTHER),
    ]
    model = Function(lambda x: [function(x) for function, _ in cases])
    interface = interface_of(load_pte(lower(model, torch.ones(3, 4))))
    assert list(endings_of(interface)) == [ending for _, ending in cases]
