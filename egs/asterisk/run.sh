#!/usr/bin/env bash
# Asterisk's telephone prompts: 25 minutes of one speaker, with an open vocabulary. It shows the pipeline at work,
# and says little about other speech. RESULTS.md has its figures.
# Every variable below is an option: --stop-stage 5 sets stop_stage. The stages are 0 corpus, 1 data dirs,
# 2 lexicon, LM and GMM, 3 features, 4 quantizer, 5 tokens, 6 acoustic model, 7 decoding and 8 scoring.
set -euo pipefail
recipe=$(dirname -- "$0")
. "$recipe/cmd.sh"

# The options that most people change
stage=0               # the first stage to run
stop_stage=8          # the last one
dry_run=false         # print the commands, and run none
corpus_dir=           # the corpus, if you have it; if empty, stage 0 downloads it
work_dir=$recipe      # holds data/ and exp/
language=en           # the corpus's language, such as en or ru, whose commonest words the LM then knows
encoder=facebook/wav2vec2-base-960h # a hub name, a folder, a fairseq .pt file, or fbank
layer=7+9+11          # the encoder's block, from 1, or 5+9 for two streams; a list here or in the next two makes a sweep
quantizer=            # kmeans (if empty), guided, mvq, repcodec, one with sizes such as mvq-2x256, or none for continuous features
codebook_size=        # codes in a codebook; if empty, 500, or 256 for mvq and guided

# The machine
nj=                   # parallel jobs; if empty, one for each core, up to 8. --cmd and --gpu-cmd override cmd.sh
device=auto           # auto, cpu, cuda or cuda:N

# The data
eval_sets=dev,test    # these two, and any more test sets in data/, which are scored with dev's weights
normalize=true        # false takes the words of --lexicon and of the LM's files as they are
speed_perturb=false   # train on slower and faster copies of the audio too
untranscribed=        # more audio, with no text; a first recognizer transcribes it, and a second trains on it too

# The lexicon and the LM
lexicon=              # a file of `word phone...` lines, or espeak, in place of the recipe's
guess_pronunciations=true # guess the words that the lexicon lacks; false leaves them out
lm=                   # an ARPA language model, in place of the recipe's; CTC also takes none
lm_text=              # more text for that trigram, with a sentence on each line; --mix is usually better
mix=                  # a text, an ARPA file or a folder of them, to interpolate with that trigram
max_words=            # the most words of that LM, such as 20000
max_ngrams=           # the most n-grams, such as 500000

# The GMM
hours=                # the hours of training speech, which set the sizes that are empty; if empty, 0.3
leaves=               # the GMM's pdfs
gaussians=            # the GMM's Gaussians
sample_rate=          # the sample rate for the GMM's MFCCs; if empty, 8000

# The tokens
precision=int8        # auto, fp32, bf16 or int8
adapt_layers=0        # train this many of the encoder's blocks, up to --layer, on the corpus before stage 3 dumps
adapt_options=        # more options for adapt_encoder.py, such as '--epochs 6'
num_codebooks=        # codes for each frame, or a list for a sweep; if empty, 1, 4 for mvq, 5 for guided, or 8 with --distill
layout=residual       # residual or product, for several k-means codebooks
duration_penalty=0    # k-means: a cost for each change of code, such as 0.5, which gives longer runs of one code
quantizer_hours=      # the hours that the quantizer is trained on; if empty, all, or 10 of a corpus with 15 or more

# The acoustic model
init=                 # a recognizer's folder or hub name: start from its encoder, quantizer, phones and weights
am=tdnn               # the acoustic model: tdnn, lstm or transformer
criterion=cross_entropy # or lattice_free_mmi, or ctc
xent=0.1              # LF-MMI: the weight of its cross-entropy term
chain_leaves=         # an LF-MMI model's pdfs
am_options=           # more options for train_am.py, such as '--epochs 30'
seed=0                # the seed of the acoustic model's training
distill=false         # train a small model on fbank, taught by the tokens; an empty --quantizer is then mvq
musan_dir=            # mix MUSAN's noise into the training of a model on fbank

# Decoding and scoring
beam=15               # the decoder's beam
rescore_lm=           # a larger ARPA LM, or a neural one such as distilbert/distilgpt2, with which to rescore
score_gmm=            # decode with the GMM too, as a baseline; if empty, only for under 2 hours of training speech
score_encoder=true    # score the encoder's own transcripts too, if it has a CTC head or is Whisper
rules=                # a corpus's own rules for which words are scored: gigaspeech, or none
equivalents=          # a file of spellings that count as the same in scoring, or none
group_by=             # a map of the data dirs, such as spk2gender, by which to split the WER
report=true           # measure the tokens in stage 8, and write report.html

