//! The repository's own examples, built from the lab's payload as their READMEs say.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::User;
use super::user::Ran;

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
pub(crate) const BASE_KUBEFILE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/examples/kubernetes/Kubefile");

/// The folder that `scripts/lab/payload` stages for a version of Kubernetes.
pub(crate) fn payload(version: &str) -> String {
    payload_from(version, "trixie")
}

/// The same, with the containerd and etcd of another of Debian's suites.
pub(crate) fn payload_from(version: &str, suite: &str) -> String {
    payload_for(version, suite, "amd64")
}

pub(crate) fn payload_for(version: &str, suite: &str, arch: &str) -> String {
    let mut command = Command::new(Path::new(REPOSITORY).join("scripts/lab/payload"));
    command.arg(version).env("LAB_SUITE", suite).env("LAB_ARCH", arch);
    Ran::of(&mut command).succeeds().stdout.trim().into()
}

/// Builds `kubernetes:v1.34.3`, and `shop:v1` on it.
pub(crate) fn build(user: &User) {
    let payload = payload("1.34.3");
    let base = ["build", "-f", BASE_KUBEFILE, "-t", "kubernetes:v1.34.3", "--offline"];
    user.sealift(&[&base[..], &["--build-arg", "SOURCE=packages", &payload]].concat()).succeeds();

    let shop = ["examples/shop/shop.yaml", "examples/shop/check.sh"];
    for file in ["Kubefile.example", ".containerignore"].into_iter().chain(shop) {
        user.write(file, fs::read(Path::new(REPOSITORY).join(file)).unwrap());
    }
    let (from, to) = (format!("oci:{payload}/oci:busybox"), "oci:examples/shop/image:busybox");
    Ran::of(user.program("skopeo").args(["copy", &from, to])).succeeds();
    let web = format!("WEB={to}");
    user.sealift(&[
        "build",
        "-f",
        "Kubefile.example",
        "-t",
        "shop:v1",
        "--offline",
        "--build-arg",
        &web,
        ".",
    ])
    .succeeds();
}

/// A bundle of `shop:v1`, made once for all tests.
pub(crate) fn bundle() -> &'static str {
    static BUNDLE: OnceLock<String> = OnceLock::new();
    BUNDLE.get_or_init(|| {
        let path =
            PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("shop.tar").display().to_string();
        let user = User::new();
        build(&user);
        user.sealift(&["save", "shop:v1", "-o", "shop.tar"]).succeeds();
        fs::rename(user.path("shop.tar"), &path).unwrap();
        path
    })
}
