/* Kernels of nothing but float arithmetic. IEEE 754 fixes every bit of those, so NumPy's loops are not
 * needed: a strip of elements stays in registers from the first op to the last, and short rows are read
 * where they lie. `chains.py` writes the moves. */
#include "engine.h"

/* A strip is at `at` plus the offset in the row or, where `mask` is 0, at `at` alone. */
typedef struct {
    char *at;
    size_t mask;
} Source;

#define EIGHT(X, ...) \
    X(0, __VA_ARGS__) X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__) \
    X(5, __VA_ARGS__) X(6, __VA_ARGS__) X(7, __VA_ARGS__)
#define DECLARE(n, _) Vector held##n = {0};
#define ASSIGN(n, EXPRESSION) held##n = EXPRESSION(held##n, operand[n]);
#define WRITE(n, to) (to)[n] = held##n;
#define ROOT(n, sqrt) \
    for (size_t lane = 0; lane < sizeof(Vector) / sizeof held##n[0]; lane++) \
        held##n[lane] = sqrt(held##n[lane]);
#define CASE(action) \
    case action: \
        EIGHT(ASSIGN, DO_##action) break;

#define DO_TAKE(a, b) b
#define DO_ADD(a, b) a + b
#define DO_SUBTRACT(a, b) a - b
#define DO_SUBTRACT_FROM(a, b) b - a
#define DO_MULTIPLY(a, b) a * b
#define DO_DIVIDE(a, b) a / b
#define DO_DIVIDE_INTO(a, b) b / a
#define DO_NEGATIVE(a, b) -a
#define DO_ABSOLUTE(a, b) (Vector)((Bits)a & ~(Bits)(-(Vector){0}))
#define DO_SQUARE(a, b) a * a

/* A row of `bytes`, which is at least a strip. The last strip overlaps the one before it. */
#define DEFINE_ROW(name, T, Integer, sqrt) \
    VECTORISED static void name(const Schedule *schedule, const Source *sources, char *out, size_t bytes) \
    { \
        typedef UNALIGNED_VECTOR_OF(T, STRIP_BYTES / 8) Vector; \
        typedef VECTOR_OF(Integer, STRIP_BYTES / 8) Bits; \
        const Move *first = schedule->moves, *end = first + schedule->nmoves; \
        EIGHT(DECLARE, _) \
        for (size_t done = 0; done < bytes; done += STRIP_BYTES) { \
            size_t offset = MIN(done, bytes - STRIP_BYTES); \
            const Move *move = first; \
            do { \
                const Source *source = &sources[move->operand]; \
                Vector *operand = (Vector *)(source->at + (offset & source->mask)); \
                switch ((Action)move->action) { \
                    CASE(TAKE) CASE(ADD) CASE(SUBTRACT) CASE(SUBTRACT_FROM) CASE(MULTIPLY) CASE(DIVIDE) \
                    CASE(DIVIDE_INTO) CASE(NEGATIVE) CASE(ABSOLUTE) CASE(SQUARE) \
                case SQRT: \
                    EIGHT(ROOT, sqrt) break; \
                case SPILL: \
                    EIGHT(WRITE, operand) break; \
                default: \
                    __builtin_unreachable(); \
                } \
            } while (++move < end); \
            EIGHT(WRITE, (Vector *)(out + offset)) \
        } \
    }
DEFINE_ROW(float_row, float, npy_int32, __builtin_sqrtf)
DEFINE_ROW(double_row, double, npy_int64, __builtin_sqrt)

static inline void repeat(char *strip, const char *item, int itemsize)
{
    char pair[8];
    memcpy(pair, item, 4);
    memcpy(pair + 4, item + itemsize - 4, 4);
    for (int i = 0; i < STRIP_BYTES; i += sizeof pair)
        memcpy(strip + i, pair, sizeof pair);
}

int suits_chain(const Run *run)
{
    const Schedule *schedule = run->schedule;
    int suits = schedule->nmoves > 0;
    for (int i = 0; suits && i < schedule->ninputs; i++) {
        const Walk *walk = &run->walks[i];
        suits =
            schedule->inputs[i].slot != WALKED || (walk->shape[0] * walk->itemsize >= STRIP_BYTES &&
                                                 (walk->strides[0] == walk->itemsize || !walk->strides[0]));
    }
    return suits;
}

/* `strips` has room for one per input and spill, and one more. `out` overlaps no input. */
VECTORISED void run_chain(const Run *run, npy_intp start, npy_intp count, char *out, char *strips)
{
    const Schedule *schedule = run->schedule;
    int itemsize = (int)PyDataType_ELSIZE(schedule->descr), operands = schedule->ninputs + schedule->nspills,
        narrays = 0;
    Source sources[MAX_INPUTS];
    struct Cursor {
        int input;
        char *at;
        npy_intp index[MAX_DIMS];
    } cursors[MAX_INPUTS];
    for (int i = 0; i < operands; i++) {
        sources[i] = (Source){strips + i * STRIP_BYTES, 0};
        if (i < schedule->ninputs && schedule->inputs[i].slot != WALKED)
            repeat(sources[i].at, run->scalars[i].bytes, itemsize);
        else if (i < schedule->ninputs) {
            struct Cursor *cursor = &cursors[narrays++];
            cursor->input = i;
            cursor->at = locate(&run->walks[i], run->bases[i], start, cursor->index);
        }
    }
    while (count) {
        npy_intp length = count;
        for (struct Cursor *cursor = cursors; cursor < cursors + narrays; cursor++) {
            const Walk *walk = &run->walks[cursor->input];
            if (cursor->index[0] == walk->shape[0])
                cursor->at = next_row(walk, cursor->at, cursor->index);
            length = MIN(length, walk->shape[0] - cursor->index[0]);
        }
        size_t bytes = length * itemsize;
        int is_short =
            bytes < STRIP_BYTES; /* then it is padded with its first element, which raises no new flag */
        for (struct Cursor *cursor = cursors; cursor < cursors + narrays; cursor++) {
            npy_intp stride = run->walks[cursor->input].strides[0];
            char *strip = strips + cursor->input * STRIP_BYTES;
            if (!stride || is_short)
                repeat(strip, cursor->at, itemsize);
            if (stride && is_short)
                memcpy(strip, cursor->at, bytes);
            sources[cursor->input] =
                !stride || is_short ? (Source){strip, 0} : (Source){cursor->at, SIZE_MAX};
            cursor->at += length * stride;
            cursor->index[0] += length;
        }
        char *to = is_short ? strips + operands * STRIP_BYTES : out;
        (itemsize == sizeof(float) ? float_row : double_row)(schedule, sources, to, MAX(bytes, STRIP_BYTES));
        if (is_short)
            memcpy(out, to, bytes);
        out += bytes;
        count -= length;
    }
}
