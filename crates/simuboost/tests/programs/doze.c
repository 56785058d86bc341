/* Idles, waking every 200 microseconds. */
#include <unistd.h>

int main(void)
{
    for (;;) {
        usleep(200);
    }
}
