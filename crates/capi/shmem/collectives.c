/* Collectives, on teams and on active sets. */
#include "core.h"

#include <mpi.h>

#pragma GCC visibility push(hidden)
int weft_shmem_sync(call_t, struct members, bool quiet);
int weft_shmem_broadcast(call_t, struct members, void *dest, struct elements source, int root);
int weft_shmem_collect(call_t, struct members, void *dest, struct elements source, bool even);
int weft_shmem_alltoall(call_t, struct members, struct elements dest, struct elements source);
int weft_shmem_reduce(call_t, struct members, void *dest, struct elements source, MPI_Datatype, MPI_Op);
#pragma GCC visibility pop

#define TEAM(handle) ((struct members){.team = handle})
#define SET ((struct members){NULL, true, PE_start, logPE_stride, PE_size})
#define SYNC __attribute__((unused)) long *pSync

DEFINE(void, _barrier_all, (void)) { weft_shmem_sync(CALL, TEAM(SHMEM_TEAM_WORLD), !weft_shmem_shortcuts.all_mapped); }
DEFINE(void, _sync_all, (void)) { weft_shmem_sync(CALL, TEAM(SHMEM_TEAM_WORLD), false); }
DEFINE(int, _team_sync, (shmem_team_t team)) { return weft_shmem_sync(CALL, TEAM(team), false); }
DEFINE(void, _barrier, (WEFT_SET, SYNC)) { weft_shmem_sync(CALL, SET, true); }
DEFINE(void, _sync, (WEFT_SET, SYNC)) { weft_shmem_sync(CALL, SET, false); }

/* `signature` puts the parameters that name the members around the others. */
#define MOVERS(T, size, N, suffix, result, give, signature, members) \
    DEFINE(result, N##_broadcast##suffix, signature(T *dest, const T *source, size_t n, int root)) { \
        give weft_shmem_broadcast(CALL, members, dest, run(source, n, size), root); \
    } \
    DEFINE(result, N##_collect##suffix, signature(T *dest, const T *source, size_t n)) { \
        give weft_shmem_collect(CALL, members, dest, run(source, n, size), false); \
    } \
    DEFINE(result, N##_fcollect##suffix, signature(T *dest, const T *source, size_t n)) { \
        give weft_shmem_collect(CALL, members, dest, run(source, n, size), true); \
    } \
    DEFINE(result, N##_alltoall##suffix, signature(T *dest, const T *source, size_t n)) { \
        give weft_shmem_alltoall(CALL, members, run(dest, n, size), run(source, n, size)); \
    } \
    DEFINE(result, N##_alltoalls##suffix, signature(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t n)) { \
        give weft_shmem_alltoall(CALL, members, (struct elements){dest, n, size, dst}, \
                                 (struct elements){source, n, size, sst}); \
    }
#define WITH_TEAM(...) (shmem_team_t team, __VA_ARGS__)
#define WITH_SET(...) (__VA_ARGS__, WEFT_SET, SYNC)
#define TYPED(T, N, a) MOVERS(T, sizeof(T), N, , int, return, WITH_TEAM, TEAM(team))

WEFT_SHMEM_RMA(TYPED, _)
MOVERS(void, 1, , mem, int, return, WITH_TEAM, TEAM(team))
MOVERS(void, 4, , 32, void, (void), WITH_SET, SET)
MOVERS(void, 8, , 64, void, (void), WITH_SET, SET)

/* The kernels are MPI's, so types and operations go by their handles there. */
#define DATATYPE(T) \
    _Generic((T)0, char: MPI_CHAR, signed char: MPI_SIGNED_CHAR, unsigned char: MPI_UNSIGNED_CHAR, \
             short: MPI_SHORT, unsigned short: MPI_UNSIGNED_SHORT, int: MPI_INT, unsigned: MPI_UNSIGNED, \
             long: MPI_LONG, unsigned long: MPI_UNSIGNED_LONG, long long: MPI_LONG_LONG, \
             unsigned long long: MPI_UNSIGNED_LONG_LONG, float: MPI_FLOAT, double: MPI_DOUBLE, \
             long double: MPI_LONG_DOUBLE, float _Complex: MPI_C_FLOAT_COMPLEX, double _Complex: MPI_C_DOUBLE_COMPLEX)
#define OP_and MPI_BAND
#define OP_or MPI_BOR
#define OP_xor MPI_BXOR
#define OP_max MPI_MAX
#define OP_min MPI_MIN
#define OP_sum MPI_SUM
#define OP_prod MPI_PROD
#define REDUCE(T, N, op) \
    DEFINE(int, N##op##_reduce, (shmem_team_t team, T *dest, const T *source, size_t n)) { \
        return weft_shmem_reduce(CALL, TEAM(team), dest, run(source, n, sizeof(T)), DATATYPE(T), OP##op); \
    }
#define TO_ALL(T, N, op) \
    DEFINE(void, N##op##_to_all, (T *dest, const T *source, int n, WEFT_SET, __attribute__((unused)) T *pWrk, SYNC)) { \
        weft_shmem_reduce(CALL, SET, dest, run(source, n, sizeof(T)), DATATYPE(T), OP##op); \
    }

WEFT_SHMEM_REDUCTIONS(REDUCE, WEFT_SHMEM_INTEGER)
WEFT_SHMEM_REDUCTIONS(TO_ALL, WEFT_SHMEM_OLD_INTEGER)
