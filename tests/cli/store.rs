//! `images`, `inspect`, `tag`, `rmi`, `prune` and `fsck`, and the store under stress.

use std::fs;
use std::io::Write;
use std::process::{Child, Stdio};

use sealift_image::{Source, Store};

use crate::support::{User, flip_byte, noise};

#[test]
fn names_come_and_go_and_the_last_one_takes_the_blobs() {
    let user = User::new();
    let digest = user.shop();
    let short = &digest[7..19];
    user.types(&format!("sealift tag {short} r.test/shop:stable")).succeeds();
    assert_eq!(user.image_names(), ["shop:v1", "r.test/shop:stable"]);
    assert!(user.types("sealift images").succeeds().stdout.contains(short));
    user.types(&format!("sealift tag shop:v1 a@sha256:{}", "0".repeat(64)))
        .fails(2, &["cannot name"]);
    user.types(&format!("sealift rmi {digest}")).fails(2, &["several names", "--force"]);
    user.types("sealift rmi shop:v1 shop:v2")
        .fails(2, &["no image shop:v2", "did you mean shop:v1"]);
    user.types("sealift rmi shop:v1").succeeds();
    user.types("sealift fsck").succeeds();
    let removed = user.types("sealift rmi r.test/shop:stable --json").json();
    assert!(removed["freedBytes"].as_u64().unwrap() > 300_000);
    assert!(user.blobs().is_empty() && user.image_names().is_empty());
}

