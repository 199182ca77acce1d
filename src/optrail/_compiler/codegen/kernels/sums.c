/* Sums that keep their digits. In one float, the sum of 4,000 readings near 101,325 has
   steps of 32, which hide the signal. So a second float collects what each addition
   rounds off. `plus` and `minus` keep -ffast-math from simplifying that away. */
#include "tuning.c"

/* The number high + low, which has about twice the digits of a float. */
struct wide { float high, low; };

/* Knuth's two-sum: `high` is the rounded sum, and `low` is exactly what it lacks. */
INLINE struct wide exact_sum(float a, float b) {
    float sum = plus(a, b);
    float b_kept = minus(sum, a);
    float a_kept = minus(sum, b_kept);
    float b_lost = minus(b, b_kept);
    float a_lost = minus(a, a_kept);
    struct wide exact = {sum, plus(a_lost, b_lost)};
    return exact;
}

INLINE struct wide wide_plus(struct wide total, float x) {
    struct wide sum = exact_sum(total.high, x);
    sum.low = plus(total.low, sum.low);
    return sum;
}

/* wide_plus twice, with the steps mixed so that none waits for the one before it. */
INLINE struct wide wide_plus_two(struct wide total, float x, float y) {
    float first = plus(total.high, x), second = plus(first, y);
    float x_kept = minus(first, total.high), y_kept = minus(second, first);
    float high_kept = minus(first, x_kept), first_kept = minus(second, y_kept);
    float x_lost = minus(x, x_kept), y_lost = minus(y, y_kept);
    float high_lost = minus(total.high, high_kept), first_lost = minus(first, first_kept);
    float lost_first = plus(high_lost, x_lost), lost_second = plus(first_lost, y_lost);
    struct wide sum = {second, plus(plus(total.low, lost_first), lost_second)};
    return sum;
}

/* Moves all that fits from `low` into `high`, which is then the nearest float.
   After an infinity or a NaN, `low` is NaN and `high` is already the answer. */
INLINE struct wide carried(struct wide total) {
    struct wide high_alone = {total.high, 0.0f};
    if (RARELY(!is_finite(total.low))) return high_alone;
    return exact_sum(total.high, total.low);
}

/* After this many additions `low` is carried, before it grows and rounds in its turn. */
#define CARRY_EVERY 256

/* Adds n elements that lie `step` apart. */
KERNEL void add_elements(struct wide *total, const float *x, int n, int step) {
    struct wide sum = *total;
    for (int at = 0; n > 0; n -= CARRY_EVERY) {
        int count = n < CARRY_EVERY ? n : CARRY_EVERY;
        if (count % 2) sum = wide_plus(sum, x[at]), at += step;
        for (int left = count / 2; left; left--, at += 2 * step)
            sum = wide_plus_two(sum, x[at], x[at + step]);
        sum = carried(sum);
    }
    *total = sum;
}

/* The first 12 of a float's 24 bits. The product of two such halves is exact. */
INLINE float upper_half(float x) { return from_bits(bits_of(x) & 0xfffff000u); }

/* Replaces a total by total / divisor. The remainder of a first division corrects it,
   so the mean of equal numbers is that very number. */
KERNEL void divide_wide(struct wide *total, float divisor) {
    float quotient = total->high / divisor;
    float quotient_upper = upper_half(quotient), divisor_upper = upper_half(divisor);
    float quotient_lower = minus(quotient, quotient_upper);
    float divisor_lower = minus(divisor, divisor_upper);
    float remainder = minus(total->high, times(quotient_upper, divisor_upper));
    remainder = minus(remainder, times(quotient_upper, divisor_lower));
    remainder = minus(remainder, times(quotient_lower, divisor_upper));
    remainder = minus(remainder, times(quotient_lower, divisor_lower));
    struct wide corrected = {quotient, plus(remainder, total->low) / divisor};
    *total = carried(corrected);
}

/* For a few elements, where PyTorch's sum is no better. */
INLINE float plain_sum(const float *x, int n, int step) {
    float sum = 0.0f;
    for (int i = 0; i < n; i++) sum = plus(sum, x[i * step]);
    return sum;
}
