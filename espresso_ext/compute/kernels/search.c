// The quantizers' searches over scores that a matrix product has computed.
// argmin and beam_search in quantizers/ops.py define the arguments, and have the same algorithms in torch.
#include "simd.h"

enum { MAX_BEAM = 256, MAX_BOOKS = 32, MAX_CODES = 8192 };

// A bit for each lane in which a < b.
INLINE unsigned below(floats a, floats b) {
#ifdef __AVX512BW__
  return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
#else
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LT_OQ));
#endif
}

void argmin(long m, long n, const float *scores, long *out) {
  for (long r = 0; r < m; r++, scores += n) {
    floats least = __builtin_inff();
    for (long i = 0; i < n; i += LANES) least = VMIN(least, load(scores + i, n - i, __builtin_inff()));
    floats low = __builtin_reduce_min(least);
    out[r] = 0;
    for (long i = 0; i < n; i += LANES) {
      unsigned equal = ~below(low, load(scores + i, n - i, __builtin_inff())) & ((1 << LANES) - 1);
      if (equal) {
        out[r] = MIN(n - 1, i + __builtin_ctz(equal));
        break;
      }
    }
  }
}

// RunSearch in quantizers/durations.py defines the arguments, and has the same algorithm in numpy.
void extend_runs(long m, long n, long frame, double penalty, const float *restrict costs, const uint8_t *is_first,
                 float *restrict totals, int32_t *restrict starts, int32_t *runs) {
  for (long r = 0; r < m; r++, frame++, costs += n) {
    float change = penalty, limit = is_first[r] ? -1 : change;
    for (long k = 0; k < n; k++) {
      int stays = totals[k] <= limit;
      totals[k] = (stays ? totals[k] : change) + costs[k];
      starts[k] = stays ? starts[k] : frame;
    }
    long best;
    argmin(1, n, totals, &best);
    float lowest = totals[best];
    for (long k = 0; k < n; k++) totals[k] -= lowest;
    runs[2 * r] = best, runs[2 * r + 1] = starts[best];
  }
}

// A path holds each codebook's code as a row of the tables. The last row, of zeros, means that it has no code yet.
typedef struct {
  float cost;
  int32_t rows[MAX_BOOKS];
} Path;

typedef struct {
  float cost;
  int32_t parent, code;
} Candidate;

// out = start + the table's rows for the codes of the `count` codebooks in `books`.
INLINE void add_rows(long size, const float *start, const float *table, const int32_t *rows, const long *books,
                     long count, float *out) {
  for (long k = 0; k < size; k += 2 * LANES) {
    floats a = *(const floats *)(start + k), b = *(const floats *)(start + k + LANES);
    for (long j = 0; j < count; j++) {
      const floats *pair = (const floats *)(table + rows[books[j]] * size + k);
      a += pair[0], b += pair[1];
    }
    *(floats *)(out + k) = a, *(floats *)(out + k + LANES) = b;
  }
}

// One pass over the codebooks in `order`. Paths differ only in the codebooks that it has visited.
static void pass(long books, long size, const float *unary, const float *tables, long beam, const long *order,
                 Path *path) {
  Path paths[2][MAX_BEAM], *old = paths[0], *new = paths[1];
  Candidate kept[MAX_BEAM];
  _Alignas(64) float shared[MAX_CODES], scores[MAX_CODES];
  long alive = 1, none = books * size;
  old[0] = *path;
  for (long step = 0; step < books; step++) {
    long book = order[step], width = step == books - 1 ? 1 : beam, count = 0, code = path->rows[book] - book * size;
    const float *table = tables + book * (none + 1) * size;
    float worst = __builtin_inff();
    add_rows(size, unary + book * size, table, path->rows, order + step + 1, books - step - 1, shared);
    for (long parent = 0; parent < alive; parent++) {
      add_rows(size, shared, table, old[parent].rows, order, step, scores);
      float rest = old[parent].cost - (path->rows[book] == none ? 0 : scores[code]);
      for (long k = 0; k < size; k += LANES)
        for (unsigned hits = below(*(floats *)(scores + k) + rest, worst); hits; hits &= hits - 1) {
          Candidate next = {scores[k + __builtin_ctz(hits)] + rest, parent, k + __builtin_ctz(hits)};
          if (next.cost >= worst) continue;
          long at = count < width ? count++ : width - 1;
          for (; at && kept[at - 1].cost > next.cost; at--) kept[at] = kept[at - 1];
          kept[at] = next;
          if (count == width) worst = kept[width - 1].cost;
        }
    }
    if (!count) kept[count++] = (Candidate){0};  // Every score has overflowed.
    for (alive = 0; alive < count; alive++) {
      new[alive] = old[kept[alive].parent];
      new[alive].cost = kept[alive].cost, new[alive].rows[book] = book * size + kept[alive].code;
    }
    Path *spare = old;
    old = new, new = spare;
  }
  *path = old[0];
}

// `size` is a multiple of 32. `codes` holds the starting codes, with -1 for none, and is overwritten with the result.
void search(long m, long books, long size, const float *unary, const float *tables, long passes, const long *beams,
            const long *orders, long *codes) {
  for (long r = 0; r < m; r++, unary += books * size, codes += books) {
    Path path = {0};
    for (long j = 0; j < books; j++) path.rows[j] = codes[j] < 0 ? books * size : j * size + codes[j];
    for (long i = 0; i < passes; i++) pass(books, size, unary, tables, beams[i], orders + i * books, &path);
    for (long j = 0; j < books; j++) codes[j] = path.rows[j] - j * size;
  }
}
