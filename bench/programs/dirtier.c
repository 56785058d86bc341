/* Fills memory with random bytes, then rewrites one cache line in scattered pages at a steady rate. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { PAGE_WORDS = 512, LINE_WORDS = 8, TICKS_PER_SECOND = 200, NANOSECONDS = 1000000000 };
/* A prime, so that the walk visits every page once before it repeats. */
static const uint64_t STRIDE = 2654435761;

static void fill(uint64_t *words, uint64_t count) {
    static uint64_t state = 1;
    uint64_t next = state;
#pragma GCC unroll 8
    for (uint64_t i = 0; i < count; i++) {
        next = next * 6364136223846793005u + 1442695040888963407u;
        words[i] = next ^ next >> 32;
    }
    state = next;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fputs("usage: dirtier MIB PAGES_PER_SECOND SECONDS\n", stderr);
        return 2;
    }
    uint64_t pages = strtoull(argv[1], NULL, 10) * 256;
    uint64_t pages_per_tick = strtoull(argv[2], NULL, 10) / TICKS_PER_SECOND;
    uint64_t ticks = strtoull(argv[3], NULL, 10) * TICKS_PER_SECOND;
    uint64_t *memory = aligned_alloc(4096, pages * 4096);
    if (!memory || !pages) {
        fputs("dirtier: cannot allocate that much\n", stderr);
        return 1;
    }
    fill(memory, pages * PAGE_WORDS);
    puts("filled");
    fflush(stdout);

    struct timespec due;
    clock_gettime(CLOCK_MONOTONIC, &due);
    for (uint64_t tick = 0, page = 0; tick < ticks; tick++) {
        for (uint64_t i = 0; i < pages_per_tick; i++) {
            page = (page + STRIDE) % pages;
            fill(memory + page * PAGE_WORDS + (tick + i) * LINE_WORDS % PAGE_WORDS, LINE_WORDS);
        }
        due.tv_nsec += NANOSECONDS / TICKS_PER_SECOND;
        due.tv_sec += due.tv_nsec / NANOSECONDS;
        due.tv_nsec %= NANOSECONDS;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
    }
    /* Using the memory keeps the compiler from dropping the writes. */
    printf("%016llx\n", (unsigned long long)memory[ticks % PAGE_WORDS]);
    return 0;
}
