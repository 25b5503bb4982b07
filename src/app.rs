//! What every command is handed: the home directory, the store, and the way to the user.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indicatif::MultiProgress;
use sealift_image::report::Reporter;
use sealift_image::{Context, Error, Result, Store};
use serde::Serialize;

use crate::log::Log;
use crate::ui;
use crate::ui::progress::Progress;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Options {
    /// Print results, progress and errors as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Hide progress; still print results, warnings and errors
    #[arg(short, long, global = true)]
    quiet: bool,
    /// Print the log to standard error; the environment variable SEALIFT_LOG filters it
    #[arg(short, long, global = true, value_name = "BOOL", hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", action = clap::ArgAction::Append)]
    debug: Vec<bool>,
    /// sealer's flags for the look of its log, which scripts may pass
    #[arg(long = "hide-time", global = true, hide = true, aliases = ["hide-path", "log-to-file"])]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", action = clap::ArgAction::Append)]
    _log_style: Vec<bool>,
    /// When to use colour
    #[arg(long, global = true, value_name = "WHEN", value_enum, default_value_t)]
    color: clap::ColorChoice,
    #[arg(skip)]
    pub(crate) installer: Option<PathBuf>,
}

pub(crate) struct App {
    options: Options,
    pub(crate) reporter: Reporter,
    pub(crate) bars: MultiProgress,
    pub(crate) log: Arc<Log>,
}

impl App {
    /// An `internal` command has no log file, and starts no thread: a sandbox must be entered by one alone.
    pub(crate) fn new(options: Options, command: &str, internal: bool) -> Self {
        if options.color != clap::ColorChoice::Auto {
            console::set_colors_enabled(options.color == clap::ColorChoice::Always);
            console::set_colors_enabled_stderr(options.color == clap::ColorChoice::Always);
        }
        let bars = MultiProgress::new();
        let progress = Progress::new(&bars, options.json, options.quiet);
        let debug = options.debug.last() == Some(&true);
        let log = if internal {
            Log::start(command, debug, None, None, &progress)
        } else {
            let (filter, directory) =
                (std::env::var_os("SEALIFT_LOG"), home().map(|home| home.join("logs")));
            let log = Log::start(command, debug, filter, Some(directory), &progress);
            log.remind_of_waits();
            log
        };
        let reporter = Reporter::new({
            let log = log.clone();
            move |event| {
                log.report(&event);
                progress.show(event);
            }
        });
        Self { options, reporter, bars, log }
    }

    /// The directory of all that sealift keeps on this machine.
    pub(crate) fn home(&self) -> Result<PathBuf> {
        home()
    }

    pub(crate) fn store(&self) -> Result<Store> {
        Store::open(self.home()?.join("store"))
    }

    /// The installer that started this process.
    pub(crate) fn installer(&self) -> Option<&Path> {
        self.options.installer.as_deref()
    }

    pub(crate) fn is_json(&self) -> bool {
        self.options.json
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.options.quiet
    }

    /// Prints a command's result: `value` under `--json`, else `text`.
    pub(crate) fn show(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let text = if self.options.json {
            serde_json::to_string_pretty(value).context("cannot write JSON")?
        } else {
            text()
        };
        let end = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        match write!(io::stdout(), "{text}{end}") {
            // The reader has seen enough, as `head` does.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write to standard output"),
        }
    }

    pub(crate) fn show_error(&self, error: &Error) {
        let log = self.log.finish(Some(error)).map(|path| path.display().to_string());
        let text = if self.options.json {
            let mut event = serde_json::json!({ "event": "error", "error": error });
            if let Some(log) = log {
                event["log"] = log.into();
            }
            event.to_string()
        } else {
            let log = log.map(|log| format!("\n  log: {}", ui::printable(&log)));
            ui::error::render(error) + &log.unwrap_or_default()
        };
        ui::say(&text);
    }

    pub(crate) fn can_ask(&self) -> bool {
        io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    /// Asks before something is destroyed. A script is never asked: it must pass `--yes`.
    pub(crate) fn confirm(&self, question: &str) -> Result<()> {
        if !self.can_ask() {
            return Err(Error::input(format!("there is no terminal to ask on: {question}"))
                .with_help("pass --yes to go ahead"));
        }
        write!(io::stderr(), "{question} [y/N] ")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Error::failed("stopped; nothing was changed")),
        }
    }
}

fn home() -> Result<PathBuf> {
    let folder = |name| std::env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
    let data = folder("XDG_DATA_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    let home = folder("SEALIFT_HOME").or_else(|| Some(data?.join("sealift"))).ok_or_else(|| {
        Error::input("there is no home directory to keep images in").with_help("set SEALIFT_HOME")
    })?;
    std::path::absolute(home).context("cannot find the working directory")
}

/// Runs the part of a command that talks to hosts.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let threads = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let result = threads.block_on(work);
    threads.shutdown_background();
    result
}
