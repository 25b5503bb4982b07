//! Ctrl-C on a terminal. Every command may be killed at any point, so there is only the screen
//! to put in order.

use std::io;
use std::sync::Arc;

use indicatif::ProgressDrawTarget;
use rustix::termios::{self, OptionalActions};
use sealift_image::Error;
use signal_hook::consts::SIGINT;
use signal_hook::iterator::Signals;

use crate::app::App;
use crate::ui;

pub(crate) fn watch(app: &Arc<App>) {
    let Ok(settings) = termios::tcgetattr(io::stderr()) else { return };
    if is_ignored() {
        return;
    }
    // Without the handler, Ctrl-C still ends the program.
    let Ok(mut signals) = Signals::new([SIGINT]) else { return };
    let app = app.clone();
    std::thread::spawn(move || {
        signals.forever().next();
        // A question for a password has turned the echo off.
        termios::tcsetattr(io::stderr(), OptionalActions::Now, &settings).ok();
        app.bars.clear().ok();
        app.bars.set_draw_target(ProgressDrawTarget::hidden());
        ui::say("");
        let help = "what was finished is kept; run the same command again to go on";
        app.show_error(&Error::failed("interrupted").with_help(help));
        // To die of the signal is what stops a script that called this.
        signal_hook::low_level::emulate_default_handler(SIGINT).ok();
    });
}

/// A script's background jobs are meant to outlive Ctrl-C.
fn is_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (SIGINT - 1)) != 0)
}
