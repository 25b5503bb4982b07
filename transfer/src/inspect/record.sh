# shellcheck shell=sh
# Prints the digest of the release that the link $1 names, if any, on a line. There follow its
# listing and its stamps, each after a line with its length.
release=$(readlink "$1") || exit 0
echo "${release##*/}"
for file in "${1%/*}/$release.listing" "${1%/*}/$release.stamps"; do
  if [ -f "$file" ]; then wc -c <"$file" && cat "$file"; else echo 0; fi
done
