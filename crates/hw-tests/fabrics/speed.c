/* What perftest measures, through MPI and OpenSHMEM: the median one-way time of 8 bytes, the median
 * time of a get, and the bandwidth of 1 MiB messages. The arguments are the counts of each. */
#include <mpi.h>
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MIB = 1 << 20, WINDOW = 16 };

static int rank;
static long word;

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static void round_trip(void) {
    long message = 0;
    if (rank == 0) MPI_Send(&message, 1, MPI_LONG, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(&message, 1, MPI_LONG, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(&message, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD);
}

static void get(void) {
    if (rank == 0 && shmem_long_g(&word, 1) != 42) shmem_global_exit(1);
}

static double median_microseconds(void (*step)(void), int count) {
    double *times = malloc(count * sizeof *times);
    for (int i = 0; i < count; i++) {
        double start = MPI_Wtime();
        step();
        times[i] = MPI_Wtime() - start;
    }
    qsort(times, count, sizeof *times, ascending);
    double median = times[count / 2] * 1e6;
    free(times);
    return median;
}

/* Like perftest, it uses one buffer for every message. */
static double mib_per_second(char *buffer, int count) {
    MPI_Request requests[WINDOW];
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int i = 0; i < count + WINDOW; i++) {
        MPI_Request *request = &requests[i % WINDOW];
        if (i >= WINDOW && i - WINDOW < count) MPI_Wait(request, MPI_STATUS_IGNORE);
        if (i < count && rank == 0) MPI_Isend(buffer, MIB, MPI_BYTE, 1, 0, MPI_COMM_WORLD, request);
        if (i < count && rank == 1) MPI_Irecv(buffer, MIB, MPI_BYTE, 0, 0, MPI_COMM_WORLD, request);
    }
    return count / (MPI_Wtime() - start);
}

int main(int argc, char **argv) {
    if (argc != 3) return fputs("usage: speed SMALL_COUNT LARGE_COUNT\n", stderr), 2;
    MPI_Init(&argc, &argv);
    shmem_init();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    char *buffer = memset(malloc(MIB), !rank, MIB);
    word = 42 * rank;
    shmem_barrier_all();

    double latency = median_microseconds(round_trip, atoi(argv[1])) / 2;
    double get_latency = median_microseconds(get, atoi(argv[1]));
    mib_per_second(buffer, 1);
    double bandwidth = mib_per_second(buffer, atoi(argv[2]));
    if (buffer[MIB - 1] != 1) MPI_Abort(MPI_COMM_WORLD, 1);
    if (rank == 0) printf("%f %f %f\n", latency, get_latency, bandwidth);
    shmem_finalize();
    MPI_Finalize();
    return 0;
}
