# shellcheck shell=sh
# The host's end of a delivery where sealift cannot run. In the cluster's folder $1, for the
# slot $2 and the release $3, does the step $4.
set -eu
slot=$2 name=$3
mkdir -p "$1/releases/$slot" "$1/incoming/$slot"
cd "$1"
chmod 700 incoming
incoming=incoming/$slot release=releases/$slot/$name

case $4 in
  # Prints the free KiB, whether the release is there, and the uploads that are whole.
  look)
    mkdir -p "$incoming/files"
    df -Pk . | awk 'NR == 2 { print $4 }'
    if [ -d "$release" ]; then echo there; else echo missing; fi
    cd "$incoming/files"
    find . -type f -exec sha256sum {} + | awk '"./" $1 == $2 { print $1 }'
    ;;
  # Takes the listing, and starts the tree afresh.
  begin)
    rm -rf "${incoming:?}/$name"
    mkdir "$incoming/$name"
    cat >"$incoming/$name.listing"
    ;;
  # Takes NUL-ended words in fours: what to do, a mode, a source and a path in the tree.
  assemble)
    # shellcheck disable=SC2016 # the inner shell expands them
    xargs -0 -n 12 sh -euc '
      while [ $# -gt 0 ]; do
        case $1 in
          folder) mkdir "$0/$4" && chmod "$2" "$0/$4" ;;
          link) ln -s -- "$3" "$0/$4" ;;
          copy) cp "$3" "$0/$4" && chmod "$2" "$0/$4" ;;
        esac || exit 255
        shift 4
      done' "$incoming/$name"
    ;;
  # Puts the tree in place. If the release is there, takes the NUL-ended paths to mend in it.
  commit)
    cp "$incoming/$name.listing" "$release.listing"
    sync -f "$incoming" 2>/dev/null || sync
    if [ -d "$release" ]; then
      # shellcheck disable=SC2016
      xargs -0 -r sh -euc '
        from=$1 to=$2
        shift 2
        kind() { if [ -d "$1" ] && [ ! -L "$1" ]; then echo folder; elif [ -e "$1" ] || [ -L "$1" ]; then echo file; fi; }
        for path; do
          case $(kind "$from/$path")-$(kind "$to/$path") in
            folder-file | file-folder) mv "$to/$path" "$to/$path.displaced-$$" ;;
          esac
          if [ "$(kind "$from/$path")" = folder ]; then
            mkdir -p "$to/$path"
            chmod "0$(stat -c %04a "$from/$path")" "$to/$path"
          else
            mv -fT "$from/$path" "$to/$path"
          fi
        done' sh "$incoming/$name" "$release"
    else
      mv "$incoming/$name" "$release"
    fi
    sync -f "$release" 2>/dev/null || sync
    ;;
  # Prints "staged" if the link had to be set, or "displaced" if it named another release.
  stage)
    rm -rf "${incoming:?}/$name" "$incoming/$name.listing" "$incoming/files"
    mkdir -p "slots/$slot"
    cd "slots/$slot"
    case "$(readlink current || :) $(readlink staged || :)" in *"/$name"*) exit ;; esac
    if [ -L staged ]; then echo displaced; else echo staged; fi
    ln -sfn "../../$release" staged.new
    mv -fT staged.new staged
    sync -f . 2>/dev/null || sync
    ;;
esac
