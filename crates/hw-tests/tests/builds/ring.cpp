#include <mpi.h>

#include <iostream>
#include <numeric>
#include <vector>

int main(int argc, char **argv) {
    int rank, size, length;
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Get_library_version(version, &length);
    std::vector<int> values(100, rank);
    MPI_Sendrecv_replace(values.data(), 100, MPI_INT, (rank + 1) % size, 0, (rank + size - 1) % size, 0,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) std::cout << std::accumulate(values.begin(), values.end(), 0) << " from " << version << '\n';
    return MPI_Finalize();
}
