/* The legacy draws, from a Mersenne Twister. It cannot jump ahead cheaply, so a piece's uniform numbers are
 * drawn in its turn, and only their logarithms and roots beside the others. */
#include "draws.h"

#define WORDS 624
#define LAG 397

/* As NumPy keeps it. */
typedef struct {
    npy_uint32 key[WORDS];
    int position;
} Twister;

typedef struct {
    Draw draw;
    Twister *twister;
    npy_uint32 tempered[WORDS];
} TwisterDraw;

static inline npy_uint32 twisted(npy_uint32 own, npy_uint32 next, npy_uint32 far)
{
    return far ^ ((own & 0x80000000) | (next & 0x7fffffff)) >> 1 ^ (-(next & 1) & 0x9908b0df);
}

VECTORISED static void temper(const npy_uint32 *restrict key, npy_uint32 *restrict tempered)
{
    for (int i = 0; i < WORDS; i++) {
        npy_uint32 word = key[i] ^ key[i] >> 11;
        word ^= word << 7 & 0x9d2c5680;
        word ^= word << 15 & 0xefc60000;
        tempered[i] = word ^ word >> 18;
    }
}

VECTORISED static void twist(npy_uint32 *key)
{
    for (int i = 0; i < WORDS - LAG; i++)
        key[i] = twisted(key[i], key[i + 1], key[i + LAG]);
    for (int i = WORDS - LAG; i < WORDS - 1; i++)
        key[i] = twisted(key[i], key[i + 1], key[i + LAG - WORDS]);
    key[WORDS - 1] = twisted(key[WORDS - 1], key[0], key[LAG - 1]);
}

static inline npy_uint32 next_word(TwisterDraw *from, int *position)
{
    if (__builtin_expect(*position == WORDS, 0)) {
        twist(from->twister->key);
        temper(from->twister->key, from->tempered);
        *position = 0;
    }
    return from->tempered[(*position)++];
}

static inline double next_unit(TwisterDraw *from, int *position)
{
    npy_int64 high = next_word(from, position) >> 5;
    return (double)(high << 26 | next_word(from, position) >> 6) * 0x1p-53;
}

/* Normal draws come in pairs, from a point in the unit disc. */
static void produce(TwisterDraw *from, double *out, npy_intp count)
{
    int position = from->twister->position;
    npy_uint64 highest = from->draw.highest, low = from->draw.low;
    if (from->draw.family == INTEGERS)
        for (npy_intp i = 0, mask = NPY_MAX_UINT64 >> __builtin_clzll(highest); i < count;) {
            npy_uint64 value = next_word(from, &position) & mask;
            ((npy_uint64 *)out)[i] = low + value;
            i += value <= highest;
        }
    else if (from->draw.family == NORMAL)
        for (npy_intp i = 0; i < count;) {
            double x = out[i + 1] = 2 * next_unit(from, &position) - 1;
            double y = out[i] = 2 * next_unit(from, &position) - 1, square = x * x + y * y;
            i += 2 * ((square < 1) & (square != 0));
        }
    else
        for (npy_intp i = 0; i < count; i++)
            out[i] = next_unit(from, &position);
    from->twister->position = position;
}

static void transform(const Draw *draw, double *out, npy_intp count)
{
    double shift = draw->shift, scale = draw->scale;
    for (npy_intp i = 0; draw->family == NORMAL && i < count; i += 2) {
        double square = out[i + 1] * out[i + 1] + out[i] * out[i], factor = sqrt(-2 * libm.log(square) / square);
        out[i] *= factor;
        out[i + 1] *= factor;
    }
    for (npy_intp i = 0; draw->family == EXPONENTIAL && i < count; i++)
        out[i] = -libm.log(1 - out[i]);
    for (npy_intp i = 0; i < count; i++)
        out[i] = shift + scale * out[i];
}

static int take_pieces(void *context, int worker, ptrdiff_t task)
{
    Draw *draw = context;
    for (npy_intp piece; (piece = draw->taken++) * draw->piece < draw->count;) {
        npy_intp first = wait_for_turn(draw, piece), count = MIN(draw->piece, draw->count - first);
        produce(context, (double *)draw->out + first, count);
        end_turn(draw, count);
        if (draw->family != INTEGERS)
            transform(draw, (double *)draw->out + first, count);
    }
    return 1;
}

/* (threads, a draw, the bit generator's capsule). A normal draw's count and piece are even, and an integer's
 * range has 32 bits at most. */
PyObject *draw_mt19937(PyObject *module, PyObject *args)
{
    TwisterDraw from = {{0}};
    PyObject *capsule;
    int threads;
    if (!PyArg_ParseTuple(args, "iO&O", &threads, read_draw, &from.draw, &capsule))
        return NULL;
    bitgen_t *bits = PyCapsule_GetPointer(capsule, "BitGenerator");
    if (!bits)
        return NULL;
    from.twister = bits->state;
    if ((unsigned)from.twister->position > WORDS) {
        refuse("DRAWS");
        return NULL;
    }
    temper(from.twister->key, from.tempered);
    run_draw(&from.draw, take_pieces, threads);
    Py_RETURN_NONE;
}
