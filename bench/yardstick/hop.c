/* A library to preload into a program of two ranks. It prints the hop between their cores as MPI starts and ends. */
#include <mpi.h>
#include <stdio.h>

#include "hop.h"

static void print_hop(void) {
    int rank;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    PMPI_Barrier(MPI_COMM_WORLD);
    double hop = hop_ns(rank);
    if (rank == 0) printf("# hop %.0f\n", hop);
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    int code = PMPI_Init_thread(argc, argv, required, provided);
    print_hop();
    return code;
}

int MPI_Finalize(void) {
    print_hop();
    return PMPI_Finalize();
}
