//! `sealift exec`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sealift_image::{Context, Error, ErrorKind, Result};
use sealift_runtime::{Executed, parse_addresses};

use super::reach::Reach;
use crate::app::{App, block_on};
use crate::ui::{printable, say};
use sealift_runtime::parse_duration;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sealift exec --roles node -- df -h /var/lib
  sealift exec --hosts 10.0.0.11 'kubectl get pods -A | wc -l'")]
pub(crate) struct Args {
    /// Shell text; or, after --, a program and its arguments
    #[arg(required = true)]
    command: Vec<String>,
    /// Only on hosts with one of these roles: master, node, or one of the Clusterfile's
    #[arg(short, long, value_delimiter = ',', alias = "role")]
    roles: Vec<String>,
    /// Only on these hosts, by address or Node name
    #[arg(long, alias = "ips")]
    hosts: Vec<String>,
    /// Give the program this file, of up to 16 MiB, as its standard input; - is sealift's own
    #[arg(long, value_name = "FILE")]
    stdin: Option<PathBuf>,
    /// How long the command may take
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
    let results =
        block_on(operator.exec(&args.roles, &hosts, &args.command, &input, args.timeout))?;
    // One host's output is left as it is, for pipes.
    let labelled = |pick: fn(&Executed) -> &str| match &results[..] {
        [only] => pick(only).to_owned(),
        all => all
            .iter()
            .flat_map(|one| pick(one).lines().map(|line| format!("{}: {line}\n", one.host)))
            .collect(),
    };
    app.show(&serde_json::json!({ "hosts": results }), || {
        labelled(|result| &result.stderr).lines().for_each(|line| say(&printable(line)));
        labelled(|result| &result.stdout)
    })?;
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
