/* Assertions on the errors of MPI calls, under a handler that returns. */
#ifndef CHECK_MPI_H
#define CHECK_MPI_H

#include <check.h>
#include <mpi.h>

#define FAILS(call, class, words) (CHECK_EQ(call, class), CHECK(says(class, words)))

static inline int says(int code, const char *words) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, text, &length);
    if (!strstr(text, words)) fprintf(stderr, "the error says: %s\n", text);
    return strstr(text, words) != NULL;
}

#endif
