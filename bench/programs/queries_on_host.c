/* Runs queries.c as a process of the host, and prints its checksum as the bare-metal guest does. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* As much as the guest has for it. */
#define AREA_BYTES (56 << 20)

uint64_t work(void *area, uint64_t queries);

int main(int count, char **arguments) {
    void *area = calloc(AREA_BYTES, 1);
    if (count != 2 || !area) return 2;
    printf("%016" PRIx64 "\n", work(area, strtoull(arguments[1], NULL, 10)));
    return 0;
}
