//! The log file, `--debug`, `SEALIFT_LOG`, and what a slow step says.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::support::{Lab, Message, Ran, Registry, Server, User};

/// The oldest is first.
fn logs(user: &User) -> Vec<PathBuf> {
    let entries = fs::read_dir(user.home().join("logs")).into_iter().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn last_log(user: &User) -> String {
    fs::read_to_string(logs(user).pop().unwrap()).unwrap()
}

#[track_caller]
fn assert_holds(text: &str, present: &[&str], absent: &[&str]) {
    present.iter().for_each(|words| assert!(text.contains(words), "no {words:?} in:\n{text}"));
    absent.iter().for_each(|words| assert!(!text.contains(words), "{words:?} in:\n{text}"));
}

fn events(stderr: &str) -> Vec<Value> {
    stderr.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// A server that is open to all, and a command that logs in to it.
fn open_server() -> (Server, String) {
    let server = Server::start(|_| Message::answer(200, "{}"));
    let line = format!("sealift login {} -u ann -p sesame --plain-http", server.address);
    (server, line)
}

#[test]
#[ignore = "needs docker-registry and htpasswd"]
fn a_push_leaves_a_private_log_of_its_requests_without_credentials() {
    let user = User::new();
    user.types("htpasswd -cbB htpasswd ann open-sesame").succeeds();
    let path = user.path("htpasswd").display().to_string();
    let registry =
        Registry::with(&[("AUTH_HTPASSWD_PATH", &path), ("AUTH_HTPASSWD_REALM", "test")]);
    let at = &registry.address;
    user.shop();
    assert!(logs(&user).is_empty(), "a build without network has no log");

    user.types(&format!("sealift login {at} -u ann -p open-sesame --plain-http")).succeeds();
    user.types(&format!("sealift push -q shop:v1 {at}/shop --plain-http")).succeeds();
    let started = format!("version={} command=push", env!("CARGO_PKG_VERSION"));
    let manifest = format!("method=PUT url=http://{at}/v2/shop/manifests/");
    let present = [&started, &manifest, "status=201 duration_ms=", "push: sent ", "succeeded"];
    assert_holds(&last_log(&user), &present, &["?", "--plain-http"]);

    let mode = |path: &PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&user.home().join("logs")), 0o700);
    assert_eq!(logs(&user).iter().map(mode).collect::<Vec<_>>(), [0o600; 2]);
    for path in logs(&user) {
        let secrets = ["open-sesame", &STANDARD.encode("ann:open-sesame")];
        assert_holds(&fs::read_to_string(path).unwrap(), &[], &secrets);
    }
}

