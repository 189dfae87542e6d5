/* PE 0 reads each type from PE 1's heap and static data. PE 1 prints its process id, and PE 0 starts
 * when a line arrives on its input, so that the test can stop PE 1 first. */
#include <shmem.h>
#include <stdio.h>
#include <unistd.h>

#define TYPES(X)                                                                                  \
    X(char, char, 'w') X(short, short, -12345) X(int, int, -1234567890) X(long, long, -(1L << 60)) \
    X(long long, longlong, 1LL << 62) X(float, float, 1.0f / 3) X(double, double, 1.0 / 3)         \
    X(long double, longdouble, 1.0L / 3)

#define FIELD(type, name, value) type a_##name;
struct values {
    TYPES(FIELD)
};

enum { ROUNDS = 25 };
static struct values in_data;

static int wrong(const struct values *values) {
    int count = 0;
#define GET(type, name, value) count += shmem_##name##_g(&values->a_##name, 1) != (type)(value);
    TYPES(GET)
    return count;
}

int main(void) {
    shmem_init();
    struct values *in_heap = shmem_calloc(1, sizeof *in_heap);
    if (shmem_my_pe() == 1) {
#define VALUE(type, name, value) value,
        *in_heap = in_data = (struct values){TYPES(VALUE)};
    }
    shmem_barrier_all();
    int faults = 0;
    if (shmem_my_pe() == 1) {
        printf("pid %d\n", (int)getpid());
    } else {
        faults = getchar() != '\n';
        for (int round = 0; round < ROUNDS; round++) faults += wrong(in_heap) + wrong(&in_data);
        printf("%d wrong in %d gets\n", faults, ROUNDS * 16);
    }
    fflush(stdout);
    shmem_finalize();
    return faults != 0;
}
