/* tracekit._native: the Python face of the scanner and the graph loops. tracekit/_native.pyi describes it. */
#define Py_LIMITED_API 0x030A0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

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
    void *data;
    size_t count;
} Vector;

/* Through numpy's array interface, because the buffer protocol joined the stable ABI only in Python 3.11. */
static bool vector_of(PyObject *array, size_t item_size, bool written, Vector *vector) {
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
        *vector = (Vector){PyLong_AsVoidPtr(address), (size_t)count};
        fits = !PyErr_Occurred() && !strcmp(type, item_size == 4 ? "<i4" : "<i8") && strides == Py_None &&
               !(written && read_only) && (!count || (uintptr_t)vector->data % item_size == 0);
    }
    Py_XDECREF(fields);
    Py_XDECREF(interface);
    if (!fits)
        PyErr_Format(PyExc_TypeError, "expected a %scontiguous one-dimensional int%zu array",
                     written ? "writable " : "", 8 * item_size);
    return fits;
}

static PyObject *graph_error(int64_t outcome) {
    if (outcome == GRAPH_BAD_NODE) return PyErr_Format(PyExc_IndexError, "an edge names a node out of range");
    if (outcome == GRAPH_UNSORTED) return PyErr_Format(PyExc_ValueError, "the edges are not sorted by source");
    if (outcome == GRAPH_OVERFLOW) return PyErr_Format(PyExc_OverflowError, "a time or a count is too large");
    return PyErr_NoMemory();
}

static PyObject *py_longest_paths(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given[4];
    Vector source, target, weight, time;
    if (!PyArg_ParseTuple(args, "OOOO", &given[0], &given[1], &given[2], &given[3]) ||
        !vector_of(given[0], 4, false, &source) || !vector_of(given[1], 4, false, &target) ||
        !vector_of(given[2], 8, false, &weight) || !vector_of(given[3], 8, true, &time))
        return NULL;
    if (target.count != source.count || weight.count != source.count)
        return PyErr_Format(PyExc_ValueError, "the edge arrays differ in length");
    int64_t outcome;
    Py_BEGIN_ALLOW_THREADS
    outcome = longest_paths((Graph){source.data, target.data, source.count, time.count}, weight.data, time.data);
    Py_END_ALLOW_THREADS
    return outcome < 0 ? graph_error(outcome) : Py_BuildValue("");
}

static PyObject *py_topological_order(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given[3];
    Vector source, target, out;
    if (!PyArg_ParseTuple(args, "OOO", &given[0], &given[1], &given[2]) || !vector_of(given[0], 4, false, &source) ||
        !vector_of(given[1], 4, false, &target) || !vector_of(given[2], 4, true, &out))
        return NULL;
    if (target.count != source.count) return PyErr_Format(PyExc_ValueError, "the edge arrays differ in length");
    int64_t outcome;
    Py_BEGIN_ALLOW_THREADS
    outcome = topological_order((Graph){source.data, target.data, source.count, out.count}, out.data);
    Py_END_ALLOW_THREADS
    return outcome < 0 ? graph_error(outcome) : PyLong_FromLongLong(outcome);
}

static PyMethodDef functions[] = {
    {"new_scanner", new_scanner, METH_VARARGS, NULL},
    {"scan", scan, METH_VARARGS, NULL},
    {"longest_paths", py_longest_paths, METH_VARARGS, NULL},
    {"topological_order", py_topological_order, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tracekit._native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
