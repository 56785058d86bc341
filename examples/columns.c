/* A program with a cache problem, for docs/tutorial.md. It adds up a matrix in the wrong order. */
#include <stdio.h>

enum { SIZE = 1000 };
static int matrix[SIZE][SIZE];

__attribute__((noipa)) static void fill(void)
{
    for (int i = 0; i < SIZE; i++)
        for (int j = 0; j < SIZE; j++)
            matrix[i][j] = i ^ j;
}

__attribute__((noipa)) static long add_up(void)
{
    long sum = 0;
    for (int i = 0; i < SIZE; i++)
        for (int j = 0; j < SIZE; j++)
            sum += matrix[j][i];
    return sum;
}

int main(void)
{
    fill();
    printf("%ld\n", add_up());
    return 0;
}
