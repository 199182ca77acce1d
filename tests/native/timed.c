/* Prints the timer's ticks and the stack for one call of a model, then its output. */
#include <string.h>

#include "model.h"

#define TIMER ((volatile uint32_t *)0x40000000)
#define PAINT 0xa5a5a5a5u
#define PAINTED_WORDS 4096

void print_hex(uint32_t value);

static float x[MODEL_X_SIZE], y[MODEL_Y_SIZE];

int main(void) {
    for (int i = 0; i < MODEL_X_SIZE; i++) x[i] = (float)(i % 17 - 8) / 4;
    TIMER[2] = TIMER[1] = UINT32_MAX;
    TIMER[0] = 1;
    volatile uint32_t *top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (int i = 1; i <= PAINTED_WORDS; i++) top[-i] = PAINT;
    if (model_init()) return 1;
    uint32_t before = TIMER[1];
    int status = model_run(x, y);
    uint32_t ticks = before - TIMER[1];
    int words = PAINTED_WORDS;
    while (words && top[-words] == PAINT) words--;
    print_hex(ticks);
    print_hex(4 * (uint32_t)words);
    for (int i = 0; i < MODEL_Y_SIZE; i++) {
        uint32_t bits;
        memcpy(&bits, &y[i], 4);
        print_hex(bits);
    }
    return status;
}
