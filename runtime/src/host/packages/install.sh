#!/bin/sh
# Installs the packages in NAMES from bundled repositories alone. The host's own sources are
# neither read nor changed. $1 is deb or rpm, $2 an empty directory to work in, the rest the repositories.
# They are not signed: their files were checked against the image's digest.
format=$1
work=$2
shift 2
mkdir -p "$work/lists/partial" "$work/archives/partial"
umask 022
: >"$work/sources.list"
: >"$work/sealift.repo"

number=0
for folder; do
  number=$((number + 1))
  echo "deb [trusted=yes] file:$folder ./" >>"$work/sources.list"
  printf '[sealift-%s]\nname=sealift\nbaseurl=file://%s\ngpgcheck=0\nrepo_gpgcheck=0\nmodule_hotfixes=1\n' \
    "$number" "$folder" >>"$work/sealift.repo"
done

# shellcheck disable=SC2086 # NAMES is a list of checked names
if [ "$format" = deb ]; then
  cat >"$work/apt.conf" <<END
Dir::Etc::SourceList "$work/sources.list";
Dir::Etc::SourceParts "-";
Dir::State::Lists "$work/lists";
Dir::Cache "$work";
APT::Sandbox::User "root";
DPkg::Lock::Timeout "300";
DPkg::Options { "--force-confdef"; "--force-confold"; };
#clear APT::Default-Release;
#clear APT::Update;
END
  export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
  # apt refuses to go on after a dpkg that was interrupted.
  if [ -n "$(ls -A /var/lib/dpkg/updates)" ]; then dpkg --force-confold --configure -a; fi
  apt-get -c "$work/apt.conf" -qq update
  apt-get -c "$work/apt.conf" -q -y --no-install-recommends --no-remove install $NAMES
else
  manager=$(command -v dnf || command -v yum)
  # The subscription manager would rewrite the host's list of repositories.
  "$manager" -y --releasever="$RELEASE" --disableplugin=subscription-manager \
    --setopt=reposdir="$work" --setopt=cachedir="$work/cache" --setopt=install_weak_deps=0 \
    --setopt=best=1 --setopt=strict=1 --setopt=skip_missing_names_on_install=0 \
    --disablerepo='*' --enablerepo='sealift-*' install $NAMES
fi
