/* Random traffic with every byte checked: sizes, layouts, wildcards, threads and one-sided operations.
 * Usage: mpiexec -n RANKS soak [SECONDS [SEED]]
 *
 * Every choice is a hash of the seed, the thread, the round and the sender, so a receiver knows what to
 * expect and a failure can be repeated. */
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { THREADS = 2, MESSAGES = 6, MAX_WORDS = 1 << 17, MAX_GAP = 3, ROOM = MAX_WORDS * (1 + MAX_GAP) };
enum { COUNTER = MAX_WORDS, ALLOWED_GROWTH_KIB = 16 << 10, PAUSE_EVERY_SECONDS = 20 };
static const uint64_t UNTOUCHED = 0xeeeeeeeeeeeeeeee;

static int rank, size;
static uint64_t seed;
static double began, seconds;
static long settled_kib;

struct lane {
    int thread;
    uint64_t round;
    MPI_Comm comm;
    MPI_Win win;
    uint64_t *exposed, *out[MESSAGES], *in[MESSAGES];
};

#define CHECK(lane, condition) \
    do { \
        if (condition) break; \
        fprintf(stderr, "rank %d, thread %d, round %llu, seed %llu: %s\n", rank, (lane)->thread, \
                (unsigned long long)(lane)->round, (unsigned long long)seed, #condition); \
        MPI_Abort(MPI_COMM_WORLD, 1); \
    } while (0)

static uint64_t mix(uint64_t a, uint64_t b) {
    uint64_t x = (a ^ (a >> 29)) * 0xbf58476d1ce4e5b9 + (b + 1) * 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 31)) * 0x94d049bb133111eb;
    return x ^ (x >> 32);
}

static uint64_t key_of(const struct lane *lane, int sender, int message) {
    return mix(mix(mix(mix(seed, lane->thread), lane->round), sender), message);
}

/* As likely to be tiny as to be large. */
static int words_of(uint64_t key) { return mix(key, 0) % (1 + (MAX_WORDS >> mix(key, 1) % 18)); }

static uint64_t payload(uint64_t key, int index) { return key + index * 0x9e3779b97f4a7c15; }

/* Blocks of words with gaps between them, the last block perhaps short. */
struct layout {
    int block, stride;
};

static struct layout layout_of(uint64_t key) {
    int block = 1 << mix(key, 2) % 12;
    return (struct layout){block, block * (1 + mix(key, 3) % (1 + MAX_GAP))};
}

static int place(struct layout layout, int index) {
    return index / layout.block * layout.stride + index % layout.block;
}

static MPI_Datatype type_of(struct layout layout, int words) {
    int rest = words % layout.block, lengths[] = {1, rest};
    MPI_Aint offsets[] = {0, place(layout, words - rest) * sizeof(uint64_t)};
    MPI_Datatype parts[] = {MPI_DATATYPE_NULL, MPI_UINT64_T}, whole;
    MPI_Type_vector(words / layout.block, layout.block, layout.stride, MPI_UINT64_T, &parts[0]);
    MPI_Type_create_struct(2, lengths, offsets, parts, &whole);
    MPI_Type_free(&parts[0]);
    MPI_Type_commit(&whole);
    return whole;
}

static void post_sends(struct lane *lane, int to, MPI_Request *requests) {
    for (int m = 0; m < MESSAGES; m++) {
        uint64_t key = key_of(lane, rank, m);
        int words = words_of(key);
        struct layout layout = layout_of(key);
        for (int i = 0; i < words; i++) lane->out[m][place(layout, i)] = payload(key, i);
        MPI_Datatype type = type_of(layout, words);
        (mix(key, 4) % 4 ? MPI_Isend : MPI_Issend)(lane->out[m], 1, type, to, key % 3, lane->comm, &requests[m]);
        MPI_Type_free(&type);
    }
}

/* Messages may not overtake each other, so the nth receive must get the nth, whatever its wildcards. */
static void post_receives(struct lane *lane, int from, MPI_Request *requests) {
    for (int m = 0; m < MESSAGES; m++) {
        uint64_t key = key_of(lane, from, m);
        int source = mix(key, 5) % 2 ? from : MPI_ANY_SOURCE, tag = mix(key, 6) % 2 ? (int)(key % 3) : MPI_ANY_TAG;
        MPI_Datatype type = type_of(layout_of(~key), words_of(key));
        MPI_Irecv(lane->in[m], 1, type, source, tag, lane->comm, &requests[m]);
        MPI_Type_free(&type);
    }
}

static void two_sided(struct lane *lane, int to, int from) {
    MPI_Request requests[2 * MESSAGES];
    MPI_Status statuses[2 * MESSAGES];
    int late = key_of(lane, rank, -1) % 2;
    if (!late) post_receives(lane, from, requests);
    post_sends(lane, to, requests + MESSAGES);
    if (late) {
        MPI_Probe(from, MPI_ANY_TAG, lane->comm, MPI_STATUS_IGNORE);
        post_receives(lane, from, requests);
    }
    MPI_Waitall(2 * MESSAGES, requests, statuses);

    for (int m = 0; m < MESSAGES; m++) {
        uint64_t key = key_of(lane, from, m), *in = lane->in[m];
        int words = words_of(key), count;
        struct layout layout = layout_of(~key);
        MPI_Get_count(&statuses[m], MPI_UINT64_T, &count);
        CHECK(lane, count == words && statuses[m].MPI_SOURCE == from && statuses[m].MPI_TAG == (int)(key % 3));
        for (int i = 0; i < words; i++) {
            CHECK(lane, in[place(layout, i)] == payload(key, i));
            in[place(layout, i)] = UNTOUCHED;
        }
        for (int i = 0, end = place(layout, words); i <= end && i < ROOM; i++) CHECK(lane, in[i] == UNTOUCHED);
    }
}

