#!/usr/bin/env bash
# GigaSpeech: English audiobooks, podcasts and videos. It is for non-commercial research and education, and its
# publishers give it out on request: see RESULTS.md. Options are in --help.
set -euo pipefail

encoder=microsoft/wavlm-large
layer=21
quantizer=kmeans
codebook_size=1000
subset=XS
own_options=(subset 'XS|S|M|L|XL' "the training set: XS (10 hours), S (250), M (1,000), L (2,500) or XL (10,000) ($subset)")

after_options() {
  case $subset in XS) hours=10 ;; S) hours=250 ;; M) hours=1000 ;; L) hours=2500 ;; XL) hours=10000 ;; esac
  case $subset in
    XS)
      tri_hours=10 leaves=2000 gaussians=15000 chain_leaves=1500 min_count=1
      am_size=(--autocast --hidden-size 384 --num-layers 4 --max-tokens 2000)
      ;;
    S)
      tri_hours=50 leaves=4000 gaussians=40000 chain_leaves=3000 min_count=2
      am_size=(--autocast --hidden-size 768 --num-layers 6 --max-tokens 10000 --lr 1e-3 --epochs 10)
      ;;
    *)
      tri_hours=100 leaves=6000 gaussians=80000 chain_leaves=5000 min_count=3
      am_size=(--autocast --hidden-size 1024 --num-layers 8 --max-tokens 20000 --lr 1e-3 --epochs $((2 + 4000 / hours)))
      ;;
  esac
  mono_hours=3 quantizer_hours=10 scoring=(--rules gigaspeech --max-lmwt 20)
}

# shellcheck source=utils/recipe.sh
. "$(dirname -- "$0")/../../utils/recipe.sh" "$@"

# The publishers ask for 900 GB for the whole. A subset takes every archive that has any of its recordings.
disk_space "$hours" 52 "$([ -n "$corpus_dir" ] && echo 0 || echo 900)"

if stage 0 "Get the corpus"; then
  local/download.py --subset "$subset" "$corpus"
fi

if stage 1 "Make the data dirs, with lhotse"; then
  local/prepare.py --subset "$subset" --nj "$nj" "$corpus" "$data"
  finish_data_dirs
fi

lexicon=$data/local/lexicon.txt lm=$data/lm/lm.arpa
if stage 2 "Make the lexicon and LM from the training transcripts"; then
  steps/make_lexicon.py --letters-only "$data/train" "$lexicon"
  steps/train_lm.py --min-count "$min_count" "$data/local/lm_text.txt" "$lexicon" "$data/lm"
fi

# shellcheck source=utils/stages.sh
. "$root/utils/stages.sh" # The GMM, and stages 3 to 8.
