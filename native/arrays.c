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

int64_t number_values(Vector values, int64_t *codes, int64_t *first) {
    enum { FIRST_BITS = 10 };
    const int64_t *value = values.data;
    Numbers table = {calloc(1 << FIRST_BITS, sizeof(Slot)), FIRST_BITS};
    int64_t count = 0;
    for (size_t row = 0; table.slots && row < values.count; row++) {
        Slot *slot = slot_for(table, value[row]);
        bool is_new = !slot->number;
        if (is_new) {
            first[count++] = (int64_t)row;
            *slot = (Slot){value[row], count};
        }
        codes[row] = slot->number - 1;
        if (is_new && 2 * count > (int64_t)1 << table.bits) table = grown(table);
    }
    if (!table.slots) return -1;
    free(table.slots);
    return count;
}
