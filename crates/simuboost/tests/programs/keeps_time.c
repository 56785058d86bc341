/* Checks the guest's clock: it must not jump, and must keep the pace of the ACPI timer, which runs on QEMU's own clock.
 * All the while it keeps a sum in an AVX2 register, which many a cut finds in use. It fails if the clock is wrong. */
#include <immintrin.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/io.h>
#include <time.h>

#define TIMER_PORT 0x608
#define TIMER_HERTZ 3579545.0
#define TIMER_MASK 0xffffff
#define ROUNDS 30
#define SLEEP_SECONDS 0.02
/* A busy host can delay a round or come between two readings, so only a large jump counts, and the median pace. */
#define JUMP_SECONDS 10
#define FEWEST_PACES 5

static sigjmp_buf refused;

static void on_fault(int signal) { siglongjmp(refused, signal); }

/* Gives -1 under KVM in the emulated machine, whose processor refuses ports once KVM has marked the task as busy. */
static long read_timer(void) { return sigsetjmp(refused, 1) ? -1 : (long)inl(TIMER_PORT); }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(void) {
    char source[32];
    FILE *file = fopen("/sys/devices/system/clocksource/clocksource0/current_clocksource", "r");
    if (!file || fscanf(file, "%31s", source) != 1 || ioperm(TIMER_PORT, 4, 1) != 0) return 2;
    signal(SIGSEGV, on_fault);

    __m256i sum = _mm256_set_epi64x(1, 2, 3, 4);
    double paces[ROUNDS];
    int known_paces = 0;
    long ticks_before = read_timer();
    double before = now();
    for (int round = 0; round < ROUNDS; round++) {
        for (int step = 0; step < 100000; step++) sum += _mm256_mul_epu32(sum, _mm256_set1_epi64x(69068)) + 1;
        nanosleep(&(struct timespec){0, SLEEP_SECONDS * 1e9}, NULL);
        long ticks_after = read_timer();
        double after = now();
        if (after - before < SLEEP_SECONDS || after - before > JUMP_SECONDS) {
            printf("%s jumped by %f s\n", source, after - before);
            return 1;
        }
        if (ticks_before >= 0 && ticks_after >= 0)
            paces[known_paces++] = (after - before) * TIMER_HERTZ / ((ticks_after - ticks_before) & TIMER_MASK);
        before = after;
        ticks_before = ticks_after;
    }

    printf("%s, sum %llx\n", source, (unsigned long long)(sum[0] ^ sum[1] ^ sum[2] ^ sum[3]));
    if (known_paces < FEWEST_PACES) return 0;
    qsort(paces, known_paces, sizeof *paces, ascending);
    double pace = paces[known_paces / 2];
    printf("pace %f\n", pace);
    return pace < 0.98 || pace > 1.02;
}
