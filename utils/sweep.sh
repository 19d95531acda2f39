# shellcheck shell=bash
# Stages 4 to 8 of a sweep. steps/sweep.py gets each setting's folders, and the run.sh line that fills them.
# shellcheck disable=SC2034,SC2154  # The variables are run.sh's.

if [ "$stop_stage" -ge 4 ]; then
  settings=()
  for setting in "${swept[@]}"; do
    read -r layer quantizer num_codebooks codebook_size <<<"$setting"
    # shellcheck source=utils/folders.sh
    . "$root/utils/folders.sh"
    settings+=(--setting "$measures" "$scores" "$(command_line)")
  done
  quantizer=none
  if [ "$layout" != residual ]; then given+=(--layout residual); fi
  for layer in ${layers//,/ }; do settings+=(--continuous "$layer" "$(command_line)"); done
  if [ "$stop_stage" -lt 6 ]; then finalists=0; fi
  echo "# Stages 4 to $((finalists ? 8 : 5)): Sweep"
  steps/sweep.py --nj "$nj" --finalists "$finalists" ${max_bit_rate:+--max-bit-rate "$max_bit_rate"} \
    "${settings[@]}" "$work_dir" "$work_dir/exp/sweep"
fi
