# shellcheck shell=bash
# Only for recipes of the older form: see legacy/recipe.sh.
_plan_for_legacy names
