/* Helpers for numbers and draws, and what the compiler is told: addresses, offsets and record types. */
#include "frame.h"

#include <numpy/random/bitgen.h>

static int is_signalling(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) && !(bits >> 51 & 1);
}

/* Whether a result that is not finite came with none of the `watched` flags. */
static int is_quiet(double result, double left, double right, int64_t watched)
{
    if (isnan(result))
        return !(watched & FLAG_INVALID) ||
               ((isnan(left) || isnan(right)) && !is_signalling(left) && !is_signalling(right));
    return !(watched & (FLAG_OVERFLOW | FLAG_DIVIDE)) || isinf(left) || isinf(right);
}

/* Python and NumPy agree on these two, for a divisor that is not zero. */
static double floor_remainder(double left, double right)
{
    double rest = libm.fmod(left, right);
    return rest == 0 ? copysign(0, right) : (right < 0) != (rest < 0) ? rest + right : rest;
}

static double floor_quotient(double left, double right)
{
    double rest = libm.fmod(left, right), exact = (left - rest) / right;
    if (rest != 0 && (right < 0) != (rest < 0))
        exact -= 1;
    double floored = floor(exact);
    return exact == 0 ? copysign(0, left / right) : floored + (exact - floored > 0.5);
}

/* `pow(x, 2)`. That of glibc errs by under 0.52 units in the last place, so it can differ from the rounded
 * product only where the exact one is nearly halfway between two floats. */
static double square_by_pow(double x)
{
#if defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 28)
    double square = x * x, split = x * 0x1.0000002p27, high = split - (split - x), low = x - high;
    double error = high * high - square + 2 * high * low + low * low;
    if ((square > 1e-250 && square < 1e250 && square + 1.1 * error == square) || x == 0)
        return square;
#endif
    volatile double two = 2;
    return libm.pow(x, two);
}

