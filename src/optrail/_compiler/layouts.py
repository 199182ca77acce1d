"""Weights in the order that the product kernels read them.

A matrix has a row for each input and a column for each output.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from optrail._base.quantities import ceiling

#: The float kernels, by how many outputs they sum at a time.
FLOAT_BLOCKS = (16, 12, 8, 4, 2, 1)
#: The integer kernels sum four outputs, and take this many inputs in a step.
INTEGER_BLOCK = 4
STEP_INPUTS = {"int16": 2, "int8": 4}
#: The kernels for several rows also sum four outputs.
TILE_WIDTH = INTEGER_BLOCK
#: With more, the rounding of their squares could break the bound on the sums.
MOST_INPUTS = 2**16
#: The greatest length of a rounded vector of weights. That of the inputs times this
#: is under 2**31, and the two then keep about equally many digits.
_LONGEST = {"int16": 65_000, "int8": 741_000}
#: No one input can then leave the range of an int16.
_LONGEST_INPUTS = 32_000
#: How far from the usual the weights of an input may be, in the same units.
_USUAL_SPREAD = 4


class Section(NamedTuple):
    """Some outputs, and the only inputs that they depend on."""

    inputs: range
    outputs: range

    def of(self, matrix: np.ndarray) -> np.ndarray:
        inputs, outputs = self
        return matrix[inputs.start : inputs.stop, outputs.start : outputs.stop]

    def steps(self, weights: str) -> range:
        """The integer kernel's steps that cover its inputs."""
        size = STEP_INPUTS[weights]
        return range(self.inputs.start // size, ceiling(self.inputs.stop, size))

    def words(self, weights: str) -> int:
        """The words that its integer weights take."""
        # A block has four words for each step, four scales and four biases.
        blocks = ceiling(len(self.outputs), INTEGER_BLOCK)
        return blocks * INTEGER_BLOCK * (len(self.steps(weights)) + 2)


def float_runs(sections: Sequence[Section]) -> Iterator[tuple[Section, int]]:
    """What each call of a float kernel computes, and its size of block."""
    for inputs, outputs in sections:
        for block in FLOAT_BLOCKS:
            if count := len(outputs) // block * block:
                yield Section(inputs, outputs[:count]), block
                outputs = outputs[count:]


def _by_block(matrix: np.ndarray, block: int) -> np.ndarray:
    """Flat, a block of outputs at a time. A block has each input's weights in turn."""
    return matrix.reshape(len(matrix), -1, block).swapaxes(0, 1).ravel()


def pack_floats(matrix: np.ndarray, sections: Sequence[Section]) -> np.ndarray:
    runs = [_by_block(run.of(matrix), block) for run, block in float_runs(sections)]
    return np.concatenate(runs)


def pack_for_tiles(matrix: np.ndarray) -> np.ndarray:
    """Floats, for the kernel that takes several rows."""
    return _by_block(matrix[:, _in_blocks(range(matrix.shape[1]))], TILE_WIDTH)


class _RoundedSection(NamedTuple):
    levels: np.ndarray
    #: For each output, the weight that a level of 1 stands for.
    scales: np.ndarray
    bias: np.ndarray


def pack_integers(
    matrix: np.ndarray, bias: np.ndarray, sections: Sequence[Section], weights: str
) -> tuple[np.ndarray, np.ndarray]:
    """The words for the product's kernel, and the numbers for ``op_quantize``.

    Those are the length that the rounded inputs may have, and then each input's gain.
    """
    gains, step_inputs = _gains(matrix), STEP_INPUTS[weights]
    missing_inputs = -len(matrix) % step_inputs  # The last step is filled with zeros.
    balanced = np.pad(_ratio(matrix, gains[:, None]), ((0, missing_inputs), (0, 0)))
    rounded = []
    for section in sections:
        steps, outputs = section.steps(weights), _in_blocks(section.outputs)
        part = balanced[steps.start * step_inputs : steps.stop * step_inputs, outputs]
        rounded.append(_RoundedSection(*_rounded(part, weights), bias[outputs]))
    # By Cauchy-Schwarz, no sum exceeds the product of its two vectors' lengths.
    longest = max(np.linalg.norm(each.levels, axis=0).max() for each in rounded)
    input_length = min(_LONGEST_INPUTS, 0.99 * 2**31 / max(longest, 1))
    input_length -= len(matrix) ** 0.5 / 2  # Rounding adds up to a half to each input.
    words = [_words(each, input_length, weights) for each in rounded]
    return np.concatenate(words), np.array([input_length, *gains], np.float32)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """``top / bottom`` in float64, where a bottom of 0 counts as 1."""
    return top / np.where(bottom > 0, bottom, 1).astype(np.float64)


def _gains(matrix: np.ndarray) -> np.ndarray:
    """How much each input counts, whatever the sizes of the outputs.

    An input in large units has small weights, which rounding would otherwise lose.
    """
    squares, gains = np.square(matrix, dtype=np.float64), np.ones(len(matrix))
    is_used = matrix != 0
    # Sinkhorn's iteration, which evens out the mean square of what is not zero.
    for _ in range(3):
        output_sizes = _ratio(_ratio(squares, gains[:, None]).sum(0), is_used.sum(0))
        gains = _ratio(_ratio(squares, output_sizes).sum(1), is_used.sum(1))
    # Only what lies far from the usual is taken for a matter of units. Trained layers
    # often have their large inputs where the weights are large, and would lose by it.
    usual = np.median(gains[gains > 0]) if gains.any() else 1
    gains = gains / gains.clip(usual / _USUAL_SPREAD**2, usual * _USUAL_SPREAD**2)
    # An input's gain is its largest weight, as a share of that output's largest.
    peaks = _ratio(squares, gains[:, None]).max(0)
    gains = np.sqrt(_ratio(squares, peaks).max(1))
    return _ratio(gains, gains.max()).astype(np.float32)


def _in_blocks(outputs: range) -> list[int]:
    """The outputs in whole blocks: a short last one overlaps the one before it."""
    spare = len(outputs) % INTEGER_BLOCK
    if not spare:
        return list(outputs)
    return [*outputs[:-spare], *outputs[-INTEGER_BLOCK:]]


def _rounded(matrix: np.ndarray, weights: str) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers, and for each output the weight that a 1 stands for."""
    largest = np.full(matrix.shape[1], 32_767 if weights == "int16" else 127 * 256)
    if weights == "int8":
        largest[::2] = 127
    scales = np.maximum(
        np.abs(matrix).max(0) / largest,
        np.linalg.norm(matrix, axis=0) / _LONGEST[weights],
    )
    exact = _ratio(matrix, scales)
    levels = np.rint(exact)
    if weights == "int8":  # An odd output's low byte is its neighbour's weight.
        low = levels[:, ::2] % 256
        levels[:, 1::2] = low + 256 * np.rint((exact[:, 1::2] - low) / 256)
    return levels, scales


def _words(section: _RoundedSection, input_length: float, weights: str) -> np.ndarray:
    """For each block of outputs: its weights, four scales and four biases."""
    levels, blocks = section.levels, len(section.scales) // INTEGER_BLOCK
    # In int8, the odd outputs' levels hold the even ones' too.
    halfwords = (levels if weights == "int16" else levels[:, 1::2]).astype("<i2")
    # A word has the weights of two neighbouring inputs.
    pairs = halfwords.reshape(len(levels) // 2, 2, blocks, -1).transpose(2, 0, 3, 1)
    scales = (section.scales / input_length).astype("<f4")
    words = [
        np.ascontiguousarray(part).reshape(blocks, -1).view("<i4")
        for part in (pairs, scales, section.bias.astype("<f4"))
    ]
    return np.concatenate(words, axis=1).ravel()
