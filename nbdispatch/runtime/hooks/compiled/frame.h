/* What compiled loops run on: a frame of words, and helpers for all that touches Python's objects.
 *
 * A value crosses between machine code and C in a *slot*: a layout, a reference, and then the parts of a
 * number or a view. A helper that gives 0 has changed nothing, and the interpreter does the work instead. */
#ifndef NBDISPATCH_FRAME_H
#define NBDISPATCH_FRAME_H

#include "../hooks.h"

#include <numpy/ufuncobject.h>

#define MOST_AXES 6
#define MOST_ARGS 24
#define RING 3 /* the arrays that an operation keeps for reuse */

#define FORMS(X) \
    X(UNBOUND) \
    X(BOOL) X(INT) X(FLOAT) X(COMPLEX) X(CHAR) X(NUMPY) X(NDARRAY) X(VIEW) X(INSTANCE) X(CONSTANT) \
        X(FUNCTION) X(OBJECT) X(COMPOSITE)
#define WAYS(X) X(LOCAL) X(GLOBALS) X(GLOBAL) X(CELL) X(ATTRIBUTE) X(LOOKUP) X(ENTRY) X(FIELD) X(SAME) X(CALL)
#define STATUSES(X) X(EXHAUSTED) X(BROKE) X(RETURNED) X(LEFT_AT)
#define ENUMERATE(name) name,
enum { FORMS(ENUMERATE) };
enum { WAYS(ENUMERATE) };
enum { STATUSES(ENUMERATE) };

typedef struct {
    PyObject_HEAD
    PyObject *type, *items;
    PyArray_Descr *dtype;
    int form, ndim;
} Layout;

typedef union {
    int64_t integer;
    double real;
    char *address;
    PyObject *object;
    Layout *layout;
} Word;
enum { LAYOUT, REFERENCE, PARTS };

typedef struct {
    PyObject_HEAD
    PyObject *key, *layouts;
    int way, owner, word;
    char is_variable;
} Input;

typedef struct {
    PyObject_HEAD
    PyObject *name;
    int owner, word;
} Output;

typedef struct {
    PyObject_HEAD
    PyObject *callee, *keywords, *args, *layouts, *core, *recalled;
    long long loop, data, shortcut;
    int out, kept, target, unchecked, misses, changes;
    Py_ssize_t hint;
    double seconds; /* the least that an element has taken */
    char is_member, has_rows, may_raise, forwards_only, zeroed, is_final, is_on_heap, copies_view;
} Operation;

typedef struct {
    PyObject_HEAD
    PyObject *inputs, *outputs, *owned, *saved;
    long long address;
    int size, watched, limit, position, result;
} MachineCode;

/* The variables of the frame that a loop stands in. `locals` is a copy. */
typedef struct {
    PyObject *locals, *globals, *cells;
} Variables;

typedef struct Frame {
    MachineCode *code;
    Variables *variables;
    PyObject *errstate, *raising, *token;
    PyObject *culprit; /* the object that failed a check of its type */
    PyObject *error;   /* to raise where the code leaves */
    PyObject *dying;   /* a list of what has lost its last reference, until the next pause */
    npy_intp limit;    /* an op on this many elements is left to a backend */
    double resumed_at, leave_at;
    int64_t budget; /* the work between two calls for a pause */
    Py_ssize_t items_dying;
    unsigned calls;
    int is_overdue; /* calls have taken more time or memory than was counted for them */
    int threads, has_turned, collects, is_stale, met_large;
    Word words[];
} Frame;

#define WORD_AT(tuple, index) ((int)small_number(ITEM(tuple, index)))
#define ARG(index) (frame->words + WORD_AT(op->args, index))
#define ARG_COUNT ((int)PyTuple_GET_SIZE(op->args))
#define OUT (frame->words + op->out)
#define RESULT_LAYOUT ((Layout *)ITEM(op->layouts, 0))
#define HELPER(name) int name(Frame *frame, Operation *op)
/* It lends what it finds, or the unbound marker. NULL is its 0. */
#define FINDER(name) PyObject *name(Frame *frame, Operation *op)

#if PY_VERSION_HEX >= 0x030C0000
#define INT_DIGITS long_value.ob_digit
#else
#define INT_DIGITS ob_digit
#endif

typedef struct {
    char *data;
    int ndim;
    const npy_intp *shape, *strides;
} Strided;

/* An array, a view, or a number as an array with no axes. */
static inline Strided strided(Word *slot)
{
    Layout *layout = slot[LAYOUT].layout;
    PyArrayObject *array = (PyArrayObject *)slot[REFERENCE].object;
    npy_intp *lengths = (npy_intp *)(slot + PARTS + 1);
    if (layout->form == NDARRAY)
        return (Strided){PyArray_BYTES(array), layout->ndim, PyArray_DIMS(array), PyArray_STRIDES(array)};
    if (layout->form == VIEW)
        return (Strided){slot[PARTS].address, layout->ndim, lengths, lengths + layout->ndim};
    return (Strided){(char *)(slot + PARTS)};
}

/* slots.c */
PyObject *box(Frame *frame, Word *slot);
int unbox(PyObject *object, PyObject *layouts, Word *slot);
int unbox_result(Frame *frame, Operation *op, PyObject *object);
PyObject *nan_object(Frame *frame, Operation *op);
int overwrite_in_place(PyObject *old, Word *slot);
int is_fragile(PyObject *object);
void drop(Frame *frame, PyObject *object);
void keep(Frame *frame, Word *word, PyObject *owned);
void hold(Frame *frame, Word *word, PyObject *object);
int failed(Frame *frame);

/* frames.c */
Frame *enter(MachineCode *code, Variables *variables, npy_intp limit, int *missed, PyObject **culprit);
void begin_native(Frame *frame);
void end_native(Frame *frame);
PyObject *home_of(Frame *frame, Output *output);
int write_outputs(Frame *frame, int locals_too);
void release_frame(Frame *frame);
int pause_loop(Frame *frame);
int pause_outermost(Frame *frame);
HELPER(advance_unknown);

/* objects.c */
PyObject *attribute_of(PyObject *object, PyObject *name);
HELPER(call_object);
HELPER(box_slot);
FINDER(find_item);
FINDER(find_member);
FINDER(find_entry);
HELPER(substring);
int are_equal_texts(PyObject *left, PyObject *right);
HELPER(store_item);
HELPER(append_item);
FINDER(find_attribute);
HELPER(store_attribute);
HELPER(store_cell);
HELPER(new_instance);
HELPER(advance);
int64_t character_at(PyObject *text, int64_t index);

/* arrays.c */
PyArrayObject *new_array(Frame *frame, Operation *op, const npy_intp *shape);
int is_small(Frame *frame, npy_intp size);
HELPER(make_array);
HELPER(make_view);
HELPER(elementwise);
HELPER(scalar_loop);

/* products.c: shortcuts, which `call_object` tries before the function itself */
HELPER(reduce_all);
HELPER(mean_of_all);
HELPER(count_true);
HELPER(dot_vectors);
HELPER(norm_of_vector);
HELPER(core_loop);
HELPER(reduce_rows);
HELPER(find_extreme);
HELPER(accumulate);
HELPER(add_in_turn);

#endif
