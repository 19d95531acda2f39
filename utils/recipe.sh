# shellcheck shell=bash
# A recipe of release 0.1.0 sources this file, and has no stages of its own after the second.
echo "error: $0 is a recipe of release 0.1.0, which no longer runs.
       Make another with \`espresso-ext new <dir> --from <corpus>\`, copy your settings to the top of its run.sh,
       and give it your present folder as --work-dir." >&2
exit 1
