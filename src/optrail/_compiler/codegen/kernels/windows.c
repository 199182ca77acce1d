/* Convolution and pooling. With one spatial axis, the height is 1. The input's channels lie
   `plane` elements apart. */
#include "moves.c"
#include "sums.c"

/* Neighbouring inputs along the axis lie `step` elements apart. */
struct axis { int size, out, kernel, stride, padding, dilation, step; };

struct window { struct axis down, across; };

/* Where a tap of the kernel reads for one output, or -1 if it reads padding. */
INLINE int tap_source(const struct axis *a, int out, int tap) {
    int at = out * a->stride - a->padding + tap * a->dilation;
    return at >= 0 && at < a->size ? at : -1;
}

/* The same for a transposed convolution, where a tap may also fall between two inputs. */
INLINE int transposed_source(const struct axis *a, int out, int tap) {
    int at = out + a->padding - tap * a->dilation;
    return at >= 0 && at % a->stride == 0 && at / a->stride < a->size ? at / a->stride : -1;
}

struct span { int first, end; };

/* The taps of the kernel that read the input, not padding. The first tap reads at `start`. */
INLINE struct span taps_inside(const struct axis *a, int start) {
    struct span taps = {0, a->kernel};
    if (start < 0) taps.first = (a->dilation - 1 - start) / a->dilation;
    if (start + (a->kernel - 1) * a->dilation >= a->size)
        taps.end = (a->size - start + a->dilation - 1) / a->dilation;
    return taps;
}

/* The part of one output's window that is not padding. */
struct box {
    int rows, columns;
    int tap, at; /* Where it starts in the kernel, and in a plane of the input. */
};

INLINE struct box box_at(const struct window *s, int position) {
    int top = position / s->across.out * s->down.stride - s->down.padding;
    int left = position % s->across.out * s->across.stride - s->across.padding;
    struct span down = taps_inside(&s->down, top), across = taps_inside(&s->across, left);
    struct box box;
    box.columns = across.end - across.first;
    box.rows = box.columns > 0 && down.end > down.first ? down.end - down.first : 0;
    box.tap = down.first * s->across.kernel + across.first;
    box.at = (top + down.first * s->down.dilation) * s->down.step +
             (left + across.first * s->across.dilation) * s->across.step;
    return box;
}

/* Walks a box down the window `s`, and uses it up. */
#define EACH_ROW(box) \
    for (; box.rows--; box.tap += s->across.kernel, box.at += s->down.dilation * s->down.step)

/* From this many elements, a run is worth a call of op_copy. */
#define LONG_RUN 8

INLINE float *past_zeros(float *patch, int n) {
    volatile float *to = patch; /* Or the compiler would call memset, which is slower. */
    for (int i = 0; i < n; i++) to[i] = 0.0f;
    return patch + n;
}

/* Lays out what `count` output positions read, from `position` on. A patch has, for each tap,
   every channel. */
KERNEL void op_patch(float *patch, const float *x, int channels, int plane, int position,
                     int count, const struct window *s) {
    int step = s->across.dilation * s->across.step, row_size = s->across.kernel * channels;
    for (; count--; position++) {
        int top = position / s->across.out * s->down.stride - s->down.padding;
        int left = position % s->across.out * s->across.stride - s->across.padding;
        struct span taps = taps_inside(&s->across, left);
        int columns = taps.end - taps.first, run = columns * channels;
        int start = (left + taps.first * s->across.dilation) * s->across.step;
        for (int i = 0, row = top; i < s->down.kernel; i++, row += s->down.dilation) {
            if (row < 0 || row >= s->down.size || columns <= 0) {
                patch = past_zeros(patch, row_size);
                continue;
            }
            const float *from = x + row * s->down.step + start;
            float *to = past_zeros(patch, taps.first * channels);
            if (plane == 1 && step == channels && run >= LONG_RUN)
                op_copy_T(to, from, run);
            else if (channels < columns) /* The longer run goes inside. */
                for (int c = 0; c < channels; c++)
                    copy_run_T(to + c, channels, from + c * plane, step, columns);
            else
                for (int j = 0; j < columns; j++)
                    copy_run_T(to + j * channels, 1, from + j * step, plane, channels);
            patch = past_zeros(to + run, (s->across.kernel - taps.end) * channels);
        }
    }
}

/* As op_patch, for one channel. */
KERNEL void op_plane_patch(volatile float *patch, const float *x, int position, int count,
                           const struct window *s) {
    struct axis down = s->down, across = s->across;
    for (; count--; position++) {
        int row = position / across.out * down.stride - down.padding;
        int left = position % across.out * across.stride - across.padding;
        for (int i = down.kernel; i; i--, row += down.dilation) {
            /* A row of padding has no columns. As unsigned, a negative column is too large. */
            unsigned columns = row >= 0 && row < down.size ? (unsigned)across.size : 0;
            int column = left, at = row * down.step + left * across.step, j = across.kernel;
            do {
                *patch++ = (unsigned)column < columns ? x[at] : 0.0f;
                column += across.dilation, at += across.dilation * across.step;
            } while (--j);
        }
    }
}

/* As op_patch, for a transposed convolution. */
KERNEL void op_transposed_patch(float *patch, const float *x, int channels, int plane,
                                int position, int count, const struct window *s) {
    for (; count--; position++) {
        int row = position / s->across.out, column = position % s->across.out;
        for (int i = 0; i < s->down.kernel; i++) {
            int down = transposed_source(&s->down, row, i);
            for (int j = 0; j < s->across.kernel; j++, patch += channels) {
                int across = transposed_source(&s->across, column, j);
                if (down < 0 || across < 0)
                    op_fill_T(patch, 0.0f, channels);
                else
                    copy_run_T(patch, 1, x + down * s->down.step + across * s->across.step,
                               plane, channels);
            }
        }
    }
}

