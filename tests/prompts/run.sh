#!/usr/bin/env bash
# Asterisk's recipe, edited as the shared experiment of the tests needs it: a quick system with a closed vocabulary,
# whose lexicon and LM `short_prompts` writes. Its figures are no results.
# shellcheck disable=SC1090,SC2016
. <(sed -e 's/^language=en/language=/; s/^score_encoder=true/score_encoder=false/; s/^precision=[^ ]*/precision=auto/' \
  -e 's/^layer=[^ ]*/layer=5/; s/^quantizer=[^ ]*/quantizer=/; s/^num_codebooks=[^ ]*/num_codebooks=/' \
  -e 's/^am_options=.*/am_options=/; s/^default_.*/default_hours=0.3 default_sample_rate=8000/' \
  -e 's|^plan$|corpus_lexicon=$data/local/lexicon.txt corpus_lm=$data/local/lm/lm.arpa; &|' "$(dirname -- "$0")/../../egs/asterisk/run.sh")
