// Vectors, and all that differs between instruction sets and precisions.
// Built once for each of -DFP32, -DBF16 and -DINT8, for AVX2 or AVX-512. With -DAMX, products run on AMX.
#include <immintrin.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("clang loop unroll(full)")
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

#ifdef __AVX512BW__
enum { LANES = 16 };
#define SIMD(name) _mm512_##name
#else
enum { LANES = 8 };
#define SIMD(name) _mm256_##name
#endif

// A tile of ROWS x VECS vectors fills the registers, less those for its operands.
#ifdef AMX
enum { ROWS = 32, VECS = 2 };
#else
enum { ROWS = 6, VECS = LANES / 4 };
#endif
enum { COLS = LANES * VECS };

typedef float floats __attribute__((ext_vector_type(LANES), aligned(4)));
typedef int32_t ints __attribute__((ext_vector_type(LANES), aligned(4)));

// The first n floats at p, and `fill` in the other lanes.
INLINE floats load(const float *p, long n, float fill) {
  if (n >= LANES) return *(const floats *)p;
#ifdef __AVX512BW__
  return _mm512_mask_loadu_ps((floats)fill, (1 << n) - 1, p);
#else
  floats v = fill;
  for (long i = 0; i < n; i++) v[i] = p[i];
  return v;
#endif
}

INLINE void store(float *p, long n, floats v) {
  if (n >= LANES) *(floats *)p = v;
  else for (long i = 0; i < n; i++) p[i] = v[i];
}

#define VMAX SIMD(max_ps)
#define VMIN SIMD(min_ps)

INLINE float sum_lanes(floats v) {
#ifdef __AVX512BW__
  return _mm512_reduce_add_ps(v);
#else
  __auto_type half = v.lo + v.hi;
  return (half.x + half.z) + (half.y + half.w);
#endif
}

// x Phi(x), with erfc to 3e-7 from Abramowitz and Stegun, 7.1.28. The constants take in 1/sqrt(2) and the 1/2.
INLINE floats gelu(floats x) {
  const float c = 1.0442737824f;  // 2^(1/16)
  floats t = __builtin_elementwise_abs(x), p = c * 5.3829750e-6f;
  p = p * t + c * 4.8890636e-5f;
  p = p * t + c * 3.8003575e-5f;
  p = p * t + c * 3.2776263e-3f;
  p = p * t + c * 2.1141006e-2f;
  p = p * t + c * 4.9867347e-2f;
  p = p * t + c;
  p *= p, p *= p, p *= p, p *= p;
  return (floats)VMAX((floats)0, x) - t / p;
}

// 2^x for x <= 100: the nearest integer goes into the exponent, and Taylor's series does the rest.
INLINE floats power_of_2(floats x) {
  x = VMAX((floats)-100, x);
  ints whole = (ints)SIMD(cvtps_epi32)(x);
  floats f = (x - __builtin_convertvector(whole, floats)) * 0.69314718f, p = 1.f / 720;
  p = ((((p * f + 1.f / 120) * f + 1.f / 24) * f + 1.f / 6) * f + 0.5f) * f;
  p = (p + 1) * f + 1;
  return p * (floats)((whole + 127) << 23);
}

INLINE floats sigmoid(floats x) {
  floats divisor = 1 + power_of_2(VMIN((floats)100, x * -1.44269504f));
#if defined(__AVX512BW__) && !defined(FP32)
  return _mm512_rcp14_ps(divisor);
#else
  return 1 / divisor;
#endif
}

enum { NONE, GELU, SWISH };

INLINE floats activate(floats x, long activation) {
  return activation == NONE ? x : activation == GELU ? gelu(x) : x * sigmoid(x);
}

// Operands are packed PER_WORD to a 32-bit word. `dot` multiplies words lane by lane, and adds to the sums.
typedef int32_t word;
#if defined(FP32)
typedef float operand;
#elif defined(BF16)
typedef __bf16 operand;
#elif defined(__AVX512VNNI__) || defined(__AVXVNNI__)
#define VNNI
typedef uint8_t operand;
#else
// AVX2's byte product saturates. Widening to 16 bits gives VNNI's sums exactly, with as many multiplications.
typedef int16_t operand;
#endif
enum { PER_WORD = sizeof(word) / sizeof(operand) };
typedef operand operands __attribute__((ext_vector_type(LANES), aligned(1)));

INLINE ints dot(ints sums, ints activations, ints weights) {
#if defined(FP32)
  return (ints)SIMD(fmadd_ps)((floats)activations, (floats)weights, (floats)sums);
#elif defined(BF16)
  return (ints)_mm512_dpbf16_ps((floats)sums, (__m512bh)activations, (__m512bh)weights);
#elif defined(VNNI)
  return (ints)SIMD(dpbusd_epi32)(sums, activations, weights);
#else
  return sums + (ints)SIMD(madd_epi16)(activations, weights);
#endif
}

INLINE operands narrow(floats v) {
#if defined(FP32)
  return v;
#elif defined(BF16)
  return (operands)_mm512_cvtneps_pbh(v);
#else
  return __builtin_convertvector((ints)SIMD(cvtps_epi32)(v), operands);
#endif
}

// Each lane's operand, in the low bits of its word. Only int8 uses the scale.
INLINE ints operand_bits(floats v, floats scale) {
#if defined(FP32)
  return (ints)v;
#elif defined(BF16)
  return (ints)_mm512_cvtepu16_epi32((__m256i)narrow(v));
#else
  return (ints)SIMD(cvtps_epi32)(v * scale) & ((1 << 32 / PER_WORD) - 1);
#endif
}
