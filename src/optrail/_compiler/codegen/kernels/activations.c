/* The activations that a product or a depthwise convolution applies as it stores a result.
   The assembly has no branch, and a NaN passes through. */
#include "tuning.c"

#define PLAIN 0

#define RELU 1

#define LEAKY_RELU 2

/* As signed integers, the negative floats down to -inf are those that stay negative when
   this is added. */
#define MANTISSA_BITS 0x7fffff

INLINE void store_relu(float *y, float x) {
#if TUNED
    int32_t bits, sign;
    __asm__ volatile("vmov %[bits], %[x]\n qadd %[sign], %[bits], %[mantissa]\n"
                     "bic %[bits], %[bits], %[sign], asr #31\n str %[bits], %[y]"
                     : [bits] "=&r"(bits), [sign] "=&r"(sign), [y] "=m"(*y)
                     : [x] "t"(x), [mantissa] "r"(MANTISSA_BITS) : "cc");
#else
    *y = bits_of(x) >> 31 && !isnan_of(x) ? 0.0f : x;
#endif
}

INLINE float leaked(float x, float slope) {
#if TUNED
    __asm__ volatile("vcmp.f32 %[x], #0\n vmrs APSR_nzcv, fpscr\n"
                     "it mi\n vmulmi.f32 %[x], %[x], %[slope]"
                     : [x] "+t"(x) : [slope] "t"(slope) : "cc");
    return x;
#else
    return x < 0.0f ? times(x, slope) : x;
#endif
}

/* Adds to a pointer at this very place. Left alone, the compiler would work out addresses
   ahead and keep them on the stack, or put the additions between loads that could overlap. */
#if TUNED
#define MOVE(pointer, n) { pointer += n; __asm__ volatile("" : "+r"(pointer)); }
#else
#define MOVE(pointer, n) { pointer += n; }
#endif

INLINE void store_activated(float *y, float x, int activation, float slope) {
    if (activation == RELU) store_relu(y, x);
    else *y = activation == LEAKY_RELU ? leaked(x, slope) : x;
}