/* The lowest integer stands for one that is out of range, and for a negative exponent. */
static int64_t integer_power(int64_t base, int64_t exponent)
{
    int64_t result = 1;
    for (; exponent > 0; exponent >>= 1)
        if ((exponent & 1 && __builtin_mul_overflow(result, base, &result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return INT64_MIN;
    return exponent < 0 ? INT64_MIN : result;
}

/* As `RandomState` holds it. Its normal draws come in pairs, by Marsaglia's polar method. */
typedef struct {
    bitgen_t *bits;
    int has_spare;
    double spare;
} LegacyStream;

static double legacy_normal(LegacyStream *stream)
{
    double x, y, square, spare = stream->spare;
    if (stream->has_spare) {
        stream->has_spare = 0;
        stream->spare = 0;
        return spare;
    }
    do {
        x = 2 * stream->bits->next_double(stream->bits->state) - 1;
        y = 2 * stream->bits->next_double(stream->bits->state) - 1;
        square = x * x + y * y;
    } while (square >= 1 || square == 0);
    double scale = sqrt(-2 * libm.log(square) / square);
    stream->has_spare = 1;
    stream->spare = scale * x;
    return scale * y;
}

/* As `random.Random` draws an index: from as many bits as the bound has, until one is under it. */
static HELPER(draw_below)
{
    int64_t bound = ARG(1)[PARTS].integer;
    PyObject *args[] = {ARG(0)[REFERENCE].object, PyLong_FromLong(64 - __builtin_clzll(bound))};
    for (OUT[PARTS].integer = bound; OUT[PARTS].integer >= bound;) {
        PyObject *bits = PyObject_Vectorcall(op->callee, args, 2, NULL);
        OUT[PARTS].integer = bits ? PyLong_AsLongLong(bits) : -1;
        Py_XDECREF(bits);
    }
    Py_DECREF(args[1]);
    return OUT[PARTS].integer >= 0 || failed(frame);
}

static int unbox_object(Frame *frame, Operation *op, PyObject *object)
{
    return unbox_result(frame, op, object);
}

#define AT(name) {#name, (long long)(name)}
#define OFFSET(name, type, member) {name, offsetof(type, member)}
#define NUMBERED(name) AT(name),
static const struct {
    const char *name;
    long long value;
} facts[] = {
    FORMS(NUMBERED) WAYS(NUMBERED) STATUSES(NUMBERED) AT(MOST_AXES),
    AT(MOST_ARGS),
    AT(RING),
    AT(FLAG_DIVIDE),
    AT(FLAG_OVERFLOW),
    AT(FLAG_UNDERFLOW),
    AT(FLAG_INVALID),
    AT(NPY_ARRAY_WRITEABLE),
    OFFSET("words", Frame, words),
    OFFSET("budget", Frame, budget),
    OFFSET("layout_type", Layout, type),
    OFFSET("ob_type", PyObject, ob_type),
    OFFSET("ob_size", PyVarObject, ob_size),
    OFFSET("ob_fval", PyFloatObject, ob_fval),
    OFFSET("list_items", PyListObject, ob_item),
    OFFSET("tuple_items", PyTupleObject, ob_item),
    OFFSET("cell_contents", PyCellObject, ob_ref),
    OFFSET("text_length", PyASCIIObject, length),
    OFFSET("globals", PyFunctionObject, func_globals),
    OFFSET("data", PyArrayObject_fields, data),
    OFFSET("shape", PyArrayObject_fields, dimensions),
    OFFSET("strides", PyArrayObject_fields, strides),
    OFFSET("digits", PyLongObject, INT_DIGITS),
    OFFSET("flags", PyArrayObject_fields, flags),
    AT(hold),
    AT(nan_object),
    AT(pause_loop),
    AT(unbox_object),
    AT(call_object),
    AT(box_slot),
    AT(find_item),
    AT(find_member),
    AT(pause_outermost),
    AT(find_entry),
    AT(substring),
    AT(are_equal_texts),
    AT(PyObject_Size),
    AT(reduce_rows),
    AT(find_extreme),
    AT(accumulate),
    AT(add_in_turn),
    AT(store_item),
    AT(append_item),
    AT(find_attribute),
    AT(store_attribute),
    AT(store_cell),
    AT(new_instance),
    AT(advance),
    AT(advance_unknown),
    AT(character_at),
    AT(make_array),
    AT(make_view),
    AT(elementwise),
    AT(scalar_loop),
    AT(reduce_all),
    AT(mean_of_all),
    AT(count_true),
    AT(dot_vectors),
    AT(norm_of_vector),
    AT(core_loop),
    AT(is_quiet),
    AT(floor_remainder),
    AT(floor_quotient),
    AT(integer_power),
    AT(square_by_pow),
    AT(legacy_normal),
    AT(draw_below),
};

/* The addresses of a ufunc's loop and of its data, or None. */
static PyObject *ufunc_loop(PyObject *module, PyObject *args)
{
    PyUFuncObject *ufunc;
    int index;
    if (!PyArg_ParseTuple(args, "Oi", &ufunc, &index))
        return NULL;
    if (!ufunc->functions || index >= ufunc->ntypes || !ufunc->functions[index])
        Py_RETURN_NONE;
    return Py_BuildValue("LL", (long long)ufunc->functions[index],
                         (long long)(ufunc->data ? ufunc->data[index] : NULL));
}

#define M(name) MEMBER(Layout, name)
static PyTypeObject LayoutType = {RECORD(Layout, M(type), M(items), M(dtype), M(form), M(ndim))};
#undef M

#define M(name) MEMBER(Input, name)
static PyTypeObject InputType = {
    RECORD(Input, M(key), M(layouts), M(way), M(owner), M(word), M(is_variable))};
#undef M

#define M(name) MEMBER(Output, name)
static PyTypeObject OutputType = {RECORD(Output, M(name), M(owner), M(word))};
#undef M

#define M(name) MEMBER(Operation, name)
static PyTypeObject OperationType = {RECORD(Operation, M(callee), M(keywords), M(args), M(layouts), M(core),
                                            M(loop), M(data), M(shortcut), M(out), M(kept), M(target),
                                            M(unchecked), M(may_raise), M(is_member), M(has_rows),
                                            M(forwards_only), M(zeroed), M(is_final), M(is_on_heap),
                                            M(copies_view), M(recalled))};
#undef M

#define M(name) MEMBER(MachineCode, name)
static PyTypeObject MachineCodeType = {RECORD(MachineCode, M(inputs), M(outputs), M(owned), M(saved),
                                              M(address), M(size), M(watched), M(limit), M(position),
                                              M(result)),
                                       .tp_flags = Py_TPFLAGS_BASETYPE};
#undef M

static int add_fact(PyObject *table, const char *name, long long number)
{
    PyObject *value = PyLong_FromLongLong(number);
    int status = value ? PyDict_SetItemString(table, name, value) : -1;
    Py_XDECREF(value);
    return status;
}

int add_compiler_support(PyObject *module)
{
    static PyMethodDef functions[] = {{"ufunc_loop", ufunc_loop, METH_VARARGS},
                                      {"run_one_turn", run_one_turn, METH_VARARGS},
                                      {"probe", probe, METH_VARARGS},
                                      {"call_as_generator", call_as_generator, METH_O},
                                      {"current_resumption", current_resumption, METH_NOARGS},
                                      {NULL}};
    PyTypeObject *types[] = {&LayoutType,      &InputType, &OutputType, &OperationType,
                             &MachineCodeType, &RootType,  &RunType,    &CursorType,
                             &FeedType,        &StopType,  &VisitType,  &ResumptionType};
    PyObject *table = PyDict_New();
    int status = table ? PyModule_AddFunctions(module, functions) : -1;
    for (size_t i = 0; status == 0 && i < sizeof types / sizeof *types; i++)
        status = PyModule_AddType(module, types[i]);
    for (size_t i = 0; status == 0 && i < sizeof facts / sizeof *facts; i++)
        status = add_fact(table, facts[i].name, facts[i].value);
#define ADD_MATH(name) status = status < 0 ? -1 : add_fact(table, #name, (long long)libm.name);
    MATH_FUNCTIONS(ADD_MATH)
    status = status < 0 ? -1 : PyModule_AddObjectRef(module, "FACTS", table);
    Py_XDECREF(table);
    return status;
}
