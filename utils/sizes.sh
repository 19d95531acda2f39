# shellcheck shell=bash
# Only for recipes of the older form: see legacy/recipe.sh.
if [ "$leaves $gaussians $chain_leaves" = "300 2000 200" ]; then leaves='' gaussians='' chain_leaves=''; fi
_hours='' min_count='' scoring=(--max-lmwt 20)
_plan_for_legacy names
