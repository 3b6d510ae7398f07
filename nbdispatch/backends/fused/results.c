/* Memory for results. A fresh page costs more than most arithmetic on it, and a loop's new result
 * often has the size of one that has just died. So, while a cell runs, a few dead results' memory is
 * kept for the next ones. It all comes from NumPy's allocator, and goes back to it. The GIL guards this. */
#include "engine.h"

#define SMALLEST_KEPT (256 << 10)
#define MOST_BYTES_KEPT (256 << 20)
#define MOST_KEPT 16

static struct {
    void *memory;
    size_t size;
} kept[MOST_KEPT]; /* oldest first */
static int nkept, is_keeping;
static size_t bytes_kept;
static PyDataMemAllocator numpys;
static PyObject *capsule;

static void *take(int index)
{
    void *memory = kept[index].memory;
    bytes_kept -= kept[index].size;
    memmove(&kept[index], &kept[index + 1], (--nkept - index) * sizeof *kept);
    return memory;
}

static size_t free_oldest(void)
{
    size_t size = kept[0].size;
    numpys.free(numpys.ctx, take(0), size);
    return size;
}

static void *allocate(void *context, size_t size)
{
    for (int i = nkept - 1; i >= 0; i--)
        if (kept[i].size == size)
            return take(i);
    for (size_t freed = 0; nkept && freed < size;) /* so that keeping does not raise the peak */
        freed += free_oldest();
    return numpys.malloc(context, size);
}

static void release(void *context, void *memory, size_t size)
{
    if (!is_keeping || !memory || size < SMALLEST_KEPT || size > MOST_BYTES_KEPT) {
        numpys.free(context, memory, size);
        return;
    }
    while (nkept == MOST_KEPT || bytes_kept + size > MOST_BYTES_KEPT)
        free_oldest();
    kept[nkept].memory = memory;
    kept[nkept++].size = size;
    bytes_kept += size;
}

PyObject *keep_results(PyObject *module, PyObject *keep)
{
    static PyDataMem_Handler handler;
    if (!capsule) {
        PyDataMem_Handler *model = PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler");
        if (!model)
            return NULL;
        handler = *model;
        numpys = model->allocator;
        handler.allocator.malloc = allocate;
        handler.allocator.free = release;
        if (!(capsule = PyCapsule_New(&handler, "mem_handler", NULL)))
            return NULL;
    }
    is_keeping = keep == Py_True;
    while (!is_keeping && nkept)
        free_oldest();
    Py_RETURN_NONE;
}

PyObject *new_result(PyArray_Descr *descr, int ndim, const npy_intp *shape, const npy_intp *strides)
{
    PyObject *before = NULL;
    if (is_keeping && PyArray_MultiplyList(shape, ndim) * PyDataType_ELSIZE(descr) >= SMALLEST_KEPT) {
        if (!(before = PyDataMem_GetHandler()))
            return NULL;
        if (before == PyDataMem_DefaultHandler) /* an allocator of the user's own is left in charge */
            Py_XDECREF(PyDataMem_SetHandler(capsule));
    }
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(descr), ndim, shape,
                                           strides, NULL, 0, NULL);
    if (before == PyDataMem_DefaultHandler) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        Py_XDECREF(PyDataMem_SetHandler(before));
        PyErr_Restore(type, value, traceback);
    }
    Py_XDECREF(before);
    return array;
}
