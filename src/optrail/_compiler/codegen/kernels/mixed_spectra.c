/* The FFT of a size whose factors are 2, 3 and 5. A first kernel puts the points in
   digit-reversed order, and then one pass for each factor works in place. */
#include "spectra.c"

INLINE void store_pair(float *y, float re, float im) { y[0] = re, y[1] = im; }

/* Takes `count` complex points of x, from the floats that `order` names. */
KERNEL void fft_gather(float *y, const float *x, const int32_t *order, int count) {
    for (int i = 0; i < count; i++, y += 2) {
        struct pair z = pair_at(x + order[i]);
        store_pair(y, z.re, z.im);
    }
}

/* The same from real points. An odd size cannot be taken as half as many complex ones. */
KERNEL void fft_gather_real(float *y, const float *x, const int32_t *order, int count,
                            float scale) {
    for (int i = 0; i < count; i++, y += 2) store_pair(y, scale * x[order[i] >> 1], 0.0f);
}

/* The same from the mirrored spectrum, for the inverse of an odd size. x has its first half. */
KERNEL void fft_gather_mirrored(float *y, const float *x, const int32_t *order, int count,
                                float scale) {
    for (int i = 0; i < count; i++, y += 2) {
        bool is_given = order[i] < count;
        struct pair z = pair_at(x + (is_given ? order[i] : 2 * count - order[i]));
        store_pair(y, scale * z.re, (is_given ? -scale : scale) * z.im);
    }
    /* As in PyTorch, the first bin counts as real. */
    y[1 - 2 * count] = 0.0f;
}

/* The same for the inverse of an even size n, which is n / 2 complex points. */
KERNEL void fft_gather_untangled(float *y, const float *x, float *scratch, const float *sines,
                                 const int32_t *order, int n, float scale) {
    store_pair(scratch, scale * (x[0] + x[n]), scale * (x[0] - x[n]));
    untangle(scratch, x, sines, n, scale, -1.0f);
    fft_gather(y, scratch, order, n >> 1);
}

/* From the complex transform of n / 2 points to the n / 2 + 1 bins of the real one. */
KERNEL void fft_untangle_bins(float *y, const float *sines, int n, float scale) {
    struct pair first = pair_at(y);
    store_pair(y, scale * (first.re + first.im), 0.0f);
    store_pair(y + n, scale * (first.re - first.im), 0.0f);
    untangle(y, y, sines, n, 0.5f * scale, 1.0f);
}

/* Each pass joins neighbouring transforms of `done` floats, in y of n floats. For each
   point of a transform, `turns` has the rotations of all its neighbours but the first. */
KERNEL void fft_pass_2(float *y, const float *turns, int done, int n) {
    for (int i = 0; i < done; i += 2, turns += 2) {
        struct pair once = pair_at(turns);
        for (int at = i; at < n; at += 2 * done) {
            float *z = y + at;
            struct pair a = pair_at(z), b = rotated(pair_at(z + done), once);
            store_pair(z, a.re + b.re, a.im + b.im);
            store_pair(z + done, a.re - b.re, a.im - b.im);
        }
    }
}

KERNEL void fft_pass_3(float *y, const float *turns, int done, int n) {
    const float sin_120 = 0.866025404f;
    for (int i = 0; i < done; i += 2, turns += 4) {
        struct pair once = pair_at(turns), twice = pair_at(turns + 2);
        for (int at = i; at < n; at += 3 * done) {
            float *z = y + at;
            struct pair a = pair_at(z), b = rotated(pair_at(z + done), once);
            struct pair c = rotated(pair_at(z + 2 * done), twice);
            struct pair sum = {b.re + c.re, b.im + c.im};
            struct pair middle = {a.re - 0.5f * sum.re, a.im - 0.5f * sum.im};
            struct pair turned = {sin_120 * (b.im - c.im), sin_120 * (c.re - b.re)};
            store_pair(z, a.re + sum.re, a.im + sum.im);
            store_pair(z + done, middle.re + turned.re, middle.im + turned.im);
            store_pair(z + 2 * done, middle.re - turned.re, middle.im - turned.im);
        }
    }
}

KERNEL void fft_pass_4(float *y, const float *turns, int done, int n) {
    for (int i = 0; i < done; i += 2, turns += 6) {
        struct pair once = pair_at(turns), twice = pair_at(turns + 2), thrice = pair_at(turns + 4);
        for (int at = i; at < n; at += 4 * done) {
            float *z = y + at;
            butterfly(z, done, pair_at(z), rotated(pair_at(z + 2 * done), twice),
                      rotated(pair_at(z + done), once), rotated(pair_at(z + 3 * done), thrice));
        }
    }
}

/* Two of a five-point transform's results, which mirror each other. */
INLINE void store_mirrored(float *one, float *other, struct pair even, struct pair odd) {
    store_pair(one, even.re + odd.im, even.im - odd.re);
    store_pair(other, even.re - odd.im, even.im + odd.re);
}

INLINE struct pair weighted(float p, struct pair a, float q, struct pair b) {
    struct pair sum = {p * a.re + q * b.re, p * a.im + q * b.im};
    return sum;
}

INLINE struct pair pair_plus(struct pair a, struct pair b) {
    struct pair sum = {a.re + b.re, a.im + b.im};
    return sum;
}

KERNEL void fft_pass_5(float *y, const float *turns, int done, int n) {
    const float cos_72 = 0.309016994f, cos_144 = -0.809016994f;
    const float sin_72 = 0.951056516f, sin_144 = 0.587785252f;
    for (int i = 0; i < done; i += 2, turns += 8)
        for (int at = i; at < n; at += 5 * done) {
            float *z = y + at;
            struct pair a = pair_at(z), b = rotated(pair_at(z + done), pair_at(turns));
            struct pair c = rotated(pair_at(z + 2 * done), pair_at(turns + 2));
            struct pair d = rotated(pair_at(z + 3 * done), pair_at(turns + 4));
            struct pair e = rotated(pair_at(z + 4 * done), pair_at(turns + 6));
            struct pair outer = pair_plus(b, e), outer_gap = {b.re - e.re, b.im - e.im};
            struct pair inner = pair_plus(c, d), inner_gap = {c.re - d.re, c.im - d.im};
            store_pair(z, a.re + outer.re + inner.re, a.im + outer.im + inner.im);
            store_mirrored(z + done, z + 4 * done,
                           pair_plus(a, weighted(cos_72, outer, cos_144, inner)),
                           weighted(sin_72, outer_gap, sin_144, inner_gap));
            store_mirrored(z + 2 * done, z + 3 * done,
                           pair_plus(a, weighted(cos_144, outer, cos_72, inner)),
                           weighted(sin_144, outer_gap, -sin_72, inner_gap));
        }
}
