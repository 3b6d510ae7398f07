// NumPy's arithmetic for generated kernels. It includes nothing, since NVRTC has no standard headers.
#define DEVICE __device__ inline
#define GENERIC template <class T> DEVICE

namespace nd {

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef double f64;

struct f16 { u16 bits; };
struct f32 {
  float v;
  f32() = default;
  DEVICE f32(float value) : v(value) {}
};
template <class T> struct complex { T re, im; };
typedef complex<f32> c64;
typedef complex<f64> c128;

DEVICE f64 inf() { return __longlong_as_double(0x7ff0000000000000LL); }
DEVICE f64 nan() { return __longlong_as_double(0x7ff8000000000000LL); }

// CuPy compiles everything with -ftz=true, which turns float32 subnormals into zero.
// Inline PTX keeps its form under that flag, so exact float32 arithmetic is spelled out.
DEVICE f32 operator+(f32 a, f32 b) { asm("add.rn.f32 %0, %0, %1;" : "+f"(a.v) : "f"(b.v)); return a; }
DEVICE f32 operator-(f32 a, f32 b) { asm("sub.rn.f32 %0, %0, %1;" : "+f"(a.v) : "f"(b.v)); return a; }
DEVICE f32 operator*(f32 a, f32 b) { asm("mul.rn.f32 %0, %0, %1;" : "+f"(a.v) : "f"(b.v)); return a; }
DEVICE f32 operator/(f32 a, f32 b) { asm("div.rn.f32 %0, %0, %1;" : "+f"(a.v) : "f"(b.v)); return a; }
DEVICE f32 copysign(f32 a, f32 b) { asm("copysign.f32 %0, %1, %0;" : "+f"(a.v) : "f"(b.v)); return a; }
DEVICE f32 operator-(f32 a) { asm("neg.f32 %0, %0;" : "+f"(a.v)); return a; }
DEVICE f32 fabs(f32 a) { asm("abs.f32 %0, %0;" : "+f"(a.v)); return a; }
DEVICE f32 sqrt(f32 a) { asm("sqrt.rn.f32 %0, %0;" : "+f"(a.v)); return a; }
DEVICE f32 floor(f32 a) { asm("cvt.rmi.f32.f32 %0, %0;" : "+f"(a.v)); return a; }
DEVICE f32 ceil(f32 a) { asm("cvt.rpi.f32.f32 %0, %0;" : "+f"(a.v)); return a; }
DEVICE f32 trunc(f32 a) { asm("cvt.rzi.f32.f32 %0, %0;" : "+f"(a.v)); return a; }
DEVICE f32 rint(f32 a) { asm("cvt.rni.f32.f32 %0, %0;" : "+f"(a.v)); return a; }
DEVICE bool operator==(f32 a, f32 b) {
  u32 r; asm("set.eq.u32.f32 %0, %1, %2;" : "=r"(r) : "f"(a.v), "f"(b.v)); return r;
}
DEVICE bool operator<(f32 a, f32 b) {
  u32 r; asm("set.lt.u32.f32 %0, %1, %2;" : "=r"(r) : "f"(a.v), "f"(b.v)); return r;
}
DEVICE bool operator<=(f32 a, f32 b) {
  u32 r; asm("set.le.u32.f32 %0, %1, %2;" : "=r"(r) : "f"(a.v), "f"(b.v)); return r;
}
DEVICE bool operator!=(f32 a, f32 b) { return !(a == b); }
DEVICE bool operator>(f32 a, f32 b) { return b < a; }
DEVICE bool operator>=(f32 a, f32 b) { return b <= a; }

// Casts
DEVICE f64 widen(f32 a) { f64 r; asm("cvt.f64.f32 %0, %1;" : "=d"(r) : "f"(a.v)); return r; }
DEVICE f32 narrow(f64 a) { f32 r; asm("cvt.rn.f32.f64 %0, %1;" : "=f"(r.v) : "d"(a)); return r; }
DEVICE f32 unpack(f16 a) { f32 r; asm("cvt.f32.f16 %0, %1;" : "=f"(r.v) : "h"(a.bits)); return r; }
DEVICE f16 pack(f32 a) { f16 r; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(r.bits) : "f"(a.v)); return r; }
DEVICE f16 pack(f64 a) { f16 r; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(r.bits) : "d"(a)); return r; }
DEVICE c128 widen(c64 a) { return {widen(a.re), widen(a.im)}; }
DEVICE c64 narrow(c128 a) { return {narrow(a.re), narrow(a.im)}; }
GENERIC complex<T> to_complex(T a) { return {a, T(0)}; }
GENERIC bool truth(T a) { return a != T(0); }
GENERIC bool truth(complex<T> a) { return truth(a.re) || truth(a.im); }
GENERIC T to_integer(f64 a, f64 low, f64 past_high, bool& bad) {
  const f64 whole = ::trunc(a);
  if (whole >= low && whole < past_high) return T(whole);
  bad = true;
  return 0;
}

