/* Arithmetic on the floating-point formats that stable Rust lacks: half, long double and quadruple.
 * Operands are packed, so nothing here assumes alignment. */
#include <float.h>
#include <stddef.h>
#include <string.h>

_Static_assert(sizeof(long double) == 16, "long double is taken to fill 16 bytes");

#if LDBL_MANT_DIG == 113
typedef long double quad;
#else
typedef __float128 quad;
#endif

/* The x87 format leaves six bytes unused. They are stored as zeros, so that equal results have equal bits. */
#define USED(type) _Generic((type)0, long double: LDBL_MANT_DIG == 64 ? 10 : 16, default: sizeof(type))
#define STORE(type, to, value)                                                                               \
    do {                                                                                                     \
        type stored = (value);                                                                               \
        memset((to), 0, sizeof stored);                                                                      \
        memcpy((to), &stored, USED(type));                                                                   \
    } while (0)

typedef void kernel(const char *left, const char *right, char *out, size_t bytes);

/* Runs `body` with the first `parts` values of each element in `a` and `b`. */
#define KERNEL(name, type, parts, size, body)                                                                \
    static void name(const char *left, const char *right, char *out, size_t bytes) {                         \
        for (const char *end = out + bytes; out < end; left += (size), right += (size), out += (size)) {     \
            type a[parts], b[parts];                                                                         \
            memcpy(a, left, sizeof a);                                                                       \
            memcpy(b, right, sizeof b);                                                                      \
            body;                                                                                            \
        }                                                                                                    \
    }
#define REAL(name, type, result) KERNEL(name, type, 1, sizeof(type), STORE(type, out, result))
#define COMPLEX(name, type, re, im)                                                                          \
    KERNEL(name, type, 2, 2 * sizeof(type), STORE(type, out, re); STORE(type, out + sizeof(type), im))

/* The order of each table is that of `Arithmetic` in floats.rs. */
#define FORMAT(format, type)                                                                                 \
    REAL(format##_sum, type, a[0] + b[0])                                                                    \
    REAL(format##_prod, type, a[0] * b[0])                                                                   \
    REAL(format##_min, type, a[0] < b[0] ? a[0] : b[0])                                                      \
    REAL(format##_max, type, a[0] > b[0] ? a[0] : b[0])                                                      \
    COMPLEX(format##_complex_prod, type, a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0])               \
    kernel *const weft_##format[] = {format##_sum, format##_prod, format##_min, format##_max,                \
                                     format##_complex_prod};

FORMAT(long_double, long double)
FORMAT(quad, quad)
#ifdef __FLT16_MANT_DIG__
FORMAT(half, _Float16)
#else
kernel *const weft_half[5] = {NULL};
#endif

static int index_of(const char *pair) {
    int index;
    memcpy(&index, pair + sizeof(long double), sizeof index);
    return index;
}

#define LOCATE(name, beats)                                                                                  \
    KERNEL(name, long double, 1, sizeof(long double) + sizeof(int),                                           \
           memmove(out, a[0] beats b[0] || (a[0] == b[0] && index_of(left) < index_of(right)) ? left : right, \
                   sizeof a + sizeof(int)))
LOCATE(minloc, <)
LOCATE(maxloc, >)
kernel *const weft_long_double_minloc = minloc, *const weft_long_double_maxloc = maxloc;

void weft_long_double_to_quad(void *value) {
    long double native;
    memcpy(&native, value, sizeof native);
    STORE(quad, value, native);
}

void weft_quad_to_long_double(void *value) {
    quad external;
    memcpy(&external, value, sizeof external);
    STORE(long double, value, external);
}
