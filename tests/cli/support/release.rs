//! The two ways to install sealift. Each compiles it, which takes minutes.

use std::process::Command;

use super::{Ran, User};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// Unpacks an archive of `scripts/release` into the folder `prefix`.
pub(crate) fn unpack(user: &User, arch: &str) {
    let made = Ran::of(&mut Command::new(format!("{REPOSITORY}/scripts/release"))).succeeds();
    let (folder, version) = (made.stdout.trim(), env!("CARGO_PKG_VERSION"));
    user.shell(&format!(
        "(cd '{folder}' && sha256sum -c SHA256SUMS)
         mkdir prefix; tar -C prefix -xf '{folder}/sealift-{version}-linux-{arch}.tar.gz'"
    ))
    .succeeds();
}

/// Installs the repository's last commit into the folder `prefix`.
pub(crate) fn cargo_install(user: &User) {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["install", "--locked", "--git", &format!("file://{REPOSITORY}"), "sealift"]);
    cargo.args(["--root", "prefix", "--target-dir", concat!(env!("CARGO_TARGET_TMPDIR"), "/..")]);
    Ran::of(cargo.current_dir(user.path(""))).succeeds();
}
