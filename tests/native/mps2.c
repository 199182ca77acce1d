/* Start-up for QEMU's mps2-an386: main's result becomes QEMU's exit status. */
#include <stdint.h>

int main(void);

static void semihost(uint32_t operation, const void *argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void print_hex(uint32_t value) {
    char line[10] = {[8] = '\n'};
    for (int i = 7; i >= 0; i--, value >>= 4) line[i] = "0123456789abcdef"[value & 15];
    semihost(0x04, line);
}

static void leave(uint32_t status) {
    const uint32_t application_exit[] = {0x20026, status};
    semihost(0x20, application_exit);
}

static void fault(void) { leave(99); }

void start(void) {
    *(volatile uint32_t *)0xe000ed88 |= 0xfu << 20; /* Switch the FPU on. */
    __asm__ volatile("dsb; isb");
    leave((uint32_t)main());
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20400000, start, fault, fault};
