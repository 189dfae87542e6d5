/* Spreads heat along a band that is cut into a strip for each rank. The halos are columns. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum { ROWS = 16, COLUMNS = 18 /* with a halo at each side */, STEPS = 100 };

int main(int argc, char **argv) {
    static double heat[ROWS][COLUMNS], old[ROWS][COLUMNS];
    int rank, size;
    MPI_Datatype column;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Type_vector(ROWS, 1, COLUMNS, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);
    int right = (rank + 1) % size, left = (rank + size - 1) % size;
    for (int row = 0; row < ROWS; row++) heat[row][COLUMNS - 2] = rank == 0;

    for (int step = 0; step < STEPS; step++) {
        memcpy(old, heat, sizeof old);
        MPI_Sendrecv(&heat[0][COLUMNS - 2], 1, column, right, 0, &old[0][0], 1, column, left, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        MPI_Sendrecv(&heat[0][1], 1, column, left, 0, &old[0][COLUMNS - 1], 1, column, right, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        for (int row = 0; row < ROWS; row++)
            for (int at = 1; at < COLUMNS - 1; at++)
                heat[row][at] = (old[row][at - 1] + old[row][at] + old[row][at + 1]) / 3;
    }

    double own[2] = {0, 0}, sums[2];
    for (int row = 0; row < ROWS; row++)
        for (int at = 0; at < COLUMNS; at++) own[0] += heat[row][at];
    if (rank == size - 1) own[1] = own[0];
    MPI_Reduce(own, sums, 2, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("the heat is %.3f after %d steps, and %.4f of it has reached the last rank\n", sums[0], STEPS,
               sums[1] / sums[0]);
    MPI_Type_free(&column);
    return MPI_Finalize();
}
