/* The inner loops of a database in memory: each query probes a large hash table with a batch of rows, sorts the rows
 * that it found, and adds them up by group. Its data fits no cache, and its parts each fit another level.
 *
 * It needs no library and no operating system, so the same object file runs on the host and as a bare-metal guest. */
#include <stdint.h>

#define TABLE_BITS 21
#define TABLE_SLOTS (1u << TABLE_BITS)
#define KEYS (TABLE_SLOTS / 2)
#define BATCH_ROWS (1u << 17)
#define GROUPS (1u << 16)
#define RADIX_BITS 8
#define BUCKETS (1u << RADIX_BITS)

struct row {
    uint64_t key;
    uint64_t value;
};

/* 36.5 MiB, all zero at first. The table is written once, and the rest by every query. */
struct database {
    struct row table[TABLE_SLOTS];
    struct row batch[BATCH_ROWS];
    struct row spare[BATCH_ROWS];
    uint64_t sums[GROUPS];
};

static uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 24;
}

/* The slot that holds the key, or else the empty one where it belongs. No key is zero. */
static struct row *find(struct row *table, uint64_t key) {
    uint64_t mixed = key * 0x9e3779b97f4a7c15u;
    uint32_t slot = (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9u >> (64 - TABLE_BITS);
    while (table[slot].key != 0 && table[slot].key != key) slot = (slot + 1) % TABLE_SLOTS;
    return &table[slot];
}

/* Fills the batch. Small keys are asked for more often than large ones. */
static void probe(struct database *database, uint64_t *random) {
    for (uint32_t row = 0; row < BATCH_ROWS; row++) {
        uint64_t drawn = next_random(random);
        uint64_t key = 1 + ((drawn >> 4) % KEYS >> drawn % 8);
        database->batch[row] = *find(database->table, key);
    }
}

/* One pass of a radix sort by value. */
static void distribute(const struct row *from, struct row *to, int shift) {
    uint32_t starts[BUCKETS + 1] = {0};
    for (uint32_t row = 0; row < BATCH_ROWS; row++) starts[(from[row].value >> shift) % BUCKETS + 1]++;
    for (uint32_t bucket = 0; bucket < BUCKETS; bucket++) starts[bucket + 1] += starts[bucket];
    for (uint32_t row = 0; row < BATCH_ROWS; row++) to[starts[(from[row].value >> shift) % BUCKETS]++] = from[row];
}

static uint64_t add_up(struct database *database, uint64_t checksum) {
    for (uint32_t row = 0; row < BATCH_ROWS; row++) {
        uint64_t *sum = &database->sums[database->batch[row].key % GROUPS];
        *sum += database->batch[row].value;
        checksum = checksum * 31 + *sum;
    }
    return checksum;
}

/* Runs the queries, and returns a checksum of their results. */
uint64_t work(struct database *database, uint64_t queries) {
    uint64_t random = 1;
    uint64_t checksum = 0;
    for (uint64_t key = 1; key <= KEYS; key++) *find(database->table, key) = (struct row){key, next_random(&random)};
    for (uint64_t query = 0; query < queries; query++) {
        probe(database, &random);
        distribute(database->batch, database->spare, 0);
        distribute(database->spare, database->batch, RADIX_BITS);
        checksum = add_up(database, checksum);
    }
    return checksum;
}
