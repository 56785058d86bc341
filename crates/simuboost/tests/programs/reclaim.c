/* Keeps touching a mapped file while reading more than RAM holds, so that the kernel clears accessed bits of pages
 * that are in the TLB. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, MAPPED_PAGES = 600 };

int main(void)
{
    static char buffer[16 * PAGE];
    int file = open("holes", O_RDWR | O_CREAT, 0600);
    if (ftruncate(file, 1 << 30) != 0) {
        return 1;
    }
    for (long round = 0;; round++) {
        off_t start = round % 64 * (16 << 20);
        volatile char *mapped = mmap(NULL, MAPPED_PAGES * PAGE, PROT_READ, MAP_SHARED, file, start);
        for (int step = 0; step < 3000; step++) {
            for (int touch = 0; touch < 8; touch++) {
                (void)mapped[rand() % MAPPED_PAGES * PAGE];
            }
            if (read(file, buffer, sizeof buffer) <= 0) {
                lseek(file, 0, SEEK_SET);
            }
        }
        munmap((void *)mapped, MAPPED_PAGES * PAGE);
    }
}
