// y = x W' + b, with the conversion of x before it and the residual and activation after it done while in cache.
// A row of y depends on its own row of x alone, to the last bit.
#include "simd.h"

// W [n, k], in panels of COLS outputs: each is [words of k][COLS], so a tile reads its weights in one stream.
typedef struct {
  long n, k;
  word *panels;
  float *bias;        // or null
  float *step, *sum;  // int8: each output's quantization step, and the sum of its quantized weights
} Matrix;

// Two blocks of x and two panels stay in the L2 cache. One pass takes up to MAX_DEPTH words of k.
#ifdef AMX
enum { BLOCK_WORDS = 164 * 1024, MAX_DEPTH = 512 };
#else
enum { BLOCK_WORDS = 80 * 1024, MAX_DEPTH = 768 };
#endif
enum { MAX_HEIGHT = 480, MAX_K = 16384 };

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
  long i = 0;
  for (; i + 4 * LANES <= k; i += 4 * LANES) {  // Four at a time, to shorten the chain of dependent steps.
    const floats *v = (const floats *)(x + i);
    least = VMIN(least, VMIN(VMIN(v[0], v[1]), VMIN(v[2], v[3])));
    most = VMAX(most, VMAX(VMAX(v[0], v[1]), VMAX(v[2], v[3])));
  }
  for (; i < k; i += LANES) {
    floats v = load(x + i, k - i, x[0]);
    least = VMIN(least, v), most = VMAX(most, v);
  }
  *low = __builtin_reduce_min(least), *high = __builtin_reduce_max(most);
}

// Multiply each block of 256 values, 16 at a time, by a Hadamard matrix. Rotating both operands leaves their product
// as it is, and spreads out the few large values that would otherwise set a row's int8 step. `out` may be x.
INLINE void rotate(const float *x, long k, float *out) {
  long whole = k / 256 * 256;
  for (long start = 0; start < whole; start += 256)
    for (long lane = start; lane < start + 16; lane += LANES) {
      floats v[16];
      UNROLLED for (int i = 0; i < 16; i++) v[i] = *(const floats *)(x + lane + 16 * i);
      UNROLLED for (int gap = 1; gap < 16; gap *= 2)
        UNROLLED for (int i = 0; i < 16; i++)
          if (!(i & gap)) {
            floats sum = v[i] + v[i + gap];
            v[i + gap] = v[i] - v[i + gap], v[i] = sum;
          }
      UNROLLED for (int i = 0; i < 16; i++) *(floats *)(out + lane + 16 * i) = v[i] * 0.25f;
    }
  for (long i = whole; i < k; i++) out[i] = x[i];
}

// Fill w's panels from values[n * n_stride + k * k_stride].
static void pack(Matrix *w, const float *values, long n_stride, long k_stride) {
  long depth = CEIL_DIV(w->k, PER_WORD);
  for (long n = 0; n < CEIL_DIV(w->n, LANES) * LANES; n += LANES) {
    const float *rows = values + n * n_stride;
    float scale[LANES] = {0};
    long stride = n_stride;
#ifdef INT8
    float rotated[LANES * (MAX_K + LANES)];
    rows = rotated, stride = w->k + LANES;
    for (long j = 0; j < MIN(LANES, w->n - n); j++) {
      float *row = rotated + j * stride, low, high;
      floats sum = 0;
      rotate(values + (n + j) * n_stride, w->k, row);
      range(row, w->k, &low, &high);
      w->step[n + j] = MAX(MAX(high, -low), 1e-30f) / 127, scale[j] = 1 / w->step[n + j];
      for (long i = 0; i < w->k; i += LANES)
        sum += __builtin_elementwise_roundeven(load(row + i, w->k - i, 0) * scale[j]);
      w->sum[n + j] = sum_lanes(sum) * w->step[n + j];
    }
#endif
    word *out = w->panels + n / COLS * COLS * depth + n % COLS;
    for (long d = 0; d < depth; d++) {
      ints words = 0;
      UNROLLED for (long i = 0; i < PER_WORD; i++) {
        const float *first = rows + (d * PER_WORD + i) * k_stride;
        long count = d * PER_WORD + i < w->k ? MIN(LANES, w->n - n) : 0;
        floats v = 0;
        if (stride == 1) v = load(first, count, 0);
        else if (count == LANES) UNROLLED for (long j = 0; j < LANES; j++) v[j] = first[j * stride];
        else for (long j = 0; j < count; j++) v[j] = first[j * stride];
        words |= operand_bits(v, *(floats *)scale) << (32 / PER_WORD * i);
      }
      *(ints *)(out + d * COLS) = words;
    }
  }
}

// Memory for a tile to fetch into the L2 cache while it computes: `pace` bytes for each word of its depth.
typedef struct {
  const void *start;
  long pace;
} Fetch;

#ifdef AMX
// Each thread sets the shape of its tile registers: all eight have 16 rows of 64 bytes.
INLINE void start_tiles(void) {
  static const _Alignas(64) uint8_t config[64] = {1, [16] = 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64,
                                                  [48] = 16, 16, 16, 16, 16, 16, 16, 16};
  _tile_loadconfig(config);
}

