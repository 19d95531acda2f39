# shellcheck shell=bash
# Stages 2 to 8 for a recipe that sources utils/stages.sh. It has made the data dirs, and set $lexicon and $lm.

_plan_for_legacy plan
rules=none conditions=$(IFS=, && echo "${conditions[*]:-}")
if [[ ${scoring[*]} =~ --rules\ ([^ ]+) ]]; then rules=${BASH_REMATCH[1]}; fi

if stage 2 "Train the GMM, align, and score the baseline"; then
  steps/make_alignments.py --cmd "$cmd" --nj "$nj" --sample-rate "$sample_rate" --leaves "$leaves" \
    --gaussians "$gaussians" ${mono_hours:+--mono-hours "$mono_hours"} ${tri_hours:+--tri-hours "$tri_hours"} \
    --train-set "$train_set" "$data" "$lexicon" "$lang" "$gmm"
  steps/score_gmm.py --cmd "$cmd" --rules "$rules" --command "$gmm_command" "$data" "$lang" "$lm" "$gmm" "$baseline"
fi

if stage 3 "Dump the encoder's features"; then
  if $is_large; then utils/subset_data_dir.py --hours "$quantizer_hours" "$data/$train_set" "$data/$quantizer_set"; fi
  dump=(--cmd "$gpu_cmd" --nj "$nj" --device "$device" --encoder "$encoder" ${layer:+--layer "$layer"})
  steps/dump_features.py "${dump[@]}" --precision "$precision" --dtype "$dtype" "$data/$first_set" "$feats/$first_set"
  steps/dump_features.py --sets "$other_sets" "${dump[@]}" --precision-of "$feats/$first_set" "$data/{set}" "$feats/{set}"
fi

# A sweep runs this script again, from stage 4, for each of its settings.
if $is_sweep; then steps/sweep.py "${sweep_flags[@]}" "$work_dir" "$work_dir/exp/sweep"; return; fi

if stage 4 "Train the quantizer"; then
  steps/train_quantizer.py --cmd "$gpu_cmd" --device "$device" "${quantizer_flags[@]}" "$feats/$quantizer_set" "$quant"
fi

if stage 5 "Tokenize"; then
  tokenize=(--cmd "$gpu_cmd" --nj "$nj" --device "$device" "$quant")
  if $is_large && ! $measure_only; then steps/tokenize_audio.py "${tokenize[@]}" "$data/$train_set" "$tokens/$train_set"; fi
  steps/tokenize_features.py --sets "$token_sets" "${tokenize[@]}" "$feats/{set}" "$tokens/{set}"
  if $measure_only; then steps/measure_tokens.py --cmd "$cmd" "${measure_flags[@]}" "$measures"; fi
fi

if stage 6 "Train the acoustic model"; then
  if $needs_numerators; then
    steps/prepare_lfmmi.py --cmd "$cmd" --nj "$nj" --leaves "$chain_leaves" --tree-set "$tree_set" \
      --train-set "$train_set" "$data" "$lang" "$lm" "$gmm" "$chain" "$graph"
  fi
  if $needs_fbank; then
    steps/prepare_student.py --cmd "$cmd" --nj "$nj" --train-set "$train_set" --eval-sets "$eval_sets" \
      ${cuts:+--cuts "$cuts"} ${musan_dir:+--musan-dir "$musan_dir"} "$data" "$fbank"
  fi
  steps/train_am.py --cmd "$gpu_cmd" --device "$device" "${training_flags[@]}" \
    "$train_inputs" "$targets/$train_set" "$inputs/dev" "$targets/dev" "$model"
fi

if stage 7 "Decode"; then
  steps/decode.py --sets "$eval_sets" --cmd "$cmd" --nj "$nj" --device "$decode_device" --beam "$beam" \
    "$graph" "$model/final.pt" "$inputs/{set}" "$decoded/{set}"
  if [ -n "$rescore_lm" ]; then
    steps/rescore_sets.py --cmd "$cmd" --eval-sets "$eval_sets" "$graph" "$rescore_lm" "$decoded" "$lattices"
  fi
fi

if stage 8 "Score, pack the recognizer, and report"; then
  steps/score.py --sets "$conditions" --cmd "$cmd" "${scoring[@]}" \
    "$data/dev{set}" "$lattices/dev{set}" "$data/test{set}" "$lattices/test{set}" "$scores{set}"
  results=$(steps/score.py --cmd "$cmd" "${scoring[@]}" --baseline "$baseline/score" --command "$system_command" \
    "$data/dev" "$lattices/dev" "$data/test" "$lattices/test" "$scores")
  steps/pack_recognizer.py ${model_quantizer:+--quantizer "$quant"} "$graph" "$model" "$lattices/dev" "$scores" "$recognizer"
  if $report && $has_tokens; then steps/measure_tokens.py --cmd "$cmd" "${measure_flags[@]}" "$measures"; fi
  if $report; then steps/make_report.py --system "$scores" "$work_dir" "$scores"; fi
  echo "$results" # The WER comes last.
fi
