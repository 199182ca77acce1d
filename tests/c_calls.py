"""Random calls of every operator that plain C covers, by family."""

import random
from math import inf, nan

import torch

INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


class Draw(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        torch.manual_seed(seed)

    def flag(self):
        return self.random() < 0.5

    def shape(self, fewest=1, most=4):
        return [self.randint(1, 5) for _ in range(self.randint(fewest, most))]

    def dim(self, x):
        return self.randrange(-x.dim(), x.dim())

    def dims(self, x):
        axes = self.sample(range(x.dim()), self.randint(1, x.dim()))
        return [axis - x.dim() * self.flag() for axis in axes]

    def numbers(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def floats(self, shape=None):
        return 2 * torch.randn(self.shape() if shape is None else list(shape))

    def wild(self, shape=None):
        """Floats, among them ties, zeros, infinities and NaN."""
        x = self.floats(shape)
        special = torch.tensor([0.0, 1.0, -1.0, 2.0, 0.5, -2.5, inf, -inf, nan])
        return x.where(torch.rand(x.shape) < 0.7, special[torch.randint(9, x.shape)])

    def of(self, dtype, shape=None):
        x = self.floats(shape)
        if dtype == torch.bool:
            return x > 0
        return x if dtype == torch.float32 else (3 * x).long().to(dtype)

    def whole(self, shape=None):
        return self.of(self.choice(INTEGERS), shape)

    def any(self, shape=None):
        return self.of(
            self.choice([torch.float32] * 6 + [*INTEGERS, torch.bool]), shape
        )

    def broadcast(self, count=2):
        full = self.shape(0)
        tails = (full[self.randint(0, len(full) // 2) :] for _ in range(count))
        return [[n if self.random() < 0.7 else 1 for n in tail] for tail in tails]


def unary(d, call):
    names = """abs acos asin atan ceil cos cosh erf exp expm1 floor isinf isnan log
        log10 log1p log2 logical_not neg reciprocal relu round rsqrt sigmoid sign sin
        sinh sqrt tan tanh trunc"""
    for name in names.split():
        call(f"{name}.out", d.wild())
    for name in [
        "abs",
        "neg",
        "sign",
        "relu",
        "floor",
        "isnan",
        "logical_not",
        "bitwise_not",
        "sqrt",
    ]:
        call(f"{name}.out", d.whole())
    call("bitwise_not.out", d.of(torch.bool))
    call("elu.out", d.wild(), *(d.uniform(0.5, 2) for _ in range(3)))
    call("leaky_relu.out", d.wild(), d.random())
    call("gelu.out", d.floats(), d.choice(["none", "tanh"]))
    call("hardtanh.out", d.wild(), -d.random(), d.random())
    call("clamp.out", d.wild(), *d.choice([(None, 1), (-0.5, None), (0, 2.5), (1, -1)]))
    call("clamp.out", d.of(torch.int32), -2, d.choice([3, 3.5]))
    for exponent in (2, 0.5, -0.5, -1, 1, 0, 3, -2, 1.7, 21):
        call("pow.Tensor_Scalar_out", d.floats(), exponent)
    call("pow.Tensor_Scalar_out", d.of(torch.int32), 2)
    call("pow.Scalar_out", d.uniform(0.5, 10), d.wild())


def binary(d, call):
    def pair(first, second=None):
        shapes = d.broadcast()
        return first(shapes[0]), (second or first)(shapes[1])

    def divisor(shape):
        return d.of(torch.int32, shape) * 2 + 1

    for kinds in ([d.wild], [d.whole], [d.whole, d.floats]):
        for name in ("add.out", "sub.out"):
            call(name, *pair(*kinds), d.choice([1, 1, 3]))
        for name in ("mul.out", "div.out", "maximum.out", "minimum.out"):
            call(name, *pair(*kinds))
    for name in ("add", "sub", "rsub"):
        call(f"{name}.Scalar_out", d.choice([d.wild, d.whole])(), 2, d.choice([1, 2]))
    for name in ("mul", "div"):
        call(f"{name}.Scalar_out", d.choice([d.wild, d.whole])(), d.choice([3, 0.3]))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        call(f"{name}.Tensor_out", *pair(d.choice([d.wild, d.any])))
        call(f"{name}.Scalar_out", d.choice([d.wild, d.whole])(), d.choice([1, 0.5]))
    for name in ("and", "or", "xor"):
        call(f"logical_{name}.out", *pair(d.any))
        call(f"bitwise_{name}.Tensor_out", *pair(d.whole))
        call(f"bitwise_{name}.Scalar_out", d.whole(), 6)
    for kinds in ([d.floats], [d.whole, divisor]):
        for name in ("fmod.Tensor_out", "remainder.Tensor_out", "floor_divide.out"):
            call(name, *pair(*kinds))
        call("div.out_mode", *pair(*kinds), d.choice(["floor", "trunc"]))
        for name in ("fmod", "remainder"):
            call(f"{name}.Scalar_out", kinds[0](), 3)
    call("div.Scalar_mode_out", d.floats(), 0.7, d.choice(["floor", "trunc"]))
    call("atan2.out", *pair(d.wild))
    call("pow.Tensor_Tensor_out", *pair(d.wild))
    a, b, c = d.broadcast(3)
    call("where.self_out", d.of(torch.bool, a), d.any(b), d.any(c))
    call("where.self_out", d.of(torch.bool, []), d.floats(b), d.floats(b))
    call("clamp.Tensor_out", d.wild(a), d.floats(b), d.choice([None, d.floats(c)]))
    x = d.wild()
    call("masked_fill.Scalar_out", x, d.of(torch.bool, x.shape[-1:]), -inf)


def layout(d, call):
    x = d.any(d.shape(2))
    dim, shape = d.dim(x), list(x.shape)
    size = shape[dim]
    for name in ("alias_copy", "clone", "detach_copy", "lift_fresh_copy"):
        call(f"{name}.out", x)
    call("dim_order_ops::_clone_dim_order.out", x)
    for name in ("_to_copy.out", "dim_order_ops::_to_dim_order_copy.out"):
        call(name, d.any(), dtype=d.choice([torch.float32, torch.bool, *INTEGERS[:4]]))
    call("view_copy.out", x, [-1, size])
    call("unsqueeze_copy.out", x, dim)
    call("squeeze_copy.dim_out", x, dim)
    call("squeeze_copy.dims_out", x, d.dims(x))
    call("permute_copy.out", x, d.sample(range(x.dim()), x.dim()))
    call("transpose_copy.int_out", x, dim, d.dim(x))
    call("t_copy.out", d.any(d.shape(0, 2)))
    call("flip.out", x, d.dims(x))
    call("expand_copy.out", x, [2] + [3 if n == 1 else -1 for n in shape])
    call("repeat.out", x, d.numbers(x.dim() + d.flag(), 1, 2))
    call("select_copy.int_out", x, dim, at := d.randrange(-size, size))
    call("select_scatter.out", x, d.of(x.dtype, x.select(dim, at).shape), dim, at)
    ends = [d.choice([None, d.randint(-6, 6)]), d.choice([None, 2**63 - 1, -1, 3])]
    part = call("slice_copy.Tensor_out", x, dim, *ends, step := d.randint(1, 3))
    call("slice_scatter.out", x, d.of(x.dtype, part.shape), dim, *ends, step)
    first = d.randint(0, size)
    parts = call("split_with_sizes_copy.out", x, [first, size - first], dim)
    call("cat.out", [parts[1], x, parts[0]], dim)
    call("unfold_copy.out", x, dim % x.dim(), d.randint(1, size), d.randint(1, 2))
    call("diagonal_copy.out", x, d.randint(-1, 1), *d.sample(range(x.dim()), 2))
    call(
        "as_strided_copy.out", d.any([40]), [3, 4], d.numbers(2, 1, 5), d.randint(0, 9)
    )
    call("pixel_shuffle.out", d.any([2, 8, *d.shape(2, 2)]), 2)
    call("constant_pad_nd.out", x, d.numbers(2 * d.randint(1, x.dim()), 0, 2), 1)
    call("copy.out", x, d.of(x.dtype, shape[1:]))
    call("copy_", call("clone.out", x), d.of(x.dtype, shape[1:]))
    call("full.out", d.shape(0), d.choice([True, 7, -inf, 0.25]))
    call("full_like.out", x, 1)
    call("fill.Scalar_out", x, 1)
    call("scalar_tensor.out", 3, dtype=d.choice([torch.float32, torch.int64]))
    call("arange.start_out", *d.choice([(0, 7, 1), (9, -2, -3), (0.5, 3.1, 0.25)]))
    call("empty.out", [0, 2])  # What a larger one holds is not defined.
    call("dim_order_ops::_empty_dim_order.out", [0, 2], [0, 1])


def indexing(d, call):
    x = d.any(d.shape(2))
    dim = d.randrange(x.dim())
    size = x.shape[dim]
    for _ in range(4):
        axes = d.sample(range(x.dim()), d.randint(1, x.dim()))
        indices = [None] * (max(axes) + 1)
        for axis, shape in zip(axes, d.broadcast(len(axes)), strict=True):
            indices[axis] = torch.randint(
                -x.shape[axis], x.shape[axis], shape[-2:] or [1]
            )
        call("index.Tensor_out", x, indices)
        y = d.floats(x.shape)
        picked = torch.ops.aten.index(y, indices).shape
        call("index_put.out", y, indices, d.floats(picked[d.randint(0, 1) :]), True)
    call("index_put.out", x, [d.of(torch.bool, x.shape)], d.of(x.dtype, []), False)
    once = [None] * dim + [torch.randperm(size)[:2]]
    values = d.of(x.dtype, torch.ops.aten.index(x, once).shape)
    call("index_put_", call("clone.out", x), once, values, False)
    at = torch.randint(size, [4], dtype=d.choice(INTEGERS[:2]))
    call("index_select.out", x, dim - x.dim() * d.flag(), at)
    shape = [d.randint(1, 6 if n == dim else each) for n, each in enumerate(x.shape)]
    call("gather.out", x, dim, torch.randint(size, shape))
    call(
        "embedding.out", d.floats([6, d.randint(1, 5)]), torch.randint(6, d.shape(1, 2))
    )
    for rank in (1, 2, 3):
        x = d.floats(d.shape(1, 2) + d.numbers(rank, 3, 4))
        for name in ("reflection", "replication"):
            call(f"{name}_pad{rank}d.out", x, d.numbers(2 * rank, 0, 2))
    x = d.floats(d.shape(4))
    call("upsample_nearest2d.vec_out", x, d.numbers(2, 1, 9), None)
    call("upsample_nearest2d.vec_out", x, None, [2.0, d.choice([1.5, 3.0])])


def products(d, call):
    for _ in range(4):
        batch, rows = d.numbers(2, 1, 3)
        depth, width = d.randint(1, 9), d.choice([1, 3, 4, 7, 16, 21, 39])
        x, w = d.floats([rows, depth]), d.floats([depth, width])
        bias = d.floats(d.choice([[width], [rows, width], [1, width], [rows, 1], []]))
        y = call("addmm.out", bias, x, w, *d.choice([(1, 1), (1, 1), (0.5, 2), (0, 1)]))
        call("addmm.out", y, x, w)
        call("mm.out", x, w)
        call("bmm.out", d.floats([batch, *x.shape]), d.floats([batch, *w.shape]))


def windows(d, call):
    for rank in (1, 2, 1, 2):
        groups, channels, filters = (
            d.randint(1, 3),
            d.choice([1, 2]),
            d.choice([1, 1, 21]),
        )
        kernel, stride = d.numbers(rank, 1, 3), d.numbers(rank, 1, 3)
        padding, dilation = d.numbers(rank, 0, 2), d.numbers(rank, 1, 2)
        x = d.floats([d.randint(1, 2), groups * channels, *d.numbers(rank, 5, 8)])
        bias = d.choice([None, d.floats([groups * filters])])
        common = stride, padding, dilation
        w = d.floats([groups * filters, channels, *kernel]) / 4
        call("convolution.out", x, w, bias, *common, False, [0] * rank, groups)
        w = d.floats([groups * channels, filters, *kernel]) / 4
        extra = [d.randrange(step) for step in stride]
        call("convolution.out", x, w, bias, *common, True, extra, groups)
    for _ in range(3):
        x = d.floats(d.shape(1, 2) + d.numbers(2, 5, 8))
        kernel, stride = d.numbers(2, 1, 3), d.choice([[], d.numbers(2, 1, 3)])
        common = kernel, stride, [d.randint(0, size // 2) for size in kernel]
        call("max_pool2d_with_indices.out", x, *common, d.numbers(2, 1, 2), d.flag())
        call(
            "avg_pool2d.out", x, *common, d.flag(), d.flag(), d.choice([None, None, 3])
        )
        call("_adaptive_avg_pool2d.out", x, d.numbers(2, 1, 9))


def reductions(d, call):
    for x in (d.wild(), d.whole()):
        for name in ("max", "min"):
            call(f"a{name}.out", x, d.choice([[], d.dims(x)]), d.flag())
            call(f"arg{name}.out", x, d.choice([None, d.dim(x)]), d.flag())
            call(f"{name}.dim_{name}", x, d.dim(x), d.flag())
            call(f"{name}.unary_out", x)
    for x in (d.floats(), d.whole(), d.of(torch.bool)):
        call("sum.IntList_out", x, d.choice([None, [], d.dims(x)]), d.flag())
        call("cumsum.out", x, d.dim(x))
    x = d.of(torch.bool) & d.of(torch.bool, [1])
    call("any.all_out", x)
    call("any.out", x, d.dim(x), d.flag())
    call("any.dims_out", x, d.choice([None, [], d.dims(x)]), d.flag())
    x = d.floats()
    call("mean.out", x, d.choice([None, d.dims(x)]), d.flag())
    call("mean.dtype_out", x)
    call("prod.out", d.floats(d.shape(1, 2)))
    call("prod.int_out", x, d.dim(x), d.flag())
    call("var.out", x, d.dims(x), d.flag(), d.flag())
    for name in ("var", "var_mean"):
        call(f"{name}.correction_out", x, d.dims(x), d.choice([None, 0, 0.5]), d.flag())
    for name in ("_softmax.out", "_log_softmax.out"):
        call(name, x * d.choice([1, 1000]), d.dim(x), False)
    dim = d.dim(x)
    call("topk.values", x, d.randint(1, x.shape[dim]), dim, d.flag())


def not_in_executorch(d, call):
    for x in (d.floats(), 1000 * d.floats(), d.wild()):
        call("logcumsumexp.out", x, d.dim(x))


def norms(d, call):
    def affine(shape):
        return [d.choice([None, d.floats(shape), d.floats(shape)]) for _ in range(2)]

    x = d.floats([*d.shape(1, 1), 6, *d.shape(0, 2)])
    moments = d.floats([6]), d.floats([6]).abs()
    call(
        "_native_batch_norm_legit_no_training.out", x, *affine([6]), *moments, 0.1, 0.01
    )
    x = d.floats([*d.shape(1, 1), 6, *d.shape(0, 1), 5])
    call("_native_batch_norm_legit.no_stats_out", x, *affine([6]), True, 0.1, 0.01)
    sizes = len(x), 6, x[0, 0].numel(), d.choice([1, 2, 3, 6])
    call("native_group_norm.out", x, *affine([6]), *sizes, 0.01)
    last = list(x.shape[d.randrange(x.dim()) :])
    call("native_layer_norm.out", x, last, *affine(last), 0.01)


#: Each family, and how many rounds of it to draw.
FAMILIES = {
    unary: 2,
    binary: 4,
    layout: 8,
    indexing: 8,
    products: 6,
    windows: 8,
    reductions: 8,
    norms: 10,
    not_in_executorch: 8,
}
