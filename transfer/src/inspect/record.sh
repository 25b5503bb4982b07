# shellcheck shell=sh
# Prints the digest of the release that the link $1 names, if any, on a line. There follow its
# listing and its stamps, each after a line with its length.
set -eu
release=$(readlink -f "$1") && [ -L "$1" ] && [ -d "$release" ] || exit 0
echo "${release##*/}"
for file in "$release.listing" "$release.stamps"; do
  if [ -f "$file" ]; then wc -c <"$file" && cat "$file"; else echo 0; fi
done
