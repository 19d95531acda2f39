// The layers that native_ops.py calls. Each runs on the calling thread, with any OpenMP threads that torch gives it.
#include "matmul.h"

static struct {
  void (*parallel)(void (*work)(void *), void *argument, unsigned threads, unsigned flags);
  int (*max_threads)(void), (*num_threads)(void), (*thread_number)(void);
} openmp;

// These are torch's own functions, so that the two share one pool of threads and one limit on them.
void use_openmp(void *parallel, void *max_threads, void *num_threads, void *thread_number) {
  openmp.max_threads = max_threads, openmp.num_threads = num_threads, openmp.thread_number = thread_number;
  openmp.parallel = parallel;
}

INLINE Rows from(Rows m, long r, long c) { return (Rows){m.data ? row(m, r) + c : 0, m.stride}; }

// One thread's share of a product: some rows if there are many, and otherwise some panels. The bits do not change.
static void multiply_share(void *whole) {
  Product p = *(Product *)whole;
  Matrix w = *p.w;
  long by_rows = 4 * p.m > w.n, unit = by_rows ? ROWS : COLS, size = by_rows ? p.m : w.n;
  long share = CEIL_DIV(CEIL_DIV(size, unit), openmp.num_threads()) * unit, first = openmp.thread_number() * share;
  long r = by_rows ? first : 0, c = first - r;
  if (first >= size) return;
  *(by_rows ? &p.m : &w.n) = MIN(share, size - first);
  w.panels += c * CEIL_DIV(w.k, PER_WORD), w.bias += w.bias ? c : 0, w.step += c, w.sum += c;
  multiply((Product){&w, p.m, from(p.x, r, 0), from(p.y, r, c), from(p.add, r, c), from(p.centre, r, 0), p.activation});
}

static void multiply_together(Product p) {
  enum { WORK_PER_THREAD = 1 << 21 };
  long threads = openmp.parallel ? MIN(openmp.max_threads(), p.m * p.w->n * p.w->k / WORK_PER_THREAD) : 1;
  if (threads > 1) openmp.parallel(multiply_share, &p, threads, 0);
  else multiply(p);
}

long matrix_words(long n, long k) { return panel_words(n, k); }

void pack_matrix(Matrix *w, const float *values) { pack(w, values, w->k, 1); }

void linear(const Matrix *w, long m, float *x, long x_stride, float *add, float *y, long activation) {
  multiply_together((Product){w, m, {x, x_stride}, {y, w->n}, .add = {add, w->n}, .activation = activation});
}

// A convolution of width 3 and stride 2, in five products for two outputs instead of six. With taps A, B and C:
//   y0 = A (x0 - x2) + B (x1 - x2) + (A + B + C) x2
//   y1 = B (x3 - x2) + C (x4 - x2) + (A + B + C) x2
// The channels must be a multiple of 16.
void conv_3_2(const Matrix *abc, const Matrix *ab, const Matrix *bc, long m, float *x, float *y, long activation) {
  long in = abc->k, out = abc->n;
  Rows middle = {x + 2 * in, 4 * in}, even = {y, 2 * out}, odd = {y + out, 2 * out};
  multiply_together((Product){abc, (m + 1) / 2, middle, even});
  if (m > 1)
    multiply_together((Product){bc, m / 2, {x + 3 * in, 4 * in}, odd, even, middle, activation});
  multiply_together((Product){ab, (m + 1) / 2, {x, 4 * in}, even, even, middle, activation});
}

void layer_norm(long m, long n, const float *x, const float *gain, const float *shift, double eps, float *y,
                long activation) {
  for (long r = 0; r < m; r++, x += n, y += n) {
    floats sum = 0, squares = 0;
    for (long i = 0; i < n; i += LANES) sum += load(x + i, n - i, 0);
    float mean = sum_lanes(sum) / n;
    for (long i = 0; i < n; i += LANES) {
      __builtin_prefetch(x + n + i, 0, 2), __builtin_prefetch(y + n + i, 1, 2);
      floats v = load(x + i, n - i, mean) - mean;
      squares += v * v;
    }
    float scale = 1 / __builtin_sqrtf(sum_lanes(squares) / n + (float)eps);
    for (long i = 0; i < n; i += LANES) {
      floats v = (load(x + i, n - i, 0) - mean) * scale * load(gain + i, n - i, 0) + load(shift + i, n - i, 0);
      store(y + i, n - i, activate(v, activation));
    }
  }
}

enum { FRAMES = 8 };

// One utterance's gated linear unit and causal depthwise convolution, from [t, 2 n] to [t, n]. w is [taps, n].
// `scratch` holds (t + taps + FRAMES) x (n + LANES) floats. Its longer rows spread over the sets of the L1 cache.
void gated_conv(long t, long n, long taps, const float *w, const float *x, float *y, float *scratch) {
  Rows gated = {scratch, n + LANES};
  for (long i = 0; i < (taps - 1) * gated.stride; i++) scratch[i] = 0;
  for (long top = 0; top < t; top += FRAMES) {
    long rows = MIN(FRAMES, t - top);
    for (long r = top; r < top + rows; r++, x += 2 * n)
      for (long c = 0; c < n; c += LANES)
        *(floats *)(row(gated, taps - 1 + r) + c) = load(x + c, n - c, 0) * sigmoid(load(x + n + c, n - c, 0));
    for (long c = 0; c < n; c += LANES) {
      floats sums[FRAMES] = {0};
      for (long tap = 0; tap < taps; tap++) {
        floats weights = load(w + tap * n + c, n - c, 0);
        UNROLLED for (long r = 0; r < FRAMES; r++) sums[r] += weights * *(floats *)(row(gated, top + tap + r) + c);
      }
      UNROLLED for (long r = 0; r < FRAMES; r++)
        if (r < rows) store(y + (top + r) * n + c, n - c, sums[r]);
    }
  }
}

