//! Colour, Ctrl-C, questions and closed pipes.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use crate::support::{Ran, User};

/// Shell text on a terminal of 80 columns, with `sealift` on its PATH.
fn on_terminal(user: &User, text: &str) -> Command {
    let folder = env!("CARGO_BIN_EXE_sealift").strip_suffix("/sealift").unwrap();
    let text = format!("stty rows 50 cols 80; PATH='{folder}':$PATH; {text}");
    let mut script = user.program("timeout");
    script.args(["60", "script", "--quiet", "--return", "--command", &text, "/dev/null"]);
    script.env("TERM", "xterm");
    script
}

#[test]
#[ignore = "needs script"]
fn no_color_and_the_flag_each_turn_colour_off() {
    let user = User::new();
    for command in ["inspect none:1", "--help", "build --help", "build --wrong"] {
        let shown = |line: String| Ran::of(&mut on_terminal(&user, &line)).stdout;
        assert!(shown(format!("sealift {command}")).contains('\x1b'), "{command}");
        for plain in ["NO_COLOR=1 sealift", "sealift --color never", "sealift --color=never"] {
            let text = shown(format!("{plain} {command}"));
            assert!(!text.is_empty() && !text.contains('\x1b'), "{plain} {command}: {text:?}");
        }
    }
}

#[test]
#[ignore = "needs script"]
fn ctrl_c_at_a_question_for_a_password_turns_the_echo_back_on() {
    let user = User::new();
    let text =
        "trap : INT; (until stty -a </dev/tty | grep -qw -- -echo; do sleep 0.1; done; echo @) &
                sealift sign --generate-key; echo status $?; stty -a";
    let mut command = on_terminal(&user, text);
    let mut script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut screen, mut byte) = (script.stdout.take().unwrap(), [0]);
    while byte != *b"@" {
        screen.read_exact(&mut byte).unwrap();
    }
    script.stdin.as_ref().unwrap().write_all(b"\x03").unwrap();
    let shown = std::io::read_to_string(screen).unwrap();
    script.wait().unwrap();
    for words in ["interrupted", "status 130", " echo "] {
        assert!(shown.contains(words), "no {words:?} in\n{shown}");
    }
    assert!(!user.path("cosign.key").exists());
}

#[test]
fn a_script_is_told_what_answers_a_question() {
    let user = User::new();
    user.sealift(&["sign", "--generate-key"]).fails(2, &["no terminal", "COSIGN_PASSWORD"]);
    user.types("sealift login 127.0.0.1:1 -u ann").fails(2, &["no terminal", "--password-stdin"]);
    user.types("sealift backup -o b").fails(2, &["no terminal", "SEALIFT_BACKUP_PASSPHRASE"]);
}

#[test]
fn a_closed_pipe_ends_a_listing_in_silence_and_fails_a_bundle() {
    let user = User::new();
    user.shop();
    let into_closed_pipe = |line: &str| {
        let (_, writer) = std::io::pipe().unwrap();
        Ran::of(user.command(&format!("sealift -q {line}")).stdout(writer))
    };
    for line in ["--help", "images", "inspect shop:v1 --json", "sbom shop:v1", "completion zsh"] {
        assert_eq!(into_closed_pipe(line).succeeds().stderr, "", "{line}");
    }
    into_closed_pipe("save shop:v1").fails(1, &["cannot save the bundle"]);
}
