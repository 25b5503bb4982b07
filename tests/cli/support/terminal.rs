//! A person at a terminal of 80 columns, who reads each question before answering it.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

/// A slow step keeps its progress bar moving.
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Terminal {
    script: Child,
    output: Receiver<Vec<u8>>,
    screen: vt100::Parser,
}

impl Terminal {
    /// Runs shell text. `script` is that program, in the user's environment.
    pub(crate) fn start(mut script: Command, text: &str) -> Self {
        let text = format!("stty rows 500 cols 80; {text}");
        script.args(["--quiet", "--return", "--command", &text, "/dev/null"]).env("TERM", "xterm");
        let mut script = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut stdout, (sender, output)) = (script.stdout.take().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = stdout.read(&mut buffer) {
                sender.send(buffer[..count].to_vec()).ok();
            }
        });
        Self { script, output, screen: vt100::Parser::new(500, 80, 0) }
    }

    /// Waits until the last line is a question with `words` in it, and types `answer`.
    #[track_caller]
    pub(crate) fn answer(&mut self, words: &str, answer: &str) -> &mut Self {
        let is_asked = |screen: String| {
            let last = screen.lines().last().unwrap_or_default();
            last.contains(words) && last.trim_end().ends_with([':', ']'])
        };
        while !is_asked(self.screen.screen().contents()) {
            assert!(self.read(), "no question {words:?} in\n{}", self.screen.screen().contents());
        }
        // A question for a password drops what is typed before it has turned the echo off.
        std::thread::sleep(Duration::from_millis(500));
        write!(self.script.stdin.as_ref().unwrap(), "{answer}\r").unwrap();
        let row = self.screen.screen().cursor_position().0;
        while self.screen.screen().cursor_position().0 == row && self.read() {}
        self
    }

    /// Checks the exit code, and gives what the screen shows.
    #[track_caller]
    pub(crate) fn ends_with(&mut self, code: i32) -> String {
        while self.read() {}
        let screen = self.screen.screen().contents();
        assert_eq!(self.script.wait().unwrap().code(), Some(code), "\n{screen}");
        screen
    }

    #[track_caller]
    fn read(&mut self) -> bool {
        let bytes = self.output.recv_timeout(PATIENCE);
        assert!(
            bytes != Err(mpsc::RecvTimeoutError::Timeout),
            "stuck at\n{}",
            self.screen.screen().contents()
        );
        bytes.map(|bytes| self.screen.process(&bytes)).is_ok()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.script.kill().and_then(|()| self.script.wait()).ok();
    }
}
