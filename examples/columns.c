/* A program with a cache problem, for docs/misses.md. It adds up a matrix by columns, or with an argument by rows. */
#include <stdio.h>

enum { SIZE = 1000 };
static int matrix[SIZE][SIZE];

__attribute__((noipa)) static void fill(void)
{
    for (int row = 0; row < SIZE; row++)
        for (int column = 0; column < SIZE; column++)
            matrix[row][column] = row ^ column;
}

__attribute__((noipa)) static long sum_by_columns(void)
{
    long sum = 0;
    for (int column = 0; column < SIZE; column++)
        for (int row = 0; row < SIZE; row++)
            sum += matrix[row][column];
    return sum;
}

__attribute__((noipa)) static long sum_by_rows(void)
{
    long sum = 0;
    for (int row = 0; row < SIZE; row++)
        for (int column = 0; column < SIZE; column++)
            sum += matrix[row][column];
    return sum;
}

int main(int count, char **arguments)
{
    (void)arguments;
    fill();
    printf("%ld\n", count > 1 ? sum_by_rows() : sum_by_columns());
    return 0;
}
