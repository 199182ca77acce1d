/* The FFT of n real points, as a complex one of n / 2. sines[k] is sin(2 pi k / n). */
#include "tuning.c"

struct pair { float re, im; };

INLINE struct pair pair_at(const float *z) {
    struct pair both = {z[0], z[1]};
    return both;
}

/* e^(-2 pi i k / n), for k under 3 n / 4. */
INLINE struct pair twiddle(const float *sines, int k, int n) {
    struct pair w = {sines[k + (n >> 2)], -sines[k]};
    return w;
}

INLINE struct pair rotated(struct pair z, struct pair w) {
    float re_re = times(z.re, w.re), im_im = times(z.im, w.im);
    float re_im = times(z.re, w.im), im_re = times(z.im, w.re);
    struct pair product = {minus(re_re, im_im), plus(re_im, im_re)};
    return product;
}

/* The transform of the four points a, c, b and d, written `step` floats apart. */
INLINE void butterfly(float *y, int step, struct pair a, struct pair b, struct pair c,
                      struct pair d) {
    struct pair even = {a.re + b.re, a.im + b.im}, odd = {c.re + d.re, c.im + d.im};
    struct pair rest = {a.re - b.re, a.im - b.im}, turned = {c.im - d.im, d.re - c.re};
    y[0] = even.re + odd.re, y[1] = even.im + odd.im;
    y += step;
    y[0] = rest.re + turned.re, y[1] = rest.im + turned.im;
    y += step;
    y[0] = even.re - odd.re, y[1] = even.im - odd.im;
    y += step;
    y[0] = rest.re - turned.re, y[1] = rest.im - turned.im;
}

/* Radix four, and a last pass of radix two if one is left. x and y hold n floats. */
KERNEL void complex_fft(float *y, const float *x, const float *sines, int n) {
    int done = n < 8 ? 2 : 8; /* The floats of each transform so far. */
    if (n < 8)
        for (int i = 0; i < n; i++) y[i] = x[i];
    /* The first pass also puts the points in bit-reversed order. At -Os, GCC would
       divide where these shift. */
    for (int i = 0, from = 0; i + 8 <= n; i += 8) {
        const float *z = x + from;
        butterfly(y + i, 2, pair_at(z), pair_at(z + (n >> 1)), pair_at(z + (n >> 2)),
                  pair_at(z + (n >> 2) * 3));
        /* Add one to `from`, with its bits in reverse order. */
        int bit = n >> 3;
        for (; from & bit; bit >>= 1) from ^= bit;
        from |= bit;
    }
    /* Each pass joins four transforms into one. */
    for (int stride = n >> 4; 4 * done <= n; done *= 4, stride >>= 2)
        for (int i = 0, k = 0; i < done; i += 2, k += stride) {
            struct pair once = twiddle(sines, k, n), twice = twiddle(sines, 2 * k, n);
            struct pair thrice = twiddle(sines, 3 * k, n);
            for (int at = i; at < n; at += 4 * done) {
                float *z = y + at;
                start_loads();
                struct pair a = pair_at(z), b = pair_at(z + done);
                struct pair c = pair_at(z + 2 * done), d = pair_at(z + 3 * done);
                butterfly(z, done, a, rotated(b, twice), rotated(c, once), rotated(d, thrice));
            }
        }
    /* If two halves are left, join those. */
    for (int i = 0; done < n && i < done; i += 2) {
        struct pair a = pair_at(y + i), b = rotated(pair_at(y + done + i), twiddle(sines, i, n));
        y[i] = a.re + b.re, y[i + 1] = a.im + b.im;
        y[done + i] = a.re - b.re, y[done + i + 1] = a.im - b.im;
    }
}

/* From the complex transform to the real one's bins 1 to n / 2 - 1. With a sign of -1
   it goes back, and mirrors the result. y may be x. */
KERNEL void untangle(float *y, const float *x, const float *sines, int n, float scale,
                     float sign) {
    float signed_scale = sign * scale;
    for (int k = 1; k <= n >> 2; k++) {
        struct pair a = pair_at(x + 2 * k), b = pair_at(x + n - 2 * k);
        struct pair even = {scale * (a.re + b.re), signed_scale * (a.im - b.im)};
        struct pair odd = {scale * (a.im + b.im), signed_scale * (b.re - a.re)};
        odd = rotated(odd, twiddle(sines, k, n));
        y[2 * k] = even.re + odd.re, y[2 * k + 1] = even.im + odd.im;
        y[n - 2 * k] = even.re - odd.re, y[n - 2 * k + 1] = odd.im - even.im;
    }
}

/* y gets n / 2 + 1 complex bins, of which the first and the last are real. */
KERNEL void op_rfft(float *y, const float *x, const float *sines, int n, float scale) {
    complex_fft(y, x, sines, n);
    struct pair first = pair_at(y);
    y[0] = scale * (first.re + first.im), y[1] = 0.0f;
    y[n] = scale * (first.re - first.im), y[n + 1] = 0.0f;
    untangle(y, y, sines, n, 0.5f * scale, 1.0f);
}

/* The inverse is the transform of the mirrored spectrum. As in PyTorch, the first and
   the last bin count as real. */
KERNEL void op_irfft(float *y, const float *x, float *scratch, const float *sines, int n,
                     float scale) {
    scratch[0] = scale * (x[0] + x[n]), scratch[1] = scale * (x[0] - x[n]);
    untangle(scratch, x, sines, n, scale, -1.0f);
    complex_fft(y, scratch, sines, n);
}
