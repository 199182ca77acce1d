/* A vector times int16 or int8 weights. The vector is rounded to int16 at run time. */
#include "tuning.c"

/* Stores a rounded input as an int16. Only an infinite input lies outside that range.
   The place is in the arena of floats, so it is written as bytes, which may alias. */
INLINE void store_level(unsigned char *at, int32_t level) {
#if TUNED
    __asm__ volatile("ssat %[level], #16, %[level]\n strh %[level], %[at]"
                     : [at] "=m"(*(unsigned char (*)[2])at), [level] "+r"(level));
#else
    uint32_t bits = (uint32_t)limited(level, -32768, 32767);
    at[0] = (unsigned char)bits;
    at[1] = (unsigned char)(bits >> 8);
#endif
}

/* v = x times its gains, for one lane or four. x is in RAM, and the gains are in flash. */
INLINE void load_with_gains(float *v, const float *x, const float *gains, int lanes) {
    float gain[4];
    if (lanes > 1) start_loads();
    EACH_LANE(v[k] = loaded(x + k))
    EACH_LANE(gain[k] = loaded(gains + k))
    EACH_LANE(v[k] = times(v[k], gain[k]))
}

/* sum + the squares of x times its gains. */
INLINE float add_squares(float sum, const float *x, const float *gains, int lanes) {
    float v[4];
    load_with_gains(v, x, gains, lanes);
    EACH_LANE(v[k] = times(v[k], v[k]))
    if (lanes == 1) return plus(sum, v[0]);
    float first_pair = plus(v[0], v[1]), second_pair = plus(v[2], v[3]);
    return plus(plus(sum, first_pair), second_pair);
}

/* Stores x times its gains and the factor in q, as int16. */
INLINE void round_inputs(unsigned char *q, const float *x, const float *gains, float factor,
                         int lanes) {
    float v[4];
    int32_t level[4];
    load_with_gains(v, x, gains, lanes);
    EACH_LANE(v[k] = times(v[k], factor))
    EACH_LANE(level[k] = nearest(v[k]))
    EACH_LANE(store_level(q + 2 * k, level[k]))
}

/* The square root, or up to 6% more, by halving the exponent. An infinity gives 2^64,
   and a NaN gives NaN, with no branch. */
INLINE float rough_root(float x) {
    uint32_t bits = bits_of(x);
    uint32_t borrow_if_nan = (0x7f800000u - bits_of(abs_of(x))) >> 31;
    uint32_t all_ones_if_nan = 0u - borrow_if_nan;
    return from_bits(((bits >> 1) + 0x1fc00000u) | all_ones_if_nan);
}

/* Runs a statement over a vector, four elements at a time and then one. The statement
   sees their number as `lanes` and their place as `at`, and `gain` moves along with them. */
#define IN_FOURS(vector, size, statement) { \
    const float *at = vector; \
    for (int left = size >> 2; left; left--, at += 4, gain += 4) \
        { enum { lanes = 4 }; statement; } \
    for (int left = size & 3; left; left--, at++, gain++) \
        { enum { lanes = 1 }; statement; } \
}

/* Rounds [x; h] into q, which may be x, and stores the vector's length as its `unit`.
   Each input first gets its own gain, so that inputs in different units keep their digits.
   The rounded vector is no longer than gains[0], and the compiler has bounded each row of
   weights likewise, so no sum can overflow.
   A NaN makes `unit` NaN. An infinity counts as about 2^64, beside which the finite inputs
   round to 0. The outputs are then huge, with the signs of PyTorch's infinities, so a
   cell's gates saturate and its state stays finite. */
KERNEL void op_quantize(float *q, float *unit, const float *gains, const float *x, int x_size,
                        const float *h, int h_size) {
    const float *gain = gains + 1;
    float squares = 1e-30f; /* Not 0, which the factor would divide by. */
    IN_FOURS(x, x_size, squares = add_squares(squares, at, gain, lanes))
    IN_FOURS(h, h_size, squares = add_squares(squares, at, gain, lanes))
    float length = rough_root(squares);
    float factor = gains[0] / length;
    unsigned char *next = (unsigned char *)q;
    gain = gains + 1;
    IN_FOURS(x, x_size, round_inputs(next, at, gain, factor, lanes); next += 2 * lanes)
    IN_FOURS(h, h_size, round_inputs(next, at, gain, factor, lanes); next += 2 * lanes)
    *unit = length;
}

