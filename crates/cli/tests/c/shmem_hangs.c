/* PE 0 waits for a flag. It is set late by "peer" or by "thread"; with no argument, by nobody.
 * The program never calls shmem_finalize, which is correct. */
#include <pthread.h>
#include <shmem.h>
#include <string.h>
#include <unistd.h>

static int flag;

static void *store_late(void *unused) {
    sleep(3);
    __atomic_store_n(&flag, 1, __ATOMIC_RELEASE);
    return unused;
}

int main(int argc, char **argv) {
    const char *setter = argc > 1 ? argv[1] : "";
    pthread_t thread;
    int provided;
    shmem_init_thread(SHMEM_THREAD_FUNNELED, &provided);
    if (shmem_my_pe() == 0 && strcmp(setter, "thread") == 0) pthread_create(&thread, NULL, store_late, NULL);
    if (shmem_my_pe() == 1 && strcmp(setter, "peer") == 0) {
        sleep(3);
        shmem_int_p(&flag, 1, 0);
    }
    if (shmem_my_pe() == 0) shmem_int_wait_until(&flag, SHMEM_CMP_EQ, 1);
    return 0;
}
