// What CuPy's float16 needs of CUDA's.
#pragma once

struct __half_raw { unsigned short x; };
struct half {
  _Float16 value;
  half() = default;
  template <class T> half(T from) : value(from) {}
  half(__half_raw raw) : value(__builtin_bit_cast(_Float16, raw.x)) {}
  operator float() const { return value; }
  operator __half_raw() const { return {__builtin_bit_cast(unsigned short, value)}; }
};
inline unsigned short __half_as_ushort(half a) { return __half_raw(a).x; }
inline half __ushort_as_half(unsigned short bits) { return __half_raw{bits}; }
