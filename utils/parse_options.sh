# shellcheck shell=bash
# Turns a script's variables into options, as Kaldi's script of this name does: --stop-stage 5, or --stop-stage=5,
# sets stop_stage. A variable that is true or false needs no value. --help lists the variables with their comments.
# The array `given` keeps what the command line set, as name=value.

refuse() { printf 'error: %s\n       See %s --help.\n' "$1" "$0" >&2; exit 2; }

_print_help() {
  local line
  printf 'usage: %s [--name value]...\n\n' "$0"
  if [ -n "${help_message:-}" ]; then echo "$help_message" && return; fi
  while IFS= read -r line && [[ ! $line =~ ^(\.|source)\ .*parse_options ]]; do
    if [[ $line =~ ^([a-z][a-z0-9_]*)=[^#]*(#\ (.*))?$ && $line != recipe=* ]]; then
      printf '  %-26s  %s\n' "--${BASH_REMATCH[1]//_/-} ${!BASH_REMATCH[1]}" "${BASH_REMATCH[3]}"
    elif [[ -z $line || $line = '# '* && $line != '# shellcheck'* ]]; then
      echo "${line#'# '}"
    fi
  done <"$0"
}

given=()
while [ $# -gt 0 ]; do
  case $1 in
    -h | --help) _print_help && exit ;;
    --*=*) _flag=${1%%=*} _attached=true && set -- "$_flag" "${1#*=}" "${@:2}" ;;
    *) _flag=$1 _attached=false ;;
  esac
  _name=${_flag#--} && _name=${_name//-/_}
  if [[ ! $_flag =~ ^--[a-z][a-z0-9_-]*$ || $_name = recipe || $_name = given || -z ${!_name+set} ]]; then
    refuse "$_flag is not an option."
  fi
  if [[ ${!_name} =~ ^(true|false)$ && $_attached = false && ${2:---} = --* ]]; then set -- "$1" true "${@:2}"; fi
  if [[ $# -lt 2 || ($2 = --* && $_attached = false && $2 != *' '* && $_name != *_options) ]]; then
    refuse "$_flag needs a value."
  fi
  if [[ ${!_name} =~ ^(true|false)$ && ! $2 =~ ^(true|false)$ && $_name != normalize ]]; then # That takes a language too.
    refuse "$_flag takes true or false, not '$2'."
  fi
  printf -v "$_name" %s "${2/#\~\//${HOME:-\~}/}"
  given+=("$_name=${!_name}")
  shift 2
done
