/* Several rows times constant weights, so that each weight that is loaded is used several
   times. The kernels sum four outputs at a time. If four does not divide `width`, the last
   block of outputs overlaps the one before it. */
#include "activations.c"
#include "integer_products.c"

/* Adds the input in the register x, times four weights, to the four sums of a row. */
#define ADD_TO_ROW(row, x, w0, w1, w2, w3) \
    "vmul.f32 s10, " #w0 ", " #x "\n vmul.f32 s11, " #w1 ", " #x "\n" \
    "vadd.f32 %[" #row "0], %[" #row "0], s10\n vadd.f32 %[" #row "1], %[" #row "1], s11\n" \
    "vmul.f32 s10, " #w2 ", " #x "\n vmul.f32 s11, " #w3 ", " #x "\n" \
    "vadd.f32 %[" #row "2], %[" #row "2], s10\n vadd.f32 %[" #row "3], %[" #row "3], s11\n"

/* Both take the row's next inputs, whose weights are in s0 to s3 and s4 to s7. */
#define ADD_ONE_INPUT(row) "vldmia %[" #row "]!, {s8}\n" ADD_TO_ROW(row, s8, s0, s1, s2, s3)

#define ADD_TWO_INPUTS(row) \
    "vldmia %[" #row "]!, {s8-s9}\n" \
    ADD_TO_ROW(row, s8, s0, s1, s2, s3) ADD_TO_ROW(row, s9, s4, s5, s6, s7)

#define EACH_TILE_ROW(assembly) assembly(a) assembly(b) assembly(c) assembly(d)

#define START_ROW(row) \
    "vmov.f32 %[" #row "0], s0\n vmov.f32 %[" #row "1], s1\n" \
    "vmov.f32 %[" #row "2], s2\n vmov.f32 %[" #row "3], s3\n"

#define ROW_OPERANDS(row, n) \
    [row##0] "=t"(sums[n][0]), [row##1] "=t"(sums[n][1]), \
    [row##2] "=t"(sums[n][2]), [row##3] "=t"(sums[n][3])

/* sums = start + x w, for four rows of x and four outputs. w has their weights for each
   input in turn. There are at least two inputs. */
INLINE void sum_tile(float sums[4][4], const float *start, const float *x, int x_step,
                     const float *w, int depth) {
#if TUNED
    const float *a = x, *b = a + x_step, *c = b + x_step, *d = c + x_step;
    __asm__ volatile(
        "vldmia %[start], {s0-s3}\n" EACH_TILE_ROW(START_ROW)
        /* An odd input goes first. */
        "lsrs %[left], %[left], #1\n bcc 0f\n"
        "vldmia %[w]!, {s0-s3}\n" EACH_TILE_ROW(ADD_ONE_INPUT)
        ".p2align 2\n 0: vldmia %[w]!, {s0-s7}\n" EACH_TILE_ROW(ADD_TWO_INPUTS)
        "subs %[left], #1\n bne 0b\n"
        : ROW_OPERANDS(a, 0), ROW_OPERANDS(b, 1), ROW_OPERANDS(c, 2), ROW_OPERANDS(d, 3),
          [a] "+r"(a), [b] "+r"(b), [c] "+r"(c), [d] "+r"(d), [w] "+r"(w), [left] "+r"(depth)
        : [start] "r"(start)
        : "s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11",
          "cc", "memory");
#else
    for (int row = 0; row < 4; row++)
        for (int i = 0; i < 4; i++) {
            sums[row][i] = start[i];
            for (int k = 0; k < depth; k++) sums[row][i] += w[4 * k + i] * x[row * x_step + k];
        }
#endif
}

/* Stores a row of sums at `at`, and moves that to the next row. */
#define STORE_ROW(row, activation) { \
    enum { lanes = 4 }; \
    float *to = at; \
    EACH_LANE(store_activated(to, sums[row][k], activation, slope); MOVE(to, output_step)) \
    MOVE(at, row_step) \
}

#define STORE_TILE(activation) { \
    STORE_ROW(0, activation) STORE_ROW(1, activation) \
    STORE_ROW(2, activation) STORE_ROW(3, activation) \
}

