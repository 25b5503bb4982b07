# shellcheck shell=sh
# In the cluster's folder $1, makes the release $3 the current one of the slot $2.
# Standard input names the files to carry over from the old one, each ending in a NUL.
set -eu
slot=$2 new=$3
cd "$1/releases/$slot"
[ -d "$new" ]
old=$(readlink "../../slots/$slot/current") || :
old=${old##*/}

point() {
  ln -sfn "../../releases/$slot/$2" "../../slots/$slot/$1.new"
  mv -fT "../../slots/$slot/$1.new" "../../slots/$slot/$1"
}

if [ "$old" != "$new" ]; then
  if [ -n "$CARRY" ]; then
    # shellcheck disable=SC2016 # the inner shell expands them
    xargs -0 sh -euc '
      old=$1 new=$2
      shift 2
      for path; do
        mkdir -p "$(dirname "$new/$path")"
        rm -rf "${new:?}/$path"
        cp -ax "$old/$path" "$new/$path"
      done' sh "$old" "$new"
    sync -f "$new" 2>/dev/null || sync
  fi
  mkdir -p "../../slots/$slot"
  if [ -n "$old" ]; then point previous "$old"; fi
  point current "$new"
fi
cd "../../slots/$slot"
if [ "$(readlink staged || :)" = "$(readlink current)" ]; then rm staged; fi
sync . 2>/dev/null || sync
cd ../..