#[test]
fn a_failure_names_its_log_where_a_token_that_the_server_quotes_is_redacted() {
    let server = Server::start(|request| match request.header("authorization") {
        _ if request.is("GET", "/token") => Message::answer(200, r#"{"token": "opaque-ticket"}"#),
        Some(token) => Message::answer(400, format!("cannot use {token}")),
        None => Message::answer(401, "").with("www-authenticate", r#"Bearer realm="/token""#),
    });
    let user = User::new();
    let line = format!("sealift pull {}/shop:v1 --plain-http", server.address);
    let ran = user.types(&line).fails(1, &[]);
    assert!(ran.stderr.ends_with(&format!("\n  log: {}\n", logs(&user)[0].display())), "{ran:?}");
    let present = ["/token status=200", "ERROR", "cannot use Bearer [secret]"];
    assert_holds(&last_log(&user), &present, &["opaque-ticket", "scope="]);

    let error = events(&user.types(&format!("{line} --json")).fails(1, &[]).stderr).pop().unwrap();
    assert_eq!(error["log"], logs(&user)[1].to_str().unwrap());
    assert!(error["error"]["message"].is_string());
}

#[test]
fn a_build_logs_downloads_and_retries_without_arguments_or_url_secrets() {
    let tried = AtomicBool::new(false);
    let server = Server::start(move |_| match tried.swap(true, Ordering::SeqCst) {
        false => Message::answer(503, ""),
        true => Message::answer(404, ""),
    });
    let (user, at) = (User::new(), &server.address);
    user.write(
        "Kubefile",
        format!("FROM scratch\nARG KEY\nADD http://ann:hunter2@{at}/$KEY/f?sig=signed .\n"),
    );
    user.types("sealift build -t a:1 --build-arg KEY=licence-key").fails(1, &["404", "  log: "]);
    let request = format!("method=GET url=http://{at}/[secret]/f status=503");
    let present = ["command=build", &request, "retry=1", "status=404"];
    assert_holds(&last_log(&user), &present, &["hunter2", "signed", "licence-key"]);
}

#[test]
fn old_logs_go_by_count_and_size_but_not_those_in_use_or_other_files() {
    let ((_server, login), user) = (open_server(), User::new());
    let old =
        |number: u32| user.home().join(format!("logs/20010101T000000.{number:06}Z-run-1.log"));
    let notes = user.home().join("logs/1-notes.log");
    for path in (0..60).map(old).chain([notes.clone()]) {
        user.write(path, "text");
    }
    let running = File::open(old(0)).unwrap();
    running.lock().unwrap();
    user.types(&login).succeeds();
    assert_eq!(logs(&user).len(), 52);
    assert!(old(0).exists() && !old(10).exists() && old(11).exists());

    running.unlock().unwrap();
    for number in [58, 59] {
        File::create(old(number)).unwrap().set_len(60_000_000).unwrap();
    }
    user.types(&login).succeeds();
    assert_eq!(logs(&user).len(), 4);
    assert_eq!(logs(&user)[..2], [notes, old(59)]);
}

#[test]
fn a_log_that_cannot_be_written_is_one_warning() {
    let ((server, login), user) = (open_server(), User::new());
    user.write(user.home().join("logs"), "a file in the way");
    let ran = user.types(&login).succeeds();
    assert_eq!(ran.stderr.matches("warning: cannot write the log").count(), 1, "{ran:?}");
    let ran = user.types(&format!("sealift pull {}/a:1", server.address)).fails(1, &["TLS"]);
    assert_holds(&ran.stderr, &[], &["  log: "]);
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_under_the_log_fails_nothing() {
    let ((_server, login), user) = (open_server(), User::new());
    let login = login.replace("sealift", "\"$1\"");
    let fill =
        r#"cd "$SEALIFT_HOME/logs"; mount -t tmpfs -o size=4k tmpfs "$PWD"; echo >"$PWD/filler""#;
    user.write("full.sh", format!("mkdir -p \"$SEALIFT_HOME/logs\"; {fill}; {login}"));
    user.shell("unshare --mount sh -e full.sh \"$0\"")
        .fails(0, &["cannot write the log", "No space left"]);
}

#[test]
fn the_flag_and_the_variable_show_the_log_and_sealers_flags_do_not() {
    let ((_server, login), user) = (open_server(), User::new());
    let shown = |flags: &str, filter: &str| {
        let mut command = user.command(format!("{login} {flags}").trim());
        Ran::of(command.env("SEALIFT_LOG", filter)).succeeds().stderr
    };
    let (start, request) = ("INFO  sealift::log: sealift started", "DEBUG sealift::http: request");
    for (flags, filter) in [("--debug", ""), ("-dq", ""), ("--debug=true", ""), ("", "trace")] {
        assert_holds(&shown(flags, filter), &[start, request], &["hyper", "sesame"]);
    }
    assert_holds(&shown("", "info"), &[start], &[request]);
    assert_holds(&shown("-d", "sealift::http=debug"), &[request], &[start]);
    for flags in
        ["--debug=false", "--hide-time --hide-path=true --log-to-file", "--log-to-file=false"]
    {
        assert_eq!(shown(flags, ""), shown("", ""), "{flags}");
    }
    for filter in ["verbose", "sealift=loud"] {
        assert_holds(&shown("", filter), &["warning: SEALIFT_LOG=", "give a level"], &[start]);
    }

    let events = events(&shown("--debug --json", ""));
    let answered = events.iter().find(|event| event["fields"]["status"] == 200).unwrap();
    assert_eq!((&answered["event"], &answered["level"]), (&"log".into(), &"debug".into()));
}

#[test]
#[ignore = "needs script"]
fn the_log_does_not_tear_a_progress_bar() {
    let server = Server::start(|request| {
        std::thread::sleep(std::time::Duration::from_millis(300));
        Message::answer(if request.target() == "/v2/" { 200 } else { 404 }, "")
    });
    let user = User::new();
    let program = env!("CARGO_BIN_EXE_sealift");
    let line =
        format!("stty rows 50 cols 300; '{program}' pull -d {}/a:1 --plain-http", server.address);
    let mut script = user.program("script");
    script.args(["--quiet", "--command", &line, "/dev/null"]).env("TERM", "xterm");
    let mut terminal = vt100::Parser::new(50, 300, 0);
    terminal.process(Ran::of(&mut script).stdout.as_bytes());
    let screen = terminal.screen().contents();
    let rows: Vec<_> = screen.lines().filter(|row| row.contains("sealift::http")).collect();
    let is_whole = |row: &&str| row.split(' ').nth(1) == Some("DEBUG");
    assert!(rows.len() >= 2 && rows.iter().all(is_whole), "{screen}");
}

/// The first line of standard error that holds `words`. The command is ended then.
fn first_line_with(words: &str, mut command: Command) -> String {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let line = lines.find(|line| line.contains(words));
    child.kill().unwrap();
    child.wait().unwrap();
    line.unwrap_or_else(|| panic!("it ended without saying {words:?}"))
}

#[test]
fn a_silent_server_is_named_in_a_pipe_and_in_json_and_a_killed_command_leaves_its_log() {
    let gate = Arc::new(RwLock::new(()));
    let (_closed, waiter) = (gate.write().unwrap(), gate.clone());
    let server = Server::start(move |_| {
        drop(waiter.read());
        Message::answer(404, "")
    });
    let (user, at) = (User::new(), &server.address);
    let pull = format!("sealift pull {at}/a:1 --plain-http");
    let waiting = format!("{at}/a:1: pull: waiting for {at} to answer (");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert!(first_line_with("waiting", user.command(&pull)).starts_with(&waiting))
        });
        let note =
            events(&first_line_with("waiting", user.command(&format!("{pull} --json")))).remove(0);
        assert_eq!(note["event"], "note");
        assert!(note["message"].as_str().unwrap().starts_with(&waiting), "{note}");
    });
    assert_holds(&last_log(&user), &[&waiting], &[]);
}

