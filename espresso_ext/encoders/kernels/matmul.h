// y = x W' + b, with the conversion of x before it and the residual and GELU after it done while in cache.
// A row of y depends on its own row of x alone, to the last bit.
#include "simd.h"

// W [n, k], in panels of COLS outputs: each is [words of k][COLS], so a tile reads its weights in one stream.
typedef struct {
  long n, k;
  word *panels;
  float *bias;        // or null
  float *step, *sum;  // int8: each output's quantization step, and the sum of its quantized weights
} Matrix;

enum {
  BLOCK_WORDS = 96 * 1024,  // of x; with one panel and the next, they stay in the L2 cache
  MAX_DEPTH = 768,          // words of k in one pass
  MAX_K = 16384,
};

INLINE long panel_words(long n, long k) { return CEIL_DIV(n, COLS) * COLS * CEIL_DIV(k, PER_WORD); }

// (x - origin) scale as operands, then zeros to the end of the vector.
INLINE void convert(const float *x, long k, float origin, float scale, word *out) {
  for (long i = 0; i < k; i += LANES) {
    floats v = load(x + i, k - i, origin);
#ifdef INT8
    v = (v - origin) * scale;
#endif
    *(operands *)((operand *)out + i) = narrow(v);
  }
}

INLINE void range(const float *x, long k, float *low, float *high) {
  floats least = x[0], most = x[0];
  for (long i = 0; i < k; i += LANES) {
    floats v = load(x + i, k - i, x[0]);
    least = VMIN(least, v), most = VMAX(most, v);
  }
  *low = __builtin_reduce_min(least), *high = __builtin_reduce_max(most);
}

// Fill w's panels from values[n * n_stride + k * k_stride].
static void pack(Matrix *w, const float *values, long n_stride, long k_stride) {
  long depth = CEIL_DIV(w->k, PER_WORD);
  for (long n = 0; n < CEIL_DIV(w->n, LANES) * LANES; n += LANES) {
    float scale[LANES] = {0};
#ifdef INT8
    for (long j = 0; j < MIN(LANES, w->n - n); j++) {
      const float *row = values + (n + j) * n_stride;
      float low, high, sum = 0;
      range(row, w->k, &low, &high);
      w->step[n + j] = MAX(MAX(high, -low), 1e-30f) / 127, scale[j] = 1 / w->step[n + j];
      for (long i = 0; i < w->k; i += LANES)
        sum += sum_lanes(__builtin_elementwise_roundeven(load(row + i, w->k - i, 0) * scale[j]));
      w->sum[n + j] = sum * w->step[n + j];
    }
#endif
    word *out = w->panels + n / COLS * COLS * depth + n % COLS;
    for (long d = 0; d < depth; d++) {
      ints words = 0;
      UNROLLED for (long i = 0; i < PER_WORD; i++) {
        const float *first = values + n * n_stride + (d * PER_WORD + i) * k_stride;
        long count = d * PER_WORD + i < w->k ? MIN(LANES, w->n - n) : 0;
        floats v = 0;
        if (n_stride == 1) v = load(first, count, 0);
        else if (count == LANES) UNROLLED for (long j = 0; j < LANES; j++) v[j] = first[j * n_stride];
        else for (long j = 0; j < count; j++) v[j] = first[j * n_stride];
        words |= operand_bits(v, *(floats *)scale) << (32 / PER_WORD * i);
      }
      *(ints *)(out + d * COLS) = words;
    }
  }
}

INLINE void tile_of(int rows, int vecs, const word *x, long x_stride, const word *panel, long depth, const word *next,
                    ints out[ROWS][VECS]) {
  ints sums[ROWS][VECS] = {0};
  _Pragma("clang loop unroll_count(2)") for (long d = 0; d < depth; d++) {
    __builtin_prefetch(next + d * (COLS / 16), 0, 2);
    UNROLLED for (int r = 0; r < rows; r++)
      UNROLLED for (int v = 0; v < vecs; v++)
        sums[r][v] = dot(sums[r][v], (ints)x[r * x_stride + d], ((const ints *)(panel + d * COLS))[v]);
  }
  UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vecs; v++) out[r][v] = sums[r][v];
}

