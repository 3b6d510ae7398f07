/* Draws from PCG64, which can jump ahead. A piece is a fixed stretch of the stream's words.
 *
 * A few draws take several words, so the last of one piece may reach into the next. That piece was drawn from
 * the wrong start, and is drawn again in its turn. */
#include "draws.h"

#define LAYERS 256

typedef unsigned __int128 Wide;
static const Wide MULTIPLIER = (Wide)2549297995355413924u << 64 | 4865540595714422341u;

typedef struct {
    Wide state, increment;
    npy_intp position; /* in words */
    int has_half;      /* of the last word, for a 32-bit draw */
    npy_uint32 half;
} Stream;

/* A draw that falls inside its layer is one product. NumPy's own function does all the others. */
typedef struct {
    double (*function)(bitgen_t *);
    npy_uint64 bounds[LAYERS];
    double widths[LAYERS];
} Ziggurat;
static Ziggurat ziggurats[INTEGERS];

typedef union {
    double real;
    npy_uint64 whole;
} Number;

typedef struct {
    Draw draw;
    Stream start, reached;
    Number *scratch; /* for each thread, two for each word of a piece */
} PcgDraw;

static inline npy_uint64 next_word(Stream *stream)
{
    Wide state = stream->state = stream->state * MULTIPLIER + stream->increment;
    npy_uint64 mixed = (npy_uint64)(state >> 64) ^ (npy_uint64)state, turn = state >> 122;
    stream->position++;
    return mixed >> turn | mixed << (-turn & 63);
}

static inline double unit_of(npy_uint64 word)
{
    return (double)(npy_int64)(word >> 11) * 0x1p-53;
}

static Stream jumped(Stream stream, npy_intp words)
{
    stream.position += words;
    stream.has_half = 0;
    for (Wide factor = MULTIPLIER, step = stream.increment; words; words /= 2, factor *= factor) {
        if (words % 2)
            stream.state = stream.state * factor + step;
        step *= factor + 1;
    }
    return stream;
}

/* A word that has been taken already, and then the stream. */
typedef struct {
    Stream stream;
    npy_uint64 first;
    int asked;
} Replay;

static npy_uint64 replayed_word(void *context)
{
    Replay *replay = context;
    return replay->asked++ ? next_word(&replay->stream) : replay->first;
}

static double replayed_unit(void *context)
{
    return unit_of(replayed_word(context));
}

static double by_numpy(const Ziggurat *ziggurat, Replay *replay)
{
    return ziggurat->function(
        &(bitgen_t){.state = replay, .next_uint64 = replayed_word, .next_double = replayed_unit});
}

/* Its tables are private, so they are read off its answers. */
static void learn(Ziggurat *ziggurat, int is_normal)
{
    for (npy_uint64 layer = 0; layer < LAYERS; layer++) {
        npy_uint64 inside = 0, outside = (npy_uint64)1 << (is_normal ? 52 : 53);
        while (outside > 1) { /* down to the powers of two, whose products are exact */
            npy_uint64 trial = inside + (outside /= 2);
            Replay replay = {{1, 1}, is_normal ? trial << 9 | layer : trial << 11 | layer << 3};
            double value = by_numpy(ziggurat, &replay);
            if (replay.asked == 1 && !inside)
                ziggurat->widths[layer] = value / (double)trial;
            inside = replay.asked == 1 ? trial : inside;
        }
        ziggurat->bounds[layer] = inside;
    }
}

/* Each `produce` draws until the stream has reached `end` or there are `most` numbers, and says how many. */
static inline npy_intp produce_floats(Family family, Stream *given, npy_intp end, npy_intp most, Number *out)
{
    const Ziggurat *ziggurat = &ziggurats[family];
    Stream stream = *given; /* in registers */
    npy_intp count = 0;
    for (; stream.position < end && count < most; count++) {
        npy_uint64 word = next_word(&stream), layer = (family == NORMAL ? word : word >> 3) % LAYERS;
        npy_uint64 size = family == NORMAL ? word << 3 >> 12 : word >> 11;
        Number number = {family == UNIFORM ? unit_of(word)
                                           : (double)(npy_int64)size * ziggurat->widths[layer]};
        number.whole ^= family == NORMAL ? word >> 8 << 63 : 0;
        if (family != UNIFORM && __builtin_expect(size >= ziggurat->bounds[layer], 0)) {
            Replay replay = {stream, word};
            number.real = by_numpy(ziggurat, &replay);
            stream = replay.stream;
        }
        out[count] = number;
    }
    *given = stream;
    return count;
}

