/* Growing byte buffers, and a table that numbers byte strings in order of first use. */
#ifndef TRACEKIT_INTERNER_H
#define TRACEKIT_INTERNER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    uint8_t *data;
    size_t size, capacity;
} Buffer;

typedef struct {
    const uint8_t *start;
    size_t size;
} Slice;

typedef struct {
    size_t offset, size;
    uint64_t hash;
} Interned;

typedef struct {
    Buffer text;
    Buffer entries;  /* of Interned */
    uint32_t *slots; /* an entry's number plus one; zero where free */
    size_t slot_count;
} Interner;

bool buffer_grow(Buffer *buffer, size_t more);

static inline bool buffer_add(Buffer *buffer, const void *data, size_t size) {
    if (buffer->capacity - buffer->size <= size && !buffer_grow(buffer, size)) return false;
    memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    return true;
}

static inline uint64_t load_word(const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

static inline size_t interner_count(const Interner *interner) {
    return interner->entries.size / sizeof(Interned);
}

static inline Slice interner_text(const Interner *interner, size_t number) {
    const Interned *entry = (const Interned *)interner->entries.data + number;
    return (Slice){interner->text.data + entry->offset, entry->size};
}

int32_t interner_find(const Interner *interner, Slice text); /* -1 if absent */
int32_t interner_add(Interner *interner, Slice text);        /* -1 if out of memory */
void interner_free(Interner *interner);

#endif
