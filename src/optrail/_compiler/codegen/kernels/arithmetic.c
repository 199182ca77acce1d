/* One element of each plain elementwise operator. NaN passes through as in ATen. */
#include "common.c"

INLINE float add_of(float a, float b) { return a + b; }

INLINE float add_scaled_of(float a, float b, float alpha) { return a + alpha * b; }

INLINE float sub_of(float a, float b) { return a - b; }

INLINE float mul_of(float a, float b) { return a * b; }

INLINE float div_of(float a, float b) { return a / b; }

INLINE float neg_of(float x) { return -x; }

INLINE float square_of(float x) { return x * x; }

INLINE float reciprocal_of(float x) { return 1.0f / x; }

INLINE float sign_of(float x) {
    if (x > 0.0f) return 1.0f;
    return x < 0.0f ? -1.0f : 0.0f;
}

INLINE float relu_of(float x) { return x < 0.0f ? 0.0f : x; }

INLINE float leaky_relu_of(float x, float slope) { return x < 0.0f ? slope * x : x; }

/* Only NaN is unequal to itself. */
INLINE float maximum_of(float a, float b) { return a > b || a != a ? a : b; }

INLINE float minimum_of(float a, float b) { return a < b || a != a ? a : b; }

INLINE float clamp_of(float x, float low, float high) {
    return minimum_of(maximum_of(x, low), high);
}

INLINE float where_of(bool condition, float a, float b) { return condition ? a : b; }

INLINE float cast_of(float x) { return x; }

INLINE bool eq_of(float a, float b) { return a == b; }

INLINE bool ne_of(float a, float b) { return a != b; }

INLINE bool lt_of(float a, float b) { return a < b; }

INLINE bool le_of(float a, float b) { return a <= b; }

INLINE bool gt_of(float a, float b) { return a > b; }

INLINE bool ge_of(float a, float b) { return a >= b; }

INLINE bool logical_and_of(bool a, bool b) { return a && b; }

INLINE bool logical_or_of(bool a, bool b) { return a || b; }

INLINE bool logical_xor_of(bool a, bool b) { return a != b; }

INLINE bool logical_not_of(bool x) { return !x; }

/* From 2^23 up, every float is a whole number. */
INLINE float trunc_of(float x) {
    return abs_of(x) < 8388608.0f ? with_sign_of(x, (float)(int32_t)x) : x;
}

INLINE float floor_of(float x) { return trunc_of(x) > x ? trunc_of(x) - 1.0f : trunc_of(x); }

INLINE float ceil_of(float x) { return -floor_of(-x); }

/* A half goes to the even neighbour. */
INLINE float round_of(float x) {
    float whole = trunc_of(x), rest = abs_of(x - whole);
    bool away = rest > 0.5f || (rest == 0.5f && (int32_t)whole % 2 != 0);
    return away ? whole + with_sign_of(x, 1.0f) : whole;
}

/* Long division in base two, in which every subtraction is exact. */
static float fmod_of(float a, float b) {
    float rest = abs_of(a), divisor = abs_of(b), part = divisor;
    if (!(rest < INFINITE && divisor > 0.0f)) return NOT_A_NUMBER;
    if (rest < divisor) return a;
    while (part + part <= rest) part += part;
    for (;; part *= 0.5f) {
        if (rest >= part) rest -= part;
        if (part == divisor) return with_sign_of(a, rest);
    }
}

/* As fmod, but with the divisor's sign. */
INLINE float remainder_of(float a, float b) {
    float rest = fmod_of(a, b);
    return rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
}

INLINE float div_trunc_of(float a, float b) { return trunc_of(a / b); }

/* Not floor(a / b): the quotient may round up to a whole number. */
INLINE float div_floor_of(float a, float b) {
    if (b == 0.0f) return a / b;
    float rest = fmod_of(a, b), quotient = round_of((a - rest) / b);
    return rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? quotient - 1.0f : quotient;
}
