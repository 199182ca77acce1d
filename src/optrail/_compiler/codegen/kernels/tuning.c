/* What the tuned kernels are built from. Each piece of assembly has a twin in plain C. */
#ifndef TUNING_C
#define TUNING_C
#include "common.c"

/* A Cortex-M4, M7 or M33 with its FPU, under GCC or Clang, gets the assembly.
   Define OPTRAIL_PLAIN_C to build the twins there too. */
#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FP) && \
    defined(__ARM_FEATURE_DSP) && !defined(__ARM_BIG_ENDIAN) && \
    !defined(__ARM_FEATURE_BTI_DEFAULT) && !defined(OPTRAIL_PLAIN_C)
#define TUNED 1
#else
#define TUNED 0
#endif

/* A function whose body is one piece of assembly, which declares all that it reads and
   changes. It is not `naked`: GCC writes canaries and counters over such a function's
   arguments, and before version 8 assumes that it changes no register. A clone for constant
   arguments would only have to store them again. */
#if defined(__clang__)
#define ASSEMBLY static __attribute__((noinline, aligned(4)))
#else
#define ASSEMBLY static __attribute__((noinline, noclone, aligned(4)))
#endif

/* Defines one float operation, which the compiler may not fuse with another, reorder or
   simplify. The M4 takes three cycles for a fused multiply-add, and two for the pair. */
#if TUNED
#define FLOAT_STEP(name, mnemonic, sign) INLINE float name(float a, float b) { \
    float result; \
    __asm__ volatile(mnemonic ".f32 %0, %1, %2" : "=t"(result) : "t"(a), "t"(b)); \
    return result; \
}
#else
#define FLOAT_STEP(name, mnemonic, sign) INLINE float name(float a, float b) { \
    volatile float left = a, right = b; \
    volatile float result = left sign right; \
    return result; \
}
#endif

FLOAT_STEP(times, "vmul", *)

FLOAT_STEP(plus, "vadd", +)

FLOAT_STEP(minus, "vsub", -)

/* A load that stays where it is written. After `start_loads`, loads that are side by side
   take one cycle each, not two, if they all read the flash or all read the RAM. */
INLINE float loaded(const float *x) { return *(const volatile float *)x; }

/* Starts the next opcode on a word, as a load must if it is to overlap the one before it. */
INLINE void start_loads(void) {
#if TUNED
    __asm__ volatile(".p2align 2");
#endif
}

/* x + 4, computed at this very place: in the cycle that a float result is waited for. The
   opcode is a wide one, so that those after it still start on words. */
INLINE const float *four_further(const float *x) {
#if TUNED
    __asm__ volatile("add.w %0, %0, #16" : "+r"(x));
    return x;
#else
    return x + 4;
#endif
}

/* The nearest whole number. Beyond four million, it is only some large number of that sign. */
INLINE int32_t nearest(float x) {
#if TUNED
    int32_t n;
    __asm__ volatile("vcvtr.s32.f32 %0, %1" : "=t"(n) : "t"(x));
    return n;
#else
    if (!within(x, 4194304.0f)) return bits_of(x) >> 31 ? -4194304 : 4194304;
    /* A float near 1.5 * 2^23 has no fraction, so the addition rounds x. */
    return (int32_t)bits_of(plus(x, 12582912.0f)) - (int32_t)bits_of(12582912.0f);
#endif
}

INLINE float as_float(int32_t n) {
#if TUNED
    float x;
    __asm__ volatile("vcvt.f32.s32 %0, %1" : "=t"(x) : "t"(n));
    return x;
#else
    return (float)n;
#endif
}

/* The larger of two floats, or NaN if either is NaN. The assembly has no branch, so its
   time does not depend on which is larger. */
INLINE float larger(float a, float b) {
#if TUNED
    __asm__("vcmp.f32 %[b], %[a]\n vmrs APSR_nzcv, fpscr\n"
            "it gt\n vmovgt.f32 %[a], %[b]\n"
            "it vs\n vaddvs.f32 %[a], %[a], %[b]"
            : [a] "+t"(a) : [b] "t"(b) : "cc");
    return a;
#else
    if (isnan_of(a) || isnan_of(b)) return plus(a, b);
    return b > a ? b : a;
#endif
}

/* n, or the nearer of the two bounds if n lies outside them. */
INLINE int32_t limited(int32_t n, int32_t lowest, int32_t highest) {
    if (n < lowest) return lowest;
    return n > highest ? highest : n;
}

/* Runs a statement for each k below `lanes`, which is at most four. A float result is
   ready a cycle late, and meanwhile the next lane does its work. */
#define EACH_LANE(statement) { \
    { enum { k = 0 }; statement; } \
    if (lanes > 1) { enum { k = 1 }; statement; } \
    if (lanes > 2) { enum { k = 2 }; statement; } \
    if (lanes > 3) { enum { k = 3 }; statement; } \
}

#ifdef __GNUC__
#define RARELY(condition) __builtin_expect(condition, 0)
#else
#define RARELY(condition) (condition)
#endif

#endif
