/* Loops over columns that numpy can only do in many passes. tracekit/model has the reference for each. */
#ifndef TRACEKIT_ARRAYS_H
#define TRACEKIT_ARRAYS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    void *data;
    size_t count, item_size;
} Vector;

/* How many of the sorted int64 `points` lie before each of the int64 `times`, or also at it if `inclusive`. */
void count_points(Vector points, Vector times, bool inclusive, int64_t *counts);

/* For each of the int64 `ends`, the nearest earlier one that is no smaller, or -1. */
void span_parents(Vector ends, int32_t *parent);

/* For each span, itself if it is wanted, else its nearest ancestor that is, or -1. False if one of the int32
 * `parents` does not come before its child. */
bool nearest_wanted(Vector parents, const uint8_t *wanted, int32_t *nearest);

/* A key of signed numbers of 1, 4 or 8 bytes, as one digit of a mixed-radix number. */
typedef struct {
    Vector key;
    int64_t least;
    uint64_t place; /* how many combinations the digits before it have */
} Digit;

/* Numbers the distinct rows in order of appearance, into the int64 `codes`, and notes the first row of each. Gives
 * their count, or -1 if memory runs out. */
int64_t number_rows(const Digit *digits, size_t digit_count, uint64_t possible, Vector codes, int64_t *first);

/* Numbers the distinct chains of names down the tree of int32 `parents`, and notes the first span and the depth of each.
 * Gives their count; -1 if memory runs out; -2 if a parent does not come before its child. */
int64_t number_paths(Vector parents, const int32_t *name, int32_t deepest, int64_t *path, int64_t *first, int32_t *depth);

/* `values[index]` for values of 1, 4 or 8 bytes and an index of 4 or 8. It is `missing` for -1 and for one past the
 * end. False if an index lies further out. */
bool pick_rows(Vector values, Vector index, const void *missing, void *picked);

#endif
