# shellcheck shell=sh
# In the cluster's folder $1, looks at the slot $2 before the release $3 becomes its current one.
# Prints a line with "missing", "none" or the old release's digest. For an old release there
# follow both listings, each after a line with its length, and then the paths that it holds.
set -eu
if ! cd "$1/releases/$2" 2>/dev/null || [ ! -d "$3" ]; then
  echo missing
  exit
fi
old=$(readlink "../../slots/$2/current") || :
old=${old##*/}
if [ -z "$old" ] || [ "$old" = "$3" ] || [ ! -d "$old" ]; then
  echo none
  exit
fi
echo "$old"
for listing in "$old.listing" "$3.listing"; do
  if [ -f "$listing" ]; then wc -c <"$listing" && cat "$listing"; else echo 0; fi
done
cd "$old"
find . -xdev -print0
