/* Small messages whose instructions `instructions` counts. Only the calls inside `counted_*` count.
 * Each receive is posted before its message is polled, as in a latency test, and finds it at once. */
#include <mpi.h>
#include <stdlib.h>

static long word;
static int peer;

__attribute__((noinline)) static void counted_send(void) { MPI_Send(&word, 1, MPI_LONG, peer, 0, MPI_COMM_WORLD); }

__attribute__((noinline)) static void counted_receive(void) {
    MPI_Recv(&word, 1, MPI_LONG, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    for (int left = atoi(argv[1]); left > 0; left--) {
        counted_send();
        counted_receive();
    }
    return MPI_Finalize();
}