# A sweep
finalists=4           # how many of a sweep's most promising settings are trained
max_bit_rate=         # the most bit/s that a sweep may choose
measure_only=false    # in stage 5, tokenize and measure only what the quantizer was trained on

. "$recipe/../../utils/parse_options.sh"
# What the empty options take for this corpus. A folder's name holds only a size that differs from these.
default_hours=0.3 default_sample_rate=8000 am_size='--num-layers 1 --hidden-size 384' # A deeper network memorises the prompts.
. "$recipe/../../utils/experiment.sh" # Checks the options, sets $data, and defines stage, plan and link_latest.
corpus=${corpus_dir:-$work_dir/download/corpus}

if stage 0 "Get the corpus"; then
  if [ -z "$corpus_dir" ]; then local/download.py "$corpus"; fi
fi

if stage 1 "Make the data dirs, with no transcript in two of them"; then
  local/prepare.py "$corpus" "$data"
  utils/validate_data_dir.py --sets "train,$eval_sets" "$data/{set}"
  if $speed_perturb; then utils/perturb_speed.py --cmd "$cmd" --nj "$nj" "$data/train" "$data/train_sp"; fi
fi

# The rest is the same in every recipe.
if [ -n "$unlabelled" ] && [ "$stage" -le 2 ] && [ "$stop_stage" -ge 1 ]; then # Its hours count in the models' sizes.
  steps/segment_recordings.py --cmd "$cmd" --nj "$nj" --no-text "$untranscribed" "$unlabelled"
fi

# `plan` fills in the empty options, and sets the variables below from them.
# Each is computed in the named file of espresso_ext/recipe/, and --dry-run shows the values.
#   sizes.py:     mono_hours tri_hours min_count
#   folders.py:   dict lang lm_dict lm_lang trained_lm gmm baseline chain targets graph feats fbank cuts quant tokens
#                 measures inputs train_inputs model decoded lattices transcripts scores recognizer
#                 train_set quantizer_set dtype has_text needs_numerators is_ctc graph_lm adapted frozen labelled
#   training.py:  training_flags adapt_flags
#   variables.py: tree_set first_set other_sets token_sets other_tests is_large is_sweep has_tokens needs_fbank
#                 word_flags dict_flags lm_flags held_out_flags quantizer_flags measure_flags sweep_flags
#                 rule_flags decode_device model_quantizer gmm_command system_command stage_skips stage_errors
#                 gmm_flags chain_flags labeller labeller_flags transcribed_set
plan

if stage 2 "Make the LM and the graph. For a hybrid model, also train the GMM, align, and score the baseline"; then
  if [ -n "$labeller" ]; then
    echo "# First, a recognizer is trained on the transcribed speech alone"
    rerun "${labeller_flags[@]}"
    echo "# That recognizer now transcribes --untranscribed, and the stages run again with all the speech"
    steps/label_audio.py --cmd "$gpu_cmd" --nj "$nj" --device "$device" --held-out "$data/train" "${held_out_flags[@]}" \
      "$labeller" "$unlabelled" "$labelled"
    utils/combine_data_dirs.py "$data/$transcribed_set" "$labelled" "$data/$train_set"
  fi
  words=("${word_flags[@]}" "$data"/{train,dev,test})
  if $is_ctc; then
    if [ -n "$graph_lm" ]; then steps/make_dictionary.py "${lm_flags[@]}" "${words[@]}" "$lm_dict"; fi
    steps/make_ctc_graph.py --cmd "$cmd" ${graph_lm:+--lm "$graph_lm"} "$data"/{train,dev} "$lm_lang" "$graph"
  else
    # The models are trained with $dict, whatever the LM. With another LM, the graphs have a dictionary of their own.
    steps/make_dictionary.py "${dict_flags[@]}" "${words[@]}" "$dict"
    if [ "$lm_dict" != "$dict" ]; then steps/make_dictionary.py "${lm_flags[@]}" "${words[@]}" "$lm_dict"; fi
    steps/make_alignments.py --cmd "$cmd" --nj "$nj" "${gmm_flags[@]}" "$data" "$dict/lexicon.txt" "$lang" "$gmm"
    if $score_gmm; then scoring=("${rule_flags[@]}" --command "$gmm_command"); else scoring=(--graph-only); fi
    steps/score_gmm.py --cmd "$cmd" --lexicon "$lm_dict/lexicon.txt" "${scoring[@]}" \
      "$data" "$lm_lang" "$graph_lm" "$gmm" "$baseline"
  fi
