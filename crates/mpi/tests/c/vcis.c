/* Threads on communicators that have VCIs. Each rank's partner is the next, which with one rank is itself. The loops are
 * long enough for a thread to get its VCI on loan. */
#include <check.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* With more communicators than VCIs, the first and the last share one. */
enum { COMMS = 17, THREADS = 4, LOAN = 1500, WINDOW = 8, LONG = 100000 };
static MPI_Comm comms[COMMS];
static int rank, next, previous;

static void earn_loan(MPI_Comm comm) {
    for (int i = 0; i < LOAN; i++) {
        int got;
        MPI_Sendrecv(&i, 1, MPI_INT, rank, 99, &got, 1, MPI_INT, rank, 99, comm, MPI_STATUS_IGNORE);
        CHECK_EQ(got, i);
    }
}

static void check_status(const MPI_Status *status, int tag, int ints) {
    int count;
    MPI_Get_count(status, MPI_INT, &count);
    CHECK(status->MPI_SOURCE == previous && status->MPI_TAG == tag && count == ints);
}

/* Calls that need no global lock are mixed with others, and every message must keep its place. */
static void stream(MPI_Comm comm, int tag, int *out, int *in) {
    MPI_Datatype pair;
    MPI_Type_vector(2, 1, 2, MPI_INT, &pair);
    MPI_Type_commit(&pair);
    for (int round = 0; round < 600; round++) {
        int ints = round % 97 == 96 ? LONG : 1 + round % 5 * 40, flag = 0;
        MPI_Request requests[2 * WINDOW];
        MPI_Status statuses[2 * WINDOW];
        for (int i = 0; i < WINDOW; i++) MPI_Irecv(in + i * LONG, ints, MPI_INT, MPI_ANY_SOURCE, tag, comm, &requests[i]);
        for (int i = 0; i < WINDOW; i++) {
            out[i * LONG + ints - 1] = round * WINDOW + i;
            (round % 50 == 7 ? MPI_Issend : MPI_Isend)(out + i * LONG, ints, MPI_INT, next, tag, comm, &requests[WINDOW + i]);
        }
        for (int i = 0; i < 2 * WINDOW && round % 4 == 1; i++) MPI_Wait(&requests[i], &statuses[i]);
        for (int i = 0; i < 2 * WINDOW && round % 4 == 2; i += flag) MPI_Test(&requests[i], &flag, &statuses[i]);
        while (round % 4 == 3 && !flag) MPI_Testall(2 * WINDOW, requests, &flag, statuses);
        if (round % 4 == 0) MPI_Waitall(2 * WINDOW, requests, statuses);
        for (int i = 0; i < WINDOW; i++) {
            CHECK(requests[i] == MPI_REQUEST_NULL && requests[WINDOW + i] == MPI_REQUEST_NULL);
            CHECK_EQ(in[i * LONG + ints - 1], round * WINDOW + i);
            check_status(&statuses[i], tag, ints);
        }
        MPI_Send((int[]){round, 0, -round}, 1, pair, next, tag, comm);
        MPI_Message message;
        if (round % 3) MPI_Recv(in, 2, MPI_INT, previous, tag, comm, statuses);
        else MPI_Mprobe(previous, tag, comm, &message, statuses), MPI_Mrecv(in, 2, MPI_INT, &message, statuses);
        CHECK(in[0] == round && in[1] == -round);
        check_status(statuses, tag, 2);
    }
    MPI_Type_free(&pair);
}

static void *streaming(void *number) {
    static const int places[THREADS] = {0, 1, 2, COMMS - 1};
    int thread = (int)(size_t)number, *buffers = calloc(2 * WINDOW * LONG, sizeof(int));
    stream(comms[places[thread]], thread, buffers, buffers + WINDOW * LONG);
    free(buffers);
    return NULL;
}

static void threads_stream_at_once(void) {
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, streaming, (void *)i));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

static MPI_Request left;
static int left_value;
static atomic_int is_over;

static void *leaving_a_receive(void *unused) {
    earn_loan(comms[3]);
    MPI_Irecv(&left_value, 1, MPI_INT, previous, 0, comms[3], &left);
    return unused;
}

/* The synchronous send ends only once its partner advances a VCI whose borrower is gone. That partner waits elsewhere. */
static void a_wait_advances_a_vci_that_is_lent(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, leaving_a_receive, NULL));
    pthread_join(thread, NULL);
    if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (next > 0) {
        usleep(20000);
        MPI_Ssend(&next, 1, MPI_INT, next, 0, comms[3]);
        MPI_Send(NULL, 0, MPI_INT, next, 0, MPI_COMM_WORLD);
    }
    if (rank == 0) MPI_Cancel(&left);
    MPI_Wait(&left, MPI_STATUS_IGNORE);
    CHECK_EQ(left_value, rank);
}

