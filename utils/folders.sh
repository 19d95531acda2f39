# shellcheck shell=bash
# Names the folders, and the steps' options, from a recipe's settings. Source it again after changing any of those.
# shellcheck disable=SC2034,SC2154  # The variables are run.sh's.

is_student=$distill
if [ "$encoder $quantizer" = "fbank none" ]; then is_student=true; fi

# A folder's name holds every setting that shaped it, so experiments share what they can and overwrite nothing.
if [ -d "$encoder" ]; then
  encoder_path=$(CDPATH='' cd -- "$encoder" && pwd -P)
elif [ -f "$encoder" ]; then
  encoder_path=$(CDPATH='' cd -- "$(dirname -- "$encoder")" && pwd -P)/${encoder##*/}
fi
encoder_name=${encoder//\//-}
if [ -e "$encoder" ]; then encoder_name=${encoder_path##*/}-$(cksum <<<"$encoder_path" | cut -d' ' -f1); fi
data=$work_dir/data
gmm=$work_dir/exp/gmm
train=train variant='' held_out=(dev test)
for suffix in ${conditions[@]+"${conditions[@]}"}; do held_out+=("dev$suffix" "test$suffix"); done
if [ "$holds_out" = false ]; then held_out=(); fi
sets=(train "${held_out[@]}") mono_set=train tri_set=train
if [ "$speed_perturb" = true ]; then train=train_sp variant=-sp sets+=(train_sp); fi
if [ -n "$tri_hours" ]; then mono_set=train_short tri_set=train_gmm sets+=(train_short train_gmm); fi

# The sets whose features are stored. Of a large training set, that is the part that the quantizer is $fitted to.
fitted=$train dtype=float32
if [ -n "$quantizer_hours" ]; then
  if [ "$quantizer" = none ]; then dtype=float16; else fitted=${train}_quantizer; fi
fi
stored=("$fitted" "${held_out[@]}") student_stored=("$train" "${held_out[@]}")

frames=$work_dir/exp/$encoder_name-layer$layer-$precision
any_layer=$work_dir/exp/$encoder_name-layer'{layer}'-$precision
fbank=$work_dir/exp/fbank/feats
if [ "$encoder" = fbank ]; then frames=${fbank%/*}; fi
feats=$frames/feats
quantizer_options=(--type "$quantizer" --num-codebooks "$num_codebooks" --codebook-size "$codebook_size")
if [ "$layout" = product ]; then variant=-product$variant quantizer_options+=(--layout product); fi
quant=$frames/$quantizer-${num_codebooks}x$codebook_size$variant/quantizer
tokens=${quant%/*}/tokens measures=${quant%/*}/measures

training=(--am "$am" --criterion "$criterion" --seed "$seed") packing=()
inputs=$tokens model=${quant%/*}/$am-$criterion
if [ "$quantizer" = none ]; then inputs=$feats model=$frames/continuous$variant/$am-$criterion; fi
if [ "$is_student" = true ]; then
  inputs=$fbank training+=(--cmvn --subsampling 2 --num-layers 5 --epochs 20 --mask-prob 0.15 --max-tokens 2000 --autocast)
  if [ "$distill" = true ]; then model+=-student training+=(--teacher "$tokens/$train"); fi
elif [ "$quantizer" != none ]; then
  packing=(--quantizer "$quant")
  if [ "$num_codebooks" -gt 1 ]; then training+=(--quantizer "$quant"); fi
  if [ "$encoder $criterion" = "fbank lattice_free_mmi" ]; then training+=(--subsampling 2); fi
fi
if [ "$speed_perturb" = true ]; then training+=(--epochs "$([ "$is_student" = true ] && echo 10 || echo 8)"); fi

# A student's fbank is computed as it trains, from cuts, if it gets noise or the corpus is large.
cuts='' train_inputs=$inputs/$train
if [ "$is_student" = true ] && [ -n "$musan_dir$quantizer_hours" ]; then
  cuts=$data/cuts${musan_dir:+-musan}${train#train} student_stored=("${held_out[@]}")
  if [ "$distill" = false ]; then stored=("${held_out[@]}") dtype=float32; fi
  train_inputs=$cuts/cuts_$train.jsonl.gz training+=(--num-workers "$((nj - 1))")
  if [ -n "$musan_dir" ]; then model+=-musan training+=(--noise "$cuts/cuts_musan.jsonl.gz"); fi
fi
read -ra own_flags <<<"$am_options"
training+=(${am_size[@]+"${am_size[@]}"} ${own_flags[@]+"${own_flags[@]}"})
if [ -n "$am_options" ]; then model+=-$(cksum <<<"${own_flags[*]}" | cut -d' ' -f1); fi
if [ "$seed" != 0 ]; then model+=-seed$seed; fi

lattices=$model/decode scores=$model/score
if [ "$rescore_lm" = none ]; then rescore_lm=; fi
if [ -n "$rescore_lm" ]; then
  rescored=$model/rescored-${rescore_lm##*/}-$(cksum <<<"$rescore_lm" | cut -d' ' -f1)
  lattices=$rescored/decode scores=$rescored/score
fi

# LF-MMI models give a frame every 20 ms, as the encoders do, with a tree and a graph of their own.
chain=$work_dir/exp/chain
targets=$gmm/ali graph=$gmm/graph
if [ "$criterion" = lattice_free_mmi ]; then targets=$chain/numerators graph=$chain/graph; fi
