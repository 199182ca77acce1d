/* What GCC's and Clang's canaries, coverage and function hooks link against. */
#include <stdint.h>

#define HOOK __attribute__((no_instrument_function))

uintptr_t __stack_chk_guard = 0x5eed1e55;

HOOK void __stack_chk_fail(void) { __builtin_trap(); }

/* As a real hook may, this changes every register that a function is free to change. */
HOOK static void change_registers(void) {
    __asm__ volatile(".irp r, r0, r1, r2, r3, r12\n mov \\r, #-1\n .endr\n"
                     ".irp d, d0, d1, d2, d3, d4, d5, d6, d7\n vmov \\d, r0, r1\n .endr"
                     ::: "r0", "r1", "r2", "r3", "r12", "d0", "d1", "d2", "d3", "d4", "d5",
                         "d6", "d7");
}

HOOK void __cyg_profile_func_enter(void *function, void *caller) { change_registers(); }

HOOK void __cyg_profile_func_exit(void *function, void *caller) { change_registers(); }

/* The counters are kept, and never written out. */
HOOK void __gcov_init(void *info) {}

HOOK void __gcov_exit(void) {}

HOOK void __gcov_merge_add(void *counters, unsigned count) {}
