"""A running mean stays right after more time steps than a float32 can count."""

import numpy as np
import pytest
import torch
from c_host import sources, succeed, write
from lowering import lowered
from support import Function, tool

STEPS = 10**8
MAIN = """
#include <stdio.h>
#include "model.h"
int main(void) {
    float x[2] = {0.1f, 0.0f}, mean[2], count[1];
    model_init();
    for (long step = 0; step < %d; step++) {
        x[1] = 1013.0f + 0.25f * (float)(step & 3);
        model_run(x, mean, count);
    }
    printf("%%.9g %%.9g %%.9g", (double)mean[0], (double)mean[1], (double)count[0]);
    return 0;
}
"""


def running_mean(x):
    count = torch.arange(1, x.shape[1] + 1, dtype=x.dtype)[:, None]
    return x.cumsum(1) / count, 0 * x[..., :1] + count


@pytest.fixture(scope="module")
def files():
    pte = lowered(Function(running_mean), (torch.randn(1, 8, 2),), stream=True).pte
    return {**sources(pte.storage.data), "main.c": MAIN % STEPS}


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["-O2"], ["-O3", "-ffast-math"]], ids=" ".join)
def test_a_running_mean_of_a_hundred_million_steps(files, flags, tmp_path):
    write(tmp_path, files)
    succeed([tool("gcc"), *flags, "main.c", "model.c"], tmp_path)
    results = list(map(float, succeed(["./a.out"], tmp_path).split()))
    np.testing.assert_allclose(results, [0.1, 1013.375, STEPS], rtol=1e-6)
