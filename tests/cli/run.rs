//! `run` on lab hosts, with images that hold no Kubernetes: what the user sees, and is told.

use crate::support::{Lab, Ran, User, noise};

const RUN: [&str; 6] = ["run", "tool:v1", "--masters", "10.77.0.11", "--nodes", "10.77.0.12"];

/// A user who has built `tool:v1`, which runs `script`.
fn user_with(script: &str, data: &[u8]) -> User {
    let user = User::new();
    user.write("Kubefile", "FROM scratch\nCOPY data setup.sh ./\nCMD sh setup.sh\n");
    user.write("setup.sh", script).write("data", data);
    user.sealift(&["build", "-t", "tool:v1", "."]).succeeds();
    user
}

#[track_caller]
fn assert_untouched(lab: &Lab, host: u8) {
    lab.on(host, "test ! -e /var/lib/sealift -a ! -e /etc/sealift").succeeds();
}

#[test]
#[ignore = "needs root and the lab"]
fn a_wrong_password_names_the_host_and_the_right_one_works() {
    let (lab, user) = (Lab::up(2), user_with("touch /root/ran", b""));
    let run = |password| {
        lab.sealift(&user, &[&RUN[..], &["--user", "ops", "--passwd", password]].concat())
    };
    lab.on(2, "echo ops:another | chpasswd").succeeds();
    let ran = run(Lab::OPS_PASSWORD).fails(1, &["10.77.0.12", "password", "ops"]);
    assert!(!ran.stderr.contains(Lab::OPS_PASSWORD), "{}", ran.stderr);
    assert_untouched(&lab, 1);

    lab.on(1, "echo ops:another | chpasswd").succeeds();
    run("another").succeeds();
    lab.on(1, "test -e /root/ran").succeeds();
}

#[test]
#[ignore = "needs root and the lab"]
fn a_changed_host_key_names_the_host_and_changes_nothing() {
    let (lab, user) = (Lab::up(2), user_with("true", b""));
    let known = std::fs::read(lab.known_hosts()).unwrap();
    lab.hosts(&["reinstall", "2"]).succeeds();
    std::fs::write(lab.known_hosts(), known).unwrap();

    lab.as_root(&user, &RUN).fails(1, &["10.77.0.12", "host key", "SHA256:"]);
    assert_untouched(&lab, 1);
    assert_untouched(&lab, 2);
}

#[test]
#[ignore = "needs root and the lab"]
fn an_unreachable_host_is_named_and_nothing_changes() {
    let (lab, user) = (Lab::up(2), user_with("true", b""));
    lab.hosts(&["stop", "2"]).succeeds();
    lab.as_root(&user, &RUN).fails(1, &["cannot reach 10.77.0.12", "port 22"]);
    assert_untouched(&lab, 1);
}

#[test]
#[ignore = "needs root and the lab"]
fn a_failing_script_names_the_host_and_shows_its_output_and_runs_again() {
    let script =
        "test -e /root/licence || { echo the licence is missing >&2; exit 7; }\ntouch /root/ran";
    let (lab, user) = (Lab::up(2), user_with(script, b""));
    lab.as_root(&user, &RUN).fails(1, &["10.77.0.11", "setup.sh", "the licence is missing", " 7"]);

    for host in [1, 2] {
        lab.on(host, "touch /root/licence").succeeds();
    }
    lab.as_root(&user, &RUN).succeeds();
    lab.on(1, "test -e /root/ran").succeeds();
}

