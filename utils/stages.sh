# shellcheck shell=bash
# Only for recipes of the older form: see legacy/recipe.sh.
. "$_utils/legacy/stages.sh"
