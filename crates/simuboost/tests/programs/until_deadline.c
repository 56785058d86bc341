/* Works until as many milliseconds have passed as its argument says. */
#include <stdlib.h>
#include <time.h>

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int main(int count, char **arguments) {
    static volatile unsigned long table[1 << 16];
    long deadline = milliseconds() + (count > 1 ? atol(arguments[1]) : 1000);
    unsigned long state = 1;
    while (milliseconds() < deadline) {
        for (int i = 0; i < 20000; i++) {
            state = state * 6364136223846793005ul + 1;
            table[state >> 48] += state;
        }
    }
    return 0;
}
