# shellcheck shell=bash
# Runs a recipe of the older form, which sources utils/recipe.sh and utils/stages.sh, on parse_options.sh and
# experiment.sh. No recipe in egs/ uses this folder. It is for the copies that `espresso-ext new` has made for users.

: "${stage:=0}" "${stop_stage:=8}" "${dry_run:=false}" "${work_dir:=$(dirname -- "$0")}" "${nj=}" "${device:=auto}"
: "${corpus_dir=}" "${precision:=auto}" "${num_codebooks=}" "${layout:=residual}" "${am:=tdnn}" "${am_options=}"
: "${criterion:=cross_entropy}" "${seed:=0}" "${speed_perturb:=false}" "${distill:=false}" "${musan_dir=}" "${beam:=15}"
: "${rescore_lm=}" "${report:=true}" "${measure_only:=false}" "${max_bit_rate=}" "${finalists:=4}" "${gpu_cmd=}"
: "${sample_rate:=16000}" "${leaves:=300}" "${gaussians:=2000}" "${chain_leaves:=200}"
scoring=(--rules none) needs_download=false default_subset=${subset:-} _hours=1 _unrestricted=true
own_options=(${own_options[@]+"${own_options[@]}"}) # A name, a pattern and a meaning for each.
help_message=$(sed -n 's/^\([a-z_]*\)=[^#]*# /  --\1  /p' "$_utils/../egs/an4/run.sh" | grep -Ev '^  --(lexicon|lm|hours) ')
for ((i = 0; i < ${#own_options[@]}; i += 3)); do help_message+=$'\n'"  --${own_options[i]}  ${own_options[i + 2]}"; done

. "$(dirname -- "$0")/cmd.sh"
. "$_utils/parse_options.sh"
for ((i = 0; i < ${#own_options[@]}; i += 3)); do
  [[ ${!own_options[i]:-} =~ ^(${own_options[i + 1]}|)$ ]] || refuse "--${own_options[i]//_/-} takes ${own_options[i + 1]}."
done
download=$work_dir/download corpus=${corpus_dir:-$work_dir/download/corpus}
if [ "${subset:-}" != "$default_subset" ]; then work_dir+=/subset-$subset; fi
. "$_utils/experiment.sh"
if declare -F after_options >/dev/null; then after_options; fi

# Such a recipe keeps arrays where ours have lists, and its own lexicon and LM do not change the folders' names.
_plan_for_legacy() {
  _ask "$1" lexicon= lm= lm_text= "hours=$_hours" "am_size=${am_size[*]:-}" "conditions=$(IFS=, && echo "${conditions[*]:-}")"
  train=$train_set fitted=$quantizer_set
  IFS=, read -ra held_out <<<"$eval_sets"
  if [ -n "$corpus_dir" ] && [ "$needs_download" = false ]; then stage_skips[0]="--corpus-dir is given"; fi
}

disk_space() { hours=$1 estimate_disk "$2" "$3"; }

finish_data_dirs() {
  utils/validate_data_dir.py "$data/train" "${held_out[@]/#/$data/}"
  if $speed_perturb; then utils/perturb_speed.py --cmd "$cmd" --nj "$nj" "$data/train" "$data/$train"; fi
}

_plan_for_legacy names