// CUDA's maths library, by precision
#define DOUBLE(name) DEVICE f64 name(f64 a) { return ::name(a); }
#define UNARY(name) DOUBLE(name) DEVICE f32 name(f32 a) { return ::name##f(a.v); }
#define BINARY(name) \
  DEVICE f64 name(f64 a, f64 b) { return ::name(a, b); } \
  DEVICE f32 name(f32 a, f32 b) { return ::name##f(a.v, b.v); }
// A flushed argument would give minus infinity, which is not near the answer.
#define LOGARITHM(name) DOUBLE(name) \
  DEVICE f32 name(f32 a) { return a > 0 && a < 1.2e-38f ? narrow(name(widen(a))) : f32(::name##f(a.v)); }
DOUBLE(fabs) DOUBLE(sqrt) DOUBLE(floor) DOUBLE(ceil) DOUBLE(trunc) DOUBLE(rint)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(exp) UNARY(exp2) UNARY(exp10) UNARY(expm1) UNARY(log1p) UNARY(cbrt)
UNARY(erf) UNARY(erfc) UNARY(erfinv) UNARY(erfcinv) UNARY(normcdf) UNARY(normcdfinv)
UNARY(lgamma) UNARY(tgamma)
LOGARITHM(log) LOGARITHM(log2) LOGARITHM(log10)
BINARY(atan2) BINARY(hypot) BINARY(pow)
DEVICE f64 copysign(f64 a, f64 b) { return ::copysign(a, b); }
DEVICE f64 fmod(f64 a, f64 b) { return ::fmod(a, b); }
DEVICE f32 fmod(f32 a, f32 b) { return narrow(fmod(widen(a), widen(b))); }
DEVICE f64 ldexp(f64 a, i64 n) { return ::ldexp(a, int(n < -9999 ? -9999 : n > 9999 ? 9999 : n)); }
DEVICE f32 ldexp(f32 a, i64 n) { return narrow(ldexp(widen(a), n)); }

// Integers. Signed overflow is undefined in C++, so whatever can wrap is done unsigned.
GENERIC u32 wrap(T a) { return a; }
DEVICE u64 wrap(i64 a) { return a; }
DEVICE u64 wrap(u64 a) { return a; }
GENERIC bool is_negative(T a) { return T(-1) < T(1) && i64(a) < 0; }
GENERIC bool is_minus_one(T a) { return is_negative(a) && a == T(-1); }
GENERIC u64 magnitude(T a) { return is_negative(a) ? 0 - u64(a) : u64(a); }
GENERIC T int_fmod(T a, T b) { return b == 0 || is_minus_one(b) ? 0 : a % b; }
GENERIC T int_remainder(T a, T b) {
  const T rest = int_fmod(a, b);
  return rest != 0 && is_negative(rest) != is_negative(b) ? rest + b : rest;
}
GENERIC T int_floor_divide(T a, T b) {
  if (b == 0) return 0;
  if (is_minus_one(b)) return 0 - wrap(a);
  return a / b - (a % b != 0 && is_negative(a) != is_negative(b));
}
GENERIC T int_power(T a, T b, bool& bad) {
  if (is_negative(b)) { bad = true; return 0; }
  auto result = wrap(T(1)), factor = wrap(a);
  for (auto n = wrap(b); n; n >>= 1, factor *= factor)
    if (n & 1) result *= factor;
  return result;
}
GENERIC T left_shift(T a, T b) { return u64(b) < 8 * sizeof(T) ? wrap(a) << b : 0; }
GENERIC T right_shift(T a, T b) { return u64(b) < 8 * sizeof(T) ? a >> b : is_negative(a) ? T(-1) : 0; }
DEVICE u64 gcd(u64 a, u64 b) {
  while (b) { const u64 rest = a % b; a = b; b = rest; }
  return a;
}
DEVICE u64 lcm(u64 a, u64 b) { return a ? a / gcd(a, b) * b : 0; }
DEVICE int compare(i64 a, u64 b) { return a < 0 || u64(a) < b ? -1 : u64(a) > b; }
DEVICE int compare(u64 a, i64 b) { return -compare(b, a); }

// Real numbers
GENERIC bool is_nan(T a) { return a != a; }
GENERIC bool is_inf(T a) { return fabs(a) == T(inf()); }
GENERIC bool is_finite(T a) { return fabs(a) < T(inf()); }
DEVICE bool sign_bit(f64 a) { return __double_as_longlong(a) < 0; }
DEVICE bool sign_bit(f32 a) { return __float_as_int(a.v) < 0; }
GENERIC T sign(T a) { return a > T(0) ? T(1) : a == T(0) ? T(0) : is_nan(a) ? a : T(-1); }
GENERIC T maximum(T a, T b) { return a > b || is_nan(a) ? a : b; }
GENERIC T minimum(T a, T b) { return a < b || is_nan(a) ? a : b; }
GENERIC T fmax(T a, T b) { return a > b || is_nan(b) ? a : b; }
GENERIC T fmin(T a, T b) { return a < b || is_nan(b) ? a : b; }
GENERIC T clip(T a, T low, T high) { return minimum(high, maximum(low, a)); }
GENERIC T heaviside(T a, T b) { return is_nan(a) ? a : a == 0 ? b : T(a > 0); }
GENERIC T power(T a, T b) { return b == 2 ? a * a : b == 1 ? a : pow(a, b); }
GENERIC T remainder(T a, T b) {
  const T rest = fmod(a, b);
  if (rest == 0) return copysign(T(0), b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}
GENERIC T floor_divide(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b);
  T quotient = (a - rest) / b;
  if (rest != 0 && (rest < 0) != (b < 0)) quotient = quotient - 1;
  if (quotient == 0) return copysign(T(0), a / b);
  const T whole = floor(quotient);
  return quotient - whole > 0.5f ? whole + 1 : whole;
}
GENERIC T logaddexp(T a, T b) {
  return a == b ? a + T(0.6931471805599453) : maximum(a, b) + log1p(exp(-fabs(a - b)));
}
GENERIC T logaddexp2(T a, T b) {
  return a == b ? a + 1 : maximum(a, b) + T(1.4426950408889634) * log1p(exp2(-fabs(a - b)));
}
DEVICE f64 nextafter(f64 a, f64 b) { return ::nextafter(a, b); }
DEVICE f32 nextafter(f32 a, f32 b) {
  if (is_nan(a) || is_nan(b)) return a + b;
  if (a == b) return b;
  if (a == 0) return __uint_as_float(sign_bit(b) ? 0x80000001u : 1u);
  return __int_as_float(__float_as_int(a.v) + ((a < b) == (a > 0) ? 1 : -1));
}
GENERIC T spacing(T a) { return nextafter(a, T(a < 0 ? -inf() : inf())) - a; }

// Complex numbers
#define COMPLEX GENERIC complex<T>
COMPLEX operator+(complex<T> a, complex<T> b) { return {a.re + b.re, a.im + b.im}; }
COMPLEX operator-(complex<T> a, complex<T> b) { return {a.re - b.re, a.im - b.im}; }
COMPLEX operator-(complex<T> a) { return {-a.re, -a.im}; }
COMPLEX conjugate(complex<T> a) { return {a.re, -a.im}; }
COMPLEX rint(complex<T> a) { return {rint(a.re), rint(a.im)}; }
COMPLEX operator*(complex<T> a, complex<T> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
COMPLEX operator/(complex<T> a, complex<T> b) {
  if (!truth(b)) return {a.re / T(0), a.im / T(0)};
  if (fabs(b.re) >= fabs(b.im)) {
    const T ratio = b.im / b.re, scale = T(1) / (b.re + b.im * ratio);
    return {(a.re + a.im * ratio) * scale, (a.im - a.re * ratio) * scale};
  }
  const T ratio = b.re / b.im, scale = T(1) / (b.im + b.re * ratio);
  return {(a.re * ratio + a.im) * scale, (a.im * ratio - a.re) * scale};
}
COMPLEX reciprocal(complex<T> a) {
  const bool wide = fabs(a.im) <= fabs(a.re);
  const T major = wide ? a.re : a.im, minor = wide ? a.im : a.re;
  const T ratio = minor / major, size = major + minor * ratio;
  return {(wide ? T(1) : ratio) / size, -(wide ? ratio : T(1)) / size};
}
GENERIC bool operator==(complex<T> a, complex<T> b) { return a.re == b.re && a.im == b.im; }
GENERIC bool operator!=(complex<T> a, complex<T> b) { return !(a == b); }
GENERIC bool is_inf(complex<T> a) { return is_inf(a.re) || is_inf(a.im); }
GENERIC bool is_finite(complex<T> a) { return is_finite(a.re) && is_finite(a.im); }
COMPLEX exp(complex<T> a) {
  if (a.im == 0) return {exp(a.re), a.im};
  if (is_inf(a.re) && !is_finite(a.im)) return {a.re < 0 ? T(0) : a.re, a.re < 0 ? T(0) : T(nan())};
  // Two factors, since the result can be finite where exp(re) is not.
  const T first = exp(a.re > 80 ? a.re / 2 : a.re), second = a.re > 80 ? first : T(1);
  return {first * cos(a.im) * second, first * sin(a.im) * second};
}
COMPLEX log(complex<T> a) {
  const T major = maximum(fabs(a.re), fabs(a.im)), minor = minimum(fabs(a.re), fabs(a.im));
  const T angle = atan2(a.im, a.re);
  if (major > 0.5f && major < 2) return {log1p((major - 1) * (major + 1) + minor * minor) / 2, angle};
  if (major > 1e30f) return {log(hypot(a.re / 2, a.im / 2)) + T(0.6931471805599453), angle};
  return {log(hypot(a.re, a.im)), angle};
}
COMPLEX sqrt(complex<T> a) {
  if (is_inf(a.im)) return {T(inf()), a.im};
  if (!truth(a)) return {T(0), a.im};
  const T scale = fabs(a.re) + fabs(a.im) > 1 ? 0.5f : 4096.f, re = a.re * scale * scale;
  const T major = sqrt((fabs(re) + hypot(re, a.im * scale * scale)) / 2) / scale;
  const T minor = fabs(a.im) / (major * 2);
  return {a.re < 0 ? minor : major, copysign(a.re < 0 ? major : minor, a.im)};
}
// These are right for finite results only, and their callers check that.
COMPLEX sinh(complex<T> a) { return {sinh(a.re) * cos(a.im), cosh(a.re) * sin(a.im)}; }
COMPLEX cosh(complex<T> a) { return {cosh(a.re) * cos(a.im), sinh(a.re) * sin(a.im)}; }
COMPLEX sin(complex<T> a) { return {sin(a.re) * cosh(a.im), cos(a.re) * sinh(a.im)}; }
COMPLEX cos(complex<T> a) { return {cos(a.re) * cosh(a.im), -sin(a.re) * sinh(a.im)}; }
COMPLEX power(complex<T> a, complex<T> b) {
  const complex<T> one = to_complex(T(1));
  if (!truth(b)) return one;
  if (!truth(a)) return to_complex(T(b.re > 0 ? 0 : nan()));
  if (b.im != 0 || b.re != rint(b.re) || fabs(b.re) >= 100) return exp(b * log(a));
  complex<T> result = one;
  for (T n = fabs(b.re); n > 0; n = floor(n / 2), a = a * a)
    if (floor(n / 2) * 2 != n) result = result * a;
  return b.re < 0 ? one / result : result;
}
GENERIC T finite(T a, bool& bad) { bad |= !is_finite(a); return a; }

// scipy.special
GENERIC T expit(T a) { return T(1) / (T(1) + exp(-a)); }
GENERIC T log_expit(T a) { return a < 0 ? a - log1p(exp(a)) : -log1p(exp(-a)); }
GENERIC T logit(T a) {
  return a < 0.3f || a > 0.65f ? log(a / (T(1) - a)) : log1p(a * 2 - 1) - log1p(T(1) - a * 2);
}
// SciPy's goes through 1 / a, and overflows with it.
GENERIC T gammaln(T a) {
  return !is_finite(a) ? a : fabs(a) <= T(5.562684646268003e-309) ? T(inf()) : lgamma(a);
}
GENERIC T xlogy(T a, T b) { return a == 0 && !is_nan(b) ? T(0) : a * log(b); }
GENERIC T xlog1py(T a, T b) { return a == 0 && !is_nan(b) ? T(0) : a * log1p(b); }
GENERIC T entr(T a) { return a < 0 ? T(-inf()) : a == 0 ? T(0) : -a * log(a); }
GENERIC T huber(T delta, T a) {
  return delta < 0 ? T(inf()) : fabs(a) <= delta ? a / 2 * a : delta * (fabs(a) - delta / 2);
}

}  // namespace nd
