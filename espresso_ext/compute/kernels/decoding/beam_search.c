// A Viterbi beam search that keeps a lattice. It prunes by the rules of Kaldi's latgen-faster-mapped.
#include "lattice.h"

enum { MIN_ACTIVE = 200, FEWEST_LINKS_TO_PRUNE = 1 << 18, AHEAD = 8 };
static const float BEAM_DELTA = 0.5f;

typedef struct {
  int32_t state, token;
} Slot;

typedef struct {
  Lattice *lattice;
  float beam, lattice_beam;
  long max_active;
  long newest;  // The first token of the newest frame.
  Slot *slots;  // A hash table from states to tokens. A slot whose token is of an earlier frame is free.
  int bits;
  List(float) costs;
  List(int32_t) waiting;
} Search;

static inline Slot *slot_of(const Search *s, int32_t state) {
  uint32_t place = (uint32_t)state * 2654435761u >> (32 - s->bits), mask = (1u << s->bits) - 1;
  while (s->slots[place].token >= s->newest && s->slots[place].state != state) place = (place + 1) & mask;
  return s->slots + place;
}

static void rebuild_slots(Search *s, int bits) {
  s->slots = memset(resized(s->slots, sizeof(Slot) << bits), -1, sizeof(Slot) << bits), s->bits = bits;
  for (long t = s->newest; t < s->lattice->tokens.size; t++) {
    int32_t state = s->lattice->tokens.at[t].state;
    *slot_of(s, state) = (Slot){state, t};
  }
}

// The state's token in the newest frame. A new one has an infinite cost.
static inline int32_t token_of(Search *s, int32_t state) {
  Lattice *l = s->lattice;
  Slot *slot = slot_of(s, state);
  if (slot->token >= s->newest) return slot->token;
  __builtin_prefetch(l->states + state);
  *slot = (Slot){state, APPEND(l->tokens, state, l->frames, INFINITY, INFINITY)};
  if (3 * (l->tokens.size - s->newest) >> s->bits) rebuild_slots(s, s->bits + 1);
  return l->tokens.size - 1;
}

// The value that would stand at place n if they were sorted. They are reordered.
static float nth_lowest(float *values, long size, long n) {
  for (long low = 0, high = size - 1; low < high;) {
    float pivot = values[n];
    long i = low, j = high;
    while (i <= j) {
      while (values[i] < pivot) i++;
      while (values[j] > pivot) j--;
      if (i <= j) {
        float swapped = values[i];
        values[i++] = values[j], values[j--] = swapped;
      }
    }
    if (j < n) low = i;
    if (i > n) high = j;
  }
  return values[n];
}

// The highest cost at which a token goes on. The beam narrows if too many would, and widens if too few would.
static float find_cutoff(Search *s, const Token *tokens, long count, float best, float *beam) {
  long within = 0, fewest = s->max_active < MIN_ACTIVE ? s->max_active : MIN_ACTIVE;
  for (long t = 0; t < count; t++) within += tokens[t].cost <= best + s->beam;
  *beam = s->beam;
  if (fewest < within && within <= s->max_active) return best + s->beam;
  if (count <= fewest) return *beam = INFINITY;
  RESERVE(s->costs, count);
  for (long t = 0; t < count; t++) s->costs.at[t] = tokens[t].cost;
  float cutoff = nth_lowest(s->costs.at, count, within > s->max_active ? s->max_active : fewest);
  *beam = cutoff - best + BEAM_DELTA;
  return cutoff;
}

