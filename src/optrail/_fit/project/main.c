/* Written by optrail. The smallest program that calls the model, in C or in C++. */
${include}

${buffers}

int main(void) {
    if (${name}_init() != 0) return 1;
    for (int call = 0; call < ${calls}; call++) {
        /* Fill ${inputs} here. */
        if (${name}_run(${arguments}) != 0) return 2;
${waiting}        /* Use ${outputs} here. */
    }
    ${name}_reset(); /* Do this before each new recording. */
    return 0;
}
