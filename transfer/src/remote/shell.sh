# shellcheck shell=sh disable=SC2317,SC2329,SC2034 # the requests use the functions and $newline
# System calls for a host that cannot run sealift. A request is a line with a length and a command,
# and then that many bytes of input. An answer is the output, the mark $1, the status, any errors, and the mark.
newline='
'
fail() { echo "$1" >&2; exit 1; }
absent() { if [ -e "$1" ] || [ -L "$1" ]; then fail 'File exists'; fi; }
present() { [ ! -L "$1" ] || fail 'it is a symlink'; [ -e "$1" ] || fail 'No such file or directory'; }
# Of the names that follow the directory $1, prints how many are left at the first symlink, and its target.
first_symlink() {
  exec 5<"$1"
  while shift && [ $# != 0 ]; do
    if [ -L "/proc/self/fd/5/$1" ]; then echo $#; exec readlink "/proc/self/fd/5/$1"; fi
    [ -d "/proc/self/fd/5/$1" ] || break
    exec 5<"/proc/self/fd/5/$1"
  done
}
list() {
  for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    if [ -L "$path" ]; then kind=l; elif [ -d "$path" ]; then kind=d; elif [ -f "$path" ]; then kind=f; elif [ -e "$path" ]; then kind=o; else continue; fi
    printf '%s%s\0' "$kind" "$path"
  done
}
read_file() { [ -p "$1" ] || cat "$1"; }
digest() { [ ! -p "$1" ] || fail 'it is a pipe'; sha256sum <"$1"; }
read_link() { [ ! -L "$1" ] || readlink "$1"; }
create_file() { absent "$1"; umask 077; set -C; cat >"$1"; chmod "$2" "$1"; }
create_directory() { mkdir -m 700 "$1"; chmod "$2" "$1"; }
create_symlink() { absent "$1"; ln -s -- "$2" "$1"; }
copy() { absent "$2"; [ -L "$1" ] || [ ! -d "$1" ] || fail 'Is a directory'; cp -a "$1" "$2"; }
copy_content() { create_file "$2" "$3" <"$1"; }
overwrite() { present "$1"; cat 1<>"$1"; }
resize() { present "$1"; dd if=/dev/null of="$1" bs=1 seek="$2"; }
set_permissions() { present "$1"; [ $# = 2 ] || chown "$3" "$1"; chmod "$2" "$1"; }
remove() { if [ -d "$1" ] && [ ! -L "$1" ]; then rmdir "$1"; else rm "$1"; fi; }
remove_tree() {
  # Some builds of BusyBox lack -delete. The first find matches nothing.
  if find "$1" -maxdepth 0 -name '' -delete 2>/dev/null; then exec find "$1" -xdev -depth -delete; fi
  find "$1" -xdev ! -type d -print0 | xargs -0 -r rm -f
  find "$1" -xdev -depth -type d -print0 | xargs -0 rmdir
}
sync_all() { sync -f "$1" 2>/dev/null || sync; }

set +e
exec 4>&1
while IFS= read -r request; do
  length=${request%% *} request="set -e; ${request#* }"
  if [ "$length" = 0 ]; then
    errors=$(exec 2>&1 >&4 </dev/null; eval "$request")
  else
    # What a failed command leaves unread must not be taken for a request.
    errors=$(head -c "$length" | { (eval "$request") 2>&1 >&4; status=$?; cat >/dev/null; exit "$status"; })
  fi
  printf '%s%s %s%s' "$1" "$?" "$errors" "$1"
done
