/* Operators along one axis: n elements that lie `step` apart. */
#include "exponentials.c"
#include "sums.c"

KERNEL float op_sum(const float *x, int n, int step) {
    if (n <= 4) return plain_sum(x, n, step);
    struct wide total = {0.0f, 0.0f};
    add_elements(&total, x, n, step);
    return total.high;
}

KERNEL int64_t op_sum_whole_T(const T *x, int n, int step) {
    uint64_t sum = 0;
    for (int i = 0; i < n; i++) sum += (uint64_t)x[i * step];
    return (int64_t)sum;
}

KERNEL float op_prod(const float *x, int n, int step) {
    float product = 1.0f;
    for (int i = 0; i < n; i++) product *= x[i * step];
    return product;
}

INLINE struct wide wide_mean(const float *x, int n, int step) {
    struct wide total = {0.0f, 0.0f};
    add_elements(&total, x, n, step);
    divide_wide(&total, (float)n);
    return total;
}

KERNEL float op_mean(const float *x, int n, int step) {
    /* Dividing by these counts is exact, so there is no remainder to correct. */
    if (n == 1 || n == 2 || n == 4) return plain_sum(x, n, step) / (float)n;
    return wide_mean(x, n, step).high;
}

INLINE float deviation(float x, struct wide mean) { return minus(minus(x, mean.high), mean.low); }

/* A second pass over x, since the mean of the squares would cancel against a large mean. */
KERNEL float variance_about(struct wide mean, const float *x, int n, int step, float divisor) {
    struct wide squares = {0.0f, 0.0f};
    for (int at = 0; n > 0; n -= CARRY_EVERY) {
        for (int left = n < CARRY_EVERY ? n : CARRY_EVERY; left; left--, at += step) {
            float distance = deviation(x[at], mean);
            squares = wide_plus(squares, times(distance, distance));
        }
        squares = carried(squares);
    }
    divide_wide(&squares, divisor);
    return squares.high;
}

KERNEL float op_var(const float *x, int n, int step, float divisor) {
    return variance_about(wide_mean(x, n, step), x, n, step, divisor);
}

KERNEL bool op_any_T(const T *x, int n, int step) {
    for (int i = 0; i < n; i++)
        if (x[i * step] != 0) return true;
    return false;
}

/* A function, since compilers warn of b == b for the integer types. */
INLINE bool same_T(T a, T b) { return a == b; }

/* Whether a ranks above b. NaN, the one value unequal to itself, ranks above all. */
INLINE bool above_T(T a, T b) { return !(a <= b) && same_T(b, b); }

INLINE bool below_T(T a, T b) { return !(a >= b) && same_T(b, b); }

KERNEL int op_argmax_T(const T *x, int n, int step) {
    int best = 0;
    for (int i = 1; i < n; i++)
        if (above_T(x[i * step], x[best * step])) best = i;
    return best;
}

KERNEL int op_argmin_T(const T *x, int n, int step) {
    int best = 0;
    for (int i = 1; i < n; i++)
        if (below_T(x[i * step], x[best * step])) best = i;
    return best;
}

KERNEL T op_amax_T(const T *x, int n, int step) { return x[op_argmax_T(x, n, step) * step]; }

KERNEL T op_amin_T(const T *x, int n, int step) { return x[op_argmin_T(x, n, step) * step]; }

/* Gives the places of the k largest or smallest elements, by an insertion sort that keeps
   only the first k. Of equal elements, the earlier wins. */
KERNEL void op_topk_T(int32_t *rows, const T *x, int n, int step, int k, bool largest) {
    for (int i = 0; i < n; i++) {
        int place = i < k ? i : k;
        for (; place > 0; place--) {
            T mine = x[i * step], other = x[rows[(place - 1) * step] * step];
            if (!(largest ? above_T(mine, other) : above_T(other, mine))) break;
            if (place < k) rows[place * step] = rows[(place - 1) * step];
        }
        if (place < k) rows[place * step] = i;
    }
}

KERNEL void op_cumsum(float *y, const float *x, int n, int step) {
    struct wide total = {0.0f, 0.0f};
    for (int i = 0; i < n; i++) {
        total = carried(wide_plus(total, x[i * step]));
        y[i * step] = total.high;
    }
}

KERNEL void op_cumsum_whole_T(T *y, const T *x, int n, int step) {
    uint64_t sum = 0;
    for (int i = 0; i < n; i++) {
        sum += (uint64_t)x[i * step];
        y[i * step] = (T)sum;
    }
}

/* `total` is the sum of e^(x - largest) so far, so that no exponential overflows. */
KERNEL void op_logcumsumexp(float *y, const float *x, int n, int step) {
    float largest = -INFINITE;
    struct wide total = {0.0f, 0.0f};
    for (int i = 0; i < n; i++) {
        float next = x[i * step];
        /* The difference of two equal infinities would be NaN. */
        bool is_same = bits_of(next) == bits_of(largest);
        float term = exp_of(is_same ? 0.0f : -abs_of(minus(next, largest)));
        if (next > largest) {
            total.high *= term, total.low *= term;
            largest = next, term = 1.0f;
        }
        total = carried(wide_plus(total, term));
        y[i * step] = plus(largest, log_of(total.high));
    }
}

INLINE float largest_of(const float *x, int n, int step) {
    float largest = -INFINITE;
    for (int i = 0; i < n; i++)
        if (x[i * step] > largest) largest = x[i * step];
    return largest;
}

/* The largest element is taken off first, so that no exponential overflows. */
KERNEL void op_softmax(float *y, const float *x, int n, int step) {
    float largest = largest_of(x, n, step);
    for (int i = 0; i < n; i++) y[i * step] = exp_of(minus(x[i * step], largest));
    float sum = op_sum(y, n, step);
    for (int i = 0; i < n; i++) y[i * step] /= sum;
}

KERNEL void op_log_softmax(float *y, const float *x, int n, int step) {
    float largest = largest_of(x, n, step);
    struct wide total = {0.0f, 0.0f};
    for (int i = 0; i < n; i++)
        total = carried(wide_plus(total, exp_of(minus(x[i * step], largest))));
    float log_sum = log_of(total.high);
    for (int i = 0; i < n; i++) y[i * step] = minus(x[i * step], largest) - log_sum;
}

/* The weight and the bias may be NULL. */
KERNEL void op_layer_norm(float *y, const float *x, const float *weight, const float *bias,
                          float epsilon, int n) {
    struct wide mean = wide_mean(x, n, 1);
    float scale = rsqrt_of(variance_about(mean, x, n, 1, (float)n) + epsilon);
    for (int i = 0; i < n; i++) {
        float normalized = deviation(x[i], mean) * scale;
        y[i] = normalized * (weight ? weight[i] : 1.0f) + (bias ? bias[i] : 0.0f);
    }
}

INLINE float norm_scale_of(float variance, float weight, float epsilon) {
    return weight * rsqrt_of(variance + epsilon);
}

INLINE float normalize_of(float x, float mean, float scale, float bias) {
    return minus(x, mean) * scale + bias;
}
