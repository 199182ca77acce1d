/* Trigonometry. */
#include "exponentials.c"

/* The sine of an angle that is not negative, plus some quarter turns. The angle is
   multiplied by 2/pi in integers, so that a huge one loses no precision. */
static float turned_sine(float angle, uint32_t quarters) {
    static const uint32_t two_over_pi[] = {
        0, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u};
    if (!(angle < INFINITE)) return NOT_A_NUMBER;
    if (angle > 0.785398f) {
        /* The first bits of 2/pi only give whole turns. The window has the next 96. */
        uint32_t skipped = (bits_of(angle) >> 23) - 120;
        uint32_t shift = 32 - skipped % 32;
        uint64_t digits = (bits_of(angle) & 0x7fffffu) | 0x800000u;
        uint64_t window[3];
        for (int i = 0; i < 3; i++) {
            const uint32_t *word = two_over_pi + skipped / 32 + i;
            uint32_t next = word < two_over_pi + 6 ? word[1] : 0;
            window[i] = (uint32_t)(((uint64_t)word[0] << 32 | next) >> shift);
        }
        /* Two bits count quarter turns, and 62 hold the fraction of one. */
        uint64_t turns =
            (digits * window[0] << 32) + digits * window[1] + (digits * window[2] >> 32);
        /* Go to the nearest quarter turn, which leaves at most 45 degrees either way. */
        uint32_t half_bit = (turns >> 61) & 1;
        bool past_half = half_bit != 0;
        uint64_t rest = past_half ? 0 - (turns << 2) : turns << 2;
        quarters += (uint32_t)(turns >> 62) + half_bit;
        angle = (float)(uint32_t)(rest >> 32) + (float)(uint32_t)rest * 0x1p-32f;
        angle *= (past_half ? -1.57079633f : 1.57079633f) * 0x1p-32f;
    }
    /* Taylor's series: of the cosine after an odd number of quarter turns, or of the sine. */
    float z = angle * angle, result;
    if (quarters & 1)
        result = 1.0f - z * (0.5f - z * (1.0f / 24 - z * (1.0f / 720 - z * (1.0f / 40320))));
    else
        result = angle - angle * z *
            (1.0f / 6 - z * (1.0f / 120 - z * (1.0f / 5040 - z * (1.0f / 362880))));
    return quarters & 2 ? -result : result;
}

INLINE float sin_of(float x) { return turned_sine(abs_of(x), x < 0.0f ? 2 : 0); }

INLINE float cos_of(float x) { return turned_sine(abs_of(x), 1); }

INLINE float tan_of(float x) { return sin_of(x) / cos_of(x); }

/* Taylor's series, about the nearest of 0, 45 and 90 degrees. */
static float atan_of(float x) {
    float t = abs_of(x), base = 0.0f, sum = 0.0f;
    if (t > 2.41421356f) {
        t = -1.0f / t;
        base = 1.57079633f;
    } else if (t > 0.414213562f) {
        t = (t - 1.0f) / (t + 1.0f);
        base = 0.785398163f;
    }
    for (int n = 17; n > 0; n -= 2) sum = 1.0f / (float)n - t * t * sum;
    return with_sign_of(x, base + t * sum);
}

static float atan2_of(float y, float x) {
    if (isnan_of(x) || isnan_of(y)) return NOT_A_NUMBER;
    float slope;
    if (y == 0.0f) slope = 0.0f;
    else if (isinf_of(x) && isinf_of(y)) slope = 1.0f;
    else slope = abs_of(y / x);
    /* The sign bit tells that the point lies to the left, even for an x of -0. */
    return with_sign_of(y, bits_of(x) >> 31 ? 3.14159265f - atan_of(slope) : atan_of(slope));
}

INLINE float asin_of(float x) { return atan2_of(x, sqrt_of((1.0f - x) * (1.0f + x))); }

INLINE float acos_of(float x) { return atan2_of(sqrt_of((1.0f - x) * (1.0f + x)), x); }
