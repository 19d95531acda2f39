// The forward-backward algorithm. acoustic/hmm/host.py calls it, and has the same steps in torch.
// Values are probabilities, rescaled at each frame. Every array's last index is the utterance.
#include "simd.h"

typedef struct {
  int32_t from, to, pdf;
} Arc;

typedef struct {
  long states, count;
  const Arc *arcs;
  const double *weights, *start, *final, *leak;
} Hmm;

#define EACH UNROLLED for (int u = 0; u < width; u++)
enum { WIDE = 8 };

INLINE void run(int width, const Hmm *h, long frames, long pdfs, const long *lengths, const double *restrict likelihoods,
                double *restrict alphas, double *restrict scales, double *restrict ends, double *restrict posteriors) {
  long size = h->states * width;
  for (long s = 0; s < h->states; s++) EACH alphas[s * width + u] = h->start[s];
  for (long t = 0; t <= frames; t++) {
    double *restrict alpha = alphas + t * size, *restrict next = alpha + size;
    double sum[WIDE] = {0}, inverse[WIDE], end[WIDE] = {0}, leaked = 1;
    for (long s = 0; s < h->states; s++) {
      leaked += h->leak[s];
      EACH sum[u] += alpha[s * width + u];
    }
    EACH inverse[u] = 1 / (scales[t * width + u] = MAX(sum[u] * leaked, 1e-300));
    for (long s = 0; s < h->states; s++) EACH {
      alpha[s * width + u] = (alpha[s * width + u] + h->leak[s] * sum[u]) * inverse[u];
      end[u] += alpha[s * width + u] * h->final[s];
    }
    EACH if (t == lengths[u]) ends[u] = end[u];
    for (long i = 0; i < size; i++) next[i] = 0;
    for (long a = 0; a < h->count && t < frames; a++) {
      Arc arc = h->arcs[a];
      const double *like = likelihoods + (t * pdfs + arc.pdf) * width, weight = h->weights[a];
      EACH next[arc.to * width + u] += alpha[arc.from * width + u] * weight * like[u];
    }
  }
  // The two rows after the last alpha hold the betas. The first of them is zero by now.
  for (long t = frames; t > 0; t--) {
    double *restrict beta = alphas + (frames + 1 + (frames - t) % 2) * size;
    double *restrict before = alphas + (frames + 2 - (frames - t) % 2) * size;
    double last[WIDE], leaked[WIDE] = {0}, inverse[WIDE];
    EACH last[u] = t == lengths[u] ? 1 / ends[u] : 0, inverse[u] = 1 / scales[t * width + u];
    for (long s = 0; s < h->states; s++) EACH {
      // The beta of an unreachable state could overflow, so it is dropped.
      beta[s * width + u] = alphas[t * size + s * width + u] > 1e-300 ? beta[s * width + u] + h->final[s] * last[u] : 0;
      leaked[u] += h->leak[s] * beta[s * width + u];
    }
    for (long s = 0; s < h->states; s++) EACH {
      beta[s * width + u] = (beta[s * width + u] + leaked[u]) * inverse[u];
      before[s * width + u] = 0;
    }
    const double *alpha = alphas + (t - 1) * size;
    for (long a = 0; a < h->count; a++) {
      Arc arc = h->arcs[a];
      long at = ((t - 1) * pdfs + arc.pdf) * width;
      double flow[WIDE], weight = h->weights[a];
      EACH flow[u] = weight * likelihoods[at + u] * beta[arc.to * width + u];
      EACH before[arc.from * width + u] += flow[u];
      EACH posteriors[at + u] += flow[u] * alpha[arc.from * width + u];
    }
  }
}

// `width` is 1 or WIDE. `alphas` has frames + 3 rows, and `posteriors` starts as zeros.
void forward_backward(long states, long count, const Arc *arcs, const double *weights, const double *start,
                      const double *final, const double *leak, long width, long frames, long pdfs, const long *lengths,
                      const double *likelihoods, double *alphas, double *scales, double *ends, double *posteriors) {
  Hmm h = {states, count, arcs, weights, start, final, leak};
  if (width == 1) run(1, &h, frames, pdfs, lengths, likelihoods, alphas, scales, ends, posteriors);
  else run(WIDE, &h, frames, pdfs, lengths, likelihoods, alphas, scales, ends, posteriors);
}
