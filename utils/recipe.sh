# shellcheck shell=bash
# Only for recipes of the older form: see legacy/recipe.sh.
_utils=$(CDPATH='' cd -P -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
. "$_utils/legacy/recipe.sh"
