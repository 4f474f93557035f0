/* tracekit._native: the Python face of the scanner and the loops. tracekit/_native.pyi describes it. */
#define Py_LIMITED_API 0x030A0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "arrays.h"
#include "graph.h"
#include "scanner.h"

static const char CAPSULE[] = "tracekit._native.scanner";

static void free_capsule(PyObject *capsule) { scanner_free(PyCapsule_GetPointer(capsule, CAPSULE)); }

static PyObject *bytes_of(Slice slice) {
    return PyBytes_FromStringAndSize((const char *)slice.start, (Py_ssize_t)slice.size);
}

static bool configure(Scanner *scanner, PyObject *categories, PyObject *kept) {
    char *text;
    Py_ssize_t size;
    for (Py_ssize_t at = 0; at < PyList_Size(categories); at++) {
        unsigned char table, code;
        if (!PyArg_ParseTuple(PyList_GetItem(categories, at), "y#bb", &text, &size, &table, &code)) return false;
        if (!scanner_add_category(scanner, (Slice){(uint8_t *)text, (size_t)size}, table, code)) return false;
    }
    for (Py_ssize_t at = 0; at < PyList_Size(kept); at++) {
        if (PyBytes_AsStringAndSize(PyList_GetItem(kept, at), &text, &size) < 0) return false;
        if (!scanner_keep_argument(scanner, (Slice){(uint8_t *)text, (size_t)size})) return false;
    }
    return true;
}

static PyObject *new_scanner(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *categories, *kept;
    if (!PyArg_ParseTuple(args, "O!O!", &PyList_Type, &categories, &PyList_Type, &kept)) return NULL;
    Scanner *scanner = scanner_new();
    if (!scanner) return PyErr_NoMemory();
    PyObject *capsule = configure(scanner, categories, kept) ? PyCapsule_New(scanner, CAPSULE, free_capsule) : NULL;
    if (!capsule) {
        scanner_free(scanner);
        if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "a category or kept argument is not allowed");
    }
    return capsule;
}

