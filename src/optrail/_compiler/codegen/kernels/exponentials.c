/* exp, log and their relatives. Firmware need not have a maths library. */
#include "common.c"

/* e^x is 2^power * (even + odd) / (even - odd), to float precision. */
struct exp_parts { int power; float even, odd; };

/* For |x| < 170. It takes out the nearest power of two, and what is left is small
   enough for a Pade approximation of degree three. */
INLINE struct exp_parts split_exp(float x) {
    int raised = (int)mul_add(x, 1.44269504f, 255.5f); /* Positive, so the cast rounds down. */
    float power = (float)raised - 255.0f;
    /* x - power * log(2), with log(2) in two parts so that the larger product is exact. */
    float rest = mul_add(power, 2.12194440e-4f, mul_add(power, -0.693359375f, x));
    float square = rest * rest;
    struct exp_parts parts = {
        raised - 255, mul_add(square, 0.1f, 1.0f), rest * mul_add(square, 1.0f / 120, 0.5f)};
    return parts;
}

INLINE float two_to(int power) { return from_bits((uint32_t)(power + 127) << 23); }

static float exp_of(float x) {
    if (!within(x, 105.0f)) return x < 0.0f ? 0.0f : x * INFINITE; /* NaN stays NaN. */
    struct exp_parts e = split_exp(x);
    /* In two halves, since the whole power may lie outside a float's range. */
    float half = (e.even + e.odd) / (e.even - e.odd) * two_to(e.power / 2);
    return half * two_to(e.power - e.power / 2);
}

static float expm1_of(float x) {
    if (!within(x, 20.0f)) return exp_of(x) - 1.0f;
    struct exp_parts e = split_exp(x);
    float scale = two_to(e.power);
    return ((scale - 1.0f) * e.even + (scale + 1.0f) * e.odd) / (e.even - e.odd);
}

/* e^x / (e^x + 1), with one division. */
INLINE float sigmoid_of(float x) {
    if (!within(x, 87.0f)) /* Saturated, or NaN. */
        return x > 0.0f ? 1.0f : (x < 0.0f ? 0.0f : x);
    struct exp_parts e = split_exp(x);
    float top = two_to(e.power) * (e.even + e.odd);
    return top / (top + (e.even - e.odd));
}

/* (e^2x - 1) / (e^2x + 1), arranged so that nothing cancels near zero. */
INLINE float tanh_of(float x) {
    if (!within(x, 9.0f)) /* Saturated, or NaN. */
        return x > 0.0f ? 1.0f : (x < 0.0f ? -1.0f : x);
    struct exp_parts e = split_exp(x + x);
    float less = two_to(e.power) - 1.0f, more = two_to(e.power) + 1.0f;
    return mul_add(less, e.even, more * e.odd) / mul_add(more, e.even, less * e.odd);
}

/* From the root of e^|x|, since that itself overflows sooner than the result. */
static float cosh_of(float x) {
    float root = exp_of(0.5f * abs_of(x));
    return 0.5f * root * root + 0.5f / root / root;
}

static float sinh_of(float x) {
    if (abs_of(x) > 10.0f) return with_sign_of(x, cosh_of(x));
    return 0.5f * (expm1_of(x) - expm1_of(-x));
}

/* The logarithm is *power * log(2) plus the result. */
static float split_log(float x, float *power) {
    *power = 0.0f;
    if (!(x > 0.0f)) return x == 0.0f ? -INFINITE : NOT_A_NUMBER;
    if (isinf_of(x)) return x;
    if (x < 1e-30f) { /* It may be denormal, and then has no exponent to read. */
        x *= 16777216.0f;
        *power = -24.0f;
    }
    /* Take out the power of two that leaves a number between 0.707 and 1.414. */
    int exponent = (int)((bits_of(x) + 0x004afb0du) >> 23) - 127;
    float near_one = from_bits(bits_of(x) - ((uint32_t)exponent << 23));
    float s = (near_one - 1.0f) / (near_one + 1.0f), z = s * s;
    *power += (float)exponent;
    return 2.0f * s + s * z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9))));
}

static float log_of(float x) {
    float power, rest = split_log(x, &power);
    return power * 0.693359375f + (rest - power * 2.12194440e-4f);
}

static float log2_of(float x) {
    float power, rest = split_log(x, &power);
    return power + rest * 1.44269504f;
}

static float log10_of(float x) { return log_of(x) * 0.434294482f; }

static float log1p_of(float x) {
    float sum = 1.0f + x;
    if (sum == 1.0f || x == INFINITE) return x;
    return log_of(sum) * (x / (sum - 1.0f)); /* The ratio undoes the sum's rounding. */
}

/* A first guess, and three steps of Newton's method. */
static float sqrt_of(float x) {
    if (!(x > 0.0f) || isinf_of(x)) return x < 0.0f ? NOT_A_NUMBER : x;
    float scale = 1.0f;
    if (x < 1e-30f) { /* It may be denormal, and then has no exponent to halve. */
        x *= 16777216.0f;
        scale = 1.0f / 4096;
    }
    float root = from_bits((bits_of(x) >> 1) + 0x1fbb4f2eu); /* Half the exponent. */
    root = 0.5f * (root + x / root);
    root = 0.5f * (root + x / root);
    return scale * 0.5f * (root + x / root);
}

INLINE float rsqrt_of(float x) { return 1.0f / sqrt_of(x); }

static float pow_of(float x, float y) {
    float size = abs_of(x), result = 1.0f;
    bool small = abs_of(y) < 16777216.0f; /* Any larger float is whole and even. */
    bool whole = !small || (float)(int)y == y;
    bool odd = small && whole && (int)y % 2 != 0;
    if (whole && abs_of(y) <= 16.0f) { /* By repeated squaring. */
        if (y < 0.0f) x = 1.0f / x;
        for (int left = (int)abs_of(y); left; left /= 2, x *= x)
            if (left % 2) result *= x;
        return result;
    }
    if (x == 1.0f || (x == -1.0f && isinf_of(y))) return 1.0f;
    if (x < 0.0f && !whole && !isinf_of(x)) return NOT_A_NUMBER;
    result = exp_of(y * log_of(size));
    return odd ? with_sign_of(x, result) : result;
}

/* Taylor's series near zero; elsewhere Abramowitz and Stegun's formula 7.1.26. */
static float erf_of(float x) {
    float z = x * x, t = 1.0f / (1.0f + 0.3275911f * abs_of(x));
    if (z < 0.25f) {
        float tail = 1.0f / 10 - z * (1.0f / 42 - z * (1.0f / 216 - z * (1.0f / 1320)));
        return 1.12837917f * x * (1.0f - z * (1.0f / 3 - z * tail));
    }
    float tail = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
    return with_sign_of(
        x, 1.0f - t * (0.254829592f + t * (-0.284496736f + t * tail)) * exp_of(-z));
}

INLINE float gelu_of(float x) { return 0.5f * x * (1.0f + erf_of(0.707106781f * x)); }

INLINE float gelu_tanh_of(float x) {
    return 0.5f * x * (1.0f + tanh_of(0.797884561f * (x + 0.044715f * x * x * x)));
}

INLINE float elu_of(float x, float alpha, float scale, float input_scale) {
    return x > 0.0f ? scale * x : alpha * scale * expm1_of(input_scale * x);
}
