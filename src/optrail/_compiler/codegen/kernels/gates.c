/* A cell's sigmoid and tanh(x) = 2 sigmoid(2x) - 1, from tables. The assembly has no division
   and no branch, so it takes the same time for every argument. An argument t counts in steps
   of its table, since the compiler has scaled the weights to suit. */
#include "tuning.c"

/* gate_tables.py computes these. */
extern const float gate_cubics[128 * 4], gate_scales[128], gate_lines[512 * 2];

/* Gives n = nearest(t) in a core register. A huge t leaves a huge remainder t - n, which would
   overflow the cubic, so this replaces such a remainder by a small one. A NaN stays. */
INLINE int32_t index_for(int32_t n, float *remainder) {
#if TUNED
    int32_t index;
    __asm__ volatile("vmov %[index], %[n]\n cmn %[index], %[index]\n" /* Overflows from 2^30. */
                     "it vs\n vmovvs.f32 %[remainder], #0.5"
                     : [index] "=l"(index), [remainder] "+t"(*remainder)
                     : [n] "t"(n) : "cc");
    return index;
#else
    if (!within(*remainder, 1.0f) && !isnan_of(*remainder)) *remainder = 0.5f;
    return n;
#endif
}

/* The cubic for index 0. */
#define MIDDLE_CUBIC (gate_cubics + 4 * 64)

/* The cubic for an index, or the one at the nearer end of the table. */
INLINE const float *tanh_cubic(int32_t index) {
#if TUNED
    __asm__ volatile("ssat %[at], #7, %[at]\n add %[at], %[middle], %[at], lsl #4"
                     : [at] "+&r"(index) : [middle] "r"(MIDDLE_CUBIC));
    return (const float *)index;
#else
    return MIDDLE_CUBIC + 4 * limited(index, -64, 63);
#endif
}

/* Past the table's end the sigmoid is an exponential, so its last four cubics serve again and
   again, each time at a smaller scale. */
INLINE const float *sigmoid_cubic(int32_t index) {
#if TUNED
    const float *cubic;
    __asm__ volatile("ssat %[cubic], #7, %[index]\n bfi %[cubic], %[index], #0, #2\n"
                     "add %[cubic], %[middle], %[cubic], lsl #4"
                     : [cubic] "=&r"(cubic) : [index] "r"(index), [middle] "r"(MIDDLE_CUBIC));
    return cubic;
#else
    int32_t group = limited(index, -64, 63) & ~3, within_group = index & 3;
    return MIDDLE_CUBIC + 4 * (group + within_group);
#endif
}

INLINE const float *sigmoid_scale(int32_t index) {
#if TUNED
    const float *scale;
    __asm__ volatile("usat %[at], #7, %[index], asr #2\n add %[at], %[first], %[at], lsl #2"
                     : [at] "=&r"(scale) : [index] "r"(index), [first] "r"(gate_scales));
    return scale;
#else
    return gate_scales + limited(index / 4, 0, 127);
#endif
}

INLINE void load_bases_and_scales(float *base, float *scale, const float **cubic,
                                  const float **scale_at, int lanes, int sigmoids) {
    EACH_LANE(base[k] = loaded(cubic[k]); scale[k] = k < sigmoids ? loaded(scale_at[k]) : 1.0f)
}

/* Replaces each t by its gate, to within about 1e-6 of the gate's own size. The first
   `sigmoids` lanes become sigmoid(-t / 4), and the others tanh(-t / 8). */
INLINE void precise_gates(float *t, int lanes, int sigmoids) {
    int32_t n[4];
    float whole[4], sum[4], square[4], linear[4], base[4], scale[4];
    const float *cubic[4], *scale_at[4];
    EACH_LANE(n[k] = nearest(t[k]))
    EACH_LANE(whole[k] = as_float(n[k]))
    EACH_LANE(t[k] = minus(t[k], whole[k]))
    EACH_LANE(n[k] = index_for(n[k], t + k);
              cubic[k] = k < sigmoids ? sigmoid_cubic(n[k]) : tanh_cubic(n[k]);
              scale_at[k] = k < sigmoids ? sigmoid_scale(n[k]) : NULL)
    start_loads();
    EACH_LANE(sum[k] = loaded(cubic[k] + 3); square[k] = loaded(cubic[k] + 2);
              linear[k] = loaded(cubic[k] + 1))
    /* One run of loads is quicker than two, but three lanes have too few registers for it. */
    if (lanes < 3) load_bases_and_scales(base, scale, cubic, scale_at, lanes, sigmoids);
    EACH_LANE(sum[k] = times(sum[k], t[k]))
    EACH_LANE(sum[k] = plus(sum[k], square[k]))
    EACH_LANE(sum[k] = times(sum[k], t[k]))
    EACH_LANE(sum[k] = plus(sum[k], linear[k]))
    if (lanes >= 3) load_bases_and_scales(base, scale, cubic, scale_at, lanes, sigmoids);
    /* A cubic gives tanh + 1. Taking the 1 off its base keeps the digits of a small tanh. */
    EACH_LANE(if (k >= sigmoids) base[k] = minus(base[k], 1.0f))
    EACH_LANE(sum[k] = times(sum[k], t[k]))
    EACH_LANE(t[k] = plus(base[k], sum[k]))
    EACH_LANE(if (k < sigmoids) t[k] = times(t[k], scale[k]))
}

/* The line for an index, or the one at the nearer end of the table. */
INLINE const float *line_at(int32_t n) {
#if TUNED
    const float *line;
    __asm__ volatile("vmov %0, %2\n ssat %0, #9, %0\n add %0, %1, %0, lsl #3"
                     : "=&r"(line) : "r"(gate_lines + 2 * 256), "t"(n));
    return line;
#else
    return gate_lines + 2 * 256 + 2 * limited(n, -256, 255);
#endif
}

/* Replaces each finite t by its gate, to within 1e-4, which is as close as integer weights
   come. The first `sigmoids` lanes become sigmoid(t / 12), and the others tanh(t / 24).
   A small sigmoid is within 0.1% of its own size down to 1e-9, so slow units still move. */
INLINE void rough_gates(float *t, int lanes, int sigmoids) {
    int32_t n[4];
    float base[4], slope[4];
    const float *line[4];
    EACH_LANE(n[k] = nearest(t[k]))
    EACH_LANE(line[k] = line_at(n[k]))
    start_loads();
    EACH_LANE(slope[k] = loaded(line[k] + 1); base[k] = loaded(line[k]))
    EACH_LANE(if (k >= sigmoids) base[k] = minus(base[k], 0.5f))
    EACH_LANE(t[k] = times(slope[k], t[k]))
    EACH_LANE(t[k] = plus(base[k], t[k]))
    EACH_LANE(if (k >= sigmoids) t[k] = plus(t[k], t[k]))
}