/* For one output position, and `lanes` channels from c: starts each one's result at `first`,
   and runs the statement for every tap. */
#define FOLD_TAPS(first, statement) { \
    float result[4], value[4]; \
    struct box box = whole; \
    EACH_LANE(result[k] = first) \
    EACH_ROW(box) { \
        const float *from = x + box.at + c * plane; \
        int tap = box.tap; \
        do { \
            EACH_LANE(value[k] = from[k * plane]) \
            statement \
            from += step; \
        } while (++tap < box.tap + box.columns); \
    } \
    EACH_LANE(y[(c + k) * y_step] = result[k]) \
}

/* FOLD_TAPS for all channels, four at a time and then one. */
#define EACH_CHANNEL(first, statement) { \
    struct box whole = box_at(s, position); \
    int step = s->across.dilation * s->across.step, c = 0; \
    for (; c < (channels & ~3); c += 4) { enum { lanes = 4 }; FOLD_TAPS(first, statement) } \
    for (; c < channels; c++) { enum { lanes = 1 }; FOLD_TAPS(first, statement) } \
}

/* One filter to a channel, so there is no patch to share. The bias may be NULL. */
KERNEL void op_depthwise(float *y, int y_step, const float *x, int channels, int plane,
                         int position, const struct window *s, const float *w, const float *bias) {
    EACH_CHANNEL(bias ? bias[c + k] : 0.0f, {
        float weight[4];
        EACH_LANE(weight[k] = w[tap * channels + c + k])
        EACH_LANE(value[k] = times(weight[k], value[k]))
        EACH_LANE(result[k] = plus(result[k], value[k]))
    })
}

/* As bits, since -ffast-math does not promise that -INFINITE is a number. */
#define MINUS_INFINITY_BITS 0xff800000u

/* A NaN counts as the largest. */
KERNEL void op_max_pool(float *y, int y_step, const float *x, int channels, int plane,
                        int position, const struct window *s) {
    EACH_CHANNEL(from_bits(MINUS_INFINITY_BITS), EACH_LANE(result[k] = larger(result[k], value[k])))
}

/* Where in the plane one window's largest element is. A NaN counts as the largest. */
INLINE int largest_in_window(const float *x, int row, int column, const struct window *s) {
    int best = -1;
    for (int i = 0; i < s->down.kernel; i++) {
        int down = tap_source(&s->down, row, i);
        for (int j = 0; down >= 0 && j < s->across.kernel; j++) {
            int across = tap_source(&s->across, column, j), at = down * s->across.size + across;
            if (across >= 0 && (best < 0 || x[at] > x[best] || x[at] != x[at])) best = at;
        }
    }
    return best;
}

KERNEL void op_max_pool_indices(int64_t *y, const float *x, const struct window *s) {
    for (int row = 0; row < s->down.out; row++)
        for (int column = 0; column < s->across.out; column++)
            *y++ = largest_in_window(x, row, column, s);
}

/* What one output covers, with up to `margin` elements of padding at each end. */
INLINE struct span covered(const struct axis *a, int out, int margin) {
    int first = out * a->stride - a->padding, end = first + a->kernel;
    struct span span = {first < -margin ? -margin : first,
                        end > a->size + margin ? a->size + margin : end};
    return span;
}

INLINE int area(struct span down, struct span across) {
    return (down.end - down.first) * (across.end - across.first);
}

KERNEL float large_box_average(const float *corner, int width, int rows, int columns,
                               int divisor) {
    struct wide total = {0.0f, 0.0f};
    if (columns == width) /* The rows are one run. */
        add_elements(&total, corner, rows * columns, 1);
    else
        for (int i = 0; i < rows; i++) add_elements(&total, corner + i * width, columns, 1);
    divide_wide(&total, (float)divisor);
    return total.high;
}

/* A box of up to this many elements is summed in one float, in PyTorch's order. */
#define SMALL_BOX 16

/* The sum of a box in a plane of this width, over the divisor. */
INLINE float box_average(const float *x, int width, struct span down, struct span across,
                         int divisor) {
    if (RARELY(area(down, across) > SMALL_BOX))
        return large_box_average(x + down.first * width + across.first, width,
                                 down.end - down.first, across.end - across.first, divisor);
    float sum = 0.0f;
    for (int i = down.first; i < down.end; i++)
        for (int j = across.first; j < across.end; j++) sum = plus(sum, x[i * width + j]);
    return sum / (float)divisor;
}

/* A divisor of 0 stands for each window's own area. */
KERNEL void op_avg_pool(float *y, const float *x, bool count_padding, int divisor,
                        const struct window *s) {
    for (int row = 0; row < s->down.out; row++)
        for (int column = 0; column < s->across.out; column++) {
            struct span down = covered(&s->down, row, 0), across = covered(&s->across, column, 0);
            int count = !count_padding ? area(down, across)
                                       : area(covered(&s->down, row, s->down.padding),
                                              covered(&s->across, column, s->across.padding));
            *y++ = box_average(x, s->across.size, down, across, divisor ? divisor : count);
        }
}

KERNEL void op_adaptive_avg_pool(float *y, const float *x, int height, int width,
                                 int rows, int columns) {
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j++) {
            struct span down = {i * height / rows, ((i + 1) * height + rows - 1) / rows};
            struct span across = {j * width / columns, ((j + 1) * width + columns - 1) / columns};
            *y++ = box_average(x, width, down, across, area(down, across));
        }
}