#ifndef INT8
enum { QUERIES = 96 };

long attention_words(long t, long d, long distances) {
  return panel_words(t, d) + panel_words(d, t) + QUERIES * (CEIL_DIV(t, LANES) * LANES + distances);
}

// Key j gains near[j - first]. The keys before and after those gain its first and last value.
INLINE void add_near(float *restrict scores, long t, const float *restrict near, long count, long first) {
  long j = 0;
  for (; j < first; j++) scores[j] += near[0];
  for (; j < MIN(t, first + count); j++) scores[j] += near[j - first];
  for (; j < t; j++) scores[j] += near[count - 1];
}

// One utterance's self-attention, from [t, 3 heads d] to [t, heads d], a few queries at a time.
// With `gates` [t, heads], the score of key j for query i gains its gate times bias[head][t - 1 + j - i].
// With `distances` [count, d], key j gains row left + j - i of those, or else the nearest row.
void attention(long t, long heads, long d, float *qkv, float *y, word *scratch, const float *gates, const float *bias,
               const Matrix *distances, long left) {
  long width = heads * d, padded = CEIL_DIV(t, LANES) * LANES;
  Matrix keys = {t, d, scratch}, values = {d, t, scratch + panel_words(t, d)};
  Rows scores = {(float *)values.panels + panel_words(d, t), padded};
  Rows near = {row(scores, QUERIES), distances ? distances->n : 0};
  float scale = 1.44269504f / __builtin_sqrtf(d);  // log2(e), as the softmax is in base 2
  for (long h = 0; h < width; h += d) {
    pack(&keys, qkv + width + h, 3 * width, 1);
    pack(&values, qkv + 2 * width + h, 1, 3 * width);
    keys.n = padded;
    for (long top = 0; top < t; top += QUERIES) {
      long m = MIN(QUERIES, t - top);
      Rows queries = {qkv + top * 3 * width + h, 3 * width}, out = {y + top * width + h, width};
      float totals[QUERIES];
      multiply((Product){&keys, m, queries, scores});
      if (distances) multiply((Product){distances, m, queries, near});
      for (long r = 0; r < m; r++) {
        floats *s = (floats *)row(scores, r), sum = 0, most = -__builtin_inff();
        if (distances) add_near(row(scores, r), t, row(near, r), distances->n, top + r - left);
        if (gates) {
          float gate = gates[(top + r) * heads + h / d] * __builtin_sqrtf(d);
          const float *by_key = bias + h / d * (2 * t - 1) + t - 1 - top - r;
          for (long i = 0; i < t; i += LANES) s[i / LANES] += gate * load(by_key + i, t - i, 0);
        }
        s[padded / LANES - 1] = load(row(scores, r) + padded - LANES, t - padded + LANES, -__builtin_inff());
        for (long i = 0; i < padded / LANES; i++) most = VMAX(most, s[i]);
        float high = __builtin_reduce_max(most);
        for (long i = 0; i < padded / LANES; i++) sum += s[i] = power_of_2((s[i] - high) * scale);
        totals[r] = sum_lanes(sum);
      }
      multiply((Product){&values, m, scores, out});
      for (long r = 0; r < m; r++)
        for (long i = 0; i < d; i += LANES) store(row(out, r) + i, d - i, load(row(out, r) + i, d - i, 0) * (1 / totals[r]));
    }
    keys.n = t;
  }
}

// One group of y = x + GELU(convolution of x), or of the `bare` convolution, for t rows that lie `stride` apart.
// w is [width, taps x width]. `scratch` holds (t + taps + ROWS) x width operands.
void positional(const Matrix *w, long t, const float *x, float *y, long stride, word *scratch, long bare) {
  long width = w->n, taps = w->k / width, half = taps / 2, words = width / PER_WORD;
  const Fetch idle[2] = {{scratch}, {scratch}};
  start_tiles();
  for (long i = 0; i < (t + taps) * words; i++) scratch[i] = 0;
  for (long r = 0; r < t; r++) convert(x + r * stride, width, 0, 1, scratch + (half + r) * words);
  for (long n = 0; n < width; n += COLS)
    for (long r = 0; r < t; r += ROWS) {
      // Taps that meet only the padding are skipped.
      long rows = MIN(ROWS, t - r), first = MAX(0, half - r - rows + 1), end = MIN(taps, t + half - r);
      const word *panel = w->panels + n * taps * words + first * words * COLS;
      _Alignas(64) ints sums[ROWS][VECS];
      tile(rows, MIN(COLS, width - n), scratch + (r + first) * words, words, panel, (end - first) * words, idle, sums);
      for (long i = 0; i < rows; i++)
        for (long c = n; c < MIN(n + COLS, width); c += LANES) {
          long at = (r + i) * stride + c, left = width - c;
          floats v = (floats)sums[i][(c - n) / LANES] + load(w->bias + c, left, 0);
          store(y + at, left, bare ? v : load(x + at, left, 0) + gelu(v));
        }
    }
}
#endif
