/* Convolution and pooling. With one spatial axis, the height is 1. */
#include "moves.c"
#include "sums.c"

struct axis { int size, out, kernel, stride, padding, dilation; };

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
    box.at = (top + down.first * s->down.dilation) * s->across.size + left +
              across.first * s->across.dilation;
    return box;
}

/* Walks a box down the window `s`, and uses it up. */
#define EACH_ROW(box) \
    for (; box.rows--; box.tap += s->across.kernel, box.at += s->down.dilation * s->across.size)

/* Lays out what one output position reads: for each tap, every channel. */
KERNEL void op_patch(float *patch, const float *x, int channels, int position,
                     const struct window *s) {
    struct box box = box_at(s, position);
    int plane = s->down.size * s->across.size, step = s->across.dilation;
    int taps = s->down.kernel * s->across.kernel;
    if (box.rows * box.columns < taps) op_fill_T(patch, 0.0f, taps * channels);
    EACH_ROW(box) {
        float *to = patch + box.tap * channels;
        const float *from = x + box.at;
        if (channels < box.columns) /* The longer run goes inside. */
            for (int c = 0; c < channels; c++)
                copy_run_T(to + c, channels, from + c * plane, step, box.columns);
        else
            for (int j = 0; j < box.columns; j++)
                copy_run_T(to + j * channels, 1, from + j * step, plane, channels);
    }
}

/* As op_patch, for a transposed convolution. */
KERNEL void op_transposed_patch(float *patch, const float *x, int channels, int position,
                                const struct window *s) {
    int row = position / s->across.out, column = position % s->across.out;
    int plane = s->down.size * s->across.size;
    for (int i = 0; i < s->down.kernel; i++) {
        int down = transposed_source(&s->down, row, i);
        for (int j = 0; j < s->across.kernel; j++, patch += channels) {
            int across = transposed_source(&s->across, column, j);
            if (down < 0 || across < 0)
                op_fill_T(patch, 0.0f, channels);
            else
                copy_run_T(patch, 1, x + down * s->across.size + across, plane, channels);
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
    int plane = s->down.size * s->across.size, step = s->across.dilation, c = 0; \
    for (; c < (channels & ~3); c += 4) { enum { lanes = 4 }; FOLD_TAPS(first, statement) } \
    for (; c < channels; c++) { enum { lanes = 1 }; FOLD_TAPS(first, statement) } \
}

/* One filter to a channel, so there is no patch to share. The bias may be NULL. */
KERNEL void op_depthwise(float *y, int y_step, const float *x, int channels, int position,
                         const struct window *s, const float *w, const float *bias) {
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
KERNEL void op_max_pool(float *y, int y_step, const float *x, int channels, int position,
                        const struct window *s) {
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
