/* Passes a landmark four times, far apart, and is busy with a hot function in between. */
#include <stdio.h>

volatile long passed, steps;

__attribute__((noinline)) void hot(void)
{
    steps++;
}

__attribute__((noinline)) void landmark(long number)
{
    passed = number;
}

int main(void)
{
    for (long number = 1; number <= 4; number++) {
        for (int i = 0; i < 3000000; i++) {
            hot();
        }
        landmark(number);
    }
    printf("%ld\n", steps);
}