/* y = activation(bias + x w), for four rows of x. The bias may be NULL. */
ASSEMBLY void op_tile(float *y, int row_step, int output_step, int width, const float *x,
                      int x_step, int depth, const float *w, const float *bias,
                      int activation, float slope) {
    static const float no_bias[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    for (int next = 0; next < width; next += 4, w += 4 * depth) {
        int first = next + 4 <= width ? next : width - 4;
        float sums[4][4];
        sum_tile(sums, bias ? bias + first : no_bias, x, x_step, w, depth);
        float *at = y + first * output_step;
        if (activation == RELU) STORE_TILE(RELU)
        else if (activation == LEAKY_RELU) STORE_TILE(LEAKY_RELU)
        else STORE_TILE(PLAIN)
    }
}

/* u and v = the next elements of the rows a and b, times their gains. */
#define LOAD_BOTH_ROWS { \
    float gains_here[4]; \
    if (lanes > 1) start_loads(); \
    EACH_LANE(u[k] = loaded(at + k)) \
    EACH_LANE(v[k] = loaded(b + k)) \
    EACH_LANE(gains_here[k] = loaded(gain + k)) \
    EACH_LANE(u[k] = times(u[k], gains_here[k]); v[k] = times(v[k], gains_here[k])) \
    b += lanes; \
}

/* op_quantize for two rows, whose pairs of levels take turns in q. */
KERNEL void op_quantize_two(float *q, float *units, const float *gains, const float *x,
                            int x_step, int depth) {
    const float *gain = gains + 1, *b = x + x_step;
    float u[4], v[4], u_squares = 1e-30f, v_squares = 1e-30f;
    IN_FOURS(x, depth, {
        LOAD_BOTH_ROWS
        EACH_LANE(u[k] = times(u[k], u[k]); v[k] = times(v[k], v[k]))
        EACH_LANE(u_squares = plus(u_squares, u[k]); v_squares = plus(v_squares, v[k]))
    })
    float u_length = rough_root(u_squares), v_length = rough_root(v_squares);
    float u_factor = gains[0] / u_length, v_factor = gains[0] / v_length;
    unsigned char *next = (unsigned char *)q;
    int32_t u_level[4], v_level[4], done = 0;
    gain = gains + 1, b = x + x_step;
    IN_FOURS(x, depth, {
        LOAD_BOTH_ROWS
        EACH_LANE(u[k] = times(u[k], u_factor); v[k] = times(v[k], v_factor))
        EACH_LANE(u_level[k] = nearest(u[k]); v_level[k] = nearest(v[k]))
        EACH_LANE(store_level(next + k / 2 * 8 + k % 2 * 2, u_level[k]);
                  store_level(next + k / 2 * 8 + k % 2 * 2 + 4, v_level[k]))
        /* Singly, it goes to the other half of a word, and then past the other row's word. */
        next += lanes > 1 ? 16 : done++ % 2 ? 6 : 2;
    })
    units[0] = u_length, units[1] = v_length;
}

/* In the integer tiles r0 points at the weights and r1 at the inputs. r2 and r3 hold two
   inputs of each row, and r4 to r7 and r8 to r11 are the two rows' sums. */
#define TO_BOTH_ROWS(w, first, second) \
    "smlad " #first ", " #w ", r2, " #first "\n smlad " #second ", " #w ", r3, " #second "\n"

#define INT16_TILE_STEP \
    "ldmia.w r1!, {r2, r3}\n" \
    "ldmia.w r0!, {r12, lr}\n" TO_BOTH_ROWS(r12, r4, r8) TO_BOTH_ROWS(lr, r5, r9) \
    "ldmia.w r0!, {r12, lr}\n" TO_BOTH_ROWS(r12, r6, r10) TO_BOTH_ROWS(lr, r7, r11)

