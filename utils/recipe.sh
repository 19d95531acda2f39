# shellcheck shell=bash
# What every run.sh shares. A recipe sets its defaults, then runs `. utils/recipe.sh "$@"`, which
#   - parses the options and builds the environment if need be;
#   - names all the $sets, the one to $train on, and the folders: $data, $gmm, $chain, $feats, $quant, $tokens, and the acoustic
#     model's $inputs, $targets, $graph, $model, $lattices and $scores;
#   - gathers the steps' options in $quantizer_options, $am_options and $pack_options;
#   - defines `stage N "title"`, and lets steps/, utils/ and local/ scripts be called from any folder.
# shellcheck disable=SC2034,SC2154  # The variables are run.sh's.

recipe=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)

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
rescore_lm=
dry_run=false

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
  --quantizer NAME           kmeans, mvq, repcodec, or none to train on continuous features ($quantizer)
  --codebook-size K          codes in a codebook ($codebook_size; for mvq 256)
  --num-codebooks C          codes a frame (${num_codebooks:-1}; for mvq 4)
  --layout NAME              of several k-means codebooks: residual or product ($layout)
  --am NAME                  the acoustic model: tdnn, lstm or transformer ($am)
  --criterion NAME           its objective: cross_entropy or lattice_free_mmi ($criterion)
  --seed N                   of its training ($seed)
  --speed-perturb            train on slower and faster copies of the audio too
  --rescore-lm FILE          a larger ARPA LM, with which to rescore the lattices
  --dry-run                  print the commands and run none"

refuse() { printf 'error: %s\n       See %s --help.\n' "$1" "$0" >&2; exit 2; }

# Each option's values, as a pattern and, where that is no plain list, in words.
allowed() {
  words=
  case $1 in
    stage | stop_stage) pattern='[0-8]' words="a number from 0 to 8" ;;
    nj | layer | codebook_size | num_codebooks) pattern='[1-9][0-9]*' words="a whole number from 1 up" ;;
    corpus_dir | work_dir | encoder | rescore_lm) pattern='.+' words="a name" ;;
    device) pattern='auto|cpu|cuda(:[0-9]+)?' words="auto, cpu, cuda or cuda:N" ;;
    precision) pattern='auto|fp32|bf16|int8' ;;
    quantizer) pattern='kmeans|mvq|repcodec|none' ;;
    layout) pattern='residual|product' ;;
    am) pattern='tdnn|lstm|transformer' ;;
    criterion) pattern='cross_entropy|lattice_free_mmi' ;;
    seed) pattern='0|[1-9][0-9]*' words="a whole number" ;;
    dry_run | speed_perturb) pattern='true|false' ;;
    *) return 1 ;;
  esac
}

recipe_size=$codebook_size codebook_size=
while [ $# -gt 0 ]; do
  case $1 in
    -h | --help) echo "$usage" && exit 0 ;;
    --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" ;;
    --dry[-_]run | --speed[-_]perturb) case ${2:-} in true | false) ;; *) set -- "$1" true "${@:2}" ;; esac ;;
  esac
  name=${1#--} && name=${name//-/_}
  if [[ $1 != --* ]] || ! allowed "$name"; then refuse "$1 is not an option."; fi
  if [ $# -lt 2 ] || [[ $2 == --* ]]; then refuse "$1 needs a value."; fi
  [[ $2 =~ ^($pattern)$ ]] || refuse "$1 takes ${words:-${pattern//|/ or }}, not '$2'."
  printf -v "$name" %s "${2/#\~\//$HOME/}"
  shift 2
done
[ "$stage" -le "$stop_stage" ] || refuse "--stage $stage comes after --stop-stage $stop_stage."
[ "$layout" = residual ] || [ "$quantizer" = kmeans ] || refuse "--layout $layout is for --quantizer kmeans."
if [ "$quantizer" = mvq ]; then : "${codebook_size:=256}" "${num_codebooks:=4}"; fi
: "${codebook_size:=$recipe_size}" "${num_codebooks:=1}"

# shellcheck source=egs/an4/cmd.sh
. "$recipe/cmd.sh"
# shellcheck source=path.sh
if [ "$dry_run" = false ]; then . "$root/path.sh"; fi

# A folder's name holds every setting that shaped it, so experiments share what they can and overwrite nothing.
if [ -d "$encoder" ]; then
  encoder_path=$(CDPATH='' cd -- "$encoder" && pwd -P)
elif [ -f "$encoder" ]; then
  encoder_path=$(CDPATH='' cd -- "$(dirname -- "$encoder")" && pwd -P)/${encoder##*/}
fi
encoder_name=${encoder//\//-}
if [ -e "$encoder" ]; then encoder_name=${encoder_path##*/}-$(cksum <<<"$encoder_path" | cut -d' ' -f1); fi
work_dir=${work_dir%/}
corpus=${corpus_dir:-$work_dir/download/corpus}
data=$work_dir/data
gmm=$work_dir/exp/gmm
train=train variant='' sets=(train dev test)
if [ "$speed_perturb" = true ]; then train=train_sp variant=-sp sets+=(train_sp); fi

frames=$work_dir/exp/$encoder_name-layer$layer-$precision
if [ "$encoder" = fbank ]; then frames=$work_dir/exp/fbank; fi
feats=$frames/feats
quantizer_options=(--type "$quantizer" --num-codebooks "$num_codebooks" --codebook-size "$codebook_size")
if [ "$layout" = product ]; then variant=-product$variant quantizer_options+=(--layout product); fi
quant=$frames/$quantizer-${num_codebooks}x$codebook_size$variant/quantizer
tokens=${quant%/*}/tokens

am_options=(--am "$am" --criterion "$criterion" --seed "$seed")
if [ "$speed_perturb" = true ]; then am_options+=(--epochs 8); fi
if [ "$quantizer" = none ]; then
  inputs=$feats model=$frames/continuous$variant pack_options=()
  if [ "$encoder" = fbank ]; then am_options+=(--cmvn); fi
else
  inputs=$tokens model=${quant%/*} pack_options=(--quantizer "$quant")
  if [ "$num_codebooks" -gt 1 ]; then am_options+=(--quantizer "$quant"); fi
fi
model+=/$am-$criterion
if [ "$seed" != 0 ]; then model+=-seed$seed; fi
lattices=$model/decode scores=$model/score
if [ -n "$rescore_lm" ]; then
  rescored=$model/rescored-${rescore_lm##*/}-$(cksum <<<"$rescore_lm" | cut -d' ' -f1)
  lattices=$rescored/decode scores=$rescored/score
fi

# LF-MMI models give a frame every 20 ms, as the encoders do, with a tree and a graph of their own.
chain=$work_dir/exp/chain
targets=$gmm/ali graph=$gmm/graph
if [ "$criterion" = lattice_free_mmi ]; then
  targets=$chain/numerators graph=$chain/graph
  if [ "$encoder" = fbank ]; then am_options+=(--subsampling 2); fi
fi

stage() {
  if [ "$1" -lt "$stage" ] || [ "$1" -gt "$stop_stage" ]; then return 1; fi
  local skipped=
  case $1 in
    0) if [ -n "$corpus_dir" ]; then skipped="--corpus-dir is given"; fi ;;
    2) if [ "$dry_run" = false ] && [ "$stop_stage" -gt 2 ] && ! command -v copy-matrix >/dev/null; then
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
