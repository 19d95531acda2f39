# shellcheck shell=bash
# What every run.sh shares. A recipe sets its defaults, then runs `. utils/recipe.sh "$@"`, which
#   - parses the options and builds the environment if need be;
#   - names $corpus and, in folders.sh, $data, $gmm, $feats, $quant, $tokens, $model and the rest that stages.sh uses;
#   - defines `stage N "title"`, and lets steps/, utils/ and local/ scripts be called from any folder.
# A recipe may list `own_options` (a name, a pattern and a meaning for each), and define `after_options` to set the
# sizes below from them.
# shellcheck disable=SC2034,SC2154  # The variables are run.sh's.

recipe=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
root=$(CDPATH='' cd -P -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)

stage=0
stop_stage=8
nj=$(getconf _NPROCESSORS_ONLN) && nj=$((nj < 8 ? nj : 8))
corpus_dir=
work_dir=$(dirname -- "$0")
precision=auto
device=auto
num_codebooks=${num_codebooks:-}
layout=residual
am=tdnn
criterion=cross_entropy
seed=0
speed_perturb=false
distill=false
musan_dir=
am_options=
rescore_lm=
dry_run=false
report=true
measure_only=false
max_bit_rate=
finalists=4
default_subset=${subset:-}

# These suit up to an hour of speech.
sample_rate=16000                             # of the GMM's MFCCs
leaves=300 gaussians=2000 chain_leaves=200    # the GMM's pdfs and Gaussians, and LF-MMI's pdfs
mono_hours='' tri_hours='' quantizer_hours='' # the audio that those are trained on; all of it if empty
am_size=()                                    # options of train_am.py
scoring=(--rules none)                        # and of score.py
conditions=()                                 # suffixes of more pairs of sets, as _other is of dev_other and test_other
needs_download=false                          # whether stage 0 has work to do in spite of --corpus-dir
has_text=true holds_out=true                  # whether the corpus has transcripts, and sets beside train

