# shellcheck shell=bash
# From the GMM to the WER: the stages that are the same in every recipe. run.sh sources this last, with the data dirs
# made, and $lexicon and $lm set. recipe.sh names the folders. `run.sh --dry-run` prints these commands in full.
# shellcheck disable=SC2154

if stage 2 "Train the GMM, align, and score the baseline"; then
  steps/prepare_lang.py --cmd "$cmd" "$lexicon" "$data/lang"
  if [ -n "$tri_hours" ]; then
    utils/subset_data_dir.py --hours "$mono_hours" --shortest "$data/train" "$data/$mono_set"
    utils/subset_data_dir.py --hours "$tri_hours" "$data/train" "$data/$tri_set"
  fi
  for set in "${sets[@]}"; do
    steps/make_mfcc.py --cmd "$cmd" --nj "$nj" --sample-rate "$sample_rate" "$data/$set" "$gmm/mfcc/$set"
  done
  steps/train_gmm.py --cmd "$cmd" "$data/$mono_set" "$gmm/mfcc/$mono_set" "$data/lang" "$gmm/mono"
  steps/train_gmm.py --cmd "$cmd" --start-from "$gmm/mono" --leaves "$leaves" --gaussians "$gaussians" \
    "$data/$tri_set" "$gmm/mfcc/$tri_set" "$data/lang" "$gmm/tri"
  for set in "$train" dev; do
    steps/align.py --cmd "$cmd" "$data/$set" "$gmm/mfcc/$set" "$data/lang" "$gmm/tri" "$gmm/ali/$set"
  done
  steps/make_graph.py --cmd "$cmd" "$data/lang" "$lm" "$gmm/tri" "$gmm/graph"
  for set in dev test; do
    steps/decode.py --cmd "$cmd" --acoustic-scale 0.08 "$gmm/graph" "$gmm/tri" "$gmm/mfcc/$set" "$gmm/decode/$set"
  done
  steps/score.py --cmd "$cmd" "${scoring[@]}" --min-lmwt 5 --max-lmwt 25 --command "$(recipe_line --stop-stage 2)" \
    "$data/dev" "$gmm/decode/dev" "$data/test" "$gmm/decode/test" "$gmm/score"
fi

if stage 3 "Dump the encoder's features"; then
  if [ "$fitted" != "$train" ]; then utils/subset_data_dir.py --hours "$quantizer_hours" "$data/$train" "$data/$fitted"; fi
  dumped=$feats
  if [[ $layers = *,* ]]; then dumped=$any_layer/feats; else layers=$layer; fi
  steps/dump_features.py --cmd "$gpu_cmd" --nj "$nj" --device "$device" --encoder "$encoder" --layer "$layers" \
    --precision "$precision" --dtype "$dtype" "$data/${stored[0]}" "$dumped/${stored[0]}"
  for set in "${stored[@]:1}"; do
    steps/dump_features.py --cmd "$gpu_cmd" --nj "$nj" --device "$device" --encoder "$encoder" --layer "$layers" \
      --precision-of "$dumped/${stored[0]}" "$data/$set" "$dumped/$set"
  done
fi