#ifdef INT8
#define TILE_DOT _tile_dpbusd
#else
#define TILE_DOT _tile_dpbf16ps
#endif

// Up to ROWS x COLS sums, in registers 0 to 3. It reads ROWS rows of x, however few are wanted.
INLINE void tile(long rows, long cols, const word *x, long x_stride, const word *panel, long depth,
                 const Fetch fetch[2], ints out[ROWS][VECS]) {
  long d = 0;
  __asm__ volatile("" ::: "memory");  // The compiler does not know that a tile's load reads memory.
  _tile_zero(0), _tile_zero(1), _tile_zero(2), _tile_zero(3);
  for (; d + 16 <= depth; d += 16) {
    _tile_stream_loadd(4, x + d, 4 * x_stride);
    _tile_loadd(6, panel + d * COLS, 4 * COLS);
    TILE_DOT(0, 4, 6);
    _tile_loadd(7, panel + d * COLS + LANES, 4 * COLS);
    TILE_DOT(1, 4, 7);
    _tile_stream_loadd(5, x + 16 * x_stride + d, 4 * x_stride);
    TILE_DOT(2, 5, 6);
    TILE_DOT(3, 5, 7);
    UNROLLED for (int i = 0; i < 2; i++)
      for (long at = d * fetch[i].pace; at < (d + 16) * fetch[i].pace; at += 64)
        __builtin_prefetch((const char *)fetch[i].start + at, 0, 2);
  }
  _tile_stored(0, &out[0][0], 4 * COLS), _tile_stored(1, &out[0][1], 4 * COLS);
  _tile_stored(2, &out[16][0], 4 * COLS), _tile_stored(3, &out[16][1], 4 * COLS);
  for (; d < depth; d++)
    for (long r = 0; r < rows; r++)
      UNROLLED for (int v = 0; v < VECS; v++)
        out[r][v] = dot(out[r][v], (ints)x[r * x_stride + d], ((const ints *)(panel + d * COLS))[v]);
}
#else
INLINE void start_tiles(void) {}

INLINE void tile_of(int rows, int vecs, const word *x, long x_stride, const word *panel, long depth, const Fetch *fetch,
                    ints out[ROWS][VECS]) {
  ints sums[ROWS][VECS] = {0};
  const char *first = fetch[0].start, *second = fetch[1].start;
  long first_pace = fetch[0].pace, second_pace = fetch[1].pace;
  // Unrolled further, the loop's loads get hoisted, and push the sums out of the registers.
  _Pragma("clang loop unroll(disable)") for (long d = 0; d < depth; d++, first += first_pace, second += second_pace) {
    __builtin_prefetch(first, 0, 2), __builtin_prefetch(second, 0, 2);
    UNROLLED for (int r = 0; r < rows; r++)
      UNROLLED for (int v = 0; v < vecs; v++)
        sums[r][v] = dot(sums[r][v], (ints)x[r * x_stride + d], ((const ints *)(panel + d * COLS))[v]);
  }
  UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vecs; v++) out[r][v] = sums[r][v];
}

// Up to ROWS x COLS sums, kept in registers throughout.
static void tile(long rows, long cols, const word *x, long x_stride, const word *panel, long depth,
                 const Fetch fetch[2], ints out[ROWS][VECS]) {
#define CASE(r, v) \
  case r * 8 + v: return tile_of(r, MIN(v, VECS), x, x_stride, panel, depth, fetch, out);
#define CASES(r) CASE(r, 1) CASE(r, 2) CASE(r, 3) CASE(r, 4)
  switch (rows * 8 + CEIL_DIV(cols, LANES)) { CASES(1) CASES(2) CASES(3) CASES(4) CASES(5) CASES(6) }
}
#endif

// Rows of a float matrix.
typedef struct {
  float *data;
  long stride;
} Rows;

INLINE float *row(Rows m, long r) { return m.data + r * m.stride; }

// y = f((x - centre) W' + b + add), for m rows. A row of `centre` is half as wide as x's and lies next to it, and
// is subtracted from both halves. `centre` and `add` may be left out.
typedef struct {
  const Matrix *w;
  long m;
  Rows x, y, add, centre;
  int activation;
} Product;

// Some rows of x, over some words of k, as operands. `done` of the rows are converted.
typedef struct {
  long top, rows, first, depth, stride, done;
  float low[MAX_HEIGHT], step[MAX_HEIGHT];  // int8: x = low + step operand
  _Alignas(64) word words[BLOCK_WORDS + LANES];
} Block;

