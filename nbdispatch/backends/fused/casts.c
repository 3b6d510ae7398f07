/* Casts between contiguous buffers. NumPy's are not ufuncs, and their loops are private. */
#include "engine.h"

static inline double from_half(npy_uint16 half)
{
    npy_uint64 exponent = half >> 10 & 31, fraction = half & 1023;
    npy_uint64 bits = exponent == 31 ? 2047ull << 52 | (npy_uint64)(fraction != 0) << 51
                                     : (exponent + 1008) << 52 | fraction << 42;
    double size;
    memcpy(&size, &bits, sizeof size);
    size = exponent ? size : (double)fraction * 0x1p-24;
    return half >> 15 ? -size : size;
}

/* Rounds once, to even, and raises the flags that NumPy's conversion raises. */
static inline npy_uint16 to_half(double value)
{
    npy_uint64 bits;
    memcpy(&bits, &value, sizeof bits);
    npy_uint16 sign = bits >> 48 & 0x8000;
    int exponent = (int)(bits >> 52 & 2047) - 1008;
    npy_uint64 fraction = bits & ((1ull << 52) - 1);
    if (exponent == 2047 - 1008)
        return sign | 0x7c00 | (fraction ? 0x200 : 0);
    if (value == 0)
        return sign;
    int shift = exponent > 0 ? 42 : MIN(43 - exponent, 54);
    npy_uint64 whole = exponent > 0 ? (npy_uint64)exponent << 52 | fraction : 1ull << 52 | fraction;
    npy_uint64 half = whole >> shift, rest = whole & ((1ull << shift) - 1), tie = 1ull << (shift - 1);
    half += rest > tie || (rest == tie && half & 1);
    if (half >= 0x7c00) {
        raise_flags(FLAG_OVERFLOW);
        return sign | 0x7c00;
    }
    if (exponent <= 0 && rest)
        raise_flags(FLAG_UNDERFLOW);
    return sign | (npy_uint16)half;
}

/* Each type: its name, NumPy's kind, the C type of its parts, and how it is read or written. */
#define TYPES(X, ...) \
    X(b1, 'b', npy_bool, BOOL, __VA_ARGS__) \
    X(i1, 'i', npy_int8, REAL, __VA_ARGS__) \
    X(i2, 'i', npy_int16, REAL, __VA_ARGS__) \
    X(i4, 'i', npy_int32, REAL, __VA_ARGS__) \
    X(i8, 'i', npy_int64, REAL, __VA_ARGS__) \
    X(u1, 'u', npy_uint8, REAL, __VA_ARGS__) \
    X(u2, 'u', npy_uint16, REAL, __VA_ARGS__) \
    X(u4, 'u', npy_uint32, REAL, __VA_ARGS__) \
    X(u8, 'u', npy_uint64, REAL, __VA_ARGS__) \
    X(f2, 'f', npy_uint16, HALF, __VA_ARGS__) \
    X(f4, 'f', float, REAL, __VA_ARGS__) \
    X(f8, 'f', double, REAL, __VA_ARGS__) \
    X(c8, 'c', float, COMPLEX, __VA_ARGS__) \
    X(c16, 'c', double, COMPLEX, __VA_ARGS__)

#define READ_BOOL (from[i] != 0), 0
#define READ_REAL from[i], 0
#define READ_HALF from_half(from[i]), 0
#define READ_COMPLEX from[2 * i], from[2 * i + 1]
#define WRITE_BOOL(real, imaginary) to[i] = (real != 0) | (imaginary != 0)
#define WRITE_REAL(real, imaginary) to[i] = real
#define WRITE_HALF(real, imaginary) to[i] = to_half(real)
#define WRITE_COMPLEX(real, imaginary) to[2 * i] = real, to[2 * i + 1] = imaginary
#define APPLY(write, ...) write(__VA_ARGS__)

#define DEFINE_CAST(name, kind, T, style, source, S, source_style) \
    VECTORISED static void source##_to_##name(const char *source_data, char *data, npy_intp count) \
    { \
        const S *from = (const S *)source_data; \
        T *to = (T *)data; \
        for (npy_intp i = 0; i < count; i++) \
            APPLY(WRITE_##style, READ_##source_style); \
    }
#define LIST_CAST(name, kind, T, style, source) source##_to_##name,
#define DEFINE_CASTS_FROM(source, S, style) \
    TYPES(DEFINE_CAST, source, S, style) \
    static const Cast from_##source[] = {TYPES(LIST_CAST, source)};

DEFINE_CASTS_FROM(b1, npy_bool, BOOL)
DEFINE_CASTS_FROM(i1, npy_int8, REAL)
DEFINE_CASTS_FROM(i2, npy_int16, REAL)
DEFINE_CASTS_FROM(i4, npy_int32, REAL)
DEFINE_CASTS_FROM(i8, npy_int64, REAL)
DEFINE_CASTS_FROM(u1, npy_uint8, REAL)
DEFINE_CASTS_FROM(u2, npy_uint16, REAL)
DEFINE_CASTS_FROM(u4, npy_uint32, REAL)
DEFINE_CASTS_FROM(u8, npy_uint64, REAL)
DEFINE_CASTS_FROM(f2, npy_uint16, HALF)
DEFINE_CASTS_FROM(f4, float, REAL)
DEFINE_CASTS_FROM(f8, double, REAL)
DEFINE_CASTS_FROM(c8, float, COMPLEX)
DEFINE_CASTS_FROM(c16, double, COMPLEX)

#define LIST_TYPE(name, kind, T, style, unused) {kind, (kind == 'c' ? 2 : 1) * sizeof(T), from_##name},
static const struct {
    char kind;
    npy_intp itemsize;
    const Cast *casts;
} types[] = {TYPES(LIST_TYPE, 0){0}};

static int number_of(PyArray_Descr *descr)
{
    int number = 0;
    while (types[number].kind &&
           (types[number].kind != descr->kind || types[number].itemsize != PyDataType_ELSIZE(descr)))
        number++;
    return number;
}

Cast find_cast(PyArray_Descr *from, PyArray_Descr *to)
{
    const Cast *casts = types[number_of(from)].casts;
    return casts && types[number_of(to)].kind ? casts[number_of(to)] : NULL;
}
