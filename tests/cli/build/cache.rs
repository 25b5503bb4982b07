//! The same inputs give the same image, a small change costs little, and `diff` shows it.

use serde_json::json;

use super::*;
use crate::support::noise;

const FILE: &str = "FROM scratch\nCOPY . .\nENV B=2 A=1";

fn with_context() -> User {
    let user = User::new();
    user.touch("manifests/web.txt scripts/run.sh scripts/é")
        .write("bin/big", noise("big", 5 << 20));
    user.shell("chmod +x scripts/run.sh; ln -s run.sh scripts/link").succeeds();
    user
}

fn layers(ran: Ran) -> (u64, u64) {
    let built = ran.json();
    (built["layersWritten"].as_u64().unwrap(), built["layersReused"].as_u64().unwrap())
}

#[test]
fn other_times_and_another_umask_give_the_same_digest() {
    let (first, second) = (with_context(), with_context());
    second.write("Kubefile", FILE);
    let script = "chmod -R go-rwx .; find . -exec touch -hd 2001-02-03 {} +; umask 077
                  TZ=Asia/Tokyo sealift build -t other:v2 \"$PWD\"";
    assert_eq!(first.builds(FILE, "").succeeds().stdout, second.shell(script).succeeds().stdout);
    assert_eq!(second.builds(FILE, "--compression gzip").code, Some(0));
    assert_eq!(first.built_tree().digest(), second.built_tree().digest());
    assert!(second.built().layers[0].blob.media_type.ends_with("gzip"));
}

#[test]
#[ignore = "needs root"]
fn other_owners_give_the_same_digest() {
    let (first, second) = (with_context(), with_context());
    second.shell("chown -hR 1234:5678 .").succeeds();
    assert_eq!(first.builds(FILE, "").succeeds().stdout, second.builds(FILE, "").succeeds().stdout);
}

#[test]
fn a_store_and_a_lock_file_inside_the_context_stay_out_of_the_image() {
    let user = User::new();
    user.touch("context/f").write("context/Kubefile", "FROM base:1\nCOPY . .");
    let build = "cd context; export SEALIFT_HOME=$PWD/.home; echo FROM scratch >../Base
                 sealift build -f ../Base -t base:1 >/dev/null; sealift build --offline -t a:1";
    let first = user.shell(build).succeeds().stdout;
    assert!(user.path("context/Kubefile.lock").exists());
    assert_eq!(user.shell(build).succeeds().stdout, first);
}

#[test]
fn a_changed_manifest_rebuilds_one_small_layer() {
    let user = with_context();
    assert_eq!(layers(user.builds(FILE, "--json")), (4, 0));
    let before = user.built();
    user.shell("find . -exec touch -h {} +").succeeds();
    assert_eq!(layers(user.builds(FILE, "--json")), (0, 4), "the cache goes by content");

    // The same size and the same time: only the content tells.
    user.shell("cd manifests; cp -p web.txt ../../was; printf M | dd of=web.txt conv=notrunc; touch -r ../../was web.txt").succeeds();
    assert_eq!(layers(user.builds(FILE, "--json")), (1, 3));
    assert_eq!(user.built_file("manifests/web.txt"), "Manifests/web.txt");
    let after = user.built();
    let new: Vec<_> = after.layers.iter().filter(|layer| !before.layers.contains(layer)).collect();
    assert!(matches!(new[..], [only] if only.blob.size < 1000), "{new:?}");
    assert_eq!(layers(user.builds(FILE, "--json --no-cache")), (4, 0));
    assert_eq!(user.built().digest(), after.digest());
}

#[test]
fn a_layer_that_left_the_store_is_written_again() {
    let user = with_context();
    let digest = user.builds(FILE, "").succeeds().stdout;
    std::fs::remove_file(user.blobs().last().unwrap()).unwrap();
    assert_eq!(layers(user.builds(FILE, "--json")), (1, 3));
    assert_eq!(user.digest_of(NAME), digest.trim());
    user.types("sealift fsck").succeeds();
}

#[test]
fn a_long_chain_of_bases_stays_within_120_layers() {
    let user = User::new();
    let mut base = "scratch";
    for round in 0..4 {
        for folder in 0..100 {
            user.touch(&format!("{round}/{round}-{folder}/f"));
        }
        user.builds(&format!("FROM {base}\nCOPY {round} ."), "--dialect new --no-lock").succeeds();
        assert!(user.built().layers.len() <= 120);
        assert_eq!(user.built_tree().files().count(), 100 * (round + 1));
        base = NAME;
    }
}

#[test]
fn diff_shows_files_settings_and_what_an_upgrade_sends() {
    let user = with_context();
    user.builds(FILE, "-t old:v1").succeeds();
    let mut big = noise("big", 5 << 20);
    big.splice(1000..1000, noise("more", 100_000));
    user.write("bin/big", big)
        .touch("scripts/new")
        .shell("rm scripts/é; chmod -x scripts/run.sh")
        .succeeds();
    user.builds(&FILE.replace("B=2", "B=hunter2"), "").succeeds();

    let diff = &user.types("sealift diff old:v1 built:v1 --json").json()["platforms"][0];
    let changes = |list: &str| -> Value {
        diff[list].as_array().unwrap().iter().map(|it| json!([it["change"], it["name"]])).collect()
    };
    let files = json!([
        ["changed", "Kubefile"],
        ["changed", "bin/big"],
        ["added", "scripts/new"],
        ["changed", "scripts/run.sh"],
        ["removed", "scripts/é"],
    ]);
    assert_eq!((changes("files"), changes("settings")), (files, json!([["changed", "env B"]])));
    assert!((100_000..400_000).contains(&diff["upgradeBytes"].as_u64().unwrap()), "{diff}");
    let text = user.types("sealift diff old:v1 built:v1").succeeds().stdout;
    assert!(
        text.contains("~ scripts/run.sh (14 B, 755 -> 14 B, 644)") && !text.contains("hunter2"),
        "{text}"
    );
    assert!(user.types("sealift diff old:v1 old:v1").succeeds().stdout.contains("No differences"));
}