// Move the newest tokens on by a frame, in which each input label has the given cost. Returns the new frame's cutoff.
static float take_frame(Search *s, const float *label_costs) {
  Lattice *l = s->lattice;
  long first = s->newest, stop = l->tokens.size, best = first;
  for (long t = first; t < stop; t++) best = l->tokens.at[t].cost < l->tokens.at[best].cost ? t : best;
  float beam, cutoff = find_cutoff(s, l->tokens.at + first, stop - first, l->tokens.at[best].cost, &beam);
  float next_cutoff = INFINITY;
  s->waiting.size = 0;
  APPEND(s->waiting, best);  // It goes first, so that the cutoff is tight from the start.
  for (long t = first; t < stop; t++)
    if (l->tokens.at[t].cost <= cutoff && t != best) APPEND(s->waiting, t);
  s->newest = stop, l->frames++;
  for (long i = 0; i < s->waiting.size; i++) {
    if (i + AHEAD < s->waiting.size)
      __builtin_prefetch(l->arcs + l->states[l->tokens.at[s->waiting.at[i + AHEAD]].state].first);
    int32_t source = s->waiting.at[i];
    float before = l->tokens.at[source].cost;
    const State *state = l->states + l->tokens.at[source].state;
    for (const Arc *arc = l->arcs + state->first, *end = arc + state->count; arc < end; arc++) {
      float step = arc->cost + label_costs[arc->input], cost = before + step;
      if (!(cost < next_cutoff)) continue;
      next_cutoff = fminf(next_cutoff, cost + beam);
      int32_t target = token_of(s, arc->target);
      Token *token = l->tokens.at + target;
      token->cost = fminf(token->cost, cost);
      if (cost <= token->cost + s->lattice_beam) APPEND(l->links, source, target, arc - l->arcs, step);
    }
  }
  return next_cutoff;
}

// Follow the arcs that take no frame. A token that improves is followed again, which may repeat its links.
static void follow_epsilons(Search *s, float cutoff) {
  Lattice *l = s->lattice;
  s->waiting.size = 0;
  for (long t = s->newest; t < l->tokens.size; t++)
    if (l->tokens.at[t].cost < cutoff && l->states[l->tokens.at[t].state].input_epsilons) {
      __builtin_prefetch(l->arcs + l->states[l->tokens.at[t].state].first);
      APPEND(s->waiting, t);
    }
  for (long i = 0; i < s->waiting.size; i++) {
    int32_t source = s->waiting.at[i];
    const State *state = l->states + l->tokens.at[source].state;
    const Arc *arc = l->arcs + state->first;
    for (long left = state->input_epsilons; left; arc++) {
      if (arc->input) continue;
      left--;
      float cost = l->tokens.at[source].cost + arc->cost;
      if (!(cost < cutoff)) continue;
      int32_t target = token_of(s, arc->target);
      Token *token = l->tokens.at + target;
      if (cost < token->cost && l->states[arc->target].input_epsilons) APPEND(s->waiting, target);
      token->cost = fminf(token->cost, cost);
      if (cost <= token->cost + s->lattice_beam) APPEND(l->links, source, target, arc - l->arcs, arc->cost);
    }
  }
}

// Drop what lies on no path within the lattice beam of `best`. The newest tokens have their `rest`, and are all kept.
static void prune(Search *s, float best) {
  Lattice *l = s->lattice;
  Token *tokens = l->tokens.at;
  for (long t = 0; t < s->newest; t++) tokens[t].rest = INFINITY;
  // A token's links come after the link that last improved it, but other links into it may come later still.
  // So the links within a frame are swept until nothing changes.
  for (long stop = l->links.size, i = stop, changed = 0; stop;) {
    const Link *link = i ? l->links.at + i - 1 : 0;
    if (link && tokens[link->source].frame == tokens[link->target].frame) {
      float rest = link->cost + tokens[link->target].rest;
      if (rest < tokens[link->source].rest) tokens[link->source].rest = rest, changed = 1;
      i--;
    } else if (changed) {
      i = stop, changed = 0;
    } else {
      for (long frame = link ? tokens[link->source].frame : 0; i; i--) {
        link = l->links.at + i - 1;
        if (tokens[link->source].frame != frame || tokens[link->target].frame == frame) break;
        tokens[link->source].rest = fminf(tokens[link->source].rest, link->cost + tokens[link->target].rest);
      }
      stop = i;
    }
  }
  float limit = best + s->lattice_beam;
  long kept_tokens = 0, kept_links = 0, newest = l->tokens.size - s->newest;
  RESERVE(s->waiting, l->tokens.size);
  int32_t *places = s->waiting.at;
  for (long t = 0; t < l->tokens.size; t++)
    places[t] = !t || t >= s->newest || tokens[t].cost + tokens[t].rest <= limit ? kept_tokens++ : -1;
  for (long i = 0; i < l->links.size; i++) {
    Link link = l->links.at[i];
    if (places[link.source] >= 0 && places[link.target] >= 0 &&
        tokens[link.source].cost + link.cost + tokens[link.target].rest <= limit)
      l->links.at[kept_links++] = (Link){places[link.source], places[link.target], link.arc, link.cost};
  }
  for (long t = 0; t < l->tokens.size; t++)
    if (places[t] >= 0) tokens[places[t]] = tokens[t];
  l->tokens.size = kept_tokens, l->links.size = kept_links, s->newest = kept_tokens - newest;
}

