#!/bin/sh
# Runs the hook on standard input, and keeps its output in $1.log. It starts in a copy of its
# materials $3, if it has any, and else in the release $2. $4, if not empty, leads to that copy.
# Only positional parameters are used, as any name may be one of the user's variables.
trap 'rm -rf "$1.sh" "$1.work"; if [ "$(readlink "$4")" = "$1.work" ]; then rm "$4"; fi' EXIT
(
  umask 077
  mkdir -p "${1%/*}"
  cat >"$1.sh"
  echo "# $(date -u)" >>"$1.log"
)
rm -rf "$1.work"
if [ -n "$3" ]; then cp -a "$3" "$1.work"; elif [ -n "$4" ]; then mkdir "$1.work"; fi
if [ -n "$4" ] && [ "$(readlink "$4")" != "$1.work" ] && ! ln -sT "$1.work" "$4"; then
  echo "the hook needs the path $4; remove what is there" >&2
  exit 1
fi
cd "$1.work" 2>/dev/null || cd "$2" 2>/dev/null || cd / || exit

# Not through a pipe, which a daemon that the hook starts would hold open.
set -- "$@" "$(($(wc -c <"$1.log") + 1))" 0
"$(command -v bash || echo sh)" "$1.sh" </dev/null >>"$1.log" 2>&1 || set -- "$1" "$2" "$3" "$4" "$5" $?
tail -c "+$5" "$1.log" | tail -n 20
exit "$6"
