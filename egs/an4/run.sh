#!/usr/bin/env bash
# CMU's AN4: 48 minutes of spelt names, numbers and dates. Figures are in RESULTS.md, and options in --help.
set -euo pipefail

encoder=facebook/wav2vec2-base-960h
layer=5
quantizer=kmeans
codebook_size=500

# shellcheck source=utils/recipe.sh
. "$(dirname -- "$0")/../../utils/recipe.sh" "$@"

if stage 0 "Get the corpus"; then
  local/download.py "$corpus"
fi

if stage 1 "Make the data dirs, holding out training speakers as dev"; then
  local/prepare.py "$corpus" "$data"
  finish_data_dirs
fi

lexicon=$data/local/lexicon.txt lm=$data/local/lm.arpa

# shellcheck source=utils/stages.sh
. "$root/utils/stages.sh" # The GMM, and stages 3 to 8.