/* For a bias that could not be stored among the weights. */
KERNEL void op_add_bias(float *y, const float *sums, const float *bias, int n) {
    for (int i = 0; i < n; i++) y[i] = sums[i] + bias[i];
}

/* LDM takes one cycle a word and one more. Loads that each move their base take two each. */
#define LOAD_INPUTS "ldmia r2!, {r12, lr}\n"

#define LOAD_WEIGHTS "ldmia r1!, {r8-r11}\n"

#define MULTIPLY_PAIRS(sum, w, x) "smlad " #sum ", " #w ", " #x ", " #sum "\n"

/* The two inputs in x, for four outputs. */
#define INT16_STEP(x) \
    LOAD_WEIGHTS MULTIPLY_PAIRS(r4, r8, x) MULTIPLY_PAIRS(r5, r9, x) \
    MULTIPLY_PAIRS(r6, r10, x) MULTIPLY_PAIRS(r7, r11, x)

/* Sixteen bits hold the weights of two outputs. One is the low byte. The other is all
   sixteen, with the high byte chosen to suit, and so it needs no unpacking. */
#define MULTIPLY_BYTES(low, whole, w, x) \
    MULTIPLY_PAIRS(whole, w, x) "sxtb16 " #w ", " #w "\n" MULTIPLY_PAIRS(low, w, x)

/* The four inputs in r12 and lr, for four outputs. */
#define INT8_STEP \
    LOAD_WEIGHTS MULTIPLY_BYTES(r4, r5, r8, r12) MULTIPLY_BYTES(r6, r7, r9, r12) \
    MULTIPLY_BYTES(r4, r5, r10, lr) MULTIPLY_BYTES(r6, r7, r11, lr)

/* A round of the loop is eight times LOAD_INPUTS and the steps that use them. These two
   turn the steps in r3 into the end of the inputs, and put in r4 how many bytes of the first
   round to jump over, so as to leave whole rounds. LOAD_INPUTS has 4, and INT8_STEP 52. */
#define INT8_ENTRY \
    "negs r4, r3\n and r4, #7\n movs r5, #4 + 52\n muls r4, r5, r4\n" \
    "add r3, r2, r3, lsl #3\n"

/* INT16_STEP has 20 bytes. With an odd number of steps, the jump also passes the LOAD_INPUTS
   of the first step, whose inputs are therefore loaded here. */
#define INT16_ENTRY \
    "negs r4, r3\n and r4, #15\n adds r5, r4, #1\n lsrs r5, #1\n" \
    "movs r6, #20\n muls r4, r6, r4\n add r4, r4, r5, lsl #2\n" \
    "tst r3, #1\n add r3, r2, r3, lsl #2\n it ne\n ldrne lr, [r2], #4\n"

/* The low `bits` of a word, as a signed number. */
INLINE int32_t signed_part(uint32_t word, int bits) {
    uint32_t sign = (uint32_t)1 << (bits - 1);
    return (int32_t)(word & (sign - 1)) - (int32_t)(word & sign);
}

/* What SMLAD adds: the low `bits` of each half of w, times two rounded inputs.
   Several infinite inputs can overflow a sum. Being unsigned, it then wraps as SMLAD's does. */
INLINE uint32_t pair_product(int32_t w, int bits, const unsigned char *q) {
    uint32_t sum = 0;
    for (int half = 0; half < 2; half++, q += 2) {
        int32_t weight = signed_part((uint32_t)w >> (16 * half), bits);
        int32_t level = signed_part(q[0] | (uint32_t)q[1] << 8, 16);
        sum += (uint32_t)(weight * level);
    }
    return sum;
}

/* y = bias + unit * scale * (w q), for at least four `rows`. Each block of four has `steps`
   times four words of weights, four scales and four biases. If four does not divide `rows`,
   the last block overlaps the one before it. In the assembly, `entry` finds the way into the
   loop, and `four_inputs` multiplies what one LOAD_INPUTS brings. */
