/* For the copy of a model that is built only to be priced. It is in no firmware. */
#include "common.c"

/* Takes at least as long as the test that it replaces, and is always true. */
INLINE bool take_arm_anyway(bool condition) {
    static volatile bool tested, always = true;
    tested = condition;
    return always;
}