#[test]
fn inspect_tells_what_launches_and_why_each_container_image_is_there() {
    let user = User::new();
    user.shop();
    user.types("sealift save shop:v1 -o web.tar").succeeds();
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n  containers:\n  - {name: web, image: 'r.test/web:1'}\n";
    user.write("web.yaml", pod).write("db.sh", "true\n").write(
        "Kubefile",
        "FROM scratch\nIMAGE --from=oci-archive:web.tar r.test/web:1\nAPP web local://web.yaml\n\
         APP db local://db.sh\nLAUNCH db web\n",
    );
    user.types("sealift build -t app:v1 .").succeeds();
    let text = user.types("sealift inspect app:v1").succeeds().stdout;
    for part in [
        "Platform linux/",
        "1. db\n    2. web",
        "manifest application/apps/web/web.yaml",
        "r.test/web:1 (",
        "from ",
    ] {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[test]
fn prune_frees_what_no_name_needs_but_not_what_a_command_uses() {
    let user = User::new();
    user.shop();
    let running = Store::open(user.home().join("store")).unwrap();
    let old = running.resolve(&"shop:v1".parse().unwrap()).unwrap();
    let cache = running.cache_folder("patches").unwrap();
    let scratch = running.scratch_file().unwrap();
    user.image_of("shop:v1", &[("newer", b"image")]);

    user.types("sealift prune").succeeds();
    for blob in running.blobs(&[old]).unwrap() {
        std::io::copy(&mut running.read_blob(&blob).unwrap(), &mut std::io::sink()).unwrap();
    }
    assert!(cache.exists() && scratch.path().exists());

    drop(running);
    let freed = |flags: &str| {
        user.types(&format!("sealift prune {flags}")).json()["freedBytes"].as_u64().unwrap()
    };
    // A process that another test is just starting may share the lock for a moment.
    let foreseen = (0..100).map(|_| freed("--json --dry-run")).find(|&bytes| bytes > 300_000);
    assert_eq!(Some(freed("--json")), foreseen);
    assert!(!cache.exists() && !scratch.path().exists());
    user.types("sealift fsck").succeeds();
}

/// A `load` that has taken in most of `bundle`, and waits for the rest.
fn load_in_part(user: &User, bundle: &[u8]) -> Child {
    let mut load = user.command("sealift load -q");
    let mut load = load.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    load.stdin.as_mut().unwrap().write_all(&bundle[..bundle.len() - 2000]).unwrap();
    load
}

fn large_bundle(user: &User) -> Vec<u8> {
    user.image_of("shop:v1", &[("program", &noise("large", 2_000_000))]);
    user.shell("sealift save shop:v1 -o shop.tar; sealift rmi shop:v1 --prune").succeeds();
    fs::read(user.path("shop.tar")).unwrap()
}

#[test]
fn a_load_under_way_survives_prune() {
    let user = User::new();
    let bundle = large_bundle(&user);
    let mut load = load_in_part(&user, &bundle);
    user.types("sealift prune").succeeds();
    load.stdin.take().unwrap().write_all(&bundle[bundle.len() - 2000..]).unwrap();
    assert!(load.wait().unwrap().success());
    user.shell("sealift save shop:v1 | cmp - shop.tar").succeeds();
}

#[test]
fn a_killed_load_leaves_no_image_and_the_next_command_clears_up() {
    let user = User::new();
    let mut load = load_in_part(&user, &large_bundle(&user));
    load.kill().unwrap();
    load.wait().unwrap();
    let scratch = || fs::read_dir(user.home().join("store/tmp")).unwrap().count();
    assert!(user.image_names().is_empty() && scratch() > 0);
    user.shell("sealift fsck; sealift load -i shop.tar").succeeds();
    assert_eq!(scratch(), 0);
}

#[test]
fn parallel_commands_lose_nothing() {
    let user = User::new();
    large_bundle(&user);
    fs::remove_dir_all(user.home()).unwrap();
    std::thread::scope(|scope| {
        for worker in 0..4 {
            let script = format!(
                "for round in 1 2 3 4 5; do
                   sealift load -i shop.tar -t w{worker}; sealift prune; sealift save w{worker} >/dev/null
                   sealift rmi w{worker}
                 done
                 sealift load -i shop.tar -t w{worker}"
            );
            let user = &user;
            scope.spawn(move || user.shell(&script).succeeds());
        }
    });
    assert_eq!(user.image_names(), ["w0:latest", "w1:latest", "w2:latest", "w3:latest"]);
    user.types("sealift fsck").succeeds();
}

#[test]
fn fsck_drops_a_damaged_blob_and_only_the_images_that_need_it() {
    let user = User::new();
    user.shop();
    user.image_of("other:v1", &[("a", b"a")]);
    user.types("sealift save shop:v1 -o shop.tar").succeeds();
    flip_byte(user.blobs().last().unwrap(), 1000);
    let before = user.store_state();
    assert!(user.types("sealift fsck --dry-run").fails(1, &[]).stdout.contains("broken: shop:v1"));
    assert_eq!(user.store_state(), before);
    user.types("sealift fsck").fails(1, &["load each broken image again"]);
    assert_eq!(user.image_names(), ["other:v1"]);
    user.shell("sealift fsck; sealift load -i shop.tar; sealift fsck").succeeds();
    fs::remove_file(user.blobs().last().unwrap()).unwrap();
    assert!(user.types("sealift fsck").fails(1, &[]).stdout.contains("broken: shop:v1"));
}

#[test]
fn fsck_finds_the_images_again_when_their_names_are_lost() {
    let user = User::new();
    let digest = user.shop();
    user.write(user.home().join("store/index.json"), [0; 100]);
    user.types("sealift prune").fails(1, &["sealift fsck"]);
    user.types("sealift fsck").fails(1, &[]);
    assert_eq!(user.digest_of(&format!("recovered:{}", &digest[7..19])), digest);
}

#[test]
fn a_newer_store_is_refused_and_left_alone() {
    let user = User::new();
    user.shop();
    user.write(user.home().join("store/version"), "2\n");
    for command in ["images", "prune", "fsck"] {
        user.sealift(&[command]).fails(1, &["format version 2", "newer sealift"]);
    }
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_loses_nothing_and_can_be_freed() {
    let user = User::new();
    large_bundle(&user);
    user.image_of("small:v1", &[("a", &noise("small", 200_000))]);
    user.write(
        "full.sh",
        r#"mount -t tmpfs -o size=1m tmpfs "$SEALIFT_HOME"
           "$1" load -i small.tar
           if "$1" load -i shop.tar; then exit 9; fi
           "$1" fsck; "$1" images -q
           if cat /dev/zero > "$SEALIFT_HOME/filler"; then exit 9; fi
           "$1" prune; "$1" rmi small:v1; "$1" fsck"#,
    );
    let ran =
        user.shell("sealift save small:v1 -o small.tar; unshare --mount sh -e full.sh \"$0\"");
    let said = ran.fails(0, &["No space left", "sealift prune"]).stdout;
    assert!(
        said.contains("no damage\nsmall:v1\nFreed") && said.contains("Removed small:v1"),
        "{said}"
    );
}
