//! COPY and ADD from the context.

use super::*;

/// Lines, then the tree by old sealer's rules and by Docker's. Each is what sealer 0.8.6, or
/// sealer's main branch and buildah, really make of those lines.
const TABLE: &[(&str, &str, &str)] = &[
    ("COPY d .", "d/.h d/l@ d/one d/sub/two", ".h l@ one sub/two"),
    ("COPY d x", "x/d/.h x/d/l@ x/d/one x/d/sub/two", "x/.h x/l@ x/one x/sub/two"),
    ("COPY ./d/sub/ /x/", "x/sub/two", "x/two"),
    ("COPY d/sub/. x", "x/sub/two", "x/two"),
    ("COPY d d", "d/.h d/l@ d/one d/sub/two", "d/.h d/l@ d/one d/sub/two"),
    ("COPY a/bin bin", "bin/tool", "bin/tool"),
    ("COPY f etc/f", "etc/f", "etc/f"),
    ("COPY f etc/f/", "etc/f", "etc/f/f"),
    ("COPY f x/", "x/f", "x/f"),
    ("COPY f x", "x/f", "x"),
    ("COPY a a\nCOPY f a", "a/bin/tool a/f", "a/bin/tool a/f"),
    ("COPY d/* .", ".h l@ one sub/two", ".h l one two"),
    ("COPY d/* x/", "x/.h x/l@ x/one x/sub/two", "x/.h x/l x/one x/two"),
    ("COPY *.txt x", "x/g.txt", "x"),
    ("COPY empty x", "x/empty/", "x/"),
    ("COPY f g.txt x/", "g.txt/f", "x/f x/g.txt"),
];

fn with_table_context() -> User {
    let user = User::new();
    user.touch("f g.txt d/.h d/one d/sub/two a/bin/tool");
    user.shell("ln -s one d/l; mkdir empty").succeeds();
    user
}

#[test]
fn each_dialect_copies_by_its_own_rules() {
    let user = with_table_context();
    for (lines, old, docker) in TABLE {
        for (dialect, expected) in [("old", old), ("new", docker), ("sealos", docker)] {
            user.builds(&format!("FROM scratch\n{lines}"), &format!("--dialect {dialect}"))
                .succeeds();
            assert_eq!(user.listing(), *expected, "{lines} as {dialect}");
        }
    }
}

#[test]
#[ignore = "needs root and buildah"]
fn buildah_makes_the_same_trees_as_the_sealos_dialect() {
    let user = with_table_context();
    for (lines, ..) in TABLE {
        user.builds(&format!("FROM scratch\n{lines}"), "--dialect sealos").succeeds();
        let theirs = user.shell(
            r#"b() { buildah --root "$HOME/b" --runroot "$HOME/r" --storage-driver vfs "$@"; }
            b bud -q --pull-never -f Kubefile -t theirs . >/dev/null
            cd "$(b mount "$(b from --pull-never theirs)")"
            find . -type l -printf '%P@\n' -o -type f -printf '%P\n' -o -empty -printf '%P/\n' |
              LC_ALL=C sort | xargs"#,
        );
        assert_eq!(user.listing(), theirs.succeeds().stdout.trim(), "{lines}");
    }
}

#[test]
fn the_common_old_file_gives_the_tree_that_its_author_meant() {
    let user = User::new();
    user.image_of("kubernetes:v1.19.8", &[("bin/kubeadm", b"")]);
    user.touch("rootfs/bin/tool rootfs/scripts/init.sh rootfs/scripts/lib/os.sh");
    let file = "FROM kubernetes:v1.19.8\nCOPY rootfs/bin/* bin\nCOPY rootfs/scripts/* scripts";
    user.builds(file, "").warns(&["in the old dialect"]);
    assert_eq!(user.listing(), "bin/kubeadm bin/tool scripts/init.sh scripts/lib/os.sh");
}

#[test]
fn where_nothing_decides_and_the_trees_differ_both_are_shown() {
    let user = User::new();
    user.touch("d/f");
    let asked = ["Kubefile:2:6", "d goes to x/d/", "d goes to x/\n", "--dialect old"];
    user.builds("FROM scratch\nCOPY d x", "").fails(2, &asked);
    user.builds("FROM scratch\nCOPY d d", "").succeeds();
    user.builds("# dialect=old\nFROM scratch\nCOPY d x", "").succeeds();
    assert_eq!(user.listing(), "x/d/f");
}

#[test]
fn a_source_that_matches_nothing_shows_the_names_near_it() {
    let user = User::new();
    user.touch("manifests/web.yaml hidden").write(".dockerignore", "hidden");
    let build = |source| user.builds(&format!("FROM scratch\nCOPY {source} x/"), "");
    build("manifest/web.yaml").fails(2, &["Kubefile:2:6", "did you mean manifests/web.yaml?"]);
    build("manifests/*.json").fails(2, &["manifests/ holds web.yaml"]);
    build("hidden").fails(2, &["left out by .dockerignore"]);
}

