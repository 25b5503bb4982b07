//! Sources on the network.

use std::sync::{Arc, Mutex};

use sealift_image::Digest;

use super::*;
use crate::support::{Message, Server};

/// Serves the user's folder `../served`.
fn serve(user: &User) -> (Server, String) {
    let top = user.path("../served");
    let server = Server::start(move |request| {
        let path = request.target().split('?').next().unwrap();
        match std::fs::read(top.join(&path[1..])) {
            Ok(bytes) => Message::answer(200, bytes),
            Err(_) => Message::answer(404, ""),
        }
    });
    let url = format!("http://{}", server.address);
    (server, url)
}

#[test]
fn a_download_is_held_against_its_checksum() {
    let user = User::new();
    let (_server, url) = serve(&user);
    let (right, wrong) = (Digest::of(b"tool"), Digest::of(b"other"));
    user.write("../served/tool", "tool")
        .write("../served/SUMS", format!("{}  x\n{}  tool\n", wrong.hex(), right.hex()));
    let build = |checksum: &str| {
        user.builds_online(
            &format!("FROM scratch\nADD --chmod=755 --checksum={checksum} {url}/tool bin/"),
            "",
        )
    };
    build(&wrong.to_string())
        .fails(1, &["Kubefile:2", &format!("is {right}, and should be {wrong}")]);
    assert!(user.image_names().is_empty());
    build(&format!("{url}/missing")).fails(1, &["/missing", "404"]);
    assert_eq!(
        build(&right.to_string()).succeeds().stdout,
        build(&format!("{url}/SUMS")).succeeds().stdout
    );
    assert_eq!(user.built_tree().file("bin/tool").unwrap().mode, 0o755);
}

#[test]
fn a_downloaded_archive_is_unpacked_only_when_asked() {
    let user = User::new();
    let (_server, url) = serve(&user);
    user.touch("d/f ../served/run.sh").shell("tar czf ../served/a.tgz d").succeeds();
    user.builds_online(
        &format!(
            "FROM scratch\nADD {url}/a.tgz x/\nADD --unpack {url}/a.tgz y\nAPP a {url}/run.sh"
        ),
        "",
    )
    .succeeds();
    assert_eq!(user.listing(), "application/apps/a/run.sh x/a.tgz y/d/f");
    user.builds_online(&format!("FROM scratch\nCOPY {url}/a.tgz x"), "").warns(&["old dialect"]);
    assert_eq!(user.listing(), "x/a.tgz");
}

#[test]
fn a_url_is_pinned_and_other_content_is_refused_until_the_lock_is_updated() {
    let content = Arc::new(Mutex::new("one"));
    let served = content.clone();
    let server = Server::start(move |_| Message::answer(200, *served.lock().unwrap()));
    let file = format!("FROM scratch\nADD http://me:hunter2@{}/f?token=hunter2 f", server.address);
    let user = User::new();
    user.builds(&file, "").fails(1, &["not in the cache", "--offline"]).says_nothing_of("hunter2");
    let first = user.builds_online(&file, "").succeeds().says_nothing_of("hunter2").stdout;
    let lock = std::fs::read_to_string(user.path("Kubefile.lock")).unwrap();
    assert!(lock.contains(&Digest::of(b"one").to_string()) && !lock.contains("hunter2"), "{lock}");

    *content.lock().unwrap() = "two";
    assert_eq!(user.builds_online(&file, "").succeeds().stdout, first);
    assert_eq!(user.builds(&file, "--locked").succeeds().stdout, first);
    assert_eq!(server.seen("GET", "/f").len(), 1);
    user.builds_online(&file, "--no-cache --locked")
        .fails(1, &["Kubefile.lock pins", "--update-lock"]);
    user.builds_online(&file, "--update-lock").succeeds();
    assert_eq!(user.built_file("f"), "two");
}

#[test]
#[ignore = "needs git"]
fn a_repository_is_pinned_to_its_commit() {
    let user = User::new();
    let (_server, url) = serve(&user);
    let commit = |text: &str| {
        user.write("../source/d/f", text).shell(
            "cd ../source; git init -q; git add .; git -c user.name=t -c user.email=t@test commit -qm change
             rm -rf ../served/r.git; git clone -q --bare . ../served/r.git
             git -C ../served/r.git update-server-info",
        ).succeeds()
    };
    commit("one");
    let file = format!("FROM scratch\nCOPY {url}/r.git repo");
    user.builds_online(&file, "").succeeds();
    assert_eq!(user.listing(), "repo/d/f");
    commit("two");
    user.builds_online(&file, "--no-cache --locked").succeeds();
    assert_eq!(user.built_file("repo/d/f"), "one");
    user.builds_online(&file, "--update-lock").succeeds();
    user.builds(&file, "").succeeds();
    assert_eq!(user.built_file("repo/d/f"), "two");
}
