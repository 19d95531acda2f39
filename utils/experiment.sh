# shellcheck shell=bash
# What every run.sh shares. Source it after parse_options.sh. It builds the environment if need be, checks the options,
# sets $data, $unlabelled, $eval_sets and $import_flags, and defines `stage`, `plan`, `rerun`, `link_latest` and
# `estimate_disk`.

root=$(CDPATH='' cd -P -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)
recipe=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)

# A recipe from `espresso-ext new` has a path.sh of its own, which names the Python that it was made with.
_path_script=$root/path.sh
if [ -f "$recipe/path.sh" ]; then _path_script=$recipe/path.sh; fi
export ESPRESSO_NO_INSTALL=${dry_run:=false}
. "$_path_script"
_interpreter=$(command -v python3)
_python() { "$_interpreter" "$@"; }
if [ "$dry_run" = true ]; then exec 3>&1; fi # Commands are printed there, so that no pipe or $(...) takes them.

# Lists the recipe's variables in $_variables, as name=value.
_list_variables() {
  local _name
  _variables=()
  for _name in $(compgen -v); do
    if [[ $_name = [a-z]* ]]; then _variables+=("$_name=${!_name-}"); fi
  done
}

# Runs an action of espresso_ext/cli/plan.py on the variables that follow it, and sets those that it prints.
_ask() {
  local _answer
  _answer=$(printf '%s\0' "${@:2}" -- ${given[@]+"${given[@]}"} | _python -m espresso_ext.cli.plan "$1" "$0") || exit
  eval "$_answer"
}

# Names the folders and sets the sizes that were left empty. It looks at $data/train, so it comes after stage 1.
plan() {
  _list_variables
  _planned_from=("${_variables[@]}")
  _ask plan "${_planned_from[@]}"
}

# Links exp/latest/{quantizer,tokens,model,graph,score,recognizer} to the folders that `plan` named.
link_latest() { if [ "$dry_run" != true ]; then _ask latest "${_planned_from[@]}"; fi; }

# Prints the disk space that a run needs. Arguments: the hours of dev and test, and the gigabytes to download.
estimate_disk() { _list_variables && _ask disk "${_variables[@]}" "eval_hours=$1" "download_gigabytes=$2"; }

# `if stage 3 "Title"; then ...; fi` announces a stage, and is true if the stage is to run.
stage() {
  if [ "$1" -lt "$stage" ] || [ "$1" -gt "$stop_stage" ]; then return 1; fi
  if [ -n "${stage_errors[$1]:-}" ]; then echo "error: ${stage_errors[$1]}" >&2 && exit 1; fi
  if [ "$1" != "${_announced:-}" ]; then echo "# Stage $1: $2${stage_skips[$1]:+ (skipped: ${stage_skips[$1]})}"; fi
  _announced=$1
  [ -z "${stage_skips[$1]:-}" ]
}

_run() {
  if [ "$dry_run" = true ]; then
    _python -m espresso_ext.cli.dry_run "$@"
  elif [[ $1 = *.py ]]; then
    python3 "$@"
  elif [ -x "$1" ]; then
    "$@"
  else
    bash "$@"
  fi
}

# Runs this recipe again, with these options.
rerun() { _run "$recipe/${0##*/}" "$@"; }

# Each script of steps/, utils/ and the recipe's local/ becomes a function of the same name. So run.sh works from any
# folder without changing to its own, and a relative path in an option means what it says.
for _script in "$root"/{steps,steps/compat,utils}/*.py "$recipe"/local/{*,*/*}; do
  _name=${_script#"$recipe"/} && _name=${_name#"$root"/}
  if [[ $_name =~ ^[[:alnum:]_./+-]+$ && -f $_script ]]; then
    printf -v _script %q "$_script"
    eval "$_name() { _run $_script \"\$@\"; }; ./$_name() { $_name \"\$@\"; }"
  fi
done

_list_variables
_ask check "${_variables[@]}"

# In a dry run, any other program is printed instead of run. bash's restricted mode then stops what is left: programs
# named by their path, and redirections to files.
if [ "$dry_run" = true ]; then
  command_not_found_handle() { _python -m espresso_ext.cli.dry_run "$@"; }
  trap 'echo "$BASH_COMMAND"' ERR
  # shellcheck disable=SC2123
  _path=$PATH PATH=/nonexistent
  # Python needs its own path to find its virtual environment, and a shim needs $PATH. Another bash gives it both.
  hash -p "$BASH" _bash
  # shellcheck disable=SC2016
  _python() { _bash -c 'PATH=$0 exec "$@"' "$_path" "$_interpreter" "$@"; }
  set +e -r
fi