/* The reverse: a rank only tests on its VCI, and what it tests for comes once it has advanced the main endpoint. */
static void a_borrower_advances_the_engine(void) {
    MPI_Request requests[2];
    earn_loan(comms[4]);
    MPI_Irecv(NULL, 0, MPI_INT, previous, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(NULL, 0, MPI_INT, previous, 0, comms[4], &requests[1]);
    for (int flag = rank == 0; !flag;) MPI_Test(&requests[1], &flag, MPI_STATUS_IGNORE);
    MPI_Ssend(NULL, 0, MPI_INT, next, 0, MPI_COMM_WORLD);
    MPI_Send(NULL, 0, MPI_INT, next, 0, comms[4]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void *sleeping(void *unused) {
    int value;
    MPI_Recv(&value, 1, MPI_INT, previous, 1, comms[5], MPI_STATUS_IGNORE);
    CHECK_EQ(value, previous);
    is_over = 1;
    return unused;
}

static void a_sleeper_gets_what_a_borrower_polls(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, sleeping, NULL));
    usleep(20000);
    earn_loan(comms[5]);
    MPI_Send(&rank, 1, MPI_INT, next, 1, comms[5]);
    while (!is_over) earn_loan(comms[5]);
    pthread_join(thread, NULL);
}

/* The first message has been received, so the buffer has room for the second. */
static void a_buffered_send_frees_its_room(void) {
    static int data[LONG], room[LONG + MPI_BSEND_OVERHEAD];
    MPI_Buffer_attach(room, sizeof room);
    for (int round = 0; round < 20; round++) {
        MPI_Bsend(data, LONG, MPI_INT, next, 0, comms[8]);
        MPI_Recv(data, LONG, MPI_INT, previous, 0, comms[8], MPI_STATUS_IGNORE);
        MPI_Sendrecv(NULL, 0, MPI_INT, previous, 0, NULL, 0, MPI_INT, next, 0, comms[9], MPI_STATUS_IGNORE);
    }
    MPI_Buffer_detach(&(void *){NULL}, &(int){0});
}

static void abort_late(int signal) {
    usleep(20000);
    MPI_Abort(MPI_COMM_WORLD, signal);
}

/* A fault in the middle of a call on a VCI, which another thread then waits to recall. */
static void abort_from_a_handler(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, sleeping, NULL));
    signal(SIGSEGV, abort_late);
    earn_loan(comms[0]);
    MPI_Send(mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, MPI_INT, rank, 0, comms[0]);
}

static int class_of(int code) {
    MPI_Error_class(code, &code);
    return code;
}

static void errors_reach_the_handler_of_the_communicator(void) {
    MPI_Comm comm = comms[6], stale = comm;
    MPI_Request requests[2], copy;
    MPI_Status statuses[2];
    int values[2] = {1, 2}, got;
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    earn_loan(comm);
    CHECK_EQ(class_of(MPI_Send(values, 1, MPI_INT, 1 << 20, 0, comm)), MPI_ERR_RANK);
    MPI_Send(values, 2, MPI_INT, rank, 0, comm);
    CHECK_EQ(class_of(MPI_Recv(&got, 1, MPI_INT, rank, 0, comm, MPI_STATUS_IGNORE)), MPI_ERR_TRUNCATE);
    MPI_Isend(values, 2, MPI_INT, rank, 0, comm, &requests[0]);
    MPI_Irecv(&got, 1, MPI_INT, rank, 0, comm, &requests[1]);
    copy = requests[1];
    CHECK_EQ(class_of(MPI_Waitall(2, requests, statuses)), MPI_ERR_IN_STATUS);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && class_of(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE);

    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK_EQ(class_of(MPI_Wait(&copy, MPI_STATUS_IGNORE)), MPI_ERR_REQUEST);
    MPI_Comm_free(&comms[6]);
    CHECK_EQ(class_of(MPI_Send(values, 1, MPI_INT, rank, 0, stale)), MPI_ERR_COMM);
}

int main(int argc, char **argv) {
    int provided, size;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    for (int i = 0; i < COMMS; i++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    if (argc > 1 && !strcmp(argv[1], "fault")) abort_from_a_handler();
    if (argc > 1) {
        MPI_Comm_set_name(comms[0], "halo");
        earn_loan(comms[0]);
        MPI_Recv(NULL, 0, MPI_INT, previous, 7, comms[0], MPI_STATUS_IGNORE);
    }
    threads_stream_at_once();
    a_wait_advances_a_vci_that_is_lent();
    a_borrower_advances_the_engine();
    a_sleeper_gets_what_a_borrower_polls();
    a_buffered_send_frees_its_room();
    errors_reach_the_handler_of_the_communicator();

    /* Finalizing delivers a send whose request was freed. */
    static int data[LONG];
    MPI_Request request;
    earn_loan(comms[7]);
    if (rank == 0 && size > 1) {
        data[LONG - 1] = 5;
        MPI_Isend(data, LONG, MPI_INT, 1, 0, comms[7], &request);
        MPI_Request_free(&request);
    } else if (rank == 1) {
        usleep(20000);
        MPI_Recv(data, LONG, MPI_INT, 0, 0, comms[7], MPI_STATUS_IGNORE);
        CHECK_EQ(data[LONG - 1], 5);
    }
    return MPI_Finalize();
}