static void sort_links(Lattice *l) {
  int32_t *first = zeros(l->tokens.size + 2, sizeof *first);
  Link *sorted = resized(0, l->links.size * sizeof *sorted);
  for (long i = 0; i < l->links.size; i++) first[l->links.at[i].source + 2]++;
  for (long t = 0; t < l->tokens.size; t++) first[t + 2] += first[t + 1];
  for (long i = 0; i < l->links.size; i++) sorted[first[l->links.at[i].source + 1]++] = l->links.at[i];
  free(l->links.at);
  l->links.at = sorted, l->first_link = first;
  l->tokens.at = resized(l->tokens.at, l->tokens.size * sizeof(Token));
}

// Give the last tokens their final costs, and return the cost of the best path.
static float finish(Search *s) {
  Lattice *l = s->lattice;
  float best = INFINITY;
  for (long t = s->newest; t < l->tokens.size; t++) {
    Token *token = l->tokens.at + t;
    best = fminf(best, token->cost + (token->rest = final_cost(l, token)));
  }
  return best;
}

void free_lattice(Lattice *l) { free(l->tokens.at), free(l->links.at), free(l->first_link), free(l); }

// Search [frames, num_pdfs] log likelihoods. `pdfs` has the pdf of each input label. Returns null if every path dies.
Lattice *beam_search(const State *states, const Arc *arcs, long start, const int32_t *pdfs, long labels,
                     const float *scores, long frames, long num_pdfs, double scale, double beam, double lattice_beam,
                     long max_active) {
  Lattice *l = zeros(1, sizeof *l);
  Search s = {l, beam, lattice_beam, max_active};
  float *label_costs = zeros(labels, sizeof *label_costs);
  l->states = states, l->arcs = arcs, label_costs[0] = INFINITY;
  rebuild_slots(&s, 12);
  token_of(&s, start);
  l->tokens.at[0].cost = 0;
  follow_epsilons(&s, beam);
  for (long most_links = FEWEST_LINKS_TO_PRUNE; l->frames < frames && s.newest < l->tokens.size; scores += num_pdfs) {
    if (l->links.size > most_links) {  // Any of the newest tokens may yet lie on the best path.
      for (long t = s.newest; t < l->tokens.size; t++) l->tokens.at[t].rest = -l->tokens.at[t].cost;
      prune(&s, 0);
      rebuild_slots(&s, s.bits);
      most_links = FEWEST_LINKS_TO_PRUNE + 4 * l->links.size;
    }
    float top = -INFINITY;  // Taking it off every score changes no path's rank, and keeps the sums small and exact.
    for (long pdf = 0; pdf < num_pdfs; pdf++) top = fmaxf(top, scores[pdf]);
    for (long label = 1; label < labels; label++) label_costs[label] = (float)scale * (top - scores[pdfs[label]]);
    follow_epsilons(&s, take_frame(&s, label_costs));
  }
  float best = finish(&s);
  if (best == INFINITY) l->is_partial = 1, best = finish(&s);
  if (best < INFINITY) prune(&s, best), sort_links(l);
  free(label_costs), free(s.slots), free(s.costs.at), free(s.waiting.at);
  return best < INFINITY ? l : (free_lattice(l), NULL);
}
