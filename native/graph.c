#include "graph.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

static inline bool is_node(Graph graph, int32_t id) { return id >= 0 && (size_t)id < graph.node_count; }

int64_t longest_paths(Graph graph, const int64_t *weight, int64_t *time) {
    for (size_t edge = 0; edge < graph.edge_count; edge++) {
        int32_t source = graph.source[edge], target = graph.target[edge];
        int64_t arrival;
        if (!is_node(graph, source) || !is_node(graph, target)) return GRAPH_BAD_INDEX;
        if (__builtin_add_overflow(time[source], weight[edge], &arrival)) return GRAPH_OVERFLOW;
        if (arrival > time[target]) time[target] = arrival;
    }
    return 0;
}

int64_t add_gains(Parts parts, const double *gain, int64_t *weight) {
    for (size_t part = 0; part < parts.count; part++) {
        size_t edge = (size_t)parts.edge[part], label = (size_t)parts.label[part];
        if (edge >= parts.edge_count || label >= parts.label_count) return GRAPH_BAD_INDEX;
        if (gain[label] == 0) continue;
        int64_t time = parts.time[part] > 0 ? parts.time[part] : 0;
        weight[edge] = (int64_t)((uint64_t)weight[edge] + (uint64_t)llrint((double)time * gain[label]));
    }
    return 0;
}

typedef struct {
    int32_t first_edge; /* out of it, or -1; `next_edge` leads to the others */
    union {
        uint32_t awaited; /* how many edges into it are not yet placed */
        uint32_t below;   /* once there are none: the next node on the stack of those that are ready */
    };
} Node;

#define NO_NODE UINT32_MAX

/* Kahn's algorithm. It goes depth first, which keeps to one rank for as long as it can, and so to nearby memory. */
static int64_t place_edges(Graph graph, int32_t *order, Node *nodes, int32_t *next_edge) {
    for (size_t node = 0; node < graph.node_count; node++) nodes[node] = (Node){.first_edge = -1};
    for (size_t edge = graph.edge_count; edge--;) {
        int32_t source = graph.source[edge], target = graph.target[edge];
        if (!is_node(graph, source) || !is_node(graph, target)) return GRAPH_BAD_INDEX;
        next_edge[edge] = nodes[source].first_edge;
        nodes[source].first_edge = (int32_t)edge;
        nodes[target].awaited++;
    }
    uint32_t top = NO_NODE;
    for (size_t node = graph.node_count; node--;) {
        if (nodes[node].awaited) continue;
        nodes[node].below = top;
        top = (uint32_t)node;
    }
    size_t placed = 0;
    while (top != NO_NODE) {
        Node ready = nodes[top];
        top = ready.below;
        for (int32_t edge = ready.first_edge; edge >= 0; edge = next_edge[edge]) {
            order[placed++] = edge;
            Node *target = &nodes[graph.target[edge]];
            if (--target->awaited) continue;
            target->below = top;
            top = (uint32_t)graph.target[edge];
        }
    }
    return (int64_t)placed;
}

int64_t edge_order(Graph graph, int32_t *order) {
    if (graph.node_count >= INT32_MAX || graph.edge_count >= INT32_MAX) return GRAPH_OVERFLOW;
    Node *nodes = malloc((graph.node_count + 1) * sizeof *nodes);
    int32_t *next_edge = malloc((graph.edge_count + 1) * sizeof *next_edge);
    int64_t placed = nodes && next_edge ? place_edges(graph, order, nodes, next_edge) : GRAPH_NO_MEMORY;
    free(nodes);
    free(next_edge);
    return placed;
}
