/* A vector times constant float weights: nearly all the work of most models. */
#include "tuning.c"

/* TWO_SUMS to SIXTEEN_SUMS multiply the next weights by the register x, and add the
   products to the sums in the registers a, b and so on. */
#define TWO_SUMS(x, a, b) \
    "vldmia %[w]!, {s1-s2}\n" \
    "vmul.f32 s1, s1, " x "\n vmul.f32 s2, s2, " x "\n" \
    "vadd.f32 " #a ", " #a ", s1\n vadd.f32 " #b ", " #b ", s2\n"

#define ADD_FOUR(a, b, c, d, e, f, g, h) \
    "vadd.f32 " #a ", " #a ", " #e "\n vadd.f32 " #b ", " #b ", " #f "\n" \
    "vadd.f32 " #c ", " #c ", " #g "\n vadd.f32 " #d ", " #d ", " #h "\n"

/* Loads the next weights into a range of registers, which then follow one by one, and
   multiplies each by x. */
#define LOAD_TIMES(x, range, ...) \
    "vldmia %[w]!, {" range "}\n" \
    ".irp s, " #__VA_ARGS__ "\n vmul.f32 \\s, \\s, " x "\n .endr\n"

#define FOUR_SUMS(x, a, b, c, d) \
    LOAD_TIMES(x, "s1-s4", s1, s2, s3, s4) ADD_FOUR(a, b, c, d, s1, s2, s3, s4)

#define EIGHT_SUMS(x, a, b, c, d, e, f, g, h) \
    LOAD_TIMES(x, "s2-s9", s2, s3, s4, s5, s6, s7, s8, s9) \
    ADD_FOUR(a, b, c, d, s2, s3, s4, s5) ADD_FOUR(e, f, g, h, s6, s7, s8, s9)

#define SIXTEEN_SUMS(x) \
    EIGHT_SUMS(x, s10, s11, s12, s13, s14, s15, s16, s17) \
    EIGHT_SUMS(x, s18, s19, s20, s21, s22, s23, s24, s25)

/* ONE_BY_ONE, PAIR_BY_PAIR and FOUR_BY_FOUR loop over `left` inputs, from `input` on. Each
   parameter is assembly that adds the inputs in those registers to the sums. */
#define ONE_BY_ONE(add_s0) \
    ".p2align 2\n" \
    "4: vldmia %[input]!, {s0}\n" add_s0 "subs %[left], #1\n bne 4b\n"

/* A round takes two pairs of inputs. The first round is entered part of the way through, at
   label 21, 22 or 23 for one, two or three inputs, so as to leave whole rounds. */
#define PAIR_BY_PAIR(add_s0, add_s1) \
    "tst %[left], #3\n beq 24f\n tst %[left], #1\n beq 22f\n" \
    "vldmia %[input]!, {s1}\n tst %[left], #2\n beq 21f\n b 23f\n .p2align 2\n" \
    "24: vldmia %[input]!, {s0-s1}\n" add_s0 "23:" add_s1 \
    "22: vldmia %[input]!, {s0-s1}\n" add_s0 "21:" add_s1 \
    "subs %[left], #4\n bgt 24b\n"

#define FOUR_BY_FOUR(add_s0_to_s3, add_s0) \
    "subs %[left], #4\n blt 3f\n .p2align 2\n" \
    "2: vldmia %[input]!, {s0-s3}\n" add_s0_to_s3 "subs %[left], #4\n bge 2b\n" \
    "3: adds %[left], #4\n beq 5f\n" ONE_BY_ONE(add_s0) "5:\n"

/* The float registers that any function may change. */
#define S0_TO_S15 \
    "s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7", \
    "s8", "s9", "s10", "s11", "s12", "s13", "s14", "s15"

/* y = start + w [x; h], for `blocks` blocks of `rows` outputs, whose sums stay in registers.
   A block has, for each input in turn, the weights of its outputs. `start` may be NULL, or y,
   and h may be empty. After the `loop` come the float registers that it changes. */
