//! What earlier releases stored. `tests/fixtures/README.md` describes it.

use crate::support::{Lab, User};

const V1: &str = "sha256:bd7a15c265075b54dba8ed87f908fbc82164af1032f46539a93aa8bc69bba7c9";
const V2: &str = "sha256:e1d7dcd0a3bf096836a3fdc4d9bb4d519eecfb2f5e86e38126b409a0b07ccc89";
const RELEASE_0_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/0.1");

fn user() -> User {
    let user = User::new();
    user.shell(&format!("cp '{RELEASE_0_1}'/* .")).succeeds();
    user
}

#[test]
fn a_store_of_0_1_is_whole_and_takes_an_update_of_0_1() {
    let user = user();
    user.shell(r#"mkdir "$SEALIFT_HOME"; tar -C "$SEALIFT_HOME" -xf store.tar.gz"#).succeeds();
    user.types("sealift fsck").succeeds();
    user.types("sealift verify tool:v1 --key cosign.pub").succeeds();
    user.types("sealift load -i update.tar --key cosign.pub").succeeds();
    assert_eq!([user.digest_of("tool:v1"), user.digest_of("tool:v2")], [V1, V2]);
}

#[test]
fn a_bundle_of_0_1_loads_and_an_inventory_of_0_1_stands_in_for_it() {
    let (maker, site) = (user(), user());
    for user in [&maker, &site] {
        user.types("sealift load -i bundle.tar --key cosign.pub").succeeds();
    }
    maker.shell("sealift load -i update.tar; sealift rmi --prune tool:v1").succeeds();
    let update = site.path("new.tar").display().to_string();
    maker.sealift(&["save", "tool:v2", "--since", "inventory", "-o", &update]).succeeds();
    User::new().sealift(&["load", "-i", &update]).fails(1, &[V1]);
    site.sealift(&["load", "-i", &update, "--key", "cosign.pub"]).succeeds();
    assert_eq!(site.digest_of("tool:v2"), V2);
}

#[test]
#[ignore = "needs root and the lab"]
#[cfg(target_arch = "x86_64")]
fn a_host_of_0_1_is_recognised_upgraded_and_wiped() {
    let (lab, user) = (Lab::up(1), user());
    let archive = user.shell("base64 host.tar.gz").succeeds().stdout;
    // Each lab has new host keys.
    let unpin = r#"sed -i 's/"SHA256:[^"]*"/null/' /etc/sealift/record.json"#;
    lab.on(1, &format!("base64 -d <<<'{archive}' | tar -C / -xz; {unpin}")).succeeds();
    user.types("sealift load bundle.tar").succeeds();
    let again = lab.as_root(&user, &["apply", "--via", "10.77.0.11", "--json"]).json();
    assert_eq!(again["sentFiles"], 0, "{again}");
    lab.on(1, "test ! -e /root/ran").succeeds();

    user.image_of("unsigned:v1", &[("file", b"")]);
    lab.as_root(&user, &["run", "unsigned:v1"]).fails(1, &["sign"]);
    lab.as_root(&user, &["run", "update.tar"]).succeeds();
    lab.on(1, "test -e /root/ran; seq 5001 | cmp - /var/lib/sealift/my-cluster/rootfs/numbers")
        .succeeds();
    lab.as_root(&user, &["delete", "--all", "--yes"]).succeeds();
    lab.on(1, "test ! -e /etc/sealift -a ! -e /var/lib/sealift").succeeds();
}