usage="usage: $0 [--name value | --name=value]...

  --stage N, --stop-stage N  the first and last stage to run ($stage, $stop_stage):
                             0 get the corpus   1 data dirs   2 lexicon, LM and GMM   3 features
                             4 quantizer   5 tokens   6 acoustic model   7 decode   8 score
  --corpus-dir DIR           the corpus, if you have it (else stage 0 downloads it)
  --work-dir DIR             holds data/, exp/ and download/ (the recipe's folder)
  --nj N                     parallel jobs ($nj)
  --device NAME              auto, cpu, cuda or cuda:N ($device)
  --encoder NAME|PATH        a hub name, a folder, a fairseq .pt file, or fbank ($encoder)
  --layer N                  the encoder's block, counted from 1 ($layer)
  --precision NAME           auto, fp32, bf16 or int8 ($precision)
  --quantizer NAME           kmeans, mvq, repcodec, or none to train on continuous features ($quantizer$([[ $quantizer != *-* ]] || echo "; with other sizes, kmeans"))
  --codebook-size K          codes in a codebook ($codebook_size; for mvq 256)
  --num-codebooks C          codes a frame (${num_codebooks:-1}; for mvq 4)
  --layout NAME              of several k-means codebooks: residual or product ($layout)
  --am NAME                  the acoustic model: tdnn, lstm or transformer ($am)
  --criterion NAME           its objective: cross_entropy or lattice_free_mmi ($criterion)
  --seed N                   of its training ($seed)
  --speed-perturb            train on slower and faster copies of the audio too
  --distill                  train a small model on fbank, with the tokens as its teacher (mvq, 8 codebooks)
  --musan-dir DIR            mix MUSAN's noise into the training of a model on fbank
  --am-options 'FLAGS'       more options for train_am.py, such as '--epochs 30'
  --rescore-lm FILE|none     a larger ARPA LM, with which to rescore the lattices
  --cmd 'LAUNCHER'           in place of that in cmd.sh
  --report false             leave out stage 8's measures of the tokens, and its report.html
  --dry-run                  print the commands and run none

A list in --layer, --quantizer, --codebook-size or --num-codebooks sweeps over their settings, as in
--layer 5,7,9 --quantizer kmeans,mvq-2x256 --codebook-size 100,500:

  --max-bit-rate N           the most bit/s of a setting that is to be trained and chosen
  --finalists N              how many of the most promising settings are trained ($finalists)
  --measure-only             in stage 5, tokenize only what the quantizer was trained on, and measure that"
if [ -n "${own_options:-}" ]; then usage+=$'\n\nThis recipe\'s own:\n'; fi
own_options=(${own_options[@]+"${own_options[@]}"})
for ((i = 0; i < ${#own_options[@]}; i += 3)); do
  usage+=$(printf '\n  %-26s %s' "--${own_options[i]//_/-}" "${own_options[i + 2]}")
done

refuse() { printf 'error: %s\n       See %s --help.\n' "$1" "$0" >&2; exit 2; }

# Each option's values, as a pattern and, where that is no plain list, in words.
allowed() {
  words=
  case $1 in
    stage | stop_stage) pattern='[0-8]' words="a number from 0 to 8" ;;
    nj | max_bit_rate | finalists) pattern='[1-9][0-9]*' words="a whole number from 1 up" ;;
    layer | codebook_size | num_codebooks)
      pattern='[1-9][0-9]*(,[1-9][0-9]*)*' words="a whole number from 1 up, or several with commas between"
      ;;
    corpus_dir | work_dir | cmd | encoder | rescore_lm | musan_dir | am_options) pattern='.+' words="a name" ;;
    device) pattern='auto|cpu|cuda(:[0-9]+)?' words="auto, cpu, cuda or cuda:N" ;;
    precision) pattern='auto|fp32|bf16|int8' ;;
    quantizer)
      pattern='(kmeans|mvq|repcodec)(-[1-9][0-9]*x[1-9][0-9]*)?' && pattern="none|$pattern(,$pattern)*"
      words="kmeans, mvq, repcodec or none; or a list of the first three, with any sizes, as in kmeans,mvq-2x256"
      ;;
    layout) pattern='residual|product' ;;
    am) pattern='tdnn|lstm|transformer' ;;
    criterion) pattern='cross_entropy|lattice_free_mmi' ;;
    seed) pattern='0|[1-9][0-9]*' words="a whole number" ;;
    dry_run | speed_perturb | distill | report | measure_only) pattern='true|false' ;;
    *)
      for ((i = 0; i < ${#own_options[@]}; i += 3)); do
        if [ "${own_options[i]}" = "$1" ]; then pattern=${own_options[i + 1]} && return; fi
      done
      return 1
      ;;
  esac
}

recipe_size=$codebook_size recipe_quantizer=$quantizer codebook_size='' quantizer='' cmd='' given=()
while [ $# -gt 0 ]; do
  case $1 in
    -h | --help) echo "$usage" && exit 0 ;;
    --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" ;;
  esac
  name=${1#--} && name=${name//-/_}
  if [[ $1 != --* ]] || ! allowed "$name"; then refuse "$1 is not an option."; fi
  if [[ $pattern = 'true|false' && ! ${2:-} =~ ^($pattern)$ ]]; then set -- "$1" true "${@:2}"; fi
  if [ $# -lt 2 ] || [[ $2 == --* && $name != *_options ]]; then refuse "$1 needs a value."; fi
  [[ $2 =~ ^($pattern)$ ]] || refuse "$1 takes ${words:-${pattern//|/ or }}, not '$2'."
  printf -v "$name" %s "${2/#\~\//$HOME/}"
  case $name in
    stage | stop_stage | nj | layer | quantizer | codebook_size | num_codebooks) ;;
    dry_run | report | measure_only | max_bit_rate | finalists) ;;
    *) given+=("$1" "${!name}") ;;
  esac
  shift 2
done
[ "${rescore_lm:-none}" = none ] || [ -e "$rescore_lm" ] || refuse "--rescore-lm $rescore_lm is missing."
[ "$stage" -le "$stop_stage" ] || refuse "--stage $stage comes after --stop-stage $stop_stage."
if [ "$distill" = true ]; then : "${quantizer:=mvq}" "${num_codebooks:=8}"; fi
# A recipe's own quantizer may come with its sizes. Other sizes, with no kind named, are those of k-means.
if [[ $recipe_quantizer = *-* && (-n $codebook_size$num_codebooks || $layout = product) ]]; then : "${quantizer:=kmeans}"; fi
: "${quantizer:=$recipe_quantizer}"
[ "$distill $quantizer" != "true none" ] || refuse "--distill needs a --quantizer, whose tokens are the teacher."
[ -z "$musan_dir" ] || [ "$distill" = true ] || [ "$encoder $quantizer" = "fbank none" ] ||
  refuse "--musan-dir is for a model on fbank: add --distill, or --encoder fbank --quantizer none."
[[ $layout = residual || ! $quantizer =~ mvq|repcodec|none ]] || refuse "--layout $layout is for --quantizer kmeans."

# Each setting is a layer, a quantizer, its codebooks and their size. More than one is a sweep.
layers=$layer swept=()
for layer in ${layers//,/ }; do
  for kind in ${quantizer//,/ }; do
    case $kind in
      *-*) books=${kind#*-} && books=${books%x*} sizes=${kind#*x} ;;
      mvq) books=${num_codebooks:-4} sizes=${codebook_size:-256} ;;
      *) books=${num_codebooks:-1} sizes=${codebook_size:-$recipe_size} ;;
    esac
    for count in ${books//,/ }; do
      for size in ${sizes//,/ }; do
        setting="$layer ${kind%-*} $count $size"
        if [[ ,$(IFS=, && echo "${swept[*]:-}"), != *",$setting,"* ]]; then swept+=("$setting"); fi
      done
    done
  done
done
read -r layer quantizer num_codebooks codebook_size <<<"${swept[0]}"
if [ ${#swept[@]} -gt 1 ]; then
  [ "$quantizer $distill" != "none false" ] || refuse "a sweep compares quantizers, and adds --quantizer none by itself."
  [ "$distill" = false ] || refuse "a sweep does not take --distill."
  [[ $encoder != fbank || $layers != *,* ]] || refuse "--encoder fbank has no layers to sweep over."
  [ ${#swept[@]} -le 1000 ] || refuse "these lists give ${#swept[@]} settings, past the limit of 1000."
elif [ -n "$max_bit_rate" ]; then
  refuse "--max-bit-rate is for a sweep: give a list, as in --codebook-size 100,500."
fi
work_dir=${work_dir%/}
download=$work_dir/download
corpus=${corpus_dir:-$download/corpus}
if [ "${subset:-}" != "$default_subset" ]; then work_dir+=/subset-$subset; fi
if declare -F after_options >/dev/null; then after_options; fi

launcher=$cmd
# shellcheck source=egs/an4/cmd.sh
. "$recipe/cmd.sh"
if [ -n "$launcher" ]; then cmd=$launcher gpu_cmd=; fi
: "${gpu_cmd:=$cmd}"
# A recipe from `espresso-ext new` has a path.sh of its own, which names the Python that it was made with.
# shellcheck source=path.sh
if [ "$dry_run" = false ]; then . "$([ -L "$recipe/utils" ] && echo "$recipe" || echo "$root")/path.sh"; fi

# shellcheck source=utils/folders.sh
. "$root/utils/folders.sh"

stage() {
  if [ "$1" -lt "$stage" ] || [ "$1" -gt "$stop_stage" ]; then return 1; fi
  local skipped=
  if [[ $1 = [2678] && $stop_stage = [2678] && "$has_text $dry_run ${ESPRESSO_ON_DEMAND:-}" = "true false true" ]]; then
    "$root/local/install.sh" || exit
  fi
  case $1 in
    0) if [ -n "$corpus_dir" ] && [ "$needs_download" = false ]; then skipped="--corpus-dir is given"; fi ;;
    2) if [ "$has_text" = false ]; then
      skipped="there are no transcripts"
    elif [ "$dry_run" = false ] && [ "$stop_stage" -gt 2 ] && ! command -v copy-matrix >/dev/null; then
      skipped="there is no Kaldi here; stages 3 to 5 run without it"
    fi ;;
    4 | 5) if [ "$quantizer" = none ]; then skipped="--quantizer is none"; fi ;;
    6) if [ "$dry_run" = false ] && ! command -v copy-matrix >/dev/null && [ ! -d "$gmm" ]; then
      printf 'error: stages 2 and 6 to 8 need Kaldi, and there is none here.\n       %s\n' \
        "Give --stop-stage 5 to end with the tokens, or set KALDI_ROOT in local/site.sh." >&2
      exit 1
    fi ;;
  esac
  echo "# Stage $1: $2${skipped:+ (skipped: $skipped)}"
  [ -z "$skipped" ]
}

# Prints what a run from nothing needs. Arguments: the hours of train and of the other sets, and the gigabytes to download.
disk_space() {
  local folder=$work_dir
  while [ ! -d "$folder" ]; do folder=$(dirname -- "$folder"); done
  local hours=$1 copies=0 dim=1024 kept=0
  if [ "$speed_perturb" = true ]; then copies=$((3 * hours)) hours=$((3 * hours)); fi
  if [ "$encoder" = fbank ]; then dim=160; fi # 80 values, at twice the rate.
  case ${stored[0]} in
    "$train") kept=$((hours / 2)) ;; # In float16.
    "$fitted") kept=$((quantizer_hours < hours ? quantizer_hours : hours)) ;;
  esac
  # Megabytes an hour: 60 of FLAC, 100 of MFCCs and graphs while aligning, 0.72 a feature, and 0.36 a codebook.
  local audio=$(($3 * 1000 + copies * 60)) kaldi=$(((hours + $2) * 100 + 2000))
  local features=$(((kept + $2) * dim * 72 / 100)) codes=$(((hours + $2) * num_codebooks * 36 / 100))
  local total=$((audio + kaldi + features + codes)) free
  free=$(($(df -Pk -- "$folder" | awk 'NR == 2 { print $4 }') / 977))
  printf '# Disk: about %s GB (%s of audio and LMs, %s for Kaldi, %s of features, %s of tokens); %s GB are free.\n' \
    $((total / 1000 + 1)) $((audio / 1000)) $((kaldi / 1000)) $((features / 1000)) $((codes / 1000 + 1)) $((free / 1000))
  if [ "$total" -gt "$free" ]; then
    echo "warning: a run from nothing may fill the disk. Give a --work-dir with more room, or a --corpus-dir." >&2
  fi
}

# This recipe's command, with the options that it was given and these.
recipe_line() { printf %q "$([[ $0 = */* ]] || echo ./)$0" && printf ' %q' "${given[@]}" "$@"; }

# The command that gives the current setting's result.
command_line() {
  local sizes=(--num-codebooks "$num_codebooks" --codebook-size "$codebook_size")
  if [ "$quantizer" = none ]; then sizes=(); fi
  recipe_line --layer "$layer" --quantizer "$quantizer" "${sizes[@]}"
}

finish_data_dirs() {
  utils/validate_data_dir.py "$data/train" "${held_out[@]/#/$data/}"
  if [ "$speed_perturb" = true ]; then utils/perturb_speed.py --cmd "$cmd" --nj "$nj" "$data/train" "$data/$train"; fi
}

# `steps/decode.py` becomes a function that runs the script where it lies or, in a dry run, prints the command.
call() {
  if [ "$dry_run" = true ]; then
    printf '%q' "${1#"$PWD"/}" && printf ' %q' "${@:2}" && echo
  else
    python3 "$@"
  fi
}
for script in "$root"/steps/*.py "$root"/utils/*.py "$recipe"/local/*.py; do
  name=${script#"$recipe"/} && name=${name#"$root"/}
  if [[ $name =~ ^[a-z]+/[[:alnum:]_.-]+$ ]]; then eval "$name() { call $(printf %q "$script") \"\$@\"; }"; fi
done
