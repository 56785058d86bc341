/* dirty MIB ROUNDS: writes every page of MIB MiB in each round, and prints a checksum. */
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    size_t words = (size_t)atoi(argv[argc - 2]) << 17;
    unsigned long *memory = calloc(words, sizeof *memory), sum = 0;
    for (int round = atoi(argv[argc - 1]); round > 0; round--) {
        for (size_t i = 0; i < words; i += 512) {
            sum += memory[i + round % 512] += i * round + 1;
        }
    }
    printf("%lu\n", sum);
}
