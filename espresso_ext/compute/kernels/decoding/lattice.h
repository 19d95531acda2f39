// What the search leaves of one utterance: tokens, which are states of the graph at a frame, and links between them.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// A graph, in the layout of OpenFst's const FSTs. An arc whose input is 0 takes no frame.
typedef struct {
  float final;
  uint32_t first, count, input_epsilons, output_epsilons;
} State;

typedef struct {
  int32_t input, word;
  float cost;
  int32_t target;
} Arc;

// `cost` is that of the best path from the start, and `rest` that of the best path to the end.
typedef struct {
  int32_t state, frame;
  float cost, rest;
} Token;

// `cost` is the arc's own cost and the scaled acoustic cost together.
typedef struct {
  int32_t source, target, arc;
  float cost;
} Link;

// An array that grows. Running out of memory ends the process, as it would in Kaldi.
#define List(type) \
  struct { \
    type *at; \
    long size, room; \
  }
#define RESERVE(list, wanted) \
  ((wanted) > (list).room ? (list).at = resized((list).at, ((list).room = 2 * (wanted)) * sizeof *(list).at) : 0)
#define APPEND(list, ...) \
  (RESERVE(list, (list).size + 1), (list).at[(list).size] = (__typeof__(*(list).at)){__VA_ARGS__}, (list).size++)

static inline void *resized(void *memory, size_t bytes) {
  if (!(memory = realloc(memory, bytes + 1))) abort();
  return memory;
}

static inline void *zeros(size_t count, size_t size) { return memset(resized(0, count * size), 0, count * size); }

// Token 0 is the start. Once the search has ended, the links are sorted by their source.
typedef struct {
  const State *states;
  const Arc *arcs;
  List(Token) tokens;
  List(Link) links;
  int32_t *first_link;  // Of each token, and one more for the end.
  long frames;
  int is_partial;  // No path reached a final state, so every state of the last frame counts as one.
} Lattice;

static inline float final_cost(const Lattice *l, const Token *token) {
  return token->frame < l->frames ? INFINITY : l->is_partial ? 0 : l->states[token->state].final;
}
