//! RUN.

use super::*;
use crate::support::{Message, Server};

const SHELL: &str = "FROM scratch AS tools\nCOPY bin bin\n";

pub(super) fn with_busybox() -> User {
    let user = User::new();
    let links = "mkdir bin; cp /bin/busybox bin; for name in $(bin/busybox --list); do [ -e bin/$name ] || ln -s busybox bin/$name; done";
    user.shell(links).succeeds();
    user
}

#[test]
#[ignore = "needs user namespaces and busybox-static"]
fn run_works_inside_the_image_and_what_it_changes_can_be_copied() {
    let user = with_busybox();
    let file = format!(
        "{SHELL}ARG A=arg\nENV E=env\nWORKDIR /out\nRUN echo $A $E $PWD $(id -u) >made; ls / >top; ln -s made link\n\
         RUN [\"chmod\", \"700\", \"made\"]\nFROM scratch\nCOPY --from=tools /out ."
    );
    user.builds(&file, "").succeeds();
    assert_eq!(
        (user.listing(), user.built_file("made")),
        ("link@ made top".into(), "arg env /out 0\n".into())
    );
    assert_eq!(user.built_file("top"), "bin\ndev\nout\nproc\ntmp\n");
    assert_eq!(user.built_tree().file("made").unwrap().mode, 0o700);
}

#[test]
#[ignore = "needs user namespaces and busybox-static"]
fn run_leaves_no_mount_point_behind_and_its_removals_reach_the_base() {
    let user = with_busybox();
    user.touch("d/gone d/kept e/f")
        .builds(&format!("{SHELL}COPY d d\nCOPY e e"), "-t base:v1")
        .succeeds();
    user.builds_online("FROM base:v1\nRUN rm -r d/gone e; touch e /tmp/scratch", "--dialect new")
        .succeeds();
    let listing = user.listing();
    assert_eq!(
        listing.split(' ').filter(|path| !path.starts_with("bin/")).collect::<Vec<_>>(),
        ["d/kept", "e"]
    );
}

#[test]
#[ignore = "needs user namespaces"]
fn the_old_dialect_runs_this_machine_s_programs_and_can_write_only_to_the_image() {
    let user = User::new();
    user.touch("d/f ../private").write("../bin/greet", "#!/bin/sh\necho hello");
    let (home, programs) =
        (user.path("..").canonicalize().unwrap(), user.path("../bin").canonicalize().unwrap());
    let (home, programs) = (home.display(), programs.display());
    user.write("Kubefile", format!(
        "FROM scratch\nCOPY a.tgz .\nRUN tar xzf a.tgz && rm a.tgz && greet >said\n\
         RUN ! touch {programs}/new && ! test -e {home}/private && ! test -w /usr && ! test -w / \
         && ! test -w /proc/sys/kernel/hostname && test $$ = 1 && grep -q 'CapEff:.*001b$' /proc/self/status"
    ));
    let build = "chmod +x ../bin/greet; tar czf a.tgz --owner 1234 d; PATH=$HOME/bin:$PATH sealift build --dialect old -t built:v1";
    user.shell(build).succeeds();
    assert_eq!((user.listing(), user.built_file("said")), ("d/f said".into(), "hello\n".into()));
    assert!(!user.path("../bin/new").exists());
}

#[test]
#[ignore = "needs root"]
fn run_needs_no_root() {
    // The build's own folder may be closed to other users.
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    std::fs::write(
        folder.path().join("Kubefile"),
        "FROM scratch\nRUN mkdir d; id -u >d/f; chmod 500 d",
    )
    .unwrap();
    let script = format!(
        "cd {}; cp \"$0\" sealift; chown -R nobody .; export SEALIFT_HOME=$PWD/home
         setpriv --reuid nobody --regid nogroup --clear-groups ./sealift build --dialect old -t a:1 >&2
         ./sealift inspect a:1 --files; ls -A home/store/tmp",
        folder.path().display()
    );
    let shown = User::new().shell(&script).succeeds().stdout;
    assert!(shown.trim_end().ends_with("2 d/f") && shown.contains("0500"), "{shown}");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_failing_run_shows_its_line_status_and_output() {
    let user = User::new();
    user.builds("FROM scratch\nRUN echo on stdout; echo on stderr >&2; exit 3", "--dialect old")
        .fails(1, &["Kubefile:2:1", "RUN exited with status 3", "| on stdout\n", "| on stderr\n"]);
    user.builds("FROM scratch\nRUN true", "--dialect new")
        .fails(2, &["needs a shell in the image"]);
}

#[test]
#[ignore = "needs user namespaces"]
fn the_result_of_run_is_cached_and_pinned() {
    let user = User::new();
    let file = "FROM scratch\nCOPY input .\nRUN head -c 16 /dev/urandom >random";
    let build = |flags: &str| user.builds(file, &format!("--dialect old {flags}"));
    user.touch("input");
    let first = build("").succeeds().stdout;
    assert_eq!(build("--locked").succeeds().stdout, first);
    user.write("input", "changed");
    build("--locked").fails(1, &["Kubefile:3", "this RUN gave another result"]);
    assert_ne!(build("").warns(&["another result"]).stdout, first);
    build("--locked --no-cache").fails(1, &["another result"]);
}

#[test]
#[ignore = "needs user namespaces and curl"]
fn run_has_the_network_unless_the_build_is_offline() {
    let (user, server) = (User::new(), Server::start(|_| Message::answer(200, "fetched")));
    let file = format!("FROM scratch\nRUN curl -fsS -o f http://{}/", server.address);
    user.builds(&file, "--dialect old").fails(1, &["RUN exited with status 7"]);
    user.builds_online(&file, "--dialect old").succeeds();
    user.builds(&file, "--dialect old").succeeds();
    assert_eq!((user.built_file("f"), server.seen("GET", "/").len()), ("fetched".into(), 1));
}
