// From the search's lattice to words: a lattice with one path for each sequence of words, and a sequence's alignment.
#include "lattice.h"

enum { END_OF_WORDS = 0, START = 0, END = 1 };
static const float STEPS_PER_COST = 64;  // Costs that agree to within one of these count as equal.

// The best way to a token, as the last `arc` after the way `parent`. `graph` is the graph's share of its cost.
typedef struct {
  int32_t word, token, parent, arc;
  float cost, graph;
} Way;

typedef struct {
  const Lattice *lattice;
  List(Way) ways, exits;
  List(int32_t) waiting;
  int32_t *way_of;  // For each token. An entry is stale unless that way is a current one, and leads to the token.
} Walk;

static void reach(Walk *w, long first, Way way) {
  long place = w->way_of[way.token];
  if (place < first || place >= w->ways.size || w->ways.at[place].token != way.token)
    place = w->way_of[way.token] = APPEND(w->ways, .cost = INFINITY);
  if (way.cost < w->ways.at[place].cost) w->ways.at[place] = way, APPEND(w->waiting, place);
}

static int by_word_token_and_cost(const void *first, const void *second) {
  const Way *a = first, *b = second;
  if (a->word != b->word) return a->word - b->word;
  return a->token != b->token ? a->token - b->token : (a->cost > b->cost) - (a->cost < b->cost);
}

static Way along(const Walk *w, long place, const Link *link) {
  const Way *way = w->ways.at + place;
  const Arc *arc = w->lattice->arcs + link->arc;
  return (Way){arc->word, link->target, place, link->arc, way->cost + link->cost, way->graph + arc->cost};
}

// Walk from the seeds up to the next word. `exits` gets the best way over each word to each token, sorted by word.
static void walk(Walk *w, const Way *seeds, long count) {
  const Lattice *l = w->lattice;
  long first = w->ways.size, kept = 0;
  w->waiting.size = 0;
  for (long i = 0; i < count; i++) reach(w, first, seeds[i]);
  for (long i = 0; i < w->waiting.size; i++) {
    long place = w->waiting.at[i], token = w->ways.at[place].token;
    for (long k = l->first_link[token]; k < l->first_link[token + 1]; k++)
      if (!l->arcs[l->links.at[k].arc].word) reach(w, first, along(w, place, l->links.at + k));
  }
  w->exits.size = 0;
  for (long place = first; place < w->ways.size; place++) {
    Way way = w->ways.at[place];
    float final = final_cost(l, l->tokens.at + way.token);
    if (final < INFINITY) APPEND(w->exits, END_OF_WORDS, -1, place, -1, way.cost + final, way.graph + final);
    RESERVE(w->exits, w->exits.size + l->first_link[way.token + 1] - l->first_link[way.token]);
    for (long k = l->first_link[way.token]; k < l->first_link[way.token + 1]; k++)
      if (l->arcs[l->links.at[k].arc].word) w->exits.at[w->exits.size++] = along(w, place, l->links.at + k);
  }
  qsort(w->exits.at, w->exits.size, sizeof(Way), by_word_token_and_cost);
  for (Way *way = w->exits.at; way < w->exits.at + w->exits.size; way++)
    if (!kept || way->word != w->exits.at[kept - 1].word || way->token != w->exits.at[kept - 1].token)
      w->exits.at[kept++] = *way;
  w->exits.size = kept;
}

// The number of exits from `first` on that have its word.
static long run_of(const Walk *w, const Way *first) {
  const Way *way = first;
  while (way < w->exits.at + w->exits.size && way->word == first->word) way++;
  return way - first;
}

static void free_walk(Walk *w) { free(w->ways.at), free(w->exits.at), free(w->waiting.at), free(w->way_of); }

// Write the input label of each frame of the best path with these words, and the frame at which each word is output.
// `words` ends with END_OF_WORDS. Returns whether there is such a path.
long align_words(const Lattice *l, const int32_t *words, int32_t *labels, int32_t *word_frames) {
  Walk w = {l, .way_of = zeros(l->tokens.size, sizeof(int32_t))};
  const Way *seeds = &(Way){.parent = -1, .arc = -1};
  long count = 1, place = 0;
  for (; count && (!place || words[place - 1]); place++) {
    walk(&w, seeds, count);
    for (seeds = w.exits.at; seeds < w.exits.at + w.exits.size && seeds->word != words[place];) seeds++;
    count = run_of(&w, seeds);
  }
  place--;
  for (const Way *way = count ? w.ways.at + seeds->parent : 0; way && way->arc >= 0; way = w.ways.at + way->parent) {
    long frame = l->tokens.at[w.ways.at[way->parent].token].frame;
    if (l->arcs[way->arc].input) labels[frame] = l->arcs[way->arc].input;
    if (way->word) word_frames[--place] = frame;
  }
  free_walk(&w);
  return count > 0;
}

