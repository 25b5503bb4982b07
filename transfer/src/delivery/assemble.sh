# shellcheck shell=sh
# Makes the tree $1 where sealift cannot run. Takes NUL-ended words in fives: what to make,
# its mode, the directory and the path of its source, and its own path.
mkdir "$1"
cd "$1" || exit
umask 077
# shellcheck disable=SC2016 # the inner shell expands them
xargs -0 -r -n 10 sh -euc '
  while [ $# -gt 0 ]; do
    case $1 in
      directory) mkdir -- "$5" && chmod -- "$2" "$5" ;;
      symlink) ln -s -- "$4" "$5" ;;
      file) (cd "$3" && exec cat <"$4") >"$5" && chmod -- "$2" "$5" ;;
    esac || exit 255
    shift 5
  done' sh
