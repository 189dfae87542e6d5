/* PE 0 waits for a flag. With an argument, PE 1 sets it late; with none, nobody does.
 * The program never calls shmem_finalize, which is correct. */
#include <shmem.h>
#include <unistd.h>

static int flag;

int main(int argc, char **argv) {
    (void)argv;
    shmem_init();
    if (shmem_my_pe() == 1 && argc > 1) {
        sleep(3);
        shmem_int_p(&flag, 1, 0);
    }
    if (shmem_my_pe() == 0) shmem_int_wait_until(&flag, SHMEM_CMP_EQ, 1);
    return 0;
}
