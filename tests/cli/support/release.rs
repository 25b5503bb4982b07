//! The two ways to install sealift, and its earlier releases. Each compiles it, which takes minutes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::{Ran, User};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// Without what cargo tells a test of its package, which would make build scripts run again.
fn compiling(program: &str) -> Command {
    let mut command = Command::new(program);
    let told =
        |name: &String| ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|it| name.starts_with(it));
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(told) {
        command.env_remove(name);
    }
    command
}

/// Unpacks an archive of `scripts/release` into the folder `prefix`.
pub(crate) fn unpack(user: &User, arch: &str) {
    static MADE: OnceLock<Ran> = OnceLock::new();
    let made = MADE.get_or_init(|| {
        Ran::of(&mut compiling(&format!("{REPOSITORY}/scripts/release"))).succeeds()
    });
    let (folder, version) = (made.stdout.trim(), env!("CARGO_PKG_VERSION"));
    user.shell(&format!(
        "(cd '{folder}' && sha256sum -c SHA256SUMS)
         mkdir prefix; tar -C prefix -xf '{folder}/sealift-{version}-linux-{arch}.tar.gz'"
    ))
    .succeeds();
}

/// Installs the repository's last commit into the folder `prefix`.
pub(crate) fn cargo_install(user: &User) {
    let mut cargo = compiling(env!("CARGO"));
    cargo.args(["install", "--locked", "--git", &format!("file://{REPOSITORY}"), "sealift"]);
    // In a folder that has been built in, cargo would take what is there for this commit's.
    cargo.args(["--root", "prefix", "--target-dir", "target"]);
    Ran::of(cargo.current_dir(user.path(""))).succeeds();
}

/// The binary of a commit in this repository's history. It is built once, and kept between runs.
pub(crate) fn built_from(commit: &str) -> PathBuf {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let binary = cache.join(format!("sealift-{commit}"));
    if !binary.exists() {
        let source = tempfile::tempdir_in(cache).unwrap();
        let (source, archive) = (source.path(), source.path().join("source.tar"));
        let mut git = Command::new("git");
        Ran::of(git.args(["-C", REPOSITORY, "archive", commit, "-o"]).arg(&archive)).succeeds();
        Ran::of(Command::new("tar").arg("-xf").arg(&archive).current_dir(source)).succeeds();
        let mut cargo = compiling(env!("CARGO"));
        cargo.args(["build", "--locked", "--target-dir", "target"]);
        Ran::of(cargo.current_dir(source)).succeeds();
        fs::rename(source.join("target/debug/sealift"), &binary).unwrap();
    }
    binary
}
