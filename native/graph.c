#include "graph.h"

#include <stdbool.h>
#include <stdlib.h>

/* Ids are checked at each use, because another thread may write to the arrays meanwhile. */
static inline bool is_node(Graph graph, int32_t id) { return id >= 0 && (size_t)id < graph.node_count; }

int64_t longest_paths(Graph graph, const int64_t *weight, int64_t *time) {
    for (size_t edge = 0; edge < graph.edge_count; edge++) {
        int32_t source = graph.source[edge], target = graph.target[edge];
        int64_t arrival;
        if (!is_node(graph, source) || !is_node(graph, target)) return GRAPH_BAD_NODE;
        if (__builtin_add_overflow(time[source], weight[edge], &arrival)) return GRAPH_OVERFLOW;
        if (arrival > time[target]) time[target] = arrival;
    }
    return 0;
}

static int64_t place_nodes(Graph graph, int32_t *order, uint32_t *first_edge, uint32_t *awaited) {
    int32_t previous = 0;
    for (size_t edge = 0; edge < graph.edge_count; edge++) {
        int32_t source = graph.source[edge], target = graph.target[edge];
        if (!is_node(graph, source) || !is_node(graph, target)) return GRAPH_BAD_NODE;
        if (source < previous) return GRAPH_UNSORTED;
        previous = source;
        first_edge[source + 1]++;
        awaited[target]++;
    }
    size_t placed = 0;
    for (size_t node = 0; node < graph.node_count; node++) {
        first_edge[node + 1] += first_edge[node];
        if (!awaited[node]) order[placed++] = (int32_t)node;
    }
    for (size_t next = 0; next < placed; next++) {
        int32_t node = order[next];
        if (!is_node(graph, node)) return GRAPH_BAD_NODE;
        for (size_t edge = first_edge[node]; edge < first_edge[node + 1]; edge++) {
            int32_t target = graph.target[edge];
            if (!is_node(graph, target)) return GRAPH_BAD_NODE;
            if (!--awaited[target] && placed < graph.node_count) order[placed++] = target;
        }
    }
    return (int64_t)placed;
}

int64_t topological_order(Graph graph, int32_t *order) {
    if (graph.node_count >= INT32_MAX || graph.edge_count >= UINT32_MAX) return GRAPH_OVERFLOW;
    uint32_t *first_edge = calloc(graph.node_count + 1, sizeof *first_edge);
    uint32_t *awaited = calloc(graph.node_count + 1, sizeof *awaited);
    int64_t placed = first_edge && awaited ? place_nodes(graph, order, first_edge, awaited) : GRAPH_NO_MEMORY;
    free(first_edge);
    free(awaited);
    return placed;
}
