//! `sealift preflight`.

use sealift_image::{Error, Result};
use sealift_runtime::{Finding, Options, Severity};
use sealift_transfer::HostAddress;

use super::run::Wanted;
use crate::app::{App, block_on};
use crate::ui::table;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sealift preflight shop:v1 --masters 10.0.0.11 --nodes 10.0.0.12"
)]
pub(crate) struct Args {
    #[command(flatten)]
    wanted: Wanted,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (operator, change) = args.wanted.into_change(app, true)?;
    let options = Options { dry_run: true, ..Options::default() };
    let (hosts, findings) = block_on(async {
        let prepared = operator.prepare(change, options).await?;
        Ok((prepared.hosts().cloned().collect::<Vec<_>>(), prepared.findings()))
    })?;
    let errors = findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    let result = serde_json::json!({"passed": errors == 0, "hosts": hosts, "findings": findings});
    app.show(&result, || render(&hosts, &findings))?;
    match errors {
        0 => Ok(()),
        _ => Err(Error::failed(format!("{errors} of the findings would stop the install"))),
    }
}

fn render(hosts: &[HostAddress], findings: &[Finding]) -> String {
    let mut rows = Vec::new();
    for host in [None].into_iter().chain(hosts.iter().map(Some)) {
        let name = host.map_or("cluster".into(), ToString::to_string);
        let own: Vec<&Finding> =
            findings.iter().filter(|finding| finding.host.as_ref() == host).collect();
        if own.is_empty() && host.is_some() {
            rows.push([name.clone(), "ok".into(), "all".into(), String::new()]);
        }
        for finding in own {
            let result = if finding.severity == Severity::Error { "error" } else { "warning" };
            rows.push([name.clone(), result.into(), finding.check.into(), finding.problem.clone()]);
            if !finding.remedy.is_empty() {
                rows.push([
                    String::new(),
                    String::new(),
                    String::new(),
                    format!("help: {}", finding.remedy),
                ]);
            }
        }
    }
    table::render(["HOST", "RESULT", "CHECK", "FINDING"], rows)
}
