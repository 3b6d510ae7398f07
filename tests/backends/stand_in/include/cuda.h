// Just enough of CUDA for g++ to build our kernels and CuPy's. `threads.cpp` runs them.
#include <assert.h>
#include <float.h>
#include <math.h>
#include <stddef.h>
#include <string.h>

#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __host__
#define __constant__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) alignas(n)
#define __shared__ static
#define __CUDACC_VER_MAJOR__ 13
#define __CUDA_ARCH__ 900

extern "C" {
extern struct Dimensions { unsigned x, y, z; } gridDim, blockDim, blockIdx, threadIdx;
extern unsigned thread_number;
extern char shuffled[1024][16];
void wait_for_block(), wait_for_warp();
}

template <class... P, size_t... N> void call(void (*kernel)(P...), void** args, std::index_sequence<N...>) {
  kernel(*(P*)args[N]...);
}
template <class... P> void call(void (*kernel)(P...), void** args) {
  call(kernel, args, std::index_sequence_for<P...>());
}

const int warpSize = 32;
inline void __syncthreads() { wait_for_block(); }
inline void __syncwarp(unsigned mask = 0) { wait_for_warp(); }
template <class T> T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  memcpy(shuffled[thread_number], &value, sizeof value);
  wait_for_warp();
  memcpy(&value, shuffled[thread_number / width * width + lane % width], sizeof value);
  wait_for_warp();
  return value;
}
template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const unsigned lane = thread_number % width;
  return __shfl_sync(mask, value, lane < delta ? lane : lane - delta, width);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  return __shfl_sync(mask, value, thread_number % width ^ bits, width);
}

#define ATOMIC(T) \
  inline T atomicAdd(T* at, T value) { return std::exchange(*at, *at + value); } \
  inline T atomicCAS(T* at, T old, T value) { return std::exchange(*at, *at == old ? value : *at); }
ATOMIC(int) ATOMIC(unsigned) ATOMIC(unsigned long long) ATOMIC(float) ATOMIC(double)

#define EXTREME(name, order) \
  template <class A, class B, class = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>>> \
  std::common_type_t<A, B> name(A a, B b) { return a order b || b != b ? a : b; }
EXTREME(min, <) EXTREME(max, >)

#define BITS(name, To, From) inline To name(From a) { return __builtin_bit_cast(To, a); }
BITS(__longlong_as_double, double, long long) BITS(__double_as_longlong, long long, double)
BITS(__int_as_float, float, int) BITS(__uint_as_float, float, unsigned) BITS(__float_as_int, int, float)
BITS(__float_as_uint, unsigned, float)
inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __clz(int a) { return a ? __builtin_clz(a) : 32; }
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }

// The C library lacks these. The inverses search the non-negative doubles, which are ordered as their bits.
template <class Reached> double least(Reached reached) {
  long long low = 0, high = __double_as_longlong(__builtin_inf());
  while (low < high) {
    const long long middle = low + (high - low) / 2;
    if (reached(__longlong_as_double(middle))) high = middle; else low = middle + 1;
  }
  return __longlong_as_double(low);
}
inline double erfcinv(double p);
inline double erfinv(double p) {
  if (!(fabs(p) < 0.5)) return copysign(erfcinv(1 - fabs(p)), p);
  return copysign(least([p](double x) { return erf(x) >= fabs(p); }), p);
}
inline double erfcinv(double p) {
  if (!(p >= 0 && p <= 2)) return __builtin_nan("");
  if (p > 0.5) return erfinv(1 - p);
  return p == 0 ? __builtin_inf() : least([p](double x) { return erfc(x) <= p; });
}
inline double normcdf(double x) { return erfc(-x * 0.7071067811865476) / 2; }
inline double normcdfinv(double p) { return 0 - erfcinv(2 * p) * 1.4142135623730951; }
inline double erfcx(double x) { return expl((long double)x * x) * erfcl(x); }
inline double bessel_series(int order, double x) {
  double term = order ? x / 2 : 1, total = 0;
  for (int n = 1; total + term != total && n < 999; n++) total += term, term *= x * x / 4 / n / (n + order);
  return total;
}
inline double cyl_bessel_i0(double x) { return bessel_series(0, x); }
inline double cyl_bessel_i1(double x) { return bessel_series(1, x); }
#define SINGLE(name) inline float name##f(float a) { return name(a); }
SINGLE(erfinv) SINGLE(erfcinv) SINGLE(normcdf) SINGLE(normcdfinv)
SINGLE(erfcx) SINGLE(cyl_bessel_i0) SINGLE(cyl_bessel_i1)

// Inline PTX is rewritten as calls of these, with the operands in the instruction's order.
#define PTX(name, Result, formula, ...) inline void name(Result& r, __VA_ARGS__) { r = formula; }
namespace ptx {
PTX(add_rn_f32, float, a + b, float a, float b) PTX(sub_rn_f32, float, a - b, float a, float b)
PTX(mul_rn_f32, float, a * b, float a, float b) PTX(div_rn_f32, float, a / b, float a, float b)
PTX(copysign_f32, float, copysignf(b, a), float a, float b)
PTX(neg_f32, float, -a, float a) PTX(abs_f32, float, fabsf(a), float a)
PTX(sqrt_rn_f32, float, sqrtf(a), float a)
PTX(cvt_rmi_f32_f32, float, floorf(a), float a) PTX(cvt_rpi_f32_f32, float, ceilf(a), float a)
PTX(cvt_rzi_f32_f32, float, truncf(a), float a) PTX(cvt_rni_f32_f32, float, rintf(a), float a)
PTX(set_eq_u32_f32, unsigned, -(a == b), float a, float b)
PTX(set_lt_u32_f32, unsigned, -(a < b), float a, float b)
PTX(set_le_u32_f32, unsigned, -(a <= b), float a, float b)
PTX(cvt_f64_f32, double, a, float a) PTX(cvt_rn_f32_f64, float, a, double a)
PTX(cvt_f32_f16, float, __builtin_bit_cast(_Float16, a), unsigned short a)
PTX(cvt_rn_f16_f32, unsigned short, __builtin_bit_cast(unsigned short, _Float16(a)), float a)
PTX(cvt_rn_f16_f64, unsigned short, __builtin_bit_cast(unsigned short, _Float16(a)), double a)
}
