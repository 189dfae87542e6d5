/* All ranks send to the first, which probes with wildcards. A receive with the same wildcards must get what it found. */
#include <check.h>
#include <mpi.h>

enum { MESSAGES = 3000, LONGEST = 70000 };
static int data[LONGEST];

static int length_of(int source, int tag) { return tag % 100 == 99 ? LONGEST / source : (tag * 37 + source) % (tag % 2 ? 9 : 900); }

static void receive_all(int senders) {
    int *expected = calloc(senders + 1, sizeof *expected);
    for (int left = senders * MESSAGES; left > 0; left--) {
        MPI_Status found, received;
        int count, flag = 0;
        while (left % 3 == 0 && !flag) MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &flag, &found);
        if (!flag) MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found);
        /* A probe for something else must not change the order. */
        if (left % 5 == 0) MPI_Iprobe(MPI_ANY_SOURCE, MESSAGES, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
        MPI_Get_count(&found, MPI_INT, &count);
        CHECK_EQ(found.MPI_TAG, expected[found.MPI_SOURCE]++);
        CHECK_EQ(count, length_of(found.MPI_SOURCE, found.MPI_TAG));
        MPI_Recv(data, count, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &received);
        CHECK(received.MPI_SOURCE == found.MPI_SOURCE && received.MPI_TAG == found.MPI_TAG);
        CHECK(count == 0 || data[count - 1] == found.MPI_TAG);
    }
    free(expected);
}

int main(int argc, char **argv) {
    int rank, size, value;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == 0) receive_all(size - 1);
    for (int tag = 0; rank > 0 && tag < MESSAGES; tag++) {
        int count = length_of(rank, tag);
        if (count > 0) data[count - 1] = tag;
        (tag % 7 ? MPI_Send : MPI_Ssend)(data, count, MPI_INT, 0, tag, MPI_COMM_WORLD);
    }

    /* A probe does not see the message that an earlier receive will take. */
    MPI_Request request;
    MPI_Status found;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Irecv(&value, 1, MPI_INT, rank, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    for (int tag = 0; tag < 2; tag++) MPI_Send(&tag, 1, MPI_INT, rank, tag, MPI_COMM_WORLD);
    MPI_Probe(rank, MPI_ANY_TAG, MPI_COMM_WORLD, &found);
    CHECK_EQ(found.MPI_TAG, 1);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Recv(&value, 1, MPI_INT, rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
