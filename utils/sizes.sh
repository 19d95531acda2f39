# shellcheck shell=bash
# Fits a recipe to the data dirs that stage 1 has made: model sizes and schedules to their hours, and the stages to
# whether they have transcripts. The sizes from 2 hours up follow those of the LibriSpeech recipe.
# shellcheck disable=SC2034,SC2154  # The variables are run.sh's.

minutes=60 min_count=1
if [ -f "$data/train/utt2dur" ]; then
  minutes=$(LC_ALL=C awk '{ seconds += $2 } END { printf "%d", seconds / 60 }' "$data/train/utt2dur")
fi
if [ -d "$data/train" ] && [ ! -f "$data/train/text" ]; then
  [ "$stage" -le 5 ] || refuse "$data/train has no transcripts, which stages 6 to 8 need."
  has_text=false stop_stage=$((stop_stage < 5 ? stop_stage : 5))
  if [ ! -d "$data/dev" ]; then holds_out=false; fi
fi

if [ "$minutes" -lt 10 ]; then
  leaves=150 gaussians=800 chain_leaves=120
  am_size=(--epochs 30 --max-tokens 500)
elif [ "$minutes" -ge $((300 * 60)) ]; then
  mono_hours=3 tri_hours=100 leaves=6000 gaussians=80000 chain_leaves=5000 min_count=3
  am_size=(--autocast --hidden-size 1024 --num-layers 8 --max-tokens 20000 --lr 1e-3 --epochs $((2 + 4000 * 60 / minutes)))
elif [ "$minutes" -ge $((30 * 60)) ]; then
  mono_hours=2 tri_hours=30 leaves=3500 gaussians=30000 chain_leaves=3000 min_count=2
  am_size=(--autocast --hidden-size 768 --num-layers 6 --max-tokens 10000 --lr 1e-3 --epochs 12)
elif [ "$minutes" -ge 120 ]; then
  mono_hours=1 tri_hours=10 leaves=2000 gaussians=10000 chain_leaves=1500
  am_size=(--autocast --hidden-size 384 --num-layers 4 --max-tokens 2000)
fi
if [ "$minutes" -ge $((15 * 60)) ]; then quantizer_hours=10; fi
scoring=(--max-lmwt 20)

# shellcheck source=utils/folders.sh
. "$root/utils/folders.sh"
