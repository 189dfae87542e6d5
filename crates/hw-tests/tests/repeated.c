/* An alltoall of 64 KiB blocks between rank 0 and all others, several times. After the first and the last, rank 0 writes
 * a line, and all wait until it has read one. */
#include <mpi.h>

#include "check.h"

enum { BLOCK = (64 << 10) / sizeof(int), ROUNDS = 6 };

static void pause_all(int rank) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) CHECK(puts("paused") >= 0 && !fflush(stdout) && getchar() == '\n');
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    int rank, peers, own;
    MPI_Comm side, both;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank == 0, 0, &side);
    MPI_Intercomm_create(side, 0, MPI_COMM_WORLD, rank == 0, 0, &both);
    MPI_Comm_remote_size(both, &peers);
    MPI_Comm_rank(both, &own);
    int *out = calloc(peers, BLOCK * sizeof(int)), *in = calloc(peers, BLOCK * sizeof(int));
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < peers * BLOCK; i++) out[i] = round + 3 * own + 5 * (i / BLOCK) + i % BLOCK;
        MPI_Alltoall(out, BLOCK, MPI_INT, in, BLOCK, MPI_INT, both);
        for (int i = 0; i < peers * BLOCK; i++) CHECK_EQ(in[i], round + 3 * (i / BLOCK) + 5 * own + i % BLOCK);
        if (round == 0 || round == ROUNDS - 1) pause_all(rank);
    }
    MPI_Comm_free(&both);
    MPI_Comm_free(&side);
    free(out);
    free(in);
    MPI_Finalize();
    return 0;
}
