/* An MPI job that adds up its ranks' numbers in rounds, until the first rank finds the file /stop. That rank then
   writes what each has to say to the file `report`. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_RANKS = 8, LINE = 100 };

int main(int count, char **words) {
    int rank, size;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    long wrong = 0, sums[2] = {0}, round = 0;
    for (; !sums[1]; round++) {
        long own[2] = {round * (rank + 1), rank == 0 && access("/stop", F_OK) == 0};
        MPI_Allreduce(own, sums, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        wrong += sums[0] != round * size * (size + 1) / 2;
        if (round == 0 && rank == 0) puts("mpi running"), fflush(stdout);
    }
    char host[20], line[LINE], lines[MAX_RANKS][LINE];
    gethostname(host, sizeof host);
    snprintf(line, LINE, "mpi rank %d of %d on %s: %ld rounds, %ld wrong\n", rank, size, host, round, wrong);
    MPI_Gather(line, LINE, MPI_CHAR, lines, LINE, MPI_CHAR, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        FILE *report = fopen("report", "w");
        for (int other = 0; other < size; other++) fputs(lines[other], report);
        fclose(report);
        /* MPICH's MPI_Finalize can hang over UCX's TCP, on any network: a rank that is done answers no other. */
        MPI_Abort(MPI_COMM_WORLD, 0);
    }
    return MPI_Barrier(MPI_COMM_WORLD);
}
