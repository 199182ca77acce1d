/* Filling, copying and indexing. */
#include "common.c"

/* Being volatile, these stores stay stores. A small C library's memset and memcpy,
   which the compiler would call instead, move one byte at a time. */
KERNEL void op_fill_T(volatile T *y, T value, int n) {
    for (volatile T *end = y + n; y != end; y++) *y = value;
}

KERNEL void op_copy_T(volatile T *y, const T *x, int n) {
    for (int left = n >> 2; left; left--, x += 4, y += 4) {
        T a = x[0], b = x[1], c = x[2], d = x[3];
        y[0] = a, y[1] = b, y[2] = c, y[3] = d;
    }
    int copied = n & 2;
    if (copied) {
        T a = x[0], b = x[1];
        y[0] = a, y[1] = b;
    }
    if (n & 1) y[copied] = x[copied];
}

/* y may be a or b. */
KERNEL void op_copy_either_T(T *y, bool is_a, const T *a, const T *b, int n) {
    op_copy_T(y, is_a ? a : b, n);
}

/* Copies n elements, at least one, with a step between them on each side. */
INLINE void copy_run_T(volatile T *y, int y_step, const T *x, int x_step, int n) {
    int to = 0, from = 0;
    do {
        y[to] = x[from];
        to += y_step;
        from += x_step;
    } while (--n);
}

KERNEL void op_copy_strided_T(T *y, int y_step, const T *x, int x_step, int n) {
    copy_run_T(y, y_step, x, x_step, n);
}

/* The slot that comes `later` slots after `head`, in a ring of so many. */
INLINE int32_t ring_slot(int32_t head, uint32_t later, uint32_t slots) {
    return (int32_t)(((uint32_t)head + later) % slots);
}

KERNEL void op_arange_T(T *y, T start, T step, int n) {
    for (int i = 0; i < n; i++) y[i] = (T)(start + (T)i * step);
}

/* The model checks each index before it uses any. */
KERNEL bool out_of_range_T(const T *index, int n, int lowest, int size) {
    for (int i = 0; i < n; i++)
        if (index[i] < lowest || index[i] >= size) return true;
    return false;
}

/* Folds the index of one more axis into a row number. A negative one counts from the end. */
INLINE int64_t row_of_int(int64_t row, int64_t index, int64_t size) {
    return row * size + (index < 0 ? index + size : index);
}

/* Copies the n rows of x that `rows` names. */
KERNEL void op_take_T(T *y, const T *x, const int32_t *rows, int n, int width) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < width; j++) *y++ = x[rows[i] * width + j];
}

/* As op_take, from a table of integers with a scale for each row. */
KERNEL void op_take_scaled_T(float *y, const T *x, const float *scales,
                             const int32_t *rows, int n, int width) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < width; j++) *y++ = scales[rows[i]] * (float)x[rows[i] * width + j];
}

/* Copies the n rows of x to the rows of y that `rows` names. */
KERNEL void op_put_T(T *y, const T *x, const int32_t *rows, int n, int width) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < width; j++) y[rows[i] * width + j] = *x++;
}

KERNEL void op_put_adding(float *y, const float *x, const int32_t *rows, int n, int width) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < width; j++) y[rows[i] * width + j] += *x++;
}

/* As op_take, but each column has its own row numbers. */
KERNEL void op_gather_T(T *y, const T *x, const int32_t *rows, int n, int width) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < width; j++) *y++ = x[*rows++ * width + j];
}
