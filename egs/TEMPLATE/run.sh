#!/usr/bin/env bash
# A corpus of your own, in any language: run.sh --corpus-dir <a folder, a table or a manifest>. Options are in --help.
set -euo pipefail

# This encoder has heard only English. For another language, try facebook/wav2vec2-xls-r-300m or openai/whisper-small.
encoder=facebook/wav2vec2-base-960h
layer=5
quantizer=kmeans
codebook_size=500
lexicon='' lm='' lm_text='' normalize=true skip_bad=false no_text=false speaker_pattern='' import_options=''
own_options=(
  lexicon '.+' "a file of \`word phone...\` lines (else each word is spelt by its letters)"
  lm '.+' "an ARPA language model (else a trigram of the training transcripts)"
  lm_text '.+' "more text for that trigram, with a sentence on each line"
  normalize 'true|false' "false takes the words of the transcripts, lexicon and LM as they stand"
  skip_bad 'true|false' "go on without the entries that have a problem"
  no_text 'true|false' "leave out the transcripts, and end with the tokens"
  speaker_pattern '.+' "a regular expression whose group finds the speaker in a recording's path"
  import_options '.+' "more options for import_data.py, such as '--text-column words'"
)

# shellcheck source=utils/recipe.sh
. "$(dirname -- "$0")/../../utils/recipe.sh" "$@"

if [ -z "$corpus_dir" ] && [ ! -d "$data/train" ] && [ "$dry_run" = false ]; then
  refuse "give your corpus as --corpus-dir: a folder of recordings, a table or a manifest."
fi

if [ -n "$corpus_dir" ] && stage 1 "Import the corpus, and hold out dev and test"; then
  importing=(--normalize "$normalize" ${speaker_pattern:+"--speaker-pattern=$speaker_pattern"})
  if [ "$skip_bad" = true ]; then importing+=(--skip-bad); fi
  if [ "$no_text" = true ]; then importing+=(--no-text); fi
  mapfile -t more < <(xargs -r printf '%s\n' <<<"$import_options") # xargs knows quotes, and runs nothing in them.
  utils/import_data.py --cmd "$cmd" --nj "$nj" "${importing[@]}" "${more[@]}" "$corpus_dir" "$data/all"
  utils/split_data_dir.py "$data/all" "$data"
fi

# shellcheck source=utils/sizes.sh
. "$root/utils/sizes.sh" # Set your own $leaves, $gaussians or $am_size after this, and source folders.sh again.

if [ "$speed_perturb" = true ] && stage 1 "Make slower and faster copies of train"; then
  finish_data_dirs
fi

if [ "$has_text" = true ] && stage 2 "Make the lexicon and LM"; then
  steps/make_dictionary.py --normalize "$normalize" --min-count "$min_count" \
    ${lexicon:+--lexicon "$lexicon"} ${lm:+--lm "$lm"} ${lm_text:+--lm-text "$lm_text"} \
    "$data"/{train,dev,test} "$data/dict"
fi
lexicon=$data/dict/lexicon.txt lm=$data/dict/lm.arpa

# shellcheck source=utils/stages.sh
. "$root/utils/stages.sh" # The GMM, and stages 3 to 8.