// Up to ROWS x COLS sums. Meanwhile a sixteenth of a panel, at `next`, is fetched from memory.
static void tile(long rows, long cols, const word *x, long x_stride, const word *panel, long depth, const word *next,
                 ints out[ROWS][VECS]) {
#define CASE(r, v) \
  case r * 8 + v: return tile_of(r, MIN(v, VECS), x, x_stride, panel, depth, next, out);
#define CASES(r) CASE(r, 1) CASE(r, 2) CASE(r, 3) CASE(r, 4)
  switch (rows * 8 + CEIL_DIV(cols, LANES)) { CASES(1) CASES(2) CASES(3) CASES(4) CASES(5) CASES(6) }
}

// Rows of a float matrix.
typedef struct {
  float *data;
  long stride;
} Rows;

INLINE float *row(Rows m, long r) { return m.data + r * m.stride; }

// y = f((x - centre) W' + b + add). `centre`, if given, is subtracted from each stretch of `width` values of x.
static void multiply(const Matrix *w, long m, Rows x, Rows centre, long width, Rows add, Rows y, int with_gelu) {
  _Alignas(64) word block[BLOCK_WORDS + LANES];
  _Alignas(64) float centred[MAX_K];
  enum { MAX_HEIGHT = 80 * ROWS };
  float low[MAX_HEIGHT], step[MAX_HEIGHT];
  long words = CEIL_DIV(w->k, PER_WORD);
#ifdef INT8
  long pass = words;
#else
  long pass = CEIL_DIV(CEIL_DIV(words, CEIL_DIV(words, MAX_DEPTH)), LANES) * LANES;
#endif
  // An odd number of cache lines, so that a tile's rows do not compete for one set of the L1 cache.
  long stride = (CEIL_DIV(pass, 16) | 1) * 16;
  long most = MIN(MAX_HEIGHT, BLOCK_WORDS / stride / ROWS * ROWS);
  long height = CEIL_DIV(CEIL_DIV(m, CEIL_DIV(m, most)), ROWS) * ROWS;

  for (long top = 0; top < m; top += height)
    for (long d = 0; d < words; d += pass) {
      long rows = MIN(height, m - top), depth = MIN(pass, words - d), last = d + pass >= words;
      long start = d * PER_WORD, k = MIN(depth * PER_WORD, w->k - start);
      for (long r = 0; r < rows; r++) {
        const float *values = row(x, top + r) + start;
        if (centre.data) {
          for (long i = 0, j = start % width; i < k; i += LANES, j = j + LANES == width ? 0 : j + LANES)
            *(floats *)(centred + i) = *(const floats *)(values + i) - *(const floats *)(row(centre, top + r) + j);
          values = centred;
        }
        low[r] = 0, step[r] = 1;
#ifdef INT8
        range(values, k, &low[r], &step[r]);
        step[r] = MAX(step[r] - low[r], 1e-30f) / 255;
#endif
        convert(values, k, low[r], 1 / step[r], block + r * stride);
      }

      Rows before = d ? y : add;
      for (long n = 0; n < w->n; n += COLS) {
        const word *panel = w->panels + n * words + d * COLS;
        const word *next = n + COLS < w->n ? panel + COLS * words : w->panels + (last ? 0 : d + pass) * COLS;
        long cols = MIN(COLS, w->n - n);
        for (long r = 0; r < rows; r += ROWS) {
          long tall = MIN(ROWS, rows - r);
          for (long i = 0; i < tall; i++)
            for (long c = 0; c < COLS; c += 16) {
              __builtin_prefetch(row(y, top + r + i) + n + c, 1, 2);
              if (before.data) __builtin_prefetch(row(before, top + r + i) + n + c, 0, 2);
            }
          ints sums[ROWS][VECS];
          tile(tall, cols, block + r * stride, stride, panel, depth, next + r / ROWS % 16 * depth * (COLS / 16), sums);
          for (long i = r; i < r + tall; i++)
            UNROLLED for (long c = 0; c < COLS; c += LANES) {
              long left = cols - c;
              if (left <= 0) break;
#ifdef INT8
              floats v = __builtin_convertvector(sums[i - r][c / LANES], floats) * load(w->step + n + c, left, 0);
              v = v * step[i] + load(w->sum + n + c, left, 0) * low[i];
#else
              floats v = (floats)sums[i - r][c / LANES];
#endif
              if (w->bias && !d) v += load(w->bias + n + c, left, 0);
              if (before.data) v += load(row(before, top + i) + n + c, left, 0);
              store(row(y, top + i) + n + c, left, with_gelu && last ? gelu(v) : v);
            }
        }
      }
    }
}
