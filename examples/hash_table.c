/* A hash set spread over the PEs, which store and find keys with no help from their owners. */
#include <shmem.h>
#include <stdint.h>
#include <stdio.h>

enum { SLOTS = 4096, KEYS = 1000, EMPTY = 0 };

static uint64_t table[SLOTS], found, total;

static uint64_t first_slot(uint64_t key) { return key * 0x9E3779B97F4A7C15u >> 32; }
static int owner(uint64_t slot) { return slot / SLOTS % shmem_n_pes(); }

static void insert(uint64_t key) {
    for (uint64_t slot = first_slot(key);; slot++)
        if (shmem_uint64_atomic_compare_swap(&table[slot % SLOTS], EMPTY, key, owner(slot)) == EMPTY) return;
}

static int contains(uint64_t key) {
    for (uint64_t slot = first_slot(key);; slot++) {
        uint64_t stored = shmem_uint64_g(&table[slot % SLOTS], owner(slot));
        if (stored == key || stored == EMPTY) return stored == key;
    }
}

int main(void) {
    shmem_init();
    uint64_t me = shmem_my_pe(), next = (me + 1) % shmem_n_pes();
    for (uint64_t key = 1; key <= KEYS; key++) insert(me * KEYS + key);
    shmem_barrier_all();

    for (uint64_t key = 1; key <= KEYS; key++) found += contains(next * KEYS + key);
    shmem_uint64_sum_reduce(SHMEM_TEAM_WORLD, &total, &found, 1);
    if (me == 0) printf("%llu keys were stored and found\n", (unsigned long long)total);
    shmem_finalize();
    return 0;
}
