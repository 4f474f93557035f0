#include "arrays.h"

#include <stdlib.h>

/* How many points lie at or before `time`. It gallops away from `guess` until that is bracketed, and then bisects. */
static inline size_t count_near(const int64_t *points, size_t size, int64_t time, size_t guess) {
    size_t low = guess, high = guess; /* the answer lies between them, or on one */
    for (size_t step = 1; high < size && points[high] <= time; step *= 2) {
        low = high + 1;
        high = size - high > step ? high + step : size;
    }
    for (size_t step = 1; low > 0 && points[low - 1] > time; step *= 2) {
        high = low - 1;
        low = low > step ? low - step : 0;
    }
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        bool counts = points[middle] <= time;
        low = counts ? middle + 1 : low;
        high = counts ? high : middle;
    }
    return low;
}

/* Times mostly come in order, so each search starts from the last answer. */
void count_points(Vector points, Vector times, bool inclusive, int64_t *counts) {
    const int64_t *point = points.data, *time = times.data;
    size_t count = 0;
    int64_t from = 0, until = 0; /* the times for which `count` holds */
    for (size_t row = 0; row < times.count; row++) {
        int64_t last; /* the latest time that counts */
        if (__builtin_sub_overflow(time[row], (int64_t)!inclusive, &last)) {
            counts[row] = 0;
            continue;
        }
        if (last < from || last >= until) {
            count = count_near(point, points.count, last, count);
            from = count ? point[count - 1] : INT64_MIN;
            until = count < points.count ? point[count] : INT64_MAX;
        }
        counts[row] = (int64_t)count;
    }
}

void span_parents(Vector ends, int32_t *parent) {
    const int64_t *end = ends.data;
    for (size_t span = 0; span < ends.count; span++) {
        int32_t candidate = (int32_t)span - 1;
        while (candidate >= 0 && end[candidate] < end[span]) candidate = parent[candidate];
        parent[span] = candidate;
    }
}

bool nearest_wanted(Vector parents, const uint8_t *wanted, int32_t *nearest) {
    const int32_t *parent = parents.data;
    for (size_t span = 0; span < parents.count; span++) {
        int32_t above = parent[span];
        if (above >= 0 && (size_t)above >= span) return false;
        nearest[span] = wanted[span] ? (int32_t)span : above < 0 ? -1 : nearest[above];
    }
    return true;
}

typedef struct {
    int64_t value;
    int64_t number; /* plus one; zero where the slot is free */
} Slot;

/* An open hash table with 2**bits slots. */
typedef struct {
    Slot *slots;
    int bits;
} Numbers;

/* The slot that holds `value`, or the free one where it belongs. */
static inline Slot *slot_for(Numbers table, int64_t value) {
    uint64_t hash = (uint64_t)value * 0x9E3779B97F4A7C15u;
    hash = (hash ^ (hash >> 32)) * 0x9E3779B97F4A7C15u;
    for (size_t at = (size_t)(hash >> (64 - table.bits));; at++) {
        Slot *slot = &table.slots[at & (((size_t)1 << table.bits) - 1)];
        if (slot->value == value || !slot->number) return slot;
    }
}

/* Frees the old table. The new one has no slots if memory runs out. */
static Numbers grown(Numbers old) {
    Numbers table = {calloc((size_t)4 << old.bits, sizeof(Slot)), old.bits + 2};
    for (size_t at = 0; table.slots && at < (size_t)1 << old.bits; at++)
        if (old.slots[at].number) *slot_for(table, old.slots[at].value) = old.slots[at];
    free(old.slots);
    return table;
}

/* The number of `value`, which is given the next one if it is new. -1 if memory runs out. */
static inline int64_t number_of(Numbers *table, int64_t value, int64_t *count) {
    Slot *slot = slot_for(*table, value);
    if (slot->number) return slot->number - 1;
    *slot = (Slot){value, ++*count};
    if (2 * *count > (int64_t)1 << table->bits) *table = grown(*table);
    return table->slots ? *count - 1 : -1;
}

static Numbers new_numbers(void) {
    enum { FIRST_BITS = 10 };
    return (Numbers){calloc(1 << FIRST_BITS, sizeof(Slot)), FIRST_BITS};
}