/* Lemire's method: the high half of a product, unless its low half is among the few that would bias it. */
static npy_intp produce_integers(const Draw *draw, Stream *given, npy_intp end, npy_intp most, Number *out)
{
    Stream stream = *given;
    npy_uint64 span = draw->highest + 1, low = draw->low;
    npy_intp count = 0;
    if (draw->highest > NPY_MAX_UINT32)
        for (npy_uint64 least = -span % span; stream.position < end && count < most;) {
            Wide product = (Wide)next_word(&stream) * span;
            out[count].whole = low + (npy_uint64)(product >> 64);
            count += (npy_uint64)product >= least;
        }
    else
        for (npy_uint32 least = ((npy_uint64)1 << 32) % span;
             (stream.has_half || stream.position < end) && count < most;) {
            npy_uint32 half = stream.half;
            if ((stream.has_half ^= 1)) {
                npy_uint64 word = next_word(&stream);
                half = (npy_uint32)word;
                stream.half = word >> 32;
            }
            out[count].whole = low + (half * span >> 32);
            count += (npy_uint32)(half * span) >= least;
        }
    *given = stream;
    return count;
}

static npy_intp produce(const Draw *draw, Stream *stream, npy_intp end, npy_intp most, Number *out)
{
    return draw->family == UNIFORM       ? produce_floats(UNIFORM, stream, end, most, out)
           : draw->family == NORMAL      ? produce_floats(NORMAL, stream, end, most, out)
           : draw->family == EXPONENTIAL ? produce_floats(EXPONENTIAL, stream, end, most, out)
                                         : produce_integers(draw, stream, end, most, out);
}

VECTORISED static void deliver(const Draw *draw, const Number *restrict numbers, npy_intp count,
                               double *restrict out)
{
    if (draw->family == INTEGERS)
        memcpy(out, numbers, count * sizeof *out);
    else
        for (npy_intp i = 0; i < count; i++)
            out[i] = draw->shift + draw->scale * numbers[i].real;
}

static int take_pieces(void *context, int worker, ptrdiff_t task)
{
    PcgDraw *pcg = context;
    Draw *draw = &pcg->draw;
    Number *numbers = pcg->scratch + task * (2 * draw->piece + 1);
    while (draw->filled < draw->count) {
        npy_intp piece = draw->taken++;
        npy_intp start = piece * draw->piece, end = start + draw->piece;
        Stream stream = piece ? jumped(pcg->start, start) : pcg->start;
        npy_intp count = produce(draw, &stream, end, draw->count - draw->filled, numbers);
        npy_intp first = wait_for_turn(draw, piece), left = draw->count - first;
        if (pcg->reached.position != start || count >= left) {
            stream = pcg->reached;
            count = produce(draw, &stream, end, left, numbers);
        }
        pcg->reached = stream;
        end_turn(draw, count);
        deliver(draw, numbers, count, (double *)draw->out + first);
    }
    return 1;
}

/* (threads, a draw, the address of NumPy's function for its ziggurat, the state) gives the new state. That is
 * (the 16 bytes of the state, those of the increment, whether a half word waits, and that half). */
PyObject *draw_pcg64(PyObject *module, PyObject *args)
{
    PcgDraw pcg = {{0}};
    Draw *draw = &pcg.draw;
    Stream *start = &pcg.start;
    const char *state, *increment;
    Py_ssize_t function, size;
    int threads;
    if (!PyArg_ParseTuple(args, "iO&n(y#y#iI)", &threads, read_draw, draw, &function, &state, &size,
                          &increment, &size, &start->has_half, &start->half))
        return NULL;
    memcpy(&start->state, state, sizeof(Wide));
    memcpy(&start->increment, increment, sizeof(Wide));
    pcg.reached = *start;
    if (function && !ziggurats[draw->family].function) {
        ziggurats[draw->family].function = (double (*)(bitgen_t *))function;
        learn(&ziggurats[draw->family], draw->family == NORMAL);
    }
    if (!(pcg.scratch = malloc(threads * (2 * draw->piece + 1) * sizeof(Number))))
        return PyErr_NoMemory();
    run_draw(draw, take_pieces, threads);
    free(pcg.scratch);
    int takes_halves = draw->family == INTEGERS && draw->highest <= NPY_MAX_UINT32;
    const Stream *halves = takes_halves ? &pcg.reached : start;
    return Py_BuildValue("y#iI", &pcg.reached.state, size, halves->has_half, halves->half);
}