fi

if stage 3 "Dump the encoder's features"; then
  if [ -n "$adapted" ]; then
    steps/adapt_encoder.py --cmd "$gpu_cmd" --nj "$nj" --device "$device" --precision "$precision" "${adapt_flags[@]}" \
      "$data/$train_set" "$data/dev" "$frozen" "$adapted"
  fi
  if $is_large; then utils/subset_data_dir.py --hours "$quantizer_hours" "$data/$train_set" "$data/$quantizer_set"; fi
  dump=(--cmd "$gpu_cmd" --nj "$nj" --device "$device" --encoder "${adapted:-$encoder}" ${layer:+--layer "$layer"})
  steps/dump_features.py "${dump[@]}" --precision "$precision" --dtype "$dtype" "$data/$first_set" "$feats/$first_set"
  steps/dump_features.py --sets "$other_sets" "${dump[@]}" --precision-of "$feats/$first_set" "$data/{set}" "$feats/{set}"
fi

# A sweep runs this script again, from stage 4, for each of its settings.
if $is_sweep; then steps/sweep.py "${sweep_flags[@]}" "$work_dir" "$work_dir/exp/sweep"; link_latest; exit; fi

if stage 4 "Train the quantizer"; then
  steps/train_quantizer.py --cmd "$gpu_cmd" --device "$device" "${quantizer_flags[@]}" "$feats/$quantizer_set" "$quant"
fi

if stage 5 "Tokenize"; then
  tokenize=(--cmd "$gpu_cmd" --nj "$nj" --device "$device" --duration-penalty "$duration_penalty" "$quant")
  if $is_large && ! $measure_only; then steps/tokenize_audio.py "${tokenize[@]}" "$data/$train_set" "$tokens/$train_set"; fi
  steps/tokenize_features.py --sets "$token_sets" "${tokenize[@]}" "$feats/{set}" "$tokens/{set}"
  if $measure_only; then steps/measure_tokens.py --cmd "$cmd" "${measure_flags[@]}" "$measures"; fi
fi

if stage 6 "Train the acoustic model"; then
  if $needs_numerators; then
    steps/prepare_lfmmi.py --cmd "$cmd" --nj "$nj" --leaves "$chain_leaves" --tree-set "$tree_set" "${chain_flags[@]}" \
      --train-set "$train_set" --graph-lang "$lm_lang" "$data" "$lang" "$graph_lm" "$gmm" "$chain" "$graph"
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
    steps/rescore_sets.py --cmd "$cmd" --device "$decode_device" --examples "$data/train" --eval-sets "$eval_sets" \
      "${held_out_flags[@]}" "$graph" "$rescore_lm" "$decoded" "$lattices"
  fi
  if $score_encoder; then
    steps/transcribe_with_encoder.py --sets dev,test --cmd "$gpu_cmd" --nj "$nj" --device "$device" --encoder "$encoder" \
      --precision "$precision" ${language:+--language "$language"} "$data/{set}" "$transcripts/{set}"
    steps/score_transcripts.py "${rule_flags[@]}" \
      "$data/dev" "$transcripts/dev" "$data/test" "$transcripts/test" "$transcripts/score"
  fi
fi

if stage 8 "Score, pack the recognizer, and report"; then
  scoring=(--cmd "$cmd" "${rule_flags[@]}" --max-lmwt 20 --train "$data/train" "$data/dev" "$lattices/dev")
  steps/score.py --sets "$other_tests" "${scoring[@]}" "$data/{set}" "$lattices/{set}" "${scores}_{set}"
  if $score_gmm; then rows=(--baseline "$baseline/score"); else rows=(--beside "$baseline/score"); fi
  results=$(steps/score.py "${rows[@]}" --beside "$transcripts/score" --command "$system_command" \
    ${group_by:+--group-by "$group_by"} "${scoring[@]}" "$data/test" "$lattices/test" "$scores")
  steps/pack_recognizer.py ${model_quantizer:+--quantizer "$quant"} "$graph" "$model" "$lattices/dev" "$scores" "$recognizer"
  if $report && $has_tokens; then steps/measure_tokens.py --cmd "$cmd" "${measure_flags[@]}" "$measures"; fi
  if $report; then steps/make_report.py ${group_by:+--group-by "$group_by"} --system "$scores" "$work_dir" "$scores"; fi
  echo "$results" # The WER comes last.
fi

link_latest # exp/latest/{quantizer,tokens,model,graph,score,recognizer} now lead to this run's folders.
