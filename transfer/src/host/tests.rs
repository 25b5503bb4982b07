use super::*;

fn host() -> Host {
    Host::unprivileged(Platform::local()).unwrap()
}

#[tokio::test]
async fn text_stays_text() {
    let odd = "a'b\"c\n$(false) `false` \\ ! * é\n";
    let script = Command::script(r#"printf '%s|%s|' "$1" "$ODD"; cat; echo trouble >&2; exit 3"#);
    let output = host().try_run(script.arg(odd).env("ODD", odd).stdin(*b"\0\xff")).await.unwrap();
    let stdout = [format!("{odd}|{odd}|").as_bytes(), b"\0\xff"].concat();
    assert_eq!(output, Output { status: 3, stdout, stderr: b"trouble\n".into() });
    let error = host().run(Command::new("true").env("A;B", "")).await.unwrap_err();
    assert!(error.message().contains("cannot name an environment variable"));
}

#[tokio::test]
async fn secrets_reach_no_argument_list() {
    let look = Command::script("# script-$KEY\ncat /proc/[0-9]*/cmdline 2>/dev/null || :");
    let seen = host().run(look.env("KEY", "env-7f3a").stdin("stdin-7f3a")).await.unwrap().text();
    assert!(seen.contains("sealift_line"));
    assert!(!seen.contains("-7f3a") && !seen.contains("script-$KEY"));
}

#[tokio::test]
async fn a_failure_carries_the_last_lines() {
    let error =
        host().run(Command::script("seq 100; echo why >&2; false; echo no")).await.unwrap_err();
    assert_eq!(error.message(), "the script exited with status 1");
    assert_eq!(error.output(), Some("91\n92\n93\n94\n95\n96\n97\n98\n99\n100\nwhy"));
}

#[tokio::test]
async fn input_that_is_not_read_is_no_failure() {
    let script = Command::script("exec </dev/null; sleep 0.2; echo done").stdin(vec![0; 1 << 20]);
    assert_eq!(host().run(script).await.unwrap().text(), "done");
}

#[tokio::test]
async fn a_command_that_times_out_is_stopped_with_all_that_it_started() {
    let script = "trap '' TERM; setsid sleep 600 & echo $!; sleep 600 & echo $!; wait";
    let script = Command::script(script).timeout(Duration::from_secs(2));
    let error = host().run(script).await.unwrap_err();
    assert!(error.message().contains("did not finish within 2s"));
    let start = Instant::now();
    for pid in error.output().unwrap().lines() {
        while std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty()) {
            assert!(start.elapsed() < Duration::from_secs(60), "{pid} lingers");
            sleep(Duration::from_millis(50)).await;
        }
    }
}

#[tokio::test]
async fn a_daemon_that_a_command_leaves_lives_on() {
    let pid = host().run(Command::script("sleep 60 & echo $!")).await.unwrap().text();
    let script = Command::script(r#"grep -q sleep "/proc/$1/cmdline"; kill "$1""#);
    host().run(script.arg(pid)).await.unwrap();
}

#[tokio::test]
async fn a_lock_is_held_until_it_is_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let path = format!("{}/new/lock", folder.path().display());
    let lock = host().lock(&path).await.unwrap();
    assert!(host().lock(&path).await.unwrap_err().message().contains("another command holds"));
    drop(lock);
    host().run(Command::new("flock").args([&path, "true"])).await.unwrap();
}

#[tokio::test]
async fn output_past_the_limit_is_an_error() {
    let error = host().capture(Command::new("yes"), 1 << 20).await.unwrap_err();
    assert_eq!(error.message(), "yes printed more than 1 MiB, and was stopped");
}

#[tokio::test]
async fn both_outputs_keep_their_bytes_over_a_terminal() {
    let bytes = Vec::from_iter((0..=255).cycle().take(100_000).chain(*b"\n\n@mar"));
    // A pipe stands in for the terminal, and keeps only small writes whole: so one at a time.
    let script = "f=$(mktemp); head -c 100006 >$f; cat $f; cat $f >&2; rm $f; exit 3";
    let merged = terminal::wrap(script, Some("@mark")).stdin(bytes.clone());
    let merged = host().try_run(merged).await.unwrap();
    let (mut splitter, mut found) = (terminal::Splitter::new("@mark"), [vec![], vec![]]);
    for part in merged.stdout.chunks(999) {
        let mut keep = |stream, bytes: &[u8]| {
            found[stream as usize].extend_from_slice(bytes);
            Ok(())
        };
        splitter.feed(part, &mut keep).unwrap();
    }
    assert_eq!((merged.status, splitter.rest()), (3, &b""[..]));
    assert!(found == [bytes.clone(), bytes]);
}