/* Each half of a word is one output's weight, and its low byte is another's. */
#define INT8_TILE_STEP \
    "ldmia.w r1!, {r2, r3}\n ldmia.w r0!, {r12, lr}\n" \
    TO_BOTH_ROWS(r12, r5, r9) TO_BOTH_ROWS(lr, r7, r11) \
    "sxtb16 r12, r12\n sxtb16 lr, lr\n" TO_BOTH_ROWS(r12, r4, r8) TO_BOTH_ROWS(lr, r6, r10)

/* The steps in one round of the loop. With many more, the code of a block would outgrow the
   flash's cache of 1 KB, and be fetched again for every block. */
#define ROUND_STEPS 11

/* What the assembly of an integer tile has no registers for. */
struct tile_job {
    float *first_row, *second_row;
    int output_bytes, outputs_left, activation;
    const float *levels, *levels_end;
    int skipped_steps;
    float first_unit, second_unit, slope;
};

/* y = activation(bias + unit * scale * (w levels)), for two interleaved rows of `steps` words
   each. The weights are laid out as for op_product_int16 and op_product_int8. The assembly
   jumps into the loop's first round, so as to leave whole rounds. */
#if TUNED
#define INTEGER_TILE(name, bits, step, step_bytes) \
ASSEMBLY void name##_job(const int32_t *w, struct tile_job *job) { \
    register const int32_t *r0 __asm__("r0") = w; \
    register struct tile_job *r1 __asm__("r1") = job; \
    __asm__ volatile( \
        /* It needs every register, so it saves those that outlive a call. On top of the \
           stack go the end of the inputs, the way into the first round, and the job. */ \
        "push {r4-r11, lr}\n mov r4, r1\n ldrd r2, r5, [r4, #24]\n" \
        "adr r3, 0f\n movs r6, #" #step_bytes "\n mla r3, r5, r6, r3\n orr r3, #1\n" \
        "push {r2, r3, r4}\n mov lr, r4\n b 4f\n" \
        ".p2align 2\n 0:\n .rept %c[round]\n" step ".endr\n ldr r2, [sp]\n cmp r1, r2\n bne 0b\n" \
        /* Each sum becomes a float, and gets its scale, its row's unit and its bias. */ \
        "vmov s0, s1, r4, r5\n vmov s2, s3, r6, r7\n" \
        "vmov s4, s5, r8, r9\n vmov s6, s7, r10, r11\n" \
        "ldr lr, [sp, #8]\n vldmia r0!, {s8-s15}\n" \
        ".irp s, s0, s1, s2, s3, s4, s5, s6, s7\n vcvt.f32.s32 \\s, \\s\n .endr\n" \
        "vmul.f32 s0, s0, s8\n vmul.f32 s1, s1, s9\n vmul.f32 s2, s2, s10\n" \
        "vmul.f32 s3, s3, s11\n vmul.f32 s4, s4, s8\n vmul.f32 s5, s5, s9\n" \
        "vmul.f32 s6, s6, s10\n vmul.f32 s7, s7, s11\n" \
        ".irp s, s0, s1, s2, s3\n vmul.f32 \\s, \\s, %[first_unit]\n .endr\n" \
        ".irp s, s4, s5, s6, s7\n vmul.f32 \\s, \\s, %[second_unit]\n .endr\n" \
        "vadd.f32 s0, s0, s12\n vadd.f32 s1, s1, s13\n vadd.f32 s2, s2, s14\n" \
        "vadd.f32 s3, s3, s15\n vadd.f32 s4, s4, s12\n vadd.f32 s5, s5, s13\n" \
        "vadd.f32 s6, s6, s14\n vadd.f32 s7, s7, s15\n" \
        /* The activation. ReLU may go by the sign bit: a NaN is a unit's, which has none. */ \
        "ldr r1, [lr, #16]\n cmp r1, #%c[leaky]\n bne 1f\n" \
        ".irp s, s0, s1, s2, s3, s4, s5, s6, s7\n vcmp.f32 \\s, #0\n vmrs APSR_nzcv, fpscr\n" \
        "it mi\n vmulmi.f32 \\s, \\s, %[slope]\n .endr\n" \
        "1: vmov r4, r5, s0, s1\n vmov r6, r7, s2, s3\n" \
        "vmov r8, r9, s4, s5\n vmov r10, r11, s6, s7\n" \
        "cmp r1, #%c[relu]\n bne 2f\n" \
        ".irp r, r4, r5, r6, r7, r8, r9, r10, r11\n bic \\r, \\r, \\r, asr #31\n .endr\n" \
        /* r1 and r2 are where the rows go, r3 their step, and r12 the outputs left. */ \
        "2: ldm lr, {r1, r2, r3, r12}\n" \
        "str r4, [r1]\n add r1, r3\n str r8, [r2]\n add r2, r3\n" \
        "str r5, [r1]\n add r1, r3\n str r9, [r2]\n add r2, r3\n" \
        "str r6, [r1]\n add r1, r3\n str r10, [r2]\n add r2, r3\n" \
        "str r7, [r1]\n add r1, r3\n str r11, [r2]\n add r2, r3\n" \
        "subs r12, #4\n ble 5f\n subs r4, r12, #4\n bge 3f\n" \
        /* A short last block starts earlier. */ \
        "mla r1, r4, r3, r1\n mla r2, r4, r3, r2\n" \
        "3: stm lr, {r1, r2, r3, r12}\n" \
        "4: ldr r1, [lr, #20]\n ldr r2, [sp, #4]\n" \
        /* A long multiplication by zero clears two sums in one cycle. */ \
        "movs r4, #0\n movs r5, #0\n umull r6, r7, r4, r4\n" \
        "umull r8, r9, r4, r4\n umull r10, r11, r4, r4\n bx r2\n" \
        "5: add sp, #12\n pop {r4-r11, lr}\n" \
        : "+r"(r0), "+r"(r1) \
        : [first_unit] "t"(job->first_unit), [second_unit] "t"(job->second_unit), \
          [slope] "t"(job->slope), [relu] "i"(RELU), [leaky] "i"(LEAKY_RELU), \
          [round] "i"(ROUND_STEPS) \
        : "r2", "r3", "r12", "s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", \
          "s10", "s11", "s12", "s13", "s14", "s15", "cc", "memory"); \
} \
/* A function apart, since the compiler could not reach its constants across the assembly. */ \
KERNEL void name(float *y, int row_step, int output_step, int width, const float *levels, \
                 int steps, const float *units, const int32_t *w, int activation, \
                 float slope) { \
    struct tile_job job = {y, y + row_step, 4 * output_step, width, activation, levels, \
                           levels + 2 * steps, (ROUND_STEPS - steps % ROUND_STEPS) % ROUND_STEPS, \
                           abs_of(units[0]), abs_of(units[1]), slope}; \
    name##_job(w, &job); \
}
#else
#define INTEGER_TILE(name, bits, step, step_bytes) \
KERNEL void name(float *y, int row_step, int output_step, int width, const float *levels, \
                 int steps, const float *units, const int32_t *w, int activation, \
                 float slope) { \
    int outputs_to_a_word = 16 / bits, words_to_a_step = 4 / outputs_to_a_word; \
    for (int next = 0; next < width; next += 4, w += steps * words_to_a_step + 8) { \
        int first = next + 4 <= width ? next : width - 4; \
        const int32_t *scales = w + steps * words_to_a_step, *biases = scales + 4; \
        for (int row = 0; row < 2; row++) \
            for (int i = 0; i < 4; i++) { \
                uint32_t sum = 0; \
                for (int k = 0; k < steps; k++) \
                    sum += pair_product(w[k * words_to_a_step + i / outputs_to_a_word], \
                                        i % 2 == 0 ? bits : 16, \
                                        (const unsigned char *)(levels + 2 * k + row)); \
                float scaled = times((float)(int32_t)sum, from_bits((uint32_t)scales[i])); \
                float result = plus(times(scaled, units[row]), from_bits((uint32_t)biases[i])); \
                float *at = y + row * row_step + (first + i) * output_step; \
                store_activated(at, result, activation, slope); \
            } \
    } \
}
#endif

INTEGER_TILE(op_tile_int16, 16, INT16_TILE_STEP, 44)

INTEGER_TILE(op_tile_int8, 8, INT8_TILE_STEP, 48)
