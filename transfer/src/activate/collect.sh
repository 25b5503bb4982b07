# shellcheck shell=sh
# In the cluster's folder $1, removes the releases of the slot $2 that no link names,
# and copies of sealift that nothing uses.
set -eu
cd "$1"
root=$(pwd -P)

# A delivery may be between putting its release in place and linking to it.
mkdir -p "incoming/$2"
exec 9>>"incoming/$2/lock"
if command -v flock >/dev/null && ! flock -n 9; then exit 0; fi

kept=
for link in current previous staged; do kept="$kept $(readlink "slots/$2/$link" || :)"; done
for path in "releases/$2"/*; do
  name=${path##*/}
  name=${name%%.*}
  [ "${#name}" = 64 ] || continue
  case $path in
    *.gone) ;;
    *) case $kept in *"/$name"*) continue ;; esac ;;
  esac
  # Never into a disk that someone mounted there.
  if grep -qF "/$name" /proc/mounts; then continue; fi
  case $path in
    */"$name")
      # A release that has its name is whole.
      rm -rf "$path.gone"
      mv "$path" "$path.gone"
      rm -rf "$path.gone"
      ;;
    *) rm -rf "$path" ;;
  esac
done

# shellcheck disable=SC2012 # the names are digests
for name in $(ls -t programs 2>/dev/null | tail -n +3); do
  [ "${#name}" = 64 ] || continue
  if ! ls -l /proc/[0-9]*/exe "$root"/bin/* 2>/dev/null | awk -v name="$name" 'index($0, name) { found = 1 } END { exit !found }' &&
    ! grep -rqsF "$name" /etc/systemd/system; then
    rm -rf "programs/$name"
  fi
done
