#!/usr/bin/env bash
# CMU's AN4: 48 minutes of spelt names, numbers and dates. Figures are in RESULTS.md, and options in --help.
set -euo pipefail

encoder=facebook/wav2vec2-base-960h
layer=9
quantizer=kmeans
codebook_size=500

# shellcheck source=utils/recipe.sh
. "$(dirname -- "$0")/../../utils/recipe.sh" "$@"

if stage 0 "Get the corpus"; then
  local/download.py "$corpus"
fi

if stage 1 "Make the data dirs, holding out training speakers as dev"; then
  local/prepare.py "$corpus" "$data"
  utils/validate_data_dir.py "$data"/{train,dev,test}
  if [ "$speed_perturb" = true ]; then utils/perturb_speed.py --cmd "$cmd" --nj "$nj" "$data/train" "$data/$train"; fi
fi

if stage 2 "Train the GMM, align, and score the baseline"; then
  steps/prepare_lang.py --cmd "$cmd" "$data/local/lexicon.txt" "$data/lang"
  for set in "${sets[@]}"; do
    steps/make_mfcc.py --cmd "$cmd" --nj "$nj" "$data/$set" "$gmm/mfcc/$set"
  done
  steps/train_gmm.py --cmd "$cmd" "$data/train" "$gmm/mfcc/train" "$data/lang" "$gmm/mono"
  steps/train_gmm.py --cmd "$cmd" --start-from "$gmm/mono" --leaves 300 --gaussians 2000 \
    "$data/train" "$gmm/mfcc/train" "$data/lang" "$gmm/tri"
  for set in "$train" dev; do
    steps/align.py --cmd "$cmd" "$data/$set" "$gmm/mfcc/$set" "$data/lang" "$gmm/tri" "$gmm/ali/$set"
  done
  steps/make_graph.py --cmd "$cmd" "$data/lang" "$data/local/lm.arpa" "$gmm/tri" "$gmm/graph"
  for set in dev test; do
    steps/decode.py --cmd "$cmd" --acoustic-scale 0.08 "$gmm/graph" "$gmm/tri" "$gmm/mfcc/$set" "$gmm/decode/$set"
  done
  steps/score.py --cmd "$cmd" --min-lmwt 5 --max-lmwt 25 \
    "$data/dev" "$gmm/decode/dev" "$data/test" "$gmm/decode/test" "$gmm/score"
fi

if stage 3 "Dump the encoder's features"; then
  steps/dump_features.py --cmd "$cmd" --nj "$nj" --device "$device" \
    --encoder "$encoder" --layer "$layer" --precision "$precision" "$data/$train" "$feats/$train"
  for set in dev test; do
    steps/dump_features.py --cmd "$cmd" --nj "$nj" --device "$device" \
      --encoder "$encoder" --layer "$layer" --precision-of "$feats/$train" "$data/$set" "$feats/$set"
  done
fi

if stage 4 "Train the quantizer"; then
  steps/train_quantizer.py --cmd "$cmd" --device "$device" "${quantizer_options[@]}" \
    --valid "$feats/dev" "$feats/$train" "$quant"
fi

if stage 5 "Tokenize"; then
  for set in "$train" dev test; do
    steps/tokenize_features.py --cmd "$cmd" --nj "$nj" --device "$device" "$quant" "$feats/$set" "$tokens/$set"
  done
fi

if stage 6 "Train the acoustic model"; then
  if [ "$criterion" = lattice_free_mmi ]; then
    steps/make_chain.py --cmd "$cmd" "$data/train" "$gmm/mfcc/train" "$data/lang" "$gmm/tri" "$chain/tree"
    steps/make_graph.py --cmd "$cmd" "$data/lang" "$data/local/lm.arpa" "$chain/tree" "$graph"
    for set in "$train" dev; do
      steps/make_numerators.py --cmd "$cmd" --nj "$nj" --alignments "$gmm/ali/$set" \
        "$data/$set" "$data/lang" "$chain/tree" "$targets/$set"
    done
  fi
  steps/train_am.py --cmd "$cmd" --device "$device" "${am_options[@]}" \
    "$inputs/$train" "$targets/$train" "$inputs/dev" "$targets/dev" "$model"
fi

if stage 7 "Decode"; then
  for set in dev test; do
    steps/decode.py --cmd "$cmd" --nj "$nj" --device "$device" \
      "$graph" "$model/final.pt" "$inputs/$set" "$model/decode/$set"
    if [ -n "$rescore_lm" ]; then
      steps/rescore.py --cmd "$cmd" "$graph" "$rescore_lm" "$model/decode/$set" "$lattices/$set"
    fi
  done
fi

if stage 8 "Score, and pack the recognizer"; then
  steps/score.py --cmd "$cmd" --baseline "$gmm/score" \
    "$data/dev" "$lattices/dev" "$data/test" "$lattices/test" "$scores"
  steps/pack_recognizer.py "${pack_options[@]}" "$graph" "$model" "$lattices/dev" "$scores" "${scores%/*}/recognizer"
fi
