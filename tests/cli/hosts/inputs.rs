//! The values that a site supplies for an image's inputs.

use std::io::{Read, Write};
use std::process::Stdio;

use super::{Fleet, ROOT};
use crate::support::Ran;

const LINES: &str = r#"INPUT --secret PASSWORD The database's password
INPUT --default=hello --pattern=[a-z]+ GREETING What the shop says
COPY site.conf.tmpl etc/
CMDS ["printf %s \"$PASSWORD\" | tee /run/password; echo \"$GREETING $REGION\" >/run/others"]"#;
const PASSWORD: &str = r#"0,b=it's "$(touch /root/expanded)" \ {{ .X }} ü"#;

#[test]
#[ignore = "needs root, the lab and script"]
fn an_input_is_checked_first_arrives_as_exact_text_and_is_asked_for_only_once() {
    let fleet = Fleet::up(1);
    fleet.build(1, LINES);
    fleet.build(2, &format!("INPUT REGION Where it is\n{}", LINES.replace("=hello", "=welcome")));
    let (bare, run) = (fleet.traces(1), "run app:1 --masters 10.77.0.11");
    let seen = || {
        fleet
            .on(1, &format!("cat /run/password; echo; cat /run/others {ROOT}/rootfs/etc/site.conf"))
    };

    fleet.sealift(&format!("{run} --input GREETING=9 --input PASWORD=x")).fails(
        2,
        &[
            "needs a value for PASSWORD: The database's password",
            "GREETING does not match [a-z]+",
            "did you mean PASSWORD?",
        ],
    );
    fleet.sealift(&format!("{run} --env PASSWORD=")).fails(2, &["PASSWORD is empty"]);
    bare.assert_same(&fleet.traces(1), "after the refusals");

    fleet.user.write("password", format!("{PASSWORD}\r\n"));
    fleet.write_clusterfile(&[1], &[], "inputs: {PASSWORD: {file: password}}");
    let ran = fleet.sealift("apply -f Clusterfile --debug").succeeds();
    assert!(
        ran.stderr.contains("| ${PASSWORD}") && !ran.stderr.contains("expanded"),
        "{}",
        ran.stderr
    );
    assert_eq!(seen(), format!("{PASSWORD}\nhello \ngreeting=hello\n"));
    fleet.on(1, r#"test ! -e /root/expanded; grep -q '"version": 2' /etc/sealift/record.json"#);
    // A file need not hold the secret for ever.
    fleet.write_clusterfile(&[1], &[], "");
    assert_eq!(fleet.sealift("apply -f Clusterfile --json").json()["changed"], false);

    let refused = fleet.sealift("upgrade app:2").fails(2, &["needs a value for REGION"]);
    assert!(!refused.stderr.contains("PASSWORD"), "{}", refused.stderr);
    let asked = answer(&fleet, "upgrade app:2", "REGION (Where it is): ", "north\n");
    assert!(!asked.contains("PASSWORD ("), "{asked}");
    assert_eq!(seen(), format!("{PASSWORD}\nwelcome north\ngreeting=welcome\n"));

    Ran::of(fleet.command("apply --env GREETING=hi").env("SEALIFT_INPUT_PASSWORD", "changed"))
        .succeeds();
    fleet.sealift("apply --input GREETING=ho").succeeds();
    fleet.sealift("rollback").succeeds();
    assert!(seen().starts_with("changed\nho ") && seen().ends_with("greeting=ho\n"), "{}", seen());
    fleet.sealift("status").succeeds();
    fleet.user.shell(r#"! grep -r expanded "$SEALIFT_HOME/logs""#).succeeds();
}

/// Runs `line` on a terminal, types `text` once `question` is shown, and gives the screen.
fn answer(fleet: &Fleet, line: &str, question: &str, text: &str) -> String {
    let command = fleet.command(line);
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = shlex::try_join(words.map(|word| word.to_str().unwrap())).unwrap();
    let mut script = fleet.user.program("timeout");
    script
        .args(["120", "script", "--quiet", "--return", "--command", &line, "/dev/null"])
        .env("TERM", "xterm");
    let mut script = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut output, mut screen, mut byte) = (script.stdout.take().unwrap(), Vec::new(), [0]);
    while !screen.ends_with(question.as_bytes()) {
        assert!(output.read_exact(&mut byte).is_ok(), "{}", String::from_utf8_lossy(&screen));
        screen.extend(byte);
    }
    script.stdin.as_ref().unwrap().write_all(text.as_bytes()).unwrap();
    output.read_to_end(&mut screen).unwrap();
    let screen = String::from_utf8_lossy(&screen).into_owned();
    assert!(script.wait().unwrap().success(), "{screen}");
    screen
}

#[test]
#[ignore = "needs root and the lab"]
fn settings_under_a_misspelt_name_are_refused_once_there_are_some_to_lose() {
    let fleet = Fleet::up(1);
    fleet.user.write("shop.sh", "echo \"$SIZE\" >/run/size");
    fleet.build(1, "APP shop shop.sh\nLAUNCH shop");
    let apply = |name: &str| {
        let configs =
            format!("kind: Application\nspec: {{configs: [{{name: {name}, env: [SIZE=7]}}]}}");
        fleet.user.write("configs.yaml", configs);
        fleet.write_clusterfile(&[1], &[], "");
        fleet.sealift("apply -f Clusterfile --config-file configs.yaml")
    };
    apply("shpo").fails(0, &["the settings for shpo have no effect"]);
    apply("shop").succeeds();
    apply("shpo").fails(2, &["would reset those of shop", "did you mean shop?"]);
    assert_eq!(fleet.on(1, "cat /run/size"), "7\n");
}
