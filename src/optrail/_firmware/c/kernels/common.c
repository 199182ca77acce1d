/* A blank line ends each definition in this folder. A model gets the ones it uses. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A function named with _T is written out once for each element type that needs it. */
typedef float T;

/* One copy of each kernel, however many instructions call it. */
#ifdef __GNUC__
#define KERNEL static __attribute__((noinline))
#else
#define KERNEL static
#endif

#define INFINITE (1.0f / 0.0f)

#define NOT_A_NUMBER (0.0f / 0.0f)

static inline uint32_t bits_of(float x) {
    union { float number; uint32_t bits; } both = {.number = x};
    return both.bits;
}

static inline float from_bits(uint32_t bits) {
    union { float number; uint32_t bits; } both = {.bits = bits};
    return both.number;
}

static inline bool isnan_of(float x) { return (bits_of(x) << 1) > 0xff000000u; }

static inline bool isinf_of(float x) { return (bits_of(x) << 1) == 0xff000000u; }

static inline float abs_of(float x) { return from_bits(bits_of(x) & 0x7fffffffu); }

static inline float with_sign_of(float x, float size) {
    return from_bits((bits_of(x) & 0x80000000u) | bits_of(abs_of(size)));
}
