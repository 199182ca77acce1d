/* Runs a model on this machine: host CALLS RESULTS. A call is a byte that says whether
   to reset first, then each input; a result is each output. calls.h has the ports. */
#include <stdio.h>
#include <string.h>

#include "calls.h"

int main(int count, char **arguments) {
    FILE *calls = count == 3 ? fopen(arguments[1], "rb") : NULL;
    FILE *results = calls ? fopen(arguments[2], "wb") : NULL;
    if (!results) return perror("its files"), 1;
    int status = INIT(), reset;
    for (long done = 1; !status && (reset = fgetc(calls)) != EOF; done++) {
        if (reset) RESET();
        for (int i = 0; i < PORTS; i++) {
            /* NaN, so that an output that is never written cannot pass for a result. */
            if (i >= INPUTS) memset(ports[i], 0xff, sizes[i]);
            else if (fread(ports[i], 1, sizes[i], calls) != sizes[i]) return perror("reading"), 1;
        }
        status = RUN();
        for (int i = INPUTS; i < PORTS; i++)
            if (fwrite(ports[i], 1, sizes[i], results) != sizes[i]) return perror("writing"), 1;
        printf("%ld\n", done);
        fflush(stdout);
    }
    if (status) fprintf(stderr, "it returned %d\n", status);
    if (fclose(results)) return perror("writing"), 1;
    return status != 0;
}