static void convert_row(const Product *p, Block *b) {
  _Alignas(64) float changed[MAX_K];
  long r = b->done++, start = b->first * PER_WORD, k = MIN(b->depth * PER_WORD, p->w->k - start);
  const float *values = row(p->x, b->top + r) + start;
  if (p->centre.data) {
    const float *centre = row(p->centre, b->top + r);
    for (long i = 0, half = p->w->k / 2, j = start % half; i < k; i += LANES, j = j + LANES == half ? 0 : j + LANES)
      *(floats *)(changed + i) = *(const floats *)(values + i) - *(const floats *)(centre + j);
    values = changed;
  }
  float low = 0, high = 255;
#ifdef INT8
  rotate(values, k, changed), values = changed;
  range(values, k, &low, &high);
#endif
  b->low[r] = low, b->step[r] = MAX(high - low, 1e-30f) / 255;
  convert(values, k, low, 1 / b->step[r], b->words + r * b->stride);
}

// What the next call of convert_row will read.
INLINE Fetch next_row(const Product *p, const Block *b) {
  const float *values = row(p->x, b->top + b->done) + b->first * PER_WORD;
  if (b->done == b->rows) return (Fetch){b, 0};
  if (!p->centre.data) return (Fetch){values, 4 * PER_WORD};
  return (Fetch){MIN(values, row(p->centre, b->top + b->done)), 6 * PER_WORD};
}

// One tile of y: the block's rows from r, and `cols` outputs from n.
INLINE void finish(const Product *p, const Block *b, long r, long n, long cols, Rows before, int activation,
                   ints sums[ROWS][VECS]) {
  const Matrix w = *p->w;
  for (long i = r, end = MIN(r + ROWS, b->rows), with_bias = w.bias && !b->first; i < end; i++) {
    float *y = row(p->y, b->top + i) + n, *add = row(before, b->top + i) + n;
    UNROLLED for (long c = 0; c < COLS; c += LANES) {
      long left = cols - c;
      if (left <= 0) break;
#ifdef INT8
      floats v = __builtin_convertvector(sums[i - r][c / LANES], floats) * load(w.step + n + c, left, 0);
      v = v * b->step[i] + load(w.sum + n + c, left, 0) * b->low[i];
#else
      floats v = (floats)sums[i - r][c / LANES];
#endif
      if (with_bias) v += load(w.bias + n + c, left, 0);
      if (before.data) v += load(add + c, left, 0);
      store(y + c, left, activate(v, activation));
    }
  }
}

// Block b times all of W. The block after it is fetched and converted on the way, a row for each tile.
static void sweep(const Product *p, const Block *b, Block *after) {
  const Matrix *w = p->w;
  long words = CEIL_DIV(w->k, PER_WORD), pace = CEIL_DIV(4 * COLS, CEIL_DIV(b->rows, ROWS));
  int activation = b->first + b->depth == words ? p->activation : NONE;
  Rows before = b->first ? p->y : p->add;
  for (long n = 0; n < w->n; n += COLS) {
    const word *panel = w->panels + n * words + b->first * COLS;
    const word *next = n + COLS < w->n ? panel + COLS * words : w->panels + after->first * COLS;
    long cols = MIN(COLS, w->n - n);
    for (long r = 0; r < b->rows; r += ROWS) {
      long rows = MIN(ROWS, b->rows - r);
      for (long i = b->top + r; i < b->top + r + rows; i++)
        UNROLLED for (long c = n; c < n + COLS; c += 16) {
          __builtin_prefetch(row(p->y, i) + c, 1, 2);
          if (before.data) __builtin_prefetch(row(before, i) + c, 0, 2);
        }
      // The tiles of one panel fetch the next between them.
      Fetch fetch[2] = {{(const char *)next + r / ROWS * b->depth * pace, pace}, next_row(p, after)};
      _Alignas(64) ints sums[ROWS][VECS];
      tile(rows, cols, b->words + r * b->stride, b->stride, panel, b->depth, fetch, sums);
      if (cols == COLS) finish(p, b, r, n, COLS, before, activation, sums);  // Compiles without the edge cases.
      else finish(p, b, r, n, cols, before, activation, sums);
      if (after->done < after->rows) convert_row(p, after);
    }
  }
}

static void multiply(Product p) {
  long words = CEIL_DIV(p.w->k, PER_WORD);
#ifdef INT8
  long depth = words;  // A row has one range.
#else
  long depth = CEIL_DIV(CEIL_DIV(words, CEIL_DIV(words, MAX_DEPTH)), 16) * 16;
#endif
  // An odd number of cache lines, so that a tile's rows do not compete for one set of the L1 cache.
  long stride = (CEIL_DIV(depth, 16) | 1) * 16, passes = CEIL_DIV(words, depth);
  long stripes = CEIL_DIV(p.m, MIN(MAX_HEIGHT, BLOCK_WORDS / stride / ROWS * ROWS));
  long height = CEIL_DIV(CEIL_DIV(p.m, stripes), ROWS) * ROWS;
  Block blocks[2];
  start_tiles();
  for (long i = 0; i <= stripes * passes; i++) {
    Block *after = blocks + i % 2;
    after->top = i / passes * height, after->rows = MAX(0, MIN(height, p.m - after->top));
    after->first = i % passes * depth, after->depth = MIN(depth, words - after->first);
    after->stride = stride, after->done = 0;
    if (i) sweep(&p, blocks + (i - 1) % 2, after);
    while (after->done < after->rows) convert_row(&p, after);
  }
}
