#!/bin/sh
# Runs the hook on standard input, and keeps its output in $1.log. It starts in a copy of its
# materials $3, if it has any, and else in the release $2. $4, if not empty, leads to that copy.
# Only positional parameters are used, as any name may be one of the user's variables; for the
# same reason, "owning" runs the functions of owning.sh in a shell of their own.

# clear_work FOLDER: but for what the hook left mounted there.
clear_work() {
  owning purge "$1"
  rmdir "$1" 2>/dev/null || true
}

trap 'rm -f "$1.sh"; clear_work "$1.work"; if [ "$(readlink "$4")" = "$1.work" ]; then rm "$4"; fi' EXIT
(
  umask 077
  mkdir -p "${1%/*}"
  cat >"$1.sh"
  echo "# $(date -u)" >>"$1.log"
)
clear_work "$1.work"
if [ -n "$3$4" ]; then mkdir -p "$1.work"; fi
if [ -n "$3" ]; then cp -a "$3/." "$1.work"; fi
# A hook that was killed has left its link.
case $(readlink "$4") in "${1%/*}"/*) rm "$4" ;; esac
if [ -n "$4" ] && ! ln -sT "$1.work" "$4"; then
  echo "the hook needs the path $4; remove what is there" >&2
  exit 1
fi
cd "$1.work" 2>/dev/null || cd "$2" 2>/dev/null || cd / || exit

# Not through a pipe, which a daemon that the hook starts would hold open.
set -- "$@" "$(($(wc -c <"$1.log") + 1))" "$(owning kubernetes_files)" 0
"$(command -v bash || echo sh)" "$1.sh" </dev/null >>"$1.log" 2>&1 || set -- "$1" "$2" "$3" "$4" "$5" "$6" $?
owning note_hooked "$6"
tail -c "+$5" "$1.log" | tail -n 20
exit "$7"
