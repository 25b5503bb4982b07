//! `sealift exec`.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use sealift_image::{Context, Error, ErrorKind, Result};
use sealift_runtime::{ExecOutput, Executed, parse_addresses};
use sealift_transfer::{HostAddress, Stream};

use super::reach::Reach;
use crate::app::{App, block_on};
use crate::ui::printable;
use sealift_runtime::parse_duration;

/// With several hosts, a longer line is broken, so that memory stays bounded.
const MAX_LINE: usize = 1 << 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sealift exec --roles node -- df -h /var/lib
  sealift exec --hosts 10.0.0.11 'kubectl get pods -A | wc -l'")]
pub(crate) struct Args {
    /// A shell command line; or, after --, a binary and its arguments
    #[arg(required = true)]
    command: Vec<String>,
    /// Run only on hosts with one of these roles: master, node, or a role from the Clusterfile
    #[arg(short, long, value_delimiter = ',', alias = "role")]
    roles: Vec<String>,
    /// Run only on these hosts, by address or Node name
    #[arg(long, alias = "ips")]
    hosts: Vec<String>,
    /// Send this file (up to 16 MiB) to the command's standard input; - forwards sealift's standard
    /// input
    #[arg(long, value_name = "FILE")]
    stdin: Option<PathBuf>,
    /// The time limit for the command
    #[arg(long, default_value = "10m", value_parser = parse_duration, value_name = "TIME")]
    timeout: Duration,
    #[command(flatten)]
    reach: Reach,
}

fn read(path: &Path) -> Result<Vec<u8>> {
    const LIMIT: u64 = 16 << 20;
    let read = || {
        let source: Box<dyn Read> = if path == Path::new("-") {
            Box::new(std::io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let mut bytes = Vec::new();
        match source.take(LIMIT + 1).read_to_end(&mut bytes)? as u64 > LIMIT {
            true => Err(Error::input("it is past the limit of 16 MiB")),
            false => Ok(bytes),
        }
    };
    read()
        .with_context(|| format!("cannot read {}", path.display()))
        .map_err(|error| error.with_kind(ErrorKind::Input))
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (operator, _) = args.reach.open(app)?;
    let hosts = parse_addresses(&args.hosts.join(","))?;
    if hosts.is_empty() && !args.hosts.is_empty() {
        return Err(Error::input("--hosts is empty"));
    }
    let input = args.stdin.as_deref().map(read).transpose()?.unwrap_or_default();
    let (roles, command, timeout) = (&args.roles, &args.command, args.timeout);
    let reader_left = AtomicBool::new(false);
    let results = if app.is_json() {
        let results = block_on(operator.exec(roles, &hosts, command, &input, timeout))?;
        app.show(&serde_json::json!({ "hosts": results }), String::new)?;
        results
    } else {
        let printer = |host: &HostAddress, count| Printer {
            label: (count > 1).then(|| format!("{host}: ")),
            unfinished: Default::default(),
            reader_left: &reader_left,
        };
        block_on(operator.exec_streaming(roles, &hosts, command, &input, timeout, printer))?
    };
    // The reader has seen enough, as `head` does.
    if reader_left.load(Relaxed) {
        return Ok(());
    }
    let failure = |result: &Executed| {
        let error = match (result.status, &result.error) {
            (_, Some(error)) => error.clone(),
            (Some(status), _) if status != 0 => {
                Error::failed(format!("it exited with status {status}"))
            }
            _ => return None,
        };
        Some(error.context(format!("the command failed on {}", result.host)))
    };
    let failures: Vec<Error> = results.iter().filter_map(failure).collect();
    match failures.len() {
        0 => Ok(()),
        failed => Err(Error::several(
            format!("It failed on {failed} of {} hosts.", results.len()),
            failures,
        )),
    }
}

/// Prints one host's output as it comes.
struct Printer<'a> {
    /// Starts each line. A single host has none, and its output is left as it is, for pipes.
    label: Option<String>,
    /// The start of a line of standard output, and of standard error.
    unfinished: [Vec<u8>; 2],
    reader_left: &'a AtomicBool,
}

impl Printer<'_> {
    fn print(&self, stream: Stream, bytes: &[u8]) -> Result<()> {
        if stream == Stream::Stderr {
            // With standard error gone there is nowhere left to complain.
            _ = match io::stderr().is_terminal() {
                true => {
                    io::stderr().write_all(printable(&String::from_utf8_lossy(bytes)).as_bytes())
                }
                false => io::stderr().write_all(bytes),
            };
            return Ok(());
        }
        let written = io::stdout().write_all(bytes).and_then(|()| io::stdout().flush());
        let left = written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        self.reader_left.fetch_or(left, Relaxed);
        written.context("cannot write to standard output")
    }
}

impl ExecOutput for Printer<'_> {
    fn write(&mut self, stream: Stream, bytes: &[u8]) -> Result<()> {
        let Some(label) = &self.label else { return self.print(stream, bytes) };
        let (line, mut lines) = (&mut self.unfinished[stream as usize], Vec::new());
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(part);
            if line.len() > MAX_LINE && !line.ends_with(b"\n") {
                line.push(b'\n');
            }
            if line.ends_with(b"\n") {
                lines.extend_from_slice(label.as_bytes());
                lines.append(line);
            }
        }
        self.print(stream, &lines)
    }

    fn finish(mut self, _: &mut Executed) -> Result<()> {
        for stream in [Stream::Stdout, Stream::Stderr] {
            if !self.unfinished[stream as usize].is_empty() {
                self.write(stream, b"\n")?;
            }
        }
        Ok(())
    }
}
