#include "interner.h"

#include <stdlib.h>

bool buffer_grow(Buffer *buffer, size_t more) {
    if (more > SIZE_MAX / 4 || buffer->size > SIZE_MAX / 4) return false;
    size_t capacity = 2 * (buffer->size + more) + 64;
    uint8_t *data = realloc(buffer->data, capacity);
    if (!data) return false;
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

static inline uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15u;
    return hash ^ (hash >> 32);
}

static inline uint64_t hash_of(Slice text) {
    uint64_t hash = text.size, other = 0;
    if (text.size < 8) {
        for (size_t at = 0; at < text.size; at++) other = other << 8 | text.start[at];
        return mix(mix(hash << 56, other), 0);
    }
    size_t at = 0;
    for (; at + 16 < text.size; at += 16) {
        hash = mix(hash, load_word(text.start + at));
        other = mix(other, load_word(text.start + at + 8));
    }
    if (at + 8 < text.size) hash = mix(hash, load_word(text.start + at));
    return mix(mix(hash, load_word(text.start + text.size - 8)), other);
}

/* The slot that holds `text`, or the free one where it belongs. */
static inline uint32_t *slot_for(const Interner *interner, Slice text, uint64_t hash) {
    const Interned *entries = (const Interned *)interner->entries.data;
    for (size_t at = (size_t)hash;; at++) {
        uint32_t *slot = &interner->slots[at & (interner->slot_count - 1)];
        if (!*slot) return slot;
        const Interned *entry = &entries[*slot - 1];
        if (entry->hash == hash && entry->size == text.size &&
            !memcmp(interner->text.data + entry->offset, text.start, text.size))
            return slot;
    }
}

static bool add_slots(Interner *interner) {
    size_t slot_count = interner->slot_count ? 2 * interner->slot_count : 256;
    uint32_t *slots = slot_count <= INT32_MAX ? calloc(slot_count, sizeof *slots) : NULL;
    if (!slots) return false;
    free(interner->slots);
    interner->slots = slots;
    interner->slot_count = slot_count;
    const Interned *entries = (const Interned *)interner->entries.data;
    for (size_t number = 0; number < interner_count(interner); number++)
        *slot_for(interner, interner_text(interner, number), entries[number].hash) = (uint32_t)number + 1;
    return true;
}

int32_t interner_find(const Interner *interner, Slice text) {
    return interner->slots ? (int32_t)*slot_for(interner, text, hash_of(text)) - 1 : -1;
}

int32_t interner_add(Interner *interner, Slice text) {
    if (3 * interner_count(interner) >= interner->slot_count && !add_slots(interner)) return -1;
    Interned entry = {interner->text.size, text.size, hash_of(text)};
    uint32_t *slot = slot_for(interner, text, entry.hash);
    if (!*slot) {
        if (!buffer_add(&interner->text, text.start, text.size)) return -1;
        if (!buffer_add(&interner->entries, &entry, sizeof entry)) return -1;
        *slot = (uint32_t)interner_count(interner);
    }
    return (int32_t)*slot - 1;
}

void interner_free(Interner *interner) {
    free(interner->text.data);
    free(interner->entries.data);
    free(interner->slots);
}