#[test]
#[ignore = "needs root, the lab and script"]
fn a_terminal_gets_a_bar_for_each_host_and_the_same_whole_lines_as_a_pipe() {
    // Enough that does not compress to take some seconds on a slow link.
    let user = user_with("true", &noise("bars", 12_000_000));

    let piped = Lab::up(2).as_root(&user, &RUN).succeeds().stderr;
    assert!(!piped.contains(['\x1b', '\r']), "{piped:?}");
    assert!(piped.contains("10.77.0.11") && piped.contains("10.77.0.12"), "{piped}");

    let lab = Lab::up(2);
    std::fs::remove_dir_all(user.home().join("clusters")).unwrap();
    lab.hosts(&["rate", "200mbit"]).succeeds();
    let line = format!(
        r#"stty rows 200 cols 200; "$SEALIFT" {} --pk {} --known-hosts {}"#,
        RUN.join(" "),
        lab.key(),
        lab.known_hosts()
    );
    let mut script = lab.program(&user, "script");
    script.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
    let shown = Ran::of(script.env("SEALIFT", env!("CARGO_BIN_EXE_sealift")).env("TERM", "xterm"));

    let (mut terminal, mut both_bars) = (vt100::Parser::new(200, 200, 0), false);
    for piece in shown.succeeds().stdout.split_inclusive('\r') {
        terminal.process(piece.as_bytes());
        let screen = terminal.screen().contents();
        let has_bar = |host| {
            screen.lines().any(|row| row.contains(host) && row.contains("] ") && row.contains("B/"))
        };
        both_bars |= has_bar("10.77.0.11") && has_bar("10.77.0.12");
    }
    assert!(both_bars, "the two hosts never had a bar at the same time");

    // What stays on the screen is whole lines alone: those of the pipe, but for their figures.
    let shape = |line: &str| line.trim_end().replace(|c: char| c.is_ascii_digit() || c == '.', "");
    let screen = terminal.screen().contents();
    // A task's last line has tenths of a second, unlike those that tell a pipe what it waits for.
    let is_end = |line: &&str| {
        line.trim_end()
            .strip_suffix(" s)")
            .is_some_and(|it| it.rsplit('(').next().unwrap().contains('.'))
    };
    let ends = |text: &str| text.lines().filter(is_end).count();
    assert!(ends(&screen) > 0 && ends(&screen) == ends(&piped), "{screen}\n\n{piped}");
    for row in screen.lines().filter(|row| row.contains("10.77.0.")) {
        let (start, _) = row.rsplit_once(": ").unwrap_or((row, ""));
        let whole = piped.lines().any(|line| shape(line).starts_with(&shape(start)));
        assert!(whole && !row.contains(['[', ']']), "torn: {row:?} in\n{screen}");
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn a_record_that_a_worker_has_made_up_is_not_believed() {
    let (lab, user) = (Lab::up(2), user_with("true", b""));
    lab.as_root(&user, &RUN).succeeds();
    let real = lab.on(1, "cat /etc/sealift/record.json").json();
    let mut forged = real.clone();
    forged["generation"] = 1000.into();
    forged["settings"]["commands"] = serde_json::json!(["touch /root/taken"]);
    lab.on(2, &format!("cat >/etc/sealift/record.json <<'END'\n{forged}\nEND")).succeeds();

    lab.as_root(&user, &["delete", "--nodes", "10.77.0.12", "--yes"]).succeeds();
    let kept = lab.on(1, "test ! -e /root/taken; cat /etc/sealift/record.json").json();
    assert_eq!(kept["settings"], real["settings"]);
}

#[test]
#[ignore = "needs root, the lab and script"]
fn an_application_that_would_go_is_asked_about_on_a_terminal_and_warned_of_in_a_script() {
    let (lab, user) = (Lab::up(2), user_with("true", b""));
    let build = |lines: &str| {
        user.write("Kubefile", format!("FROM scratch\nCOPY data ./\n{lines}\n"));
        user.sealift(&["build", "-t", "tool:v1", "."]).succeeds();
    };
    let (with_it, caution) = ("APP setup local://setup.sh\nLAUNCH setup", "This uninstalls setup");
    let has_it = || lab.as_root(&user, &["status"]).succeeds().stdout.contains("setup");
    let answer = |answer: &str| {
        let run = lab.command_as_root(&user, &RUN);
        let words = [run.get_program()].into_iter().chain(run.get_args());
        let line: Vec<String> = words.map(|word| format!("'{}'", word.display())).collect();
        user.write("answer", answer);
        let mut script = user.program("timeout");
        script.args(["120", "script", "-qec", &line.join(" "), "/dev/null"]);
        let ran = Ran::of(script.stdin(std::fs::File::open(user.path("answer")).unwrap()));
        assert!(ran.stdout.contains(caution) && ran.stdout.contains("Go on?"), "{ran:#?}");
        ran.code
    };
    build(with_it);
    lab.as_root(&user, &RUN).succeeds();
    user.sealift(&["tag", "tool:v1", "tool:old"]).succeeds();
    build("CMD true");
    assert_eq!((answer("n\n"), has_it()), (Some(1), true));
    assert_eq!((answer("y\n"), has_it()), (Some(0), false));

    build(with_it);
    lab.as_root(&user, &RUN).succeeds();
    build("CMD true");
    lab.as_root(&user, &RUN).fails(0, &[caution]);
    assert!(!has_it());
}