/* Each rank has one writer a round, which also counts the round there. */
static void one_sided(struct lane *lane, int to) {
    uint64_t key = key_of(lane, rank, MESSAGES), *out = lane->out[0], *in = lane->out[1], one = 1, before;
    int words = words_of(key), offset = mix(key, 7) % (MAX_WORDS - words + 1);
    for (int i = 0; i < words; i++) out[i] = payload(key, i);
    MPI_Put(out, words, MPI_UINT64_T, to, offset, words, MPI_UINT64_T, lane->win);
    MPI_Win_flush(to, lane->win);
    MPI_Get(in, words, MPI_UINT64_T, to, offset, words, MPI_UINT64_T, lane->win);
    MPI_Fetch_and_op(&one, &before, MPI_UINT64_T, to, COUNTER, MPI_SUM, lane->win);
    MPI_Win_flush(to, lane->win);
    CHECK(lane, before == lane->round && memcmp(in, out, words * sizeof *in) == 0);
}

static long resident_kib(void) {
    long pages = 0;
    FILE *statm = fopen("/proc/self/statm", "r");
    if (!statm || fscanf(statm, "%*d %ld", &pages) != 1) abort();
    fclose(statm);
    return pages * (sysconf(_SC_PAGESIZE) >> 10);
}

static void *soak(void *argument) {
    struct lane *lane = argument;
    double pause_at = seconds / 8 < PAUSE_EVERY_SECONDS ? seconds / 8 : PAUSE_EVERY_SECONDS;
    for (uint64_t totals[2] = {0, 0}; totals[1] == 0; lane->round++) {
        int shift = key_of(lane, -1, 0) % size, to = (rank + shift) % size, from = (rank + size - shift) % size;
        two_sided(lane, to, from);
        one_sided(lane, to);

        double elapsed = MPI_Wtime() - began;
        if (lane->thread == 0 && !settled_kib && elapsed > seconds / 2) settled_kib = resident_kib();
        /* One thread dawdles until all others have reported their waits. That is no deadlock. */
        if (lane->thread == 1 && rank == 0 && elapsed > pause_at) {
            usleep(1500000);
            pause_at += PAUSE_EVERY_SECONDS;
        }
        uint64_t mine[2] = {key_of(lane, rank, 0), elapsed > seconds}, expected = 0;
        MPI_Allreduce(mine, totals, 2, MPI_UINT64_T, MPI_SUM, lane->comm);
        for (int r = 0; r < size; r++) expected += key_of(lane, r, 0);
        CHECK(lane, totals[0] == expected);
    }
    return NULL;
}

static uint64_t *filled(size_t words, int byte) {
    return memset(malloc(words * sizeof(uint64_t)), byte, words * sizeof(uint64_t));
}

/* One thread's window is Weft's memory, and the other's the program's own. */
static void open_lane(struct lane *lane, int thread) {
    MPI_Aint bytes = (COUNTER + 1) * sizeof(uint64_t);
    *lane = (struct lane){.thread = thread};
    MPI_Comm_dup(MPI_COMM_WORLD, &lane->comm);
    for (int m = 0; m < MESSAGES; m++) lane->out[m] = filled(ROOM, 1), lane->in[m] = filled(ROOM, 0xee);
    if (thread % 2) {
        lane->exposed = filled(COUNTER + 1, 1);
        MPI_Win_create(lane->exposed, bytes, sizeof(uint64_t), MPI_INFO_NULL, lane->comm, &lane->win);
    } else {
        MPI_Win_allocate(bytes, sizeof(uint64_t), MPI_INFO_NULL, lane->comm, &lane->exposed, &lane->win);
    }
    memset(lane->exposed, 0, bytes);
    MPI_Barrier(lane->comm);
    MPI_Win_lock_all(0, lane->win);
}

int main(int argc, char **argv) {
    struct lane lanes[THREADS];
    pthread_t threads[THREADS];
    int provided;
    seconds = argc > 1 ? atof(argv[1]) : 5;
    seed = argc > 2 ? strtoull(argv[2], NULL, 0) : 1;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int t = 0; t < THREADS; t++) open_lane(&lanes[t], t);
    CHECK(lanes, provided == MPI_THREAD_MULTIPLE);

    began = MPI_Wtime();
    for (int t = 1; t < THREADS; t++) pthread_create(&threads[t], NULL, soak, &lanes[t]);
    soak(&lanes[0]);
    for (int t = 1; t < THREADS; t++) pthread_join(threads[t], NULL);

    long growth_kib = settled_kib ? resident_kib() - settled_kib : 0;
    CHECK(lanes, growth_kib < ALLOWED_GROWTH_KIB);
    printf("rank %d: %llu rounds; memory grew by %ld KiB in the second half\n", rank,
           (unsigned long long)(lanes[0].round + lanes[1].round), growth_kib);
    for (int t = 0; t < THREADS; t++) {
        MPI_Win_unlock_all(lanes[t].win);
        MPI_Win_free(&lanes[t].win);
    }
    return MPI_Finalize();
}
