/* What every kernel uses. library.py cuts the files of this folder at their blank lines, and
   gives a model only the definitions that it needs. So a definition has no blank line in it. */

#ifndef COMMON_C
#define COMMON_C
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A function named with _T is written out once for each element type that needs it. */
typedef float T;

/* One copy of each kernel, however many instructions call it. Left alone, Clang would
   unroll their loops, and more than double the code. */
#if defined(__clang__)
#define KERNEL static __attribute__((noinline, minsize))
#elif defined(__GNUC__)
#define KERNEL static __attribute__((noinline))
#else
#define KERNEL static
#endif

/* At -O0, Clang would give each inlined copy's variables their own room on the stack.
   -finstrument-functions would call its hooks around single instructions. */
#if defined(__GNUC__) && (defined(__OPTIMIZE__) || !defined(__clang__))
#define INLINE static inline __attribute__((always_inline, no_instrument_function))
#else
#define INLINE static inline
#endif

#define INFINITE (1.0f / 0.0f)

#define NOT_A_NUMBER (0.0f / 0.0f)

INLINE uint32_t bits_of(float x) {
    union { float number; uint32_t bits; } both = {.number = x};
    return both.bits;
}

INLINE float from_bits(uint32_t bits) {
    union { float number; uint32_t bits; } both = {.bits = bits};
    return both.number;
}

/* The tests for NaN and infinity look at the bits, which -ffast-math leaves alone. */
INLINE bool isnan_of(float x) { return (bits_of(x) << 1) > 0xff000000u; }

INLINE bool isinf_of(float x) { return (bits_of(x) << 1) == 0xff000000u; }

INLINE bool is_finite(float x) { return (bits_of(x) << 1) < 0xff000000u; }

INLINE float abs_of(float x) { return from_bits(bits_of(x) & 0x7fffffffu); }

/* The magnitude of `size`, with the sign of x. */
INLINE float with_sign_of(float x, float size) {
    return from_bits((bits_of(x) & 0x80000000u) | bits_of(abs_of(size)));
}

/* Whether |x| < limit, which is false for NaN. Comparing bits is quicker than comparing floats. */
INLINE bool within(float x, float limit) { return (bits_of(x) << 1) < (bits_of(limit) << 1); }

INLINE float mul_add(float a, float b, float c) { return a * b + c; }

#endif
