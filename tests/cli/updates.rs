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

/// The version in a bundle's `sealift.json`.
fn version(user: &User, file: &str) -> u64 {
    let contents = user.shell(&format!("tar xOf {file} sealift.json")).succeeds().stdout;
    serde_json::from_str::<serde_json::Value>(&contents).unwrap()["version"].as_u64().unwrap()
}

#[test]
#[ignore = "needs zstd"]
fn an_update_has_the_newer_patches_only_if_asked_or_if_the_site_reads_them() {
    let user = two_versions();
    user.shell(
        r#"sealift save shop:v2 -o v2.tar; SEALIFT_HOME=site sealift load -i v1.tar
         SEALIFT_HOME=site sealift images --inventory new.inv
         zstd -dc new.inv | sed 's/,"newestBundle":2//' | zstd >old.inv"#,
    )
    .succeeds();
    for (flags, expected) in [
        ("--since shop:v1", 1),
        ("--since old.inv", 1),
        ("--since old.inv --since new.inv", 1),
        ("--since new.inv", 2),
        ("--since shop:v1 --effort fast", 2),
        ("--since old.inv --effort max", 2),
    ] {
        user.shell(&format!(
            "sealift save shop:v2 {flags} -o update.tar; export SEALIFT_HOME=site
             sealift load -i update.tar; sealift save shop:v2 | cmp - v2.tar; sealift rmi shop:v2"
        ))
        .succeeds();
        assert_eq!(version(&user, "update.tar"), expected, "{flags}");
    }
}

#[test]
fn a_first_bundle_with_an_effort_holds_what_siblings_share_once() {
    let (user, library) = (User::new(), noise("library", OWN_LAYER));
    user.image_of("shop:v1", &[("one", &library), ("two", &[b"two", &library[..]].concat())]);
    user.shell(
        "sealift sign --generate-key shop:v1
         sealift save shop:v1 -o plain.tar; sealift save shop:v1 --effort normal -o small.tar
         export SEALIFT_HOME=site
         sealift load --key cosign.pub -i small.tar; sealift save shop:v1 | cmp - plain.tar",
    )
    .succeeds();
    assert_eq!([version(&user, "plain.tar"), version(&user, "small.tar")], [1, 2]);
    assert!(size(&user, "small.tar") < size(&user, "plain.tar") * 6 / 10);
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
    assert!(size(&user, "full.tar") <= 250_000_000 && size(&user, "update.tar") <= 40_000_000);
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
