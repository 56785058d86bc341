/* Preloaded into the emulator of nested-kvm.sh, to make its machine's time pass ten times slower than the host's.
 *
 * The emulated processor then seems about as fast as a real one. At the host's pace, the timer ticks of a kernel and
 * of its guest would take most of its time, and all of it on a busy host. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <time.h>

#define SLOWDOWN 10
#define SECOND INT64_C(1000000000)
/* The slow clock starts this far ahead, so that a deadline taken from it has not passed on the kernel's clock. */
#define HEAD_START (86400 * SECOND)

static int (*real_clock_gettime)(clockid_t, struct timespec *);
static int (*real_ppoll)(struct pollfd *, nfds_t, const struct timespec *, const sigset_t *);
static int64_t start;

static int64_t to_nanoseconds(const struct timespec *time) { return time->tv_sec * SECOND + time->tv_nsec; }

static struct timespec from_nanoseconds(int64_t time) { return (struct timespec){time / SECOND, time % SECOND}; }

/* Another library's constructor may read the clock before ours would run, but no second thread exists by then. */
static void initialise(void) {
    if (real_clock_gettime) return;
    real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    real_ppoll = dlsym(RTLD_NEXT, "ppoll");
    struct timespec now;
    real_clock_gettime(CLOCK_MONOTONIC, &now);
    start = to_nanoseconds(&now);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    initialise();
    int status = real_clock_gettime(clock, time);
    if (status == 0 && clock == CLOCK_MONOTONIC)
        *time = from_nanoseconds(start + HEAD_START + (to_nanoseconds(time) - start) / SLOWDOWN);
    return status;
}

/* QEMU waits for its timers here. */
int ppoll(struct pollfd *files, nfds_t count, const struct timespec *timeout, const sigset_t *signals) {
    initialise();
    if (!timeout) return real_ppoll(files, count, NULL, signals);
    struct timespec longer = from_nanoseconds(to_nanoseconds(timeout) * SLOWDOWN);
    return real_ppoll(files, count, &longer, signals);
}
