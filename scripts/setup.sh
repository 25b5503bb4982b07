# shellcheck shell=bash
# The set-up that scripts/test, demo, bench and release share, for Debian 12. Source it, add to the
# lists, and call set_up. It leaves the shell at the top of the repository.

REPOSITORY=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TOOLS=${SEALIFT_TOOLS:-/var/cache/sealift-tools}
MINIMUM_RUST=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$REPOSITORY/Cargo.toml")

# What it takes to compile sealift and to run the lab.
DEBIAN_PACKAGES=(ca-certificates gcc libc6-dev iproute2 kmod mmdebstrap openssh-client procps skopeo umoci)
# PACKAGE or PACKAGE:PROGRAM, from conda-forge.
CONDA_PACKAGES=()
# PACKAGE:UNIT. The tests start servers of their own, so one that arrives with a package is switched off.
DEBIAN_SERVERS=(docker-registry:docker-registry openssh-server:ssh)

die() {
  echo "error: $*" >&2
  exit 1
}

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

rust_will_do() {
  local version
  version=$(rustc --version 2>/dev/null | cut -d' ' -f2) &&
    printf '%s\n' "$MINIMUM_RUST" "$version" | sort -CV &&
    cargo clippy --version &>/dev/null && cargo fmt --version &>/dev/null
}

install_from_debian() {
  local server
  apt-get -qq update
  DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends "$@" </dev/null >/dev/null
  for server in "${DEBIAN_SERVERS[@]}"; do
    if [[ " $* " = *" ${server%:*} "* && -d /run/systemd/system ]]; then systemctl disable -q --now "${server#*:}"; fi
  done
}

# install_from_conda FOLDER SPEC...
install_from_conda() {
  rm -rf "${TOOLS:?}/$1"
  micromamba create -y -q -p "$TOOLS/$1" -c conda-forge "${@:2}" </dev/null >/dev/null
}

# All of set_up that a script with no lab needs.
install_tools() {
  local package debian=() conda=() rust=
  cd "$REPOSITORY" || exit
  PATH=$TOOLS/bin:$TOOLS/rust/bin:$PATH:$HOME/.cargo/bin:$HOME/.local/bin:/usr/sbin:/sbin
  command -v dpkg-query >/dev/null || die "this script sets up only Debian"

  for package in "${DEBIAN_PACKAGES[@]}"; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || debian+=("$package")
  done
  for package in "${CONDA_PACKAGES[@]}"; do
    [ -x "$TOOLS/bin/${package#*:}" ] || conda+=("$package")
  done
  rust_will_do || rust="rust>=$MINIMUM_RUST"

  package=$(xargs <<<"${conda[*]%:*} $rust")
  cat >&2 <<END
$0 needs root. It will install what is missing:
  from Debian: ${debian[*]:-nothing}
  from conda-forge, into $TOOLS: ${package:-nothing}

END
  [ "$(id -u)" = 0 ] || die "run it again as root"
  command -v micromamba >/dev/null || die "micromamba is missing. Install it as root, with its makers' script:
  apt-get update && apt-get install -y ca-certificates curl && bash <(curl -fsSL https://micro.mamba.pm/install.sh)"

  mkdir -p "$TOOLS/bin"
  [ ${#debian[@]} = 0 ] || install_from_debian "${debian[@]}"
  [ -z "$rust" ] || install_from_conda rust "$rust"
  for package in "${conda[@]}"; do
    install_from_conda "${package%:*}" "${package%:*}"
    ln -sf "../${package%:*}/bin/${package#*:}" "$TOOLS/bin/"
  done
  hash -r

  # Root's files in a user's target/ would break that user's next build.
  [ -O "$REPOSITORY" ] || export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$TOOLS/target}
}

set_up() {
  cat >&2 <<END
$0 boots throw-away hosts in namespaces of this machine (scripts/lab/README.md).
It loads the kernel modules overlay and br_netfilter, and keeps a Debian root for the hosts and
Kubernetes packages from Debian and conda-forge in /var/tmp/lab-*, about 3 GB.
END
  install_tools
  # Hosts cannot load modules. The kernel loads the others that they use by itself.
  grep -qw overlay /proc/filesystems || modprobe overlay
  [ -d /proc/sys/net/bridge ] || modprobe br_netfilter
}

# Compiles the release build, and puts it on PATH.
build_sealift() {
  cargo build --workspace --release --locked
  PATH=$(realpath "${CARGO_TARGET_DIR:-target}/release"):$PATH
}

# build_shop FOLDER: builds kubernetes:v1.34.3 and shop:v1 from packages, with FOLDER to work in.
build_shop() {
  local payload
  payload=$(scripts/lab/payload 1.34.3)
  sealift build -f examples/kubernetes/Kubefile -t kubernetes:v1.34.3 --offline --build-arg SOURCE=packages "$payload"
  mkdir -p "$1"
  cp -r --parents Kubefile.example .containerignore examples/shop "$1"
  skopeo copy -q "oci:$payload/oci:busybox" "oci:$1/examples/shop/image:busybox"
  sealift build -f "$1/Kubefile.example" -t shop:v1 --offline --build-arg WEB=oci:examples/shop/image:busybox "$1"
}