/* Writes each row's keys as the digits of one number. It wraps, but rows that differ still do. */
static void combine(const Digit *digits, size_t digit_count, size_t from, size_t rows, uint64_t *combined) {
    for (size_t row = 0; row < rows; row++) combined[row] = 0;
    for (const Digit *digit = digits; digit < digits + digit_count; digit++) {
        uint64_t place = digit->place, least = (uint64_t)digit->least;
#define ADD_DIGIT(type) \
    for (size_t row = 0; row < rows; row++) \
    combined[row] += place * ((uint64_t)((const type *)digit->key.data)[from + row] - least)
        if (digit->key.item_size == 1) ADD_DIGIT(int8_t);
        else if (digit->key.item_size == 4) ADD_DIGIT(int32_t);
        else ADD_DIGIT(int64_t);
    }
}

int64_t number_rows(const Digit *digits, size_t digit_count, uint64_t possible, Vector codes, int64_t *first) {
    enum { BLOCK = 1024 }; /* rows whose combined keys stay in the fastest cache */
    uint64_t combined[BLOCK];
    int64_t *code = codes.data, count = 0;
    /* Where few combinations are possible, each has a place of its own, and nothing is hashed. */
    bool is_dense = possible <= 4 * codes.count && codes.count < INT32_MAX;
    int32_t *dense = is_dense ? calloc(possible + 1, sizeof *dense) : NULL;
    Numbers table = new_numbers();
    for (size_t from = 0; table.slots && from < codes.count; from += BLOCK) {
        size_t rows = codes.count - from < BLOCK ? codes.count - from : BLOCK;
        combine(digits, digit_count, from, rows, combined);
        for (size_t row = 0; table.slots && row < rows; row++) {
            int64_t before = count;
            if (dense && combined[row] < possible) {
                if (!dense[combined[row]]) dense[combined[row]] = (int32_t)++count;
                code[from + row] = dense[combined[row]] - 1;
            } else {
                code[from + row] = number_of(&table, (int64_t)combined[row], &count);
            }
            if (count > before) first[before] = (int64_t)(from + row);
        }
    }
    free(dense);
    if (!table.slots) return -1;
    free(table.slots);
    return count;
}

int64_t number_paths(Vector parents, const int32_t *name, int32_t deepest, int64_t *path, int64_t *first, int32_t *depth) {
    const int32_t *parent = parents.data;
    Numbers table = new_numbers();
    int64_t count = 0;
    for (size_t span = 0; table.slots && span < parents.count; span++) {
        int32_t above = parent[span];
        if (above >= 0 && (size_t)above >= span) {
            free(table.slots);
            return -2;
        }
        int64_t outer = above < 0 ? -1 : path[above], before = count;
        int32_t outer_depth = outer < 0 ? 0 : depth[outer];
        path[span] = outer_depth == deepest ? outer : number_of(&table, (outer + 1) << 32 | (uint32_t)name[span], &count);
        if (count > before) first[before] = (int64_t)span, depth[before] = outer_depth + 1;
    }
    if (!table.slots) return -1;
    free(table.slots);
    return count;
}

bool pick_rows(Vector values, Vector index, const void *missing, void *picked) {
    int64_t size = (int64_t)values.count;
    if (!size) values.data = (void *)missing;
    bool is_valid = true;
    /* It reads row 0 for a missing one, and then chooses, since a branch would often be mispredicted. */
#define PICK(value_type, index_type) \
    for (size_t row = 0; row < index.count; row++) { \
        int64_t wanted = ((const index_type *)index.data)[row]; \
        uint64_t is_there = -(uint64_t)((uint64_t)wanted < (uint64_t)size); \
        uint64_t found = ((const value_type *)values.data)[(uint64_t)wanted & is_there]; \
        ((value_type *)picked)[row] = (value_type)((found & is_there) | (*(const value_type *)missing & ~is_there)); \
        is_valid &= (uint64_t)wanted + 1 <= (uint64_t)size + 1; \
    }
#define PICK_BY(index_type) \
    if (values.item_size == 1) PICK(uint8_t, index_type) \
    else if (values.item_size == 4) PICK(uint32_t, index_type) \
    else PICK(uint64_t, index_type)
    if (index.item_size == 4) {
        PICK_BY(int32_t)
    } else {
        PICK_BY(int64_t)
    }
    return is_valid;
}