static PyObject *added_since(const Interner *pool, size_t known) {
    PyObject *list = PyList_New((Py_ssize_t)(interner_count(pool) - known));
    for (size_t number = known; list && number < interner_count(pool); number++) {
        PyObject *text = bytes_of(interner_text(pool, number));
        if (!text || PyList_SetItem(list, (Py_ssize_t)(number - known), text) < 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *scan(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule, *bytes;
    Py_ssize_t offset, size;
    char *text;
    if (!PyArg_ParseTuple(args, "OSn", &capsule, &bytes, &offset)) return NULL;
    Scanner *scanner = PyCapsule_GetPointer(capsule, CAPSULE);
    if (!scanner || PyBytes_AsStringAndSize(bytes, &text, &size) < 0) return NULL;
    if (offset < 0 || offset > size) return PyErr_Format(PyExc_ValueError, "the offset lies outside the text");
    if (PyCapsule_GetContext(capsule)) return PyErr_Format(PyExc_RuntimeError, "the scanner is in use");
    size_t known[POOLS], used;
    for (int pool = 0; pool < POOLS; pool++) known[pool] = interner_count(scanner_pool(scanner, pool));

    PyCapsule_SetContext(capsule, scanner);
    Py_BEGIN_ALLOW_THREADS
    /* A bytes object cannot change, and ends in the zero byte that the scanner needs. */
    used = scanner_scan(scanner, (Slice){(uint8_t *)text + offset, (size_t)(size - offset)});
    Py_END_ALLOW_THREADS
    PyObject *result = PyTuple_New(1 + POOLS + TABLES);
    for (int at = 0; result && at < 1 + POOLS + TABLES; at++) {
        PyObject *item = at == 0       ? PyLong_FromSize_t(used)
                         : at <= POOLS ? added_since(scanner_pool(scanner, at - 1), known[at - 1])
                                       : bytes_of(scanner_rows(scanner, at - 1 - POOLS));
        if (!item || PyTuple_SetItem(result, at, item) < 0) Py_CLEAR(result);
    }
    PyCapsule_SetContext(capsule, NULL);
    return result;
}

typedef struct {
    const char *codes, *name; /* as numpy has them */
} Type;

static const Type INT32 = {"<i4", "int32"}, INT64 = {"<i8", "int64"}, FLOAT64 = {"<f8", "float64"}, BOOL = {"|b1", "bool"};
static const Type INDEX = {"<i4 <i8", "int32 or int64"}, SIGNED = {"|b1 |i1 <i4 <i8", "bool, int8, int32 or int64"};

/* Through numpy's array interface, because the buffer protocol joined the stable ABI only in Python 3.11. */
static bool vector_of(PyObject *array, Type wanted, bool written, Vector *vector) {
    PyObject *interface = PyObject_GetAttrString(array, "__array_interface__");
    PyObject *fields = NULL, *address, *strides;
    if (interface && PyDict_Check(interface))
        fields = Py_BuildValue("(OOOO)", PyDict_GetItemString(interface, "typestr"),
                               PyDict_GetItemString(interface, "shape"), PyDict_GetItemString(interface, "data"),
                               PyDict_GetItemString(interface, "strides"));
    const char *type;
    Py_ssize_t count;
    int read_only;
    bool fits = fields && PyArg_ParseTuple(fields, "s(n)(Op)O", &type, &count, &address, &read_only, &strides);
    if (fits) {
        fits = strlen(type) == 3 && strstr(wanted.codes, type);
        *vector = (Vector){PyLong_AsVoidPtr(address), (size_t)count, fits ? (size_t)(type[2] - '0') : 0};
        fits = fits && !PyErr_Occurred() && strides == Py_None && !(written && read_only) &&
               (!count || (uintptr_t)vector->data % vector->item_size == 0);
    }
    Py_XDECREF(fields);
    Py_XDECREF(interface);
    if (!fits)
        PyErr_Format(PyExc_TypeError, "expected a %scontiguous one-dimensional %s array",
                     written ? "writable " : "", wanted.name);
    return fits;
}

static PyObject *lengths_differ(void) { return PyErr_Format(PyExc_ValueError, "the arrays differ in length"); }

static PyObject *graph_error(int64_t outcome) {
    if (outcome == GRAPH_BAD_INDEX) return PyErr_Format(PyExc_IndexError, "a node, an edge or a label is out of range");
    if (outcome == GRAPH_OVERFLOW) return PyErr_Format(PyExc_OverflowError, "a time or a count is too large");
    return PyErr_NoMemory();
}

static PyObject *py_longest_paths(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given[4];
    Vector source, target, weight, time;
    if (!PyArg_ParseTuple(args, "OOOO", &given[0], &given[1], &given[2], &given[3]) ||
        !vector_of(given[0], INT32, false, &source) || !vector_of(given[1], INT32, false, &target) ||
        !vector_of(given[2], INT64, false, &weight) || !vector_of(given[3], INT64, true, &time))
        return NULL;
    if (target.count != source.count || weight.count != source.count) return lengths_differ();
    int64_t outcome = longest_paths((Graph){source.data, target.data, source.count, time.count}, weight.data, time.data);
    return outcome < 0 ? graph_error(outcome) : Py_BuildValue("");
}

static PyObject *py_add_gains(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given[5];
    Vector edge, label, time, gain, weight;
    if (!PyArg_ParseTuple(args, "OOOOO", &given[0], &given[1], &given[2], &given[3], &given[4]) ||
        !vector_of(given[0], INT32, false, &edge) || !vector_of(given[1], INT32, false, &label) ||
        !vector_of(given[2], INT64, false, &time) || !vector_of(given[3], FLOAT64, false, &gain) ||
        !vector_of(given[4], INT64, true, &weight))
        return NULL;
    if (label.count != edge.count || time.count != edge.count) return lengths_differ();
    Parts parts = {edge.data, label.data, time.data, edge.count, weight.count, gain.count};
    int64_t outcome = add_gains(parts, gain.data, weight.data);
    return outcome < 0 ? graph_error(outcome) : Py_BuildValue("");
}

static PyObject *py_edge_order(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given[3];
    Py_ssize_t node_count;
    Vector source, target, out;
    if (!PyArg_ParseTuple(args, "OOnO", &given[0], &given[1], &node_count, &given[2]) ||
        !vector_of(given[0], INT32, false, &source) || !vector_of(given[1], INT32, false, &target) ||
        !vector_of(given[2], INT32, true, &out))
        return NULL;
    if (target.count != source.count || out.count != source.count) return lengths_differ();
    int64_t outcome;
    Py_BEGIN_ALLOW_THREADS /* The rules run meanwhile. No other thread has these arrays yet. */
    outcome = edge_order((Graph){source.data, target.data, source.count, (size_t)node_count}, out.data);
    Py_END_ALLOW_THREADS
    return outcome < 0 ? graph_error(outcome) : PyLong_FromLongLong(outcome);
}

static PyObject *py_count_points(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given[3];
    int inclusive;
    Vector points, times, out;
    if (!PyArg_ParseTuple(args, "OOpO", &given[0], &given[1], &inclusive, &given[2]) ||
        !vector_of(given[0], INT64, false, &points) || !vector_of(given[1], INT64, false, &times) ||
        !vector_of(given[2], INT64, true, &out))
        return NULL;
    if (out.count != times.count) return lengths_differ();
    count_points(points, times, inclusive, out.data);
    return Py_BuildValue("");
}

static PyObject *py_span_parents(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given[2];
    Vector ends, out;
    if (!PyArg_ParseTuple(args, "OO", &given[0], &given[1]) || !vector_of(given[0], INT64, false, &ends) ||
        !vector_of(given[1], INT32, true, &out))
        return NULL;
    if (out.count != ends.count) return lengths_differ();
    if (ends.count > INT32_MAX) return PyErr_Format(PyExc_OverflowError, "there are too many spans");
    span_parents(ends, out.data);
    return Py_BuildValue("");
}

static PyObject *py_nearest_wanted(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given[3];
    Vector parents, wanted, out;
    if (!PyArg_ParseTuple(args, "OOO", &given[0], &given[1], &given[2]) ||
        !vector_of(given[0], INT32, false, &parents) || !vector_of(given[1], BOOL, false, &wanted) ||
        !vector_of(given[2], INT32, true, &out))
        return NULL;
    if (wanted.count != parents.count || out.count != parents.count) return lengths_differ();
    if (!nearest_wanted(parents, wanted.data, out.data))
        return PyErr_Format(PyExc_ValueError, "a parent does not come before its child");
    return Py_BuildValue("");
}

static PyObject *py_number_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    enum { MOST_DIGITS = 64 }; /* each at least doubles the combinations */
    PyObject *keys, *given[2];
    unsigned long long possible, place;
    long long least;
    Vector codes, first;
    Digit digits[MOST_DIGITS];
    if (!PyArg_ParseTuple(args, "O!KOO", &PyTuple_Type, &keys, &possible, &given[0], &given[1]) ||
        !vector_of(given[0], INT64, true, &codes) || !vector_of(given[1], INT64, true, &first))
        return NULL;
    if (PyTuple_Size(keys) > MOST_DIGITS) return PyErr_Format(PyExc_ValueError, "there are too many keys");
    for (Py_ssize_t at = 0; at < PyTuple_Size(keys); at++) {
        PyObject *key;
        if (!PyArg_Parse(PyTuple_GetItem(keys, at), "(OLK)", &key, &least, &place) ||
            !vector_of(key, SIGNED, false, &digits[at].key))
            return NULL;
        if (digits[at].key.count != codes.count) return lengths_differ();
        digits[at].least = least, digits[at].place = place;
    }
    if (first.count != codes.count) return lengths_differ();
    int64_t count = number_rows(digits, (size_t)PyTuple_Size(keys), possible, codes, first.data);
    return count < 0 ? PyErr_NoMemory() : PyLong_FromLongLong(count);
}

static PyObject *py_number_paths(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given[5];
    int deepest;
    Vector parents, name, path, first, depth;
    if (!PyArg_ParseTuple(args, "OOiOOO", &given[0], &given[1], &deepest, &given[2], &given[3], &given[4]) ||
        !vector_of(given[0], INT32, false, &parents) || !vector_of(given[1], INT32, false, &name) ||
        !vector_of(given[2], INT64, true, &path) || !vector_of(given[3], INT64, true, &first) ||
        !vector_of(given[4], INT32, true, &depth))
        return NULL;
    size_t spans = parents.count;
    if (name.count != spans || path.count != spans || first.count != spans || depth.count != spans) return lengths_differ();
    if (spans >= INT32_MAX) return PyErr_Format(PyExc_OverflowError, "there are too many spans");
    int64_t count = number_paths(parents, name.data, deepest, path.data, first.data, depth.data);
    if (count == -2) return PyErr_Format(PyExc_ValueError, "a parent does not come before its child");
    return count < 0 ? PyErr_NoMemory() : PyLong_FromLongLong(count);
}

static PyObject *py_pick_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given[4];
    Vector values, index, missing, out;
    if (!PyArg_ParseTuple(args, "OOOO", &given[0], &given[1], &given[2], &given[3]) ||
        !vector_of(given[0], SIGNED, false, &values) || !vector_of(given[1], INDEX, false, &index) ||
        !vector_of(given[2], SIGNED, false, &missing) || !vector_of(given[3], SIGNED, true, &out))
        return NULL;
    if (missing.item_size != values.item_size || out.item_size != values.item_size)
        return PyErr_Format(PyExc_TypeError, "the arrays differ in type");
    if (out.count != index.count || missing.count != 1) return lengths_differ();
    if (!pick_rows(values, index, missing.data, out.data)) return PyErr_Format(PyExc_IndexError, "a row is out of range");
    return Py_BuildValue("");
}

static PyObject *keep_freed_memory(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 32 << 20); /* the most that it takes */
    mallopt(M_ARENA_MAX, 1);             /* so that a thread reuses what another has freed */
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
    return Py_BuildValue("");
}

static PyMethodDef functions[] = {
    {"new_scanner", new_scanner, METH_VARARGS, NULL},
    {"scan", scan, METH_VARARGS, NULL},
    {"longest_paths", py_longest_paths, METH_VARARGS, NULL},
    {"add_gains", py_add_gains, METH_VARARGS, NULL},
    {"edge_order", py_edge_order, METH_VARARGS, NULL},
    {"count_points", py_count_points, METH_VARARGS, NULL},
    {"span_parents", py_span_parents, METH_VARARGS, NULL},
    {"nearest_wanted", py_nearest_wanted, METH_VARARGS, NULL},
    {"number_rows", py_number_rows, METH_VARARGS, NULL},
    {"number_paths", py_number_paths, METH_VARARGS, NULL},
    {"pick_rows", py_pick_rows, METH_VARARGS, NULL},
    {"keep_freed_memory", keep_freed_memory, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tracekit._native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
