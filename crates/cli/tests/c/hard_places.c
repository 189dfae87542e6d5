/* What must work wherever a job is launched. The argument names a case. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <mpi.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

static int rank, size;

/* As container runtimes do. */
static void refuse_process_vm(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static void ring(void) {
    enum { MOST = 1 << 21 };
    int *out = malloc(MOST * sizeof *out), *in = malloc(MOST * sizeof *in), left = (rank + size - 1) % size;
    for (int count = 1; count <= MOST; count *= 8) {
        for (int i = 0; i < count; i++) out[i] = i * size + rank + count;
        MPI_Sendrecv(out, count, MPI_INT, (rank + 1) % size, 0, in, count, MPI_INT, left, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++) CHECK(in[i] == i * size + left + count);
    }
}

/* Rank 0 hears from every rank, and answers each. */
static void crowd(void) {
    int value = rank, sum;
    for (int peer = 1; rank == 0 && peer < size; peer++) {
        MPI_Recv(&value, 1, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(&value, 1, MPI_INT, peer, 0, MPI_COMM_WORLD);
    }
    if (rank > 0) {
        MPI_Sendrecv(&rank, 1, MPI_INT, 0, 0, &value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(value == rank);
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(sum == size * (size - 1) / 2);
}

static double processor_seconds(void) {
    struct rusage used;
    getrusage(RUSAGE_SELF, &used);
    return used.ru_utime.tv_sec + used.ru_stime.tv_sec + 1e-6 * (used.ru_utime.tv_usec + used.ru_stime.tv_usec);
}

/* Rank 1 waits in a receive and rank 2 in a barrier. */
static void idle(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    double before = processor_seconds();
    if (rank == 0) sleep(3), MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
    if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(processor_seconds() - before < 0.03 * 3);
}

/* Rank 1 sends 400 MiB while rank 0 makes progress but receives none of it. */
static void flood(void) {
    enum { MESSAGES = 100 << 10, INTS = 1024, BOUND_KIB = 100 << 10 };
    int message[INTS] = {0}, found;
    struct rusage used;
    for (double until = MPI_Wtime() + 3; rank == 0 && MPI_Wtime() < until;) {
        MPI_Iprobe(1, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    }
    for (int i = 0; i < MESSAGES; i++) {
        message[0] = message[INTS - 1] = rank == 1 ? i : -1;
        if (rank == 1) MPI_Send(message, INTS, MPI_INT, 0, 0, MPI_COMM_WORLD);
        if (rank == 0) MPI_Recv(message, INTS, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(message[0] == i && message[INTS - 1] == i);
    }
    CHECK(getrusage(RUSAGE_SELF, &used) == 0 && used.ru_maxrss < BOUND_KIB);
}

int main(int argc, char **argv) {
    const char *name = argc > 1 ? argv[1] : "ring";
    if (strcmp(name, "refused") == 0) refuse_process_vm();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (strcmp(name, "crowd") == 0) crowd();
    else if (strcmp(name, "idle") == 0) idle();
    else if (strcmp(name, "flood") == 0) flood();
    else ring();
    if (rank == 0) printf("%d ranks are done\n", size);
    return MPI_Finalize();
}
