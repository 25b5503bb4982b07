#!/bin/sh
# Writes this host's own files into the release $1. Standard input has a "mode -base64 path" line
# for each; the mode "gone" removes one. The list $2 gets the digest $3, then each file's sum.
cd "$1" || exit
release=$(pwd -P)
mkdir -p "${2%/*}"
echo "$3" >"$2.new"
while read -r mode content path; do
  folder=$(dirname "./$path")
  case $(readlink -m "$folder")/ in
    "$release"/*) ;;
    *) echo "$path lies behind a link that leads out of the release" >&2 && exit 1 ;;
  esac
  if [ "$mode" = gone ]; then
    rm -f "./$path"
    continue
  fi
  mkdir -p "$folder"
  rm -f "./$path.sealift"
  (umask 077 && printf %s "${content#-}" | base64 -d >"./$path.sealift")
  chmod "$mode" "./$path.sealift"
  mv -T "./$path.sealift" "./$path"
  sha256sum "./$path" >>"$2.new"
done
sync -f .
mv "$2.new" "$2"
