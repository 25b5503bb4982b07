//! `save --since`, and loading what it writes.

use crate::support::{OWN_LAYER, User, flip_byte, noise, shop};

fn size(user: &User, file: &str) -> u64 {
    user.path(file).metadata().unwrap().len()
}

/// `shop:v1` in `v1.tar`, and `shop:v2`, whose program has a few bytes more.
fn two_versions() -> User {
    let (user, program) = (User::new(), noise("program", OWN_LAYER));
    user.image_of("shop:v1", &[("program", &program), ("web.txt", b"v1")]);
    let changed = [&program[..999_999], b"inserted", &program[999_999..]].concat();
    user.image_of("shop:v2", &[("moved/program", &changed), ("web.txt", b"v2")]);
    user.types("sealift save shop:v1 -o v1.tar").succeeds();
    user
}

#[test]
fn an_update_gives_the_same_signed_image_from_a_fraction_of_the_bytes() {
    let user = two_versions();
    user.shell(
        "sealift sign --generate-key shop:v2; sealift save shop:v2 -o v2.tar
         sealift save shop:v2 --since shop:v1 -o update.tar
         export SEALIFT_HOME=site
         sealift load -i v1.tar; sealift load --key cosign.pub < update.tar
         sealift rmi shop:v1; sealift prune; sealift fsck; sealift verify shop:v2 --key cosign.pub
         sealift save shop:v2 | cmp - v2.tar
         sealift load -i update.tar",
    )
    .succeeds();
    assert!(size(&user, "update.tar") < 300_000);
}

#[test]
fn without_the_old_image_load_says_which_it_needs() {
    let (user, site) = (two_versions(), User::new());
    user.types("sealift save shop:v2 --since shop:v1 -o update.tar").succeeds();
    let (old, load) = (
        user.digest_of("shop:v1"),
        format!("sealift load -i {}", user.path("update.tar").display()),
    );
    site.types(&load).fails(1, &["update from shop:v1", &old, "which the store lacks"]);
    let other = site.shop();
    let before = site.store_state();
    site.types(&load).fails(1, &[&old, "is another image", &other]);
    assert_eq!(site.store_state(), before);
}

#[test]
fn an_inventory_stands_in_for_an_old_image_that_the_sender_lacks() {
    let user = two_versions();
    user.image_of("unrelated", &[("other", b"other")]);
    user.shell(
        "sealift save shop:v1 unrelated | SEALIFT_HOME=site sealift load
         SEALIFT_HOME=site sealift images --inventory site.inv
         sealift rmi shop:v1 unrelated --prune; sealift save shop:v2 --since site.inv -o update.tar
         sealift save shop:v2 -o v2.tar
         export SEALIFT_HOME=site
         sealift rmi unrelated; sealift load -i update.tar; sealift save shop:v2 | cmp - v2.tar",
    )
    .succeeds();
    assert!(size(&user, "site.inv") < 5000 && size(&user, "update.tar") < 300_000);
    user.types("sealift save shop:v2 --since v1.tar -o x.tar")
        .fails(2, &["not an inventory", "load it"]);
    user.types("sealift save shop:v2 --since shop:v0 -o x.tar").fails(2, &["no image shop:v0"]);
}

#[test]
fn one_changed_manifest_among_thousands_takes_under_100_kb() {
    let user = User::new();
    for number in 0..3000 {
        user.write(format!("files/{number}.yaml"), format!("replicas: {number}\n"));
    }
    user.write("Kubefile", "FROM scratch\nCOPY files files\nCMDS [\"true\"]\n");
    let build = "sealift build --platform linux/amd64,linux/arm64";
    user.shell(&format!(
        "{build} -t v1 .; seq 1000 >> files/1.yaml; {build} -t v2 .
         sealift save v2 --since v1 -o update.tar; sealift save v2 -o v2.tar
         sealift save v1 | SEALIFT_HOME=site sealift load
         export SEALIFT_HOME=site; sealift load -i update.tar; sealift save v2 | cmp - v2.tar"
    ))
    .succeeds();
    assert!(size(&user, "update.tar") < 100_000 && size(&user, "v2.tar") > 100_000);
}

#[test]
#[ignore = "needs the lab's payloads"]
fn slow_kubernetes_and_its_update_stay_within_their_sizes() {
    let user = User::new();
    for version in ["1.34.0", "1.34.3"] {
        let (file, payload) = (shop::BASE_KUBEFILE, shop::payload(version));
        let flags = format!("--offline --build-arg SOURCE=packages --build-arg VERSION={version}");
        user.types(&format!("sealift build -f {file} -t k8s:{version} {flags} {payload}"))
            .succeeds();
    }
    user.shell(
        "sealift save k8s:1.34.3 -o full.tar; sealift save k8s:1.34.3 --since k8s:1.34.0 -o update.tar
         sealift save k8s:1.34.0 | SEALIFT_HOME=site sealift load
         export SEALIFT_HOME=site; sealift load -i update.tar; sealift save k8s:1.34.3 | cmp - full.tar",
    )
    .succeeds();
    assert!(size(&user, "full.tar") <= 250_000_000 && size(&user, "update.tar") <= 95_000_000);
}

#[test]
fn a_damaged_store_makes_no_update() {
    let user = two_versions();
    for layer in user.blobs().iter().rev().take(2) {
        flip_byte(layer, 1_000_000);
        user.types("sealift save shop:v2 --since shop:v1 -o update.tar")
            .fails(1, &["sealift fsck"]);
        flip_byte(layer, 1_000_000);
    }
    assert!(!user.path("update.tar").exists());
}
