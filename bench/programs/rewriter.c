/* Computes over its memory, and between computations replaces scattered pages with bytes that do not compress. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { PAGE_WORDS = 512 };
/* A prime, so that the walk visits every page once before it repeats. */
static const uint64_t STRIDE = 2654435761;

static uint64_t next(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state ^ *state >> 32;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fputs("usage: rewriter MIB MIB_TO_WRITE READS_PER_PAGE\n", stderr);
        return 2;
    }
    uint64_t pages = strtoull(argv[1], NULL, 10) * 256, writes = strtoull(argv[2], NULL, 10) * 256;
    uint64_t reads = strtoull(argv[3], NULL, 10), state = 1, sum = 0;
    uint64_t(*memory)[PAGE_WORDS] = aligned_alloc(4096, pages * 4096);
    if (!memory || !pages) {
        fputs("rewriter: cannot allocate that much\n", stderr);
        return 1;
    }
    for (uint64_t written = 0; written < writes; written++) {
        uint64_t *page = memory[written * STRIDE % pages], *earlier = memory[written / 2 * STRIDE % pages];
        for (int word = 0; word < PAGE_WORDS; word++) page[word] = next(&state);
        for (uint64_t read = 0; read < reads; read++) sum += earlier[next(&state) % PAGE_WORDS];
    }
    printf("%016llx\n", (unsigned long long)sum);
    return 0;
}
