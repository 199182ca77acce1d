"""Random networks in which the back end's passes find much to do."""

import torch
from c_calls import Draw


class Network:
    """Each step takes an image of [1, channels, height, width], and gives another."""

    def __init__(self, calls, seed):
        self.calls, self.draw = calls, Draw(seed)
        self.call, self.images = self.calls.call, []

    def weight(self, *shape, fan_in=1):
        return self.calls.constant(torch.randn(shape) / fan_in**0.5)

    def build(self, steps):
        """The outputs: the last image, and one of those before it."""
        draw = self.draw
        shape = 1, draw.choice([1, 4, 6]), draw.choice([1, 3, 7]), draw.randint(7, 13)
        x = self.calls.input(torch.randn(shape))
        kinds = [self.convolve, self.activate, self.rearrange] * 2
        kinds += [self.depthwise, self.transposed, self.normalize, self.combine]
        kinds += [self.linear, self.pool]
        for _ in range(steps):
            if (y := draw.choice(kinds)(x)).numel() < 4000:
                self.images.append(x := y)
        return list({id(y): y for y in (x, draw.choice(self.images))}.values())

    def _convolution(self, x, w, stride, padding, dilation, transposed, groups):
        filters = w.shape[1] * groups if transposed else w.shape[0]
        bias = self.weight(filters) if self.draw.flag() else None
        settings = stride, padding, dilation, transposed, [0, 0], groups
        return self.call("convolution.out", x, w, bias, *settings)

    def _window(self, x, kernel):
        """A stride, a padding and a dilation that leave some output."""
        draw, dilation, padding = self.draw, [], []
        for size, taps in zip(x.shape[2:], kernel, strict=True):
            dilation.append(draw.choice([1, 1, 2]))
            least = max(0, (dilation[-1] * (taps - 1) + 2 - size) // 2)
            padding.append(least + draw.randint(0, taps - 1))
        return [draw.choice([1, 1, 2]) for _ in kernel], padding, dilation

    def convolve(self, x):
        draw = self.draw
        groups = 2 if x.shape[1] % 2 == 0 and draw.random() < 0.3 else 1
        kernel = draw.choice([(1, 1), (1, 1), (3, 3), (1, 5), (2, 3)])
        shape = groups * draw.choice([3, 4, 7, 16, 36]), x.shape[1] // groups, *kernel
        w = self.weight(*shape, fan_in=shape[1] * kernel[0] * kernel[1])
        return self._convolution(x, w, *self._window(x, kernel), False, groups)

    def depthwise(self, x):
        kernel = self.draw.choice([(3, 3), (3, 3), (1, 3), (3, 2), (2, 5)])
        w = self.weight(x.shape[1], 1, *kernel, fan_in=6)
        return self._convolution(x, w, *self._window(x, kernel), False, x.shape[1])

    def transposed(self, x):
        draw, channels = self.draw, x.shape[1]
        groups = draw.choice([1, channels])
        kernel = draw.randint(1, 3), draw.randint(3, 5)
        w = self.weight(channels, 8 if groups == 1 else 1, *kernel, fan_in=channels)
        settings = draw.numbers(2, 1, 2), [0, draw.randint(0, 1)], draw.numbers(2, 1, 2)
        return self._convolution(x, w, *settings, True, groups)

    def linear(self, x):
        width = self.draw.choice([5, 8, 40])
        rows = self.call("view_copy.out", x, [-1, x.shape[3]])
        y = self.call("mm.out", rows, self.weight(x.shape[3], width, fan_in=x.shape[3]))
        y = self.call("add.out", self.weight(width), y)
        return self.call("view_copy.out", y, [*x.shape[:3], width])

    def normalize(self, x):
        gain, shift, mean = (self.weight(x.shape[1]) for _ in range(3))
        variance = self.calls.constant(torch.rand(x.shape[1]) + 0.5)
        name = "_native_batch_norm_legit_no_training.out"
        return self.call(name, x, gain, shift, mean, variance, 0.1, 1e-5)[0]

    def activate(self, x):
        kind = self.draw.choice(["relu", "leaky_relu", "prelu", "prelu", "silu"])
        if kind == "silu":
            return self.call("mul.out", x, self.call("sigmoid.out", x))
        if kind != "prelu":
            return self.call(f"{kind}.out", x)
        slope = self.weight(self.draw.choice([1, x.shape[1]]), 1, 1)
        scaled = self.call("mul.out", slope, x)
        return self.call("where.self_out", self.call("gt.Scalar_out", x, 0), x, scaled)

    def pool(self, x):
        kernel = [min(size, 2) for size in x.shape[2:]]
        return self.call("max_pool2d_with_indices.out", x, kernel, kernel)[0]

    def rearrange(self, x):
        draw = self.draw
        axis, kind = draw.randint(1, 3), draw.randrange(5)
        if kind == 0:
            return self.call("permute_copy.out", x, [0, *draw.sample([1, 2, 3], 3)])
        if kind == 1:
            start, step = draw.randrange((x.shape[axis] + 1) // 2), draw.randint(1, 2)
            return self.call("slice_copy.Tensor_out", x, axis, start, None, step)
        if kind == 2:
            return self.call("flip.out", x, [axis])
        if kind == 3:
            return self.call("constant_pad_nd.out", x, draw.numbers(4, 0, 1), 0.0)
        return self.call("view_copy.out", x, [1, x.shape[2], x.shape[1], x.shape[3]])

    def combine(self, x):
        alike = [y for y in self.images if y.shape == x.shape] or [x]
        other = self.draw.choice(alike)
        if self.draw.flag():
            return self.call("cat.out", [other, x], self.draw.randint(1, 3))
        return self.call(self.draw.choice(["add.out", "sub.out"]), x, other)
