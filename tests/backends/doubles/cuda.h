// Just enough of CUDA for g++ to run a generated kernel, one thread after another.
#define __global__
#define __device__
#define __shared__ static

static struct { unsigned x, y; } gridDim, blockIdx, threadIdx;

#define UNARY(name) extern "C" double name(double) noexcept; extern "C" float name##f(float) noexcept;
#define BINARY(name) \
  extern "C" double name(double, double) noexcept; extern "C" float name##f(float, float) noexcept;
UNARY(fabs) UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(cbrt)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(exp) UNARY(exp2) UNARY(exp10) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(erf) UNARY(erfc) UNARY(lgamma) UNARY(tgamma)
BINARY(atan2) BINARY(hypot) BINARY(pow) BINARY(copysign) BINARY(fmod) BINARY(nextafter)
extern "C" double ldexp(double, int) noexcept;
#undef UNARY
#undef BINARY

#define BITS(name, To, From) inline To name(From a) { return __builtin_bit_cast(To, a); }
BITS(__longlong_as_double, double, long long) BITS(__double_as_longlong, long long, double)
BITS(__int_as_float, float, int) BITS(__uint_as_float, float, unsigned) BITS(__float_as_int, int, float)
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
#define SINGLE(name) inline float name##f(float a) { return name(a); }
SINGLE(erfinv) SINGLE(erfcinv) SINGLE(normcdf) SINGLE(normcdfinv)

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

// A kernel with barriers is a coroutine. Every thread of a block runs up to a barrier before any goes on.
#ifdef BARRIERS
#include <coroutine>
#define __syncthreads() co_await std::suspend_always()
struct Thread {
  struct promise_type {
    Thread get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() {}
  };
  std::coroutine_handle<> handle;
};
template <class... P> int run_block(unsigned size, Thread (*kernel)(P...), P... args) {
  static Thread threads[1024];
  for (unsigned n = 0; n < size; n++) threads[n] = kernel(args...);
  unsigned done = 0;
  while (!done)
    for (threadIdx.x = 0; threadIdx.x < size; threadIdx.x++) {
      threads[threadIdx.x].handle.resume();
      done += threads[threadIdx.x].handle.done();
    }
  for (unsigned n = 0; n < size; n++) threads[n].handle.destroy();
  return done == size ? 0 : 2;
}
#endif
template <class... P> int run_block(unsigned size, void (*kernel)(P...), P... args) {
  for (threadIdx.x = 0; threadIdx.x < size; threadIdx.x++) kernel(args...);
  return 0;
}

struct Launch { unsigned x, y, block, count; const unsigned* sizes; const void* const* args; };

template <class Result, class... P> int launch(Result (*kernel)(P...), const Launch& given) {
  unsigned n = 0;
  if (given.count != sizeof...(P) || !((given.sizes[n++] == sizeof(P)) && ...)) return 1;
  struct Grid {
    int status = 0;
    Grid(Result (*kernel)(P...), unsigned block, P... args) {
      for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
          for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
              status |= run_block(block, kernel, args...);
    }
  };
  gridDim = {given.x, given.y};
  n = 0;
  return Grid{kernel, given.block, *(const P*)given.args[n++]...}.status;
}