#[test]
fn ignore_files_follow_docker() {
    let user = User::new();
    user.touch("a.log d/b.log d/c.tmp secret/key secret/keep/me.txt {x}");
    let rules = "\u{feff}# note\r\n*.log\r\n**/*.tmp\r\n /secret/ \r\n!secret/keep\r\n.*\r\nKubefile\r\n{x,y}";
    user.write(".dockerignore", rules).builds("FROM scratch\nCOPY . .", "").succeeds();
    assert_eq!(user.listing(), "d/b.log secret/keep/me.txt {x}");
    user.write(".containerignore", "*\n!a.log").builds("FROM scratch\nCOPY . .", "").succeeds();
    assert_eq!(user.listing(), "a.log");
}

#[test]
fn nothing_outside_the_context_is_read() {
    let user = User::new();
    user.touch("../outside d/f");
    user.shell(r#"ln -s ../../outside d/up; ln -s "$HOME" home; ln -s loop loop"#).succeeds();
    for line in
        ["COPY ../outside .", "COPY d/up .", "COPY home/outside .", "IMAGE --from=oci:home a:1"]
    {
        user.builds(&format!("FROM scratch\n{line}"), "").fails(2, &["leads outside the context"]);
    }
    user.builds("FROM scratch\nCOPY loop .", "").fails(2, &["loop of links"]);
    user.builds("FROM scratch\nCOPY d d", "").warns(&["d/up is copied as a link"]);
    assert_eq!(user.listing(), "d/f d/up@");
}

#[test]
fn the_list_of_passwords_never_enters_a_layer() {
    let user = User::new();
    user.write("imageListWithAuth.yaml", "[]").write("d/imageListWithAuth.yaml", "[]");
    user.write("private.yaml", "[]")
        .shell("ln -s imageListWithAuth.yaml alias; tar cf t.tar d")
        .succeeds();
    let file = "FROM scratch\nCOPY d d\nCOPY *.yaml alias x/\nADD t.tar y/";
    user.builds(file, "--image-list-with-auth private.yaml").warns(&["holds passwords"]);
    assert_eq!(user.listing(), "d/ y/d/");
}

#[test]
fn the_signing_key_beside_the_kubefile_never_enters_a_layer() {
    let user = User::new();
    user.types("sealift sign --generate-key").succeeds();
    user.builds("FROM scratch\nCOPY . .", "").succeeds();
    assert_eq!(user.listing(), "Kubefile cosign.pub");
}

#[test]
fn add_unpacks_local_archives_and_copy_does_not() {
    let user = User::new();
    user.touch("d/f plain.txt");
    user.shell(
        "chmod 640 d/f; ln d/f d/hard; ln -s f d/soft; tar czf t.tgz d; head -c 90 t.tgz >cut",
    )
    .succeeds();
    let file = "FROM scratch\nADD t.tgz plain.txt a/\nCOPY t.tgz b/\nADD --unpack=false --chmod=600 t.tgz c";
    user.builds(file, "").succeeds();
    assert_eq!(user.listing(), "a/d/f a/d/hard a/d/soft@ a/plain.txt b/t.tgz c");
    let mode = |path| user.built_tree().file(path).unwrap().mode;
    assert_eq!(
        (mode("a/d/f"), mode("c"), user.built_file("a/d/hard")),
        (0o640, 0o600, "d/f".into())
    );
    user.builds("FROM scratch\nADD --unpack plain.txt .", "").fails(2, &["no tar archive"]);
    user.builds("FROM scratch\nADD cut .", "").fails(1, &["cannot unpack"]);
}

#[test]
#[ignore = "needs xz, bzip2 and zstd"]
fn add_unpacks_every_compression() {
    let user = User::new();
    user.touch("f").shell("for end in xz bz2 zst; do tar caf t.tar.$end f; done").succeeds();
    user.builds("FROM scratch\nADD *.xz x\nADD *.bz2 b\nADD *.zst z", "").succeeds();
    assert_eq!(user.listing(), "b/f x/f z/f");
}

#[test]
fn a_destination_follows_links_inside_the_image() {
    let user = User::new();
    user.touch("root/usr/bin/a f").shell("ln -s /usr/bin root/bin").succeeds();
    user.builds("FROM scratch\nCOPY root .\nCOPY f bin", "--dialect new").succeeds();
    assert_eq!(user.listing(), "bin@ usr/bin/a usr/bin/f");
    let file = "FROM scratch\nCOPY f f\nCOPY f f/g";
    user.builds(file, "--dialect new").fails(2, &["Kubefile:3", "f is not a directory"]);
}

#[test]
fn a_sparse_file_is_refused_by_its_name_in_every_form_of_tar() {
    let user = User::new();
    for format in ["gnu", "posix --sparse-version=0.0", "posix --sparse-version=0.1", "posix"] {
        user.shell(&format!("truncate -s 1M disk.img; echo end >>disk.img; tar --sparse --format={format} -cf a.tar disk.img")).succeeds();
        user.builds("FROM scratch\nADD a.tar .", "")
            .fails(1, &[": disk.img is a sparse file", "without --sparse"]);
    }
}

#[test]
fn capabilities_that_an_archive_s_files_lose_are_named() {
    let user = User::new();
    user.touch("ping plain").shell("tar --format=posix --pax-option=SCHILY.xattr.security.capability:=1 -cf a.tar ping; tar -rf a.tar plain").succeeds();
    user.builds("FROM scratch\nADD a.tar .", "")
        .warns(&["capabilities, so they are dropped from ping\n"]);
    user.builds("FROM scratch\nADD a.tar .\nREVIEWED a.tar", "--strict").succeeds();
}