#if TUNED
#define PRODUCT(name, rows, sums, loop, ...) \
ASSEMBLY void name(float *y, const float *start, const float *w, int blocks, \
                   const float *x, int x_size, const float *h, int h_size) { \
    const float *input; \
    int left, later; \
    __asm__ volatile( \
        /* A block's sums start as zeros, which pass through y, or else as `start`. */ \
        "0: cbnz %[start], 6f\n" \
        "movs %[left], #" #rows "\n mov %[input], %[y]\n" \
        "1: str %[start], [%[input]], #4\n subs %[left], #1\n bne 1b\n" \
        "vldmia %[y], {" sums "}\n b 7f\n .p2align 2\n" \
        "6: vldmia %[start]!, {" sums "}\n" \
        "7: ldr %[input], %[x]\n ldr %[left], %[x_size]\n ldr %[later], %[h_size]\n" \
        /* The loop runs over x, and then again over h. */ \
        "8:" loop "cbz %[later], 9f\n" \
        "mov %[left], %[later]\n movs %[later], #0\n ldr %[input], %[h]\n b 8b\n .p2align 2\n" \
        "9: vstmia %[y]!, {" sums "}\n subs %[blocks], #1\n bne 0b\n" \
        : [y] "+r"(y), [start] "+l"(start), [w] "+r"(w), [blocks] "+r"(blocks), \
          [input] "=&r"(input), [left] "=&l"(left), [later] "=&l"(later) \
        : [x] "m"(x), [x_size] "m"(x_size), [h] "m"(h), [h_size] "m"(h_size) \
        : __VA_ARGS__, "cc", "memory"); \
}
#else
#define PRODUCT(name, rows, sums, loop, ...) \
KERNEL void name(float *y, const float *start, const float *w, int blocks, \
                 const float *x, int x_size, const float *h, int h_size) { \
    for (int first = 0; first < blocks * rows; first += rows) { \
        float sum[rows]; \
        for (int i = 0; i < rows; i++) sum[i] = start ? start[first + i] : 0.0f; \
        for (int k = 0; k < x_size + h_size; k++, w += rows) { \
            float input = k < x_size ? x[k] : h[k - x_size]; \
            for (int i = 0; i < rows; i++) sum[i] += w[i] * input; \
        } \
        for (int i = 0; i < rows; i++) y[first + i] = sum[i]; \
    } \
}
#endif

PRODUCT(op_product16, 16, "s10-s25", PAIR_BY_PAIR(SIXTEEN_SUMS("s0"), SIXTEEN_SUMS("s1")),
        S0_TO_S15, "s16", "s17", "s18", "s19", "s20", "s21", "s22", "s23", "s24", "s25")

PRODUCT(op_product12, 12, "s5-s16",
        ONE_BY_ONE(FOUR_SUMS("s0", s5, s6, s7, s8) FOUR_SUMS("s0", s9, s10, s11, s12)
                   FOUR_SUMS("s0", s13, s14, s15, s16)),
        S0_TO_S15, "s16")

PRODUCT(op_product8, 8, "s10-s17",
        ONE_BY_ONE(EIGHT_SUMS("s0", s10, s11, s12, s13, s14, s15, s16, s17)),
        S0_TO_S15, "s16", "s17")

PRODUCT(op_product4, 4, "s5-s8", ONE_BY_ONE(FOUR_SUMS("s0", s5, s6, s7, s8)), S0_TO_S15)

PRODUCT(op_product2, 2, "s5-s6", ONE_BY_ONE(TWO_SUMS("s0", s5, s6)), S0_TO_S15)

PRODUCT(op_product1, 1, "s8",
        FOUR_BY_FOUR("vldmia %[w]!, {s4-s7}\n"
                     "vmul.f32 s0, s4, s0\n vmul.f32 s1, s5, s1\n vadd.f32 s8, s8, s0\n"
                     "vmul.f32 s2, s6, s2\n vadd.f32 s8, s8, s1\n"
                     "vmul.f32 s3, s7, s3\n vadd.f32 s8, s8, s2\n vadd.f32 s8, s8, s3\n",
                     "vldmia %[w]!, {s1}\n vmla.f32 s8, s1, s0\n"),
        S0_TO_S15)
