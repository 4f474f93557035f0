/* libFuzzer's entry; run.sh builds it. Besides what the sanitizers catch, it holds that text scanned in two
 * pieces gives the same rows as the whole. */
#include <assert.h>
#include <stdlib.h>

#include "../arrays.h"
#include "../graph.h"
#include "../scanner.h"

#define TEXT(literal) ((Slice){(const uint8_t *)literal, sizeof literal - 1})

static Scanner *configured(void) {
    Scanner *scanner = scanner_new();
    scanner_add_category(scanner, TEXT("cpu_op"), HOST, 0);
    scanner_add_category(scanner, TEXT("cuda_runtime"), HOST, 2);
    scanner_add_category(scanner, TEXT("python_function"), FRAMES, 0);
    scanner_add_category(scanner, TEXT("kernel"), DEVICE, 0);
    scanner_add_category(scanner, TEXT("cuda_sync"), SYNCS, 0);
    scanner_add_category(scanner, TEXT("Trace"), IGNORED, 0);
    scanner_keep_argument(scanner, TEXT("Input Dims"));
    scanner_keep_argument(scanner, TEXT("grid"));
    return scanner;
}

/* Scans a copy of exactly the promised size, so that any read beyond the closing zero is caught. */
static size_t scan_into(Scanner *scanner, const uint8_t *data, size_t size, Buffer *rows) {
    uint8_t *text = calloc(size + 1, 1);
    memcpy(text, data, size);
    size_t used = scanner_scan(scanner, (Slice){text, size});
    free(text);
    assert(used <= size);
    for (int table = 0; table < TABLES; table++) {
        Slice added = scanner_rows(scanner, table);
        if (added.size) buffer_add(&rows[table], added.start, added.size);
    }
    return used;
}

static void fuzz_scanner(const uint8_t *data, size_t size) {
    Scanner *whole = configured(), *pieces = configured();
    Buffer expected[TABLES] = {0}, found[TABLES] = {0};
    size_t used = scan_into(whole, data, size, expected);
    size_t first = scan_into(pieces, data, size ? size * data[size - 1] / 256 : 0, found);
    assert(first <= used);
    if (first < used) scan_into(pieces, data + first, size - first, found);
    for (int table = 0; table < TABLES; table++) {
        assert(expected[table].size == found[table].size);
        assert(!found[table].size || !memcmp(expected[table].data, found[table].data, found[table].size));
        free(expected[table].data);
        free(found[table].data);
    }
    scanner_free(whole);
    scanner_free(pieces);
}

static void fuzz_graph(const uint8_t *data, size_t size) {
    enum { NODES = 16, EDGES = 32 };
    int32_t source[EDGES], target[EDGES], order[EDGES];
    int64_t weight[EDGES], time[NODES] = {0};
    size_t count = size / 3 < EDGES ? size / 3 : EDGES;
    for (size_t edge = 0; edge < count; edge++) {
        source[edge] = (int8_t)data[3 * edge];
        target[edge] = (int8_t)data[3 * edge + 1];
        weight[edge] = (int64_t)((uint64_t)data[3 * edge + 2] << 56);
    }
    Graph graph = {source, target, count, NODES};
    assert(edge_order(graph, order) <= (int64_t)count);
    longest_paths(graph, weight, time);
    double gain[NODES] = {-1, 0.5, 1e300};
    add_gains((Parts){source, target, weight, count, NODES, NODES}, gain, time);
}

/* The values are in no order, so that the search also meets points that break its promise. */
static void fuzz_arrays(const uint8_t *data, size_t size) {
    int64_t *values = malloc(size * sizeof *values), *codes = malloc(size * sizeof *codes);
    int64_t *first = malloc(size * sizeof *first);
    int32_t *parent = malloc(size * sizeof *parent);
    for (size_t row = 0; row < size; row++) values[row] = (int64_t)((uint64_t)data[row] << 56 | data[row / 2]);
    Vector all = {values, size, 8}, bytes = {(void *)data, size, 1};
    int64_t count = number_rows(&(Digit){all, 0, 1}, 1, size % 512, (Vector){codes, size, 8}, first);
    for (size_t row = 0; row < size; row++) assert(codes[row] < count && values[first[codes[row]]] == values[row]);
    count = number_rows(&(Digit){bytes, INT8_MIN, 1}, 1, 256, (Vector){codes, size, 8}, first);
    for (size_t row = 0; row < size; row++) assert(codes[row] < count && data[first[codes[row]]] == data[row]);
    pick_rows((Vector){values, size % 7, 8}, (Vector){codes, size, 8}, &count, first);
    count_points((Vector){values, size / 2, 8}, all, size % 2, codes);
    for (size_t row = 0; row < size; row++) assert((size_t)codes[row] <= size / 2);
    span_parents(all, parent);
    for (size_t row = 0; row < size; row++) assert(parent[row] < 0 || values[parent[row]] >= values[row]);
    int32_t *nearest = malloc(size * sizeof *nearest);
    assert(nearest_wanted((Vector){parent, size, 4}, data, nearest));
    for (size_t row = 0; row < size; row++) assert(nearest[row] < 0 || data[nearest[row]]);
    int32_t *depth = malloc(size * sizeof *depth);
    count = number_paths((Vector){parent, size, 4}, nearest, 3, codes, first, depth);
    for (size_t row = 0; row < size; row++) assert(codes[row] < count && depth[codes[row]] <= 3);
    free(depth);
    free(nearest);
    free(values);
    free(codes);
    free(first);
    free(parent);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_scanner(data, size);
    fuzz_graph(data, size);
    fuzz_arrays(data, size);
    return 0;
}
