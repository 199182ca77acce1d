/* Written by optrail. Replays recorded calls of the model and checks each output.

   Build this file with the sources of the model. To call ${name}_selftest from your
   own main, define ${NAME}_SELFTEST_NO_MAIN. The folder's README has the steps.

   The test also times the calls with the core's DWT cycle counter. Unprivileged code
   may not use that counter, so in such code define ${NAME}_SELFTEST_NO_CYCLES. */

${include}

#define CALLS ${calls}
#define INFINITE (1.0f / 0.0f)
#define NOT_A_NUMBER (0.0f / 0.0f)

enum { PASSED, INIT_FAILED, RUN_FAILED, WRONG_OUTPUT, RESET_FAILED };

/* After the test, the cycles of its slowest call. 0 if the core counts none. */
volatile uint32_t ${name}_selftest_cycles;

#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M' && \
    __ARM_ARCH_ISA_THUMB == 2 && !defined(${NAME}_SELFTEST_NO_CYCLES)
#define REGISTER(address) (*(volatile uint32_t *)(address))
static bool start_counting(void) {
    REGISTER(0xe000edfc) |= 1u << 24;                 /* DEMCR: switch the DWT on. */
    if (REGISTER(0xe0001000) >> 25 & 1) return false; /* DWT_CTRL: no counter. */
    REGISTER(0xe0001fb0) = 0xc5acce55;                /* DWT_LAR: an M7 starts locked. */
    REGISTER(0xe0001000) |= 1;
    return true;
}
#define CYCLES REGISTER(0xe0001004) /* DWT_CYCCNT */
#else
static bool start_counting(void) { return false; }
#define CYCLES 0u
#endif

${vectors}
${helpers}
static int replay(void) {
    bool counting = start_counting();
    for (int call = 0; call < CALLS; call++) {
        uint32_t before = counting ? CYCLES : 0;
        if (${name}_run(${arguments})) return RUN_FAILED;
        uint32_t cycles = counting ? CYCLES - before : 0;
        if (cycles > ${name}_selftest_cycles) ${name}_selftest_cycles = cycles;
${checks}
    }
    return PASSED;
}

/* 0 if every call matches, before and after a reset. It leaves the initial state. */
int ${name}_selftest(void) {
    if (${name}_init()) return INIT_FAILED;
    int result = replay();
    ${name}_reset();
    if (result == PASSED && replay() != PASSED) result = RESET_FAILED;
    ${name}_reset();
    return result;
}

#ifndef ${NAME}_SELFTEST_NO_MAIN
int main(void) { return ${name}_selftest(); }
#endif
