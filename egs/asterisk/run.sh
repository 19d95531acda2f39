#!/usr/bin/env bash
# Asterisk's telephone prompts: 25 minutes of one speaker, with a closed vocabulary. It shows the pipeline at work,
# and says little about other speech. Figures are in RESULTS.md, and options in --help.
set -euo pipefail

encoder=facebook/wav2vec2-base-960h
layer=5
quantizer=mvq-4x256
codebook_size=500

# shellcheck source=utils/recipe.sh
. "$(dirname -- "$0")/../../utils/recipe.sh" "$@"

if stage 0 "Get the corpus"; then
  local/download.py "$corpus"
fi

if stage 1 "Make the data dirs, with no transcript in two of them"; then
  local/prepare.py "$corpus" "$data"
  finish_data_dirs
fi

lexicon=$data/local/lexicon.txt lm=$data/lm/lm.arpa sample_rate=8000
if stage 2 "Make the lexicon and LM"; then
  steps/make_lexicon.py "$data"/{train,dev,test} "$lexicon"
  steps/train_lm.py "$data/local/lm_text.txt" "$lexicon" "$data/lm"
fi

# shellcheck source=utils/stages.sh
. "$root/utils/stages.sh" # The GMM, and stages 3 to 8.
