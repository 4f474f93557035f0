/* The loops of replay. */
#ifndef TRACEKIT_GRAPH_H
#define TRACEKIT_GRAPH_H

#include <stddef.h>
#include <stdint.h>

enum { GRAPH_BAD_INDEX = -1, GRAPH_OVERFLOW = -2, GRAPH_NO_MEMORY = -3 };

typedef struct {
    const int32_t *source, *target;
    size_t edge_count, node_count;
} Graph;

/* Each gives one of the errors above, or else zero and the number of edges placed. */
int64_t longest_paths(Graph graph, const int64_t *weight, int64_t *time);
int64_t edge_order(Graph graph, int32_t *order);

typedef struct {
    const int32_t *edge, *label;
    const int64_t *time;
    size_t count, edge_count, label_count;
} Parts;

/* Adds each positive part, times the gain of its label, to the weight of its edge. Gives an error, or zero. */
int64_t add_gains(Parts parts, const double *gain, int64_t *weight);

#endif
