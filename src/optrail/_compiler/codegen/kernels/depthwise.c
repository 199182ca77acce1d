/* A depthwise convolution whose filter is three taps wide, and at most three high. It keeps
   one channel's filter in registers, and slides it along each line of the output. */
#include "activations.c"
#include "windows.c"

/* What all lines have in common. */
struct slide {
    int y_step, x_step, row_step;
    int lead;    /* The first inputs, which end no output. */
    int ended;   /* The outputs that an input ends. */
    int padded;  /* The last outputs, which padding ends. */
};

/* Loads one input from each of `lanes` rows, and adds them to three outputs: they end one, are
   the middle of the next, and begin a third. */
#define TAKE_INPUTS { \
    float value[4]; \
    done = nearly_done, nearly_done = begun, begun = bias; \
    if (lanes > 1) start_loads(); \
    EACH_LANE(value[k] = loaded(row[k])) \
    EACH_LANE({ \
        float for_done = times(value[k], w[k][2]); \
        float for_nearly_done = times(value[k], w[k][1]); \
        float for_begun = times(value[k], w[k][0]); \
        done = plus(done, for_done); \
        nearly_done = plus(nearly_done, for_nearly_done); \
        begun = plus(begun, for_begun); \
    }) \
    EACH_LANE(MOVE(row[k], s->x_step)) \
}

/* One line of one channel, where `lanes` rows of the filter lie on the input. */
INLINE void slide_along_line(float *y, const float *x, const float *filter, float bias,
                             const struct slide *s, int lanes, int activation, float slope) {
    float w[4][3], done, nearly_done = bias, begun = bias;
    const float *row[4];
    start_loads();
    EACH_LANE(w[k][0] = loaded(filter + 3 * k); w[k][1] = loaded(filter + 3 * k + 1);
              w[k][2] = loaded(filter + 3 * k + 2))
    EACH_LANE(row[k] = x + k * s->row_step)
    for (int left = s->lead; left; left--) TAKE_INPUTS
    int left = s->ended;
    do {
        TAKE_INPUTS
        store_activated(y, done, activation, slope);
        MOVE(y, s->y_step)
    } while (--left);
    if (s->padded > 0) store_activated(y, nearly_done, activation, slope);
    if (s->padded > 1) store_activated(y + s->y_step, begun, activation, slope);
}

#define SLIDE_EACH_CHANNEL(lanes, activation) \
    for (int c = 0; c < channels; c++) { \
        float start = bias ? bias[c] : 0.0f; \
        slide_along_line(to, from, filter, start, &slide, lanes, activation, slope); \
        to += y_channel_step, from += x_channel_step, filter += filter_size; \
    }

/* w is [channels, rows, 3], and the bias may be NULL. Each line must read some input. */
#define SLIDING_DEPTHWISE(name, activation) \
ASSEMBLY void name(float *y, int y_channel_step, int y_line_step, int y_step, const float *x, \
                   int channels, int x_channel_step, const struct window *s, const float *w, \
                   const float *bias, float slope) { \
    int lead = 2 - s->across.padding, filter_size = 3 * s->down.kernel; \
    int ended = limited(s->across.size - lead, 1, s->across.out); \
    struct slide slide = {y_step, s->across.step, s->down.dilation * s->down.step, \
                          lead, ended, s->across.out - ended}; \
    for (int i = 0; i < s->down.out; i++) { \
        int top = i * s->down.stride - s->down.padding; \
        struct span rows = taps_inside(&s->down, top); \
        float *to = y + i * y_line_step; \
        const float *from = x + (top + rows.first * s->down.dilation) * s->down.step; \
        const float *filter = w + 3 * rows.first; \
        if (rows.end - rows.first == 3) SLIDE_EACH_CHANNEL(3, activation) \
        else if (rows.end - rows.first == 2) SLIDE_EACH_CHANNEL(2, activation) \
        else SLIDE_EACH_CHANNEL(1, activation) \
    } \
}

SLIDING_DEPTHWISE(op_sliding_depthwise_plain, PLAIN)

SLIDING_DEPTHWISE(op_sliding_depthwise_relu, RELU)

SLIDING_DEPTHWISE(op_sliding_depthwise_leaky_relu, LEAKY_RELU)