// A state of the word lattice: the tokens that its words can lead to, with the costs that are still to be paid.
typedef struct {
  long first, count;
  uint64_t hash;
  float cost, rest;
} Subset;

typedef struct {
  int32_t source, target, word, frame;
  float graph, acoustic;
} WordArc;

// The exit of this run that lies on the best path. `rest` gets that path's cost from the start of the walk.
static const Way *best_exit(const Lattice *l, const Way *run, long count, float *rest) {
  const Way *best = run;
  *rest = INFINITY;
  for (const Way *way = run; way < run + count; way++) {
    float total = way->cost + (way->word ? l->tokens.at[way->token].rest : 0);
    if (total < *rest) *rest = total, best = way;
  }
  return best;
}

static uint64_t hash_of(const Way *run, long count, const Way *best) {
  uint64_t hash = 0;
  for (const Way *way = run; way < run + count; way++) {
    uint64_t steps = (uint32_t)lrintf((way->cost - best->cost) * STEPS_PER_COST);
    hash = (hash ^ (steps << 32 | way->token)) * 0x9e3779b97f4a7c15, hash ^= hash >> 29;
  }
  return hash;
}

// Determinize the paths within `beam` of the best, the best first. The last arc of each has no word, and leads to END.
// Beyond `most_states`, a state gets only its best arc. `*out` is the caller's to `free_arcs`. Returns its length.
long determinize(const Lattice *l, double beam, long most_states, WordArc **out) {
  Walk w = {l, .way_of = zeros(l->tokens.size, sizeof(int32_t))};
  List(Subset) subsets = {0};
  List(Way) members = {0};
  List(WordArc) arcs = {0};
  List(int32_t) open = {0};
  APPEND(members, 0), APPEND(subsets, 0, 1, 0, 0, l->tokens.at[0].rest), APPEND(subsets, 0), APPEND(open, START);
  for (float limit = l->tokens.at[0].rest + beam; open.size;) {
    long next = 0;
    for (long i = 1; i < open.size; i++) {
      const Subset *a = subsets.at + open.at[i], *b = subsets.at + open.at[next];
      if (a->cost + a->rest < b->cost + b->rest) next = i;
    }
    int32_t source = open.at[next];
    Subset from = subsets.at[source];
    open.at[next] = open.at[--open.size], w.ways.size = 0;
    walk(&w, members.at + from.first, from.count);
    float rest, lowest;
    const Way *overall = best_exit(l, w.exits.at, w.exits.size, &lowest);
    for (long i = 0, count; i < w.exits.size; i += count) {
      const Way *run = w.exits.at + i, *best = best_exit(l, run, count = run_of(&w, run), &rest);
      if (best != overall && (from.cost + rest > limit || subsets.size > most_states)) continue;
      long target = END;
      if (run->word) {
        uint64_t hash = hash_of(run, count, best);
        for (target = subsets.size - 1; target > END && subsets.at[target].hash != hash;) target--;
        if (target == END) {
          target = APPEND(subsets, members.size, count, hash, INFINITY, rest - best->cost), APPEND(open, target);
          for (const Way *way = run; way < run + count; way++)
            APPEND(members, .token = way->token, .cost = way->cost - best->cost, .graph = way->graph - best->graph);
        }
        subsets.at[target].cost = fminf(subsets.at[target].cost, from.cost + best->cost);
      }
      long frame = l->tokens.at[w.ways.at[best->parent].token].frame;
      APPEND(arcs, source, target, run->word, frame, best->graph, best->cost - best->graph);
    }
  }
  free_walk(&w), free(subsets.at), free(members.at), free(open.at);
  *out = arcs.at;
  return arcs.size;
}

void free_arcs(WordArc *arcs) { free(arcs); }
