/* Memory for arrays. A fresh page costs more than most arithmetic on it, and a loop's new array often has
 * the size of one that has just died. So, while a cell runs, a few dead arrays' memory is kept for the next
 * ones. It all comes from NumPy's allocator, and goes back to it. The GIL guards this. */
#include "engine.h"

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

/* Until a size is asked for after a death, its memory is better left to `malloc`, which can give it to LAPACK
 * too. Sizes within a power of two count as one, so a bit stands for each. */
static npy_uint64 have_died, recur;
#define BIT_OF(size) ((npy_uint64)1 << (63 - __builtin_clzll(size)))

static void *take(int index)
{
    void *memory = kept[index].memory;
    bytes_kept -= kept[index].size;
    memmove(&kept[index], &kept[index + 1], (--nkept - index) * sizeof *kept);
    return memory;
}

static void free_oldest(void)
{
    size_t size = kept[0].size;
    numpys.free(numpys.ctx, take(0), size);
}

/* Otherwise makes room, so that keeping does not raise the peak. */
static void *reuse(size_t size)
{
    if (size < (size_t)costs.SMALLEST_KEPT)
        return NULL;
    recur |= have_died & BIT_OF(size);
    for (int i = nkept - 1; i >= 0; i--)
        if (kept[i].size == size)
            return take(i);
    for (int i = nkept - 1; i >= 0; i--)
        if (kept[i].size > size && kept[i].size - size <= size / 4) { /* as where a loop's arrays shrink */
            void *memory = take(i), *shrunk = numpys.realloc(numpys.ctx, memory, size);
            return shrunk ? shrunk : memory;
        }
    for (size_t before = bytes_kept; nkept && before - bytes_kept < size;)
        free_oldest();
    return NULL;
}

static void *allocate(void *context, size_t size)
{
    void *memory = reuse(size);
    return memory ? memory : numpys.malloc(context, size);
}

static void *allocate_zeros(void *context, size_t count, size_t itemsize)
{
    size_t size;
    void *memory = __builtin_mul_overflow(count, itemsize, &size) ? NULL : reuse(size);
    if (memory && size <= (size_t)costs.MOST_ZEROED)
        return memset(memory, 0, size);
    if (memory) /* most of so many zeros may never be touched */
        numpys.free(context, memory, size);
    return numpys.calloc(context, count, itemsize);
}

static void release(void *context, void *memory, size_t size)
{
    int is_large = is_keeping && memory && size >= (size_t)costs.SMALLEST_KEPT && size <= MOST_BYTES_KEPT;
    have_died |= is_large ? BIT_OF(size) : 0;
    if (!is_large || !(recur & BIT_OF(size) || size > (size_t)costs.LARGEST_ON_HEAP)) {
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
        handler.allocator.calloc = allocate_zeros;
        handler.allocator.free = release;
        if (!(capsule = PyCapsule_New(&handler, "mem_handler", NULL)))
            return NULL;
    }
    is_keeping = keep == Py_True; /* a cell starts or ends */
    uncounted_seconds = have_died = recur = 0;
    while (!is_keeping && nkept)
        free_oldest();
    PyObject *before = PyDataMem_GetHandler();
    if (before == (is_keeping ? PyDataMem_DefaultHandler : capsule)) /* the user's own stays in charge */
        Py_SETREF(before, PyDataMem_SetHandler(is_keeping ? capsule : PyDataMem_DefaultHandler));
    Py_XDECREF(before);
    return before ? Py_NewRef(Py_None) : NULL;
}

PyObject *new_result(PyArray_Descr *descr, int ndim, const npy_intp *shape, const npy_intp *strides)
{
    return PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(descr), ndim, shape, strides, NULL,
                                0, NULL);
}