#[test]
#[ignore = "needs root and the lab"]
fn a_slow_script_speaks_and_its_failure_is_logged_without_secrets() {
    let (lab, user) = (Lab::up(1), User::new());
    user.write("Kubefile", "FROM scratch\nCOPY setup.sh .\nCMD sh setup.sh\n");
    user.write("setup.sh", "sleep 25; echo \"got $A $B ops pass abcdef.0123456789abcdef\"; exit 3");
    user.types("sealift build -t tool:v1").succeeds();
    let run = ["run", "tool:v1", "-m", "10.77.0.11", "-e", "A=first-value,B=second-value"];
    let ran = lab.sealift(&user, &[&run[..], &["-u", "ops", "-p", Lab::OPS_PASSWORD]].concat());
    let ran = ran.fails(1, &[&format!("  log: {}", logs(&user)[0].display())]);
    let speaks = |line: &str| line.contains("launch `sh setup.sh`: ") && line.contains("running");
    assert!(ran.stderr.lines().any(speaks), "{}", ran.stderr);

    let secrets = ["first-value", "second-value", Lab::OPS_PASSWORD, "0123456789abcdef"];
    assert_holds(&last_log(&user), &["command=run", "10.77.0.11", "[secret] [token]"], &secrets);
    lab.on(1, "test ! -e /root/.local/share/sealift -a ! -e /home/ops/.local/share/sealift")
        .succeeds();
}