if [ ${#swept[@]} -gt 1 ]; then
  # shellcheck source=utils/sweep.sh
  . "$root/utils/sweep.sh"
  return
fi

if stage 4 "Train the quantizer"; then
  steps/train_quantizer.py --cmd "$gpu_cmd" --device "$device" "${quantizer_options[@]}" \
    ${held_out:+--valid "$feats/dev"} "$feats/$fitted" "$quant"
fi

measure_tokens() {
  local known=(--data-dir "$data/$1" --quantizer "$quant")
  if [ "$1" = "$fitted" ] && [[ -d $feats/$1 || $dry_run = true ]]; then known+=(--features "$feats/$1"); fi
  if [[ $has_text = true && (-d $gmm/ali || $dry_run = true) ]]; then known+=(--alignments "$gmm/ali/$train"); fi
  steps/measure_tokens.py --cmd "$cmd" "${known[@]}" "$tokens/$1" "$measures"
}

if stage 5 "Tokenize"; then
  tokenized=("${stored[@]}")
  if [ "$measure_only" = true ]; then
    tokenized=("$fitted")
  elif [ "$fitted" != "$train" ]; then
    steps/tokenize_audio.py --cmd "$gpu_cmd" --nj "$nj" --device "$device" "$quant" "$data/$train" "$tokens/$train"
  fi
  for set in "${tokenized[@]}"; do
    steps/tokenize_features.py --cmd "$gpu_cmd" --nj "$nj" --device "$device" "$quant" "$feats/$set" "$tokens/$set"
  done
  if [ "$measure_only" = true ]; then measure_tokens "$fitted"; fi
fi

if stage 6 "Train the acoustic model"; then
  if [ "$criterion" = lattice_free_mmi ]; then
    steps/make_chain.py --cmd "$cmd" --leaves "$chain_leaves" \
      "$data/$tri_set" "$gmm/mfcc/$tri_set" "$data/lang" "$gmm/tri" "$chain/tree"
    steps/make_graph.py --cmd "$cmd" "$data/lang" "$lm" "$chain/tree" "$graph"
    for set in "$train" dev; do
      steps/make_numerators.py --cmd "$cmd" --nj "$nj" --alignments "$gmm/ali/$set" \
        "$data/$set" "$data/lang" "$chain/tree" "$targets/$set"
    done
  fi
  if [ -n "$cuts" ]; then
    utils/make_cuts.py ${musan_dir:+--musan-dir "$musan_dir"} "$data/$train" "$data/dev" "$data/test" "$cuts"
  fi
  if [ "$distill" = true ]; then
    for set in "${student_stored[@]}"; do
      steps/dump_features.py --cmd "$cmd" --nj "$nj" --encoder fbank "$data/$set" "$fbank/$set"
    done
  fi
  steps/train_am.py --cmd "$gpu_cmd" --device "$device" "${training[@]}" \
    "$train_inputs" "$targets/$train" "$inputs/dev" "$targets/dev" "$model"
fi

if stage 7 "Decode"; then
  larger_lm=$rescore_lm decode_cmd=$cmd
  if [[ $device = cuda* ]]; then decode_cmd=$gpu_cmd; fi
  for set in "${held_out[@]}"; do
    steps/decode.py --cmd "$decode_cmd" --nj "$nj" --device "$device" \
      "$graph" "$model/final.pt" "$inputs/$set" "$model/decode/$set"
    if [ -n "$rescore_lm" ]; then
      steps/rescore.py --cmd "$cmd" "$graph" "$larger_lm" "$model/decode/$set" "$lattices/$set"
      larger_lm=$lattices/dev/G.carpa # Compiled once.
    fi
  done
fi

if stage 8 "Score, pack the recognizer, and report"; then
  for suffix in ${conditions[@]+"${conditions[@]}"}; do
    steps/score.py --cmd "$cmd" "${scoring[@]}" \
      "$data/dev$suffix" "$lattices/dev$suffix" "$data/test$suffix" "$lattices/test$suffix" "$scores$suffix"
  done
  results=$(steps/score.py --cmd "$cmd" "${scoring[@]}" --baseline "$gmm/score" --command "$(command_line)" \
    "$data/dev" "$lattices/dev" "$data/test" "$lattices/test" "$scores")
  steps/pack_recognizer.py ${packing[@]+"${packing[@]}"} "$graph" "$model" "$lattices/dev" "$scores" "${scores%/*}/recognizer"
  if [ "$report" = true ]; then
    for set in "$fitted" "$train"; do
      if [[ $quantizer != none && (-d $tokens/$set || $dry_run = true) ]]; then
        measure_tokens "$set"
        break
      fi
    done
    steps/make_report.py --system "$scores" "$work_dir" "$scores"
  fi
  echo "$results" # Last of all, the WER.
fi

if [ "$has_text" = false ] && [ "$stop_stage" = 5 ] && [ "$quantizer" != none ]; then
  echo "The corpus has no transcripts, so the recipe ends with its tokens, in $tokens."
fi
