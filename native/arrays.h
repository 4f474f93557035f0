/* Loops over columns that numpy can only do in many passes. tracekit/model has the reference for each. */
#ifndef TRACEKIT_ARRAYS_H
#define TRACEKIT_ARRAYS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    void *data;
    size_t count;
} Vector;

/* How many of the sorted int64 `points` lie before each of the int64 `times`, or also at it if `inclusive`. */
void count_points(Vector points, Vector times, bool inclusive, int64_t *counts);

/* For each of the int64 `ends`, the nearest earlier one that is no smaller, or -1. */
void span_parents(Vector ends, int32_t *parent);

/* For each span, itself if it is wanted, else its nearest ancestor that is, or -1. False if one of the int32
 * `parents` does not come before its child. */
bool nearest_wanted(Vector parents, const uint8_t *wanted, int32_t *nearest);

/* Numbers the distinct int64 `values` in order of appearance, and notes the first row of each. Gives their count,
 * or -1 if memory runs out. */
int64_t number_values(Vector values, int64_t *codes, int64_t *first);

#endif
