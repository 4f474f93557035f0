/* The two sequential loops of replay. */
#ifndef TRACEKIT_GRAPH_H
#define TRACEKIT_GRAPH_H

#include <stddef.h>
#include <stdint.h>

enum { GRAPH_BAD_NODE = -1, GRAPH_UNSORTED = -2, GRAPH_OVERFLOW = -3, GRAPH_NO_MEMORY = -4 };

typedef struct {
    const int32_t *source, *target;
    size_t edge_count, node_count;
} Graph;

/* Each gives one of the errors above, or else zero and the number of nodes placed. */
int64_t longest_paths(Graph graph, const int64_t *weight, int64_t *time);
int64_t topological_order(Graph graph, int32_t *order);

#endif
