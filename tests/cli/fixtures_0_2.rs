//! The formats that are new or changed since 0.1. `tests/fixtures/0.2/README.md` describes the files.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Message, Server, User};

const V1: &str = "sha256:3bff0c3534d180d905300551b7033a33e82b4a1463f7a2569b9b36e279cdd485";
const V2: &str = "sha256:201eea9c21e4d2a94d3983d4d4f2024e9d2825f9bba8b620fce0af6145980da3";
const RELEASE_0_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/0.2");

fn user() -> User {
    let user = User::new();
    user.shell(&format!("cp -r '{RELEASE_0_2}'/* .")).succeeds();
    user
}

#[test]
fn a_first_bundle_and_an_update_with_relocated_patches_load_whole() {
    let user = user();
    user.types("sealift load -i update.tar").fails(1, &[V1]);
    user.shell("sealift load -i first.tar; sealift load -i update.tar; sealift fsck").succeeds();
    assert_eq!([user.digest_of("tool:v1"), user.digest_of("tool:v2")], [V1, V2]);
}

#[test]
fn an_image_keeps_its_inputs_preflight_checks_and_collectors() {
    let user = user();
    user.types("sealift load -i first.tar").succeeds();
    let image = &user.types("sealift inspect tool:v1 --json").json()["images"][0];
    for (pointer, value) in [
        ("/inputs/0/name", json!("PASSWORD")),
        ("/inputs/0/description", json!("The password")),
        ("/inputs/0/secret", json!(true)),
        ("/inputs/0/chartValues/0/application", json!("web")),
        ("/inputs/0/chartValues/0/keys", json!(["auth", "password"])),
        ("/inputs/1/default", json!("shop.example")),
        ("/inputs/1/pattern", json!("[a-z.]+")),
        ("/preflightChecks/0/name", json!("data-disk")),
        ("/preflightChecks/0/command", json!("mountpoint /data")),
        ("/preflightChecks/0/roles", json!(["node"])),
        ("/preflightChecks/0/warn", json!(true)),
        ("/collectors/0/name", json!("space")),
        ("/collectors/0/command", json!("df -h")),
        ("/collectors/0/roles", json!(["master"])),
    ] {
        assert_eq!(image.pointer(pointer), Some(&value), "{pointer}");
    }
}

#[test]
fn an_inventory_stands_in_for_its_image_and_admits_bundles_of_version_2() {
    let (maker, site) = (user(), user());
    for user in [&maker, &site] {
        user.types("sealift load -i first.tar").succeeds();
    }
    maker.shell("sealift load -i update.tar; sealift rmi --prune tool:v1").succeeds();
    let update = site.path("new.tar").display().to_string();
    maker.sealift(&["save", "tool:v2", "--since", "inventory", "-o", &update]).succeeds();
    assert_eq!(site.types("tar -xOf new.tar sealift.json").json()["version"], 2);
    site.types("sealift load -i new.tar").succeeds();
    assert_eq!(site.digest_of("tool:v2"), V2);
}

#[test]
fn an_installer_loads_as_a_bundle() {
    let user = user();
    user.shell("sealift load -i installer.run; sealift fsck").succeeds();
    assert_eq!(user.digest_of("tool:v1"), V1);
}

#[test]
#[ignore = "needs helm"]
fn a_lock_file_holds_a_chart_at_its_version() {
    let user = user();
    let charts = user.path("charts");
    let server = Server::start(move |request| {
        Message::answer(200, fs::read(charts.join(&request.target()[1..])).unwrap())
    });
    let address = &server.address;
    user.shell(&format!("sed -i s/127.0.0.1:18879/{address}/ Kubefile Kubefile.lock")).succeeds();
    user.types("sealift build -t web:v1 --build-mode lite --locked .").succeeds();
    let downloads = ["web-1.0.0.tgz", "web-1.1.0.tgz"].map(|file| server.seen("GET", file).len());
    assert_eq!(downloads, [1, 0]);
}

#[test]
fn a_rule_for_an_operator_infers_its_image() {
    let user = user();
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "operator"},
        "spec": {"containers": [{"name": "operator", "image": "shop/db-operator:v1.0.0"}]}});
    let database = json!({"apiVersion": "shop.example/v1", "kind": "Database",
        "metadata": {"name": "db"}, "spec": {"replicas": 0}});
    user.write("db.yaml", format!("{pod}\n---\n{database}\n"));
    user.write("Kubefile", "FROM scratch\nAPP db db.yaml\nLAUNCH db\n");
    let ran = user.types("sealift validate Kubefile --json").fails(0, &["has no replicas"]);
    let inferred = Value::from("registry.example/shop/db:16.2");
    assert!(ran.json()["containerImages"].as_array().unwrap().contains(&inferred));
}
