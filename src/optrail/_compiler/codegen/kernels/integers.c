/* The elementwise operators on integers and bools, of any width. Sums and products
   are unsigned, so that they wrap as in ATen: in C, signed overflow is undefined. */
#include "common.c"

INLINE int64_t add_of_int(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }

INLINE int64_t sub_of_int(int64_t a, int64_t b) { return (int64_t)((uint64_t)a - (uint64_t)b); }

INLINE int64_t mul_of_int(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }

INLINE int64_t add_scaled_of_int(int64_t a, int64_t b, int64_t alpha) {
    return add_of_int(a, mul_of_int(alpha, b));
}

INLINE int64_t neg_of_int(int64_t x) { return sub_of_int(0, x); }

INLINE int64_t abs_of_int(int64_t x) { return x < 0 ? neg_of_int(x) : x; }

INLINE int64_t square_of_int(int64_t x) { return mul_of_int(x, x); }

/* -1, 0 or 1, with no branch: a comparison gives 1 or 0. */
INLINE int64_t sign_of_int(int64_t x) { return (x > 0) - (x < 0); }

INLINE int64_t relu_of_int(int64_t x) { return x < 0 ? 0 : x; }

INLINE int64_t maximum_of_int(int64_t a, int64_t b) { return a > b ? a : b; }

INLINE int64_t minimum_of_int(int64_t a, int64_t b) { return a < b ? a : b; }

INLINE int64_t clamp_of_int(int64_t x, int64_t low, int64_t high) {
    return minimum_of_int(maximum_of_int(x, low), high);
}

INLINE int64_t where_of_int(bool condition, int64_t a, int64_t b) { return condition ? a : b; }

INLINE int64_t cast_of_int(int64_t x) { return x; }

/* x without its fraction. NaN or a number out of range, whose cast C leaves undefined,
   gives INT64_MIN. */
INLINE int64_t whole_of(float x) {
    if (abs_of(x) < 0x1p31f) return (int32_t)x;
    if (!(abs_of(x) < 0x1p63f)) return INT64_MIN;
    int64_t digits = (bits_of(x) & 0x7fffff) | 0x800000;
    int64_t size = digits << ((bits_of(abs_of(x)) >> 23) - 150);
    return x < 0.0f ? -size : size;
}

INLINE bool eq_of_int(int64_t a, int64_t b) { return a == b; }

INLINE bool ne_of_int(int64_t a, int64_t b) { return a != b; }

INLINE bool lt_of_int(int64_t a, int64_t b) { return a < b; }

INLINE bool le_of_int(int64_t a, int64_t b) { return a <= b; }

INLINE bool gt_of_int(int64_t a, int64_t b) { return a > b; }

INLINE bool ge_of_int(int64_t a, int64_t b) { return a >= b; }

INLINE int64_t bitwise_and_of_int(int64_t a, int64_t b) { return a & b; }

INLINE int64_t bitwise_or_of_int(int64_t a, int64_t b) { return a | b; }

INLINE int64_t bitwise_xor_of_int(int64_t a, int64_t b) { return a ^ b; }

INLINE int64_t bitwise_not_of_int(int64_t x) { return ~x; }

/* The model checks that no divisor is zero before it divides. */
KERNEL bool has_zero_T(const T *x, int n) {
    for (int i = 0; i < n; i++)
        if (x[i] == 0) return true;
    return false;
}

/* In C, the lowest number divided by -1 overflows. */
INLINE int64_t div_trunc_of_int(int64_t a, int64_t b) { return b == -1 ? neg_of_int(a) : a / b; }

INLINE int64_t fmod_of_int(int64_t a, int64_t b) { return b == -1 ? 0 : a % b; }

INLINE int64_t remainder_of_int(int64_t a, int64_t b) {
    int64_t rest = fmod_of_int(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

INLINE int64_t div_floor_of_int(int64_t a, int64_t b) {
    int64_t truncated = div_trunc_of_int(a, b);
    bool was_rounded_up = remainder_of_int(a, b) != fmod_of_int(a, b);
    return truncated - (was_rounded_up ? 1 : 0);
}
