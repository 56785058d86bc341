/* Each function has an effect that QEMU reports only in part or not at all, and whose right count is known. */
#include <stdint.h>

#define SEPARATE __attribute__((noipa))
enum { ROUNDS = 20000, LINE = 64, PAGE = 4096, PAIRS = 32 };

/* Its lines at one offset take turns in one set of the L1D, so none is ever found there. */
static char pages[2 * PAIRS * PAGE] __attribute__((aligned(PAGE)));

static char *pair(int round)
{
    return pages + round % PAIRS * 2 * PAGE;
}

static void load(const char *address)
{
    __asm__ volatile("movq (%0), %%rax" : : "r"(address) : "rax", "memory");
}

/* One miss in each round, at every level. */
SEPARATE void flushed(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        __asm__ volatile("clflush (%0)" : : "r"(pages + 5 * LINE) : "memory");
        load(pages + 5 * LINE);
    }
}

/* One miss in each round. */
SEPARATE void within_page(void)
{
    for (int round = 0; round < ROUNDS; round++)
        load(pair(round) + PAGE - 8);
}

/* Two. */
SEPARATE void across_pages(void)
{
    for (int round = 0; round < ROUNDS; round++)
        load(pair(round) + PAGE - 4);
}

/* None. */
SEPARATE void prefetched(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        __asm__ volatile("prefetcht0 (%0)" : : "r"(pair(round + 2)) : "memory");
        load(pair(round));
    }
}

/* One, since the mask leaves out the half that lies in the next line. */
SEPARATE void masked(void)
{
    static const int32_t lower_half[8] = {-1, -1, -1, -1};
    __asm__ volatile("vmovdqu %0, %%ymm1" : : "m"(lower_half) : "xmm1");
    for (int round = 0; round < ROUNDS; round++)
        __asm__ volatile("vmaskmovps (%0), %%ymm1, %%ymm0" : : "r"(pair(round) + LINE - 16) : "xmm0", "memory");
}

/* Each round starts 50 instructions more than it retires. */
SEPARATE void repeated(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        char *to = pages;
        long bytes = 50;
        __asm__ volatile("rep stosb" : "+D"(to), "+c"(bytes) : "a"(0) : "memory");
    }
}

/* Its loop is one branch, so every interrupt comes right after that. It falls through once. */
SEPARATE void counted_down(void)
{
    long left = 100 * ROUNDS;
    __asm__ volatile("1: loop 1b" : "+c"(left));
}

/* No predictor does better than chance on its branch. */
SEPARATE void random_branches(void)
{
    uint64_t state = 1;
    for (int round = 0; round < ROUNDS; round++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        __asm__ volatile("test %0, %0; js 1f; nop; 1:" : : "r"(state) : "cc");
    }
}

/* It is on the stack throughout, and does next to nothing itself. */
SEPARATE int caller(void)
{
    counted_down();
    return 0;
}

int main(void)
{
    for (unsigned at = 0; at < sizeof pages; at += PAGE)
        ((volatile char *)pages)[at] = 1;
    flushed();
    within_page();
    across_pages();
    prefetched();
    masked();
    repeated();
    random_branches();
    return caller() != 0;
}
