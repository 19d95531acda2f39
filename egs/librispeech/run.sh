#!/usr/bin/env bash
# LibriSpeech: read English audiobooks, with the official lexicon and LMs. Notes are in RESULTS.md, and options in --help.
set -euo pipefail

encoder=microsoft/wavlm-large
layer=21
quantizer=kmeans
codebook_size=2000
subset=mini
lm_dir=
own_options=(
  subset 'mini|100|960' "the training set: mini (5 hours), 100 or 960 ($subset)"
  lm_dir '.+' "the folder of the official lexicon and LMs, if you have them (else stage 0 downloads them)"
)

after_options() {
  case $subset in
    mini)
      hours=5 other_hours=2 gigabytes=1 larger=3-gram.pruned.1e-7.arpa.gz
      mono_hours=1 tri_hours=10 leaves=2000 gaussians=10000 chain_leaves=1500
      am_size=(--autocast --hidden-size 384 --num-layers 4 --max-tokens 2000)
      ;;
    100)
      hours=100 other_hours=21 gigabytes=15 larger=4-gram.arpa.gz conditions=(_other)
      mono_hours=2 tri_hours=30 leaves=3500 gaussians=30000 chain_leaves=3000
      am_size=(--autocast --hidden-size 768 --num-layers 6 --max-tokens 10000 --lr 1e-3 --epochs 12)
      ;;
    960)
      hours=960 other_hours=21 gigabytes=95 larger=4-gram.arpa.gz conditions=(_other)
      mono_hours=2 tri_hours=100 leaves=6000 gaussians=80000 chain_leaves=5000
      am_size=(--autocast --hidden-size 1024 --num-layers 8 --max-tokens 20000 --lr 1e-3 --epochs 6)
      ;;
  esac
  quantizer_hours=10 scoring=(--max-lmwt 20)
  if [ -z "$lm_dir" ]; then needs_download=true; fi
  lms=${lm_dir:-$download/lm} corpus=${corpus_dir:-$download/LibriSpeech}
  : "${rescore_lm:=$lms/$larger}"
}

# shellcheck source=utils/recipe.sh
. "$(dirname -- "$0")/../../utils/recipe.sh" "$@"

if [ -n "$corpus_dir" ]; then gigabytes=1; fi
if [ "$subset" != mini ]; then gigabytes=$((gigabytes + 15)); fi # The 4-gram LM, as text and compiled.
disk_space "$hours" "$other_hours" "$gigabytes"

if stage 0 "Get the corpus, the lexicon and the LMs"; then
  if [ -z "$corpus_dir" ]; then local/download.py --subset "$subset" "$download"; fi
  if [ -z "$lm_dir" ]; then local/download.py --lm "$larger" "$lms"; fi
fi

if stage 1 "Make the data dirs, with lhotse"; then
  local/prepare.py --subset "$subset" --nj "$nj" "$corpus" "$data"
  finish_data_dirs
fi

lexicon=$data/local/lexicon.txt lm=$lms/3-gram.pruned.3e-7.arpa.gz
if stage 2 "Take the stress marks off the official lexicon"; then
  local/prepare_lexicon.py "$lms/librispeech-lexicon.txt" "$lexicon"
fi

# shellcheck source=utils/stages.sh
. "$root/utils/stages.sh" # The GMM, and stages 3 to 8.
