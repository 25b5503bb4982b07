//! The manual's own commands, typed by a newcomer who has installed sealift and has no checkout.

use super::Site;
use crate::support::{Ran, User, release, shop};

/// Runs the `sh` blocks of `page` that start with a comment on where they are typed.
fn follow(page: &str, user: User) -> (Site, String) {
    let mut site = Site::without_image(3);
    site.user = user;
    let blocks = page.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap());
    let mut script: String = blocks.filter(|block| block.starts_with("# ")).collect();
    // The lab has no internet on either side, so what a build would download lies on disk.
    let payload = shop::payload("1.34.3");
    let base = format!("v1.34.3 -f kubernetes/Kubefile --build-arg SOURCE=packages {payload}\n");
    let web = format!(
        "skopeo copy -q oci:{payload}/oci:busybox oci:web:1
         echo 'IMAGE --from=oci:web:1 busybox:1.35.0' >>Kubefile
         sealift build -t shop:v1"
    );
    for (written, here) in [
        ("v1.37.3 kubernetes\n", base.as_str()),
        ("sealift build -t shop:v1", &web),
        ("# Where there is internet", "export SEALIFT_HOME=~/outside"),
        ("# Behind the gap", "export SEALIFT_HOME=~/inside"),
        ("10.0.0.", "10.77.0."),
    ] {
        assert!(script.contains(written), "no {written:?} in\n{script}");
        script = script.replace(written, here);
    }
    let (key, known_hosts) = (site.lab.key(), site.lab.known_hosts());
    let script = format!(
        "PATH=$PWD/prefix/bin:$PATH
         install -Dm 600 {key} ~/.ssh/id_ed25519; cp {known_hosts} ~/.ssh
         {script}"
    );
    let mut bash = site.lab.program(&site.user, "bash");
    bash.envs([("COSIGN_PASSWORD", "one"), ("SEALIFT_BACKUP_PASSPHRASE", "two")]);
    let shown = Ran::of(bash.args(["-exo", "pipefail", "-c", &script])).succeeds().stdout;
    (site, shown)
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_cargo_install_and_the_readme_give_a_cluster() {
    let user = User::new();
    release::cargo_install(&user);
    let (site, _) = follow(include_str!("../../../README.md"), user);
    site.has_nodes(&[1, 2, 3]);
    site.shop_answers_a_pod_on(3);
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_the_release_archive_does_the_whole_walk_through() {
    let user = User::new();
    release::unpack(&user, "amd64");
    let (site, shown) = follow(include_str!("../../../docs/air-gap.md"), user);
    for words in
        ["Cluster my-cluster: shop:v1", "host3", "Cluster my-cluster: shop:v2", "is deleted"]
    {
        assert!(shown.contains(words), "no {words:?} in\n{shown}");
    }
    site.lab.on(1, "test ! -e /etc/sealift").succeeds();
}