#if TUNED
#define INTEGER_PRODUCT(name, bits, entry, four_inputs) \
ASSEMBLY void name(float *y, const int32_t *w, const float *q, int steps, int rows, \
                   const float *unit) { \
    const float *last_block = y + rows - 4; \
    float unit_value = *unit; \
    register float *r0 __asm__("r0") = y; \
    register const int32_t *r1 __asm__("r1") = w; \
    register const float *r2 __asm__("r2") = q; \
    register int r3 __asm__("r3") = steps; \
    register const float *r12 __asm__("r12") = last_block; \
    register float s12 __asm__("s12") = unit_value; \
    __asm__ volatile( \
        /* It needs every register. The compiler may have reserved some, such as a frame \
           pointer, so the assembly itself saves and restores those that outlive a call. */ \
        "push {r4-r11, lr}\n" \
        /* What each block starts from, with r8 as the way into the loop. */ \
        entry "adr r8, 0f\n add r8, r4\n orr r8, #1\n" \
        "push {r2, r8, r12, lr}\n b 1f\n" \
        /* The four sums of a block. */ \
        ".p2align 2\n 0:\n .rept 8\n" LOAD_INPUTS four_inputs ".endr\n cmp r2, r3\n bne 0b\n" \
        /* Each becomes a float, and gets its scale and its bias. */ \
        "vmov s0, s1, r4, r5\n vmov s2, s3, r6, r7\n vldmia r1!, {s4-s11}\n" \
        ".irp s, s0, s1, s2, s3\n vcvt.f32.s32 \\s, \\s\n .endr\n" \
        ".irp s, s4, s5, s6, s7\n vmul.f32 \\s, \\s, s12\n .endr\n" \
        "vmul.f32 s0, s0, s4\n vmul.f32 s1, s1, s5\n vmul.f32 s2, s2, s6\n" \
        "vmul.f32 s3, s3, s7\n vadd.f32 s0, s0, s8\n vadd.f32 s1, s1, s9\n" \
        "vadd.f32 s2, s2, s10\n vadd.f32 s3, s3, s11\n vstmia r0!, {s0-s3}\n" \
        "ldm sp, {r2, r8, r12, lr}\n" \
        /* The next block, unless it would start past the last one. */ \
        "1: movs r4, #0\n movs r5, #0\n movs r6, #0\n movs r7, #0\n" \
        "cmp r0, r12\n it ls\n bxls r8\n" \
        /* The last block, if some rows are left. */ \
        "sub r10, r0, r12\n mov r0, r12\n cmp r10, #16\n it lo\n bxlo r8\n" \
        "add sp, #16\n pop {r4-r11, lr}\n" \
        : "+r"(r0), "+r"(r1), "+r"(r2), "+r"(r3), "+r"(r12) \
        : "t"(s12) \
        : "s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11", \
          "cc", "memory"); \
}
#else
#define INTEGER_PRODUCT(name, bits, entry, four_inputs) \
KERNEL void name(float *y, const int32_t *w, const float *q, int steps, int rows, \
                 const float *unit) { \
    for (int first = 0; first < rows; first += 4, w += 8) { \
        const unsigned char *x = (const unsigned char *)q; \
        float *block = y + (first + 4 < rows ? first : rows - 4); \
        uint32_t sum[4] = {0, 0, 0, 0}; \
        /* In int8, two outputs share a word: see MULTIPLY_BYTES. */ \
        int outputs_to_a_word = 16 / bits, pairs = steps * outputs_to_a_word; \
        for (int pair = 0; pair < pairs; pair++, x += 4, w += 4 / outputs_to_a_word) \
            for (int i = 0; i < 4; i++) { \
                int weight_bits = i % 2 == 0 ? bits : 16; \
                sum[i] += pair_product(w[i / outputs_to_a_word], weight_bits, x); \
            } \
        for (int i = 0; i < 4; i++) { \
            float scale = times(from_bits((uint32_t)w[i]), *unit); \
            block[i] = plus(times((float)(int32_t)sum[i], scale), from_bits((uint32_t)w[4 + i])); \
        } \
    } \
}
#endif

INTEGER_PRODUCT(op_product_int16, 16, INT16_ENTRY, INT16_STEP(r12) INT16_STEP(lr))

INTEGER_PRODUCT(op_product_int8, 8, INT8_ENTRY, INT8_STEP)
