//! What `run`, `apply`, `join` and `delete` share: show the plan, or carry it out.

use std::num::NonZeroUsize;
use std::time::Duration;

use sealift_image::Result;
use sealift_image::report::Size;
use sealift_runtime::{Change, Operator, Options, Outcome, parse_duration};

use crate::app::{App, block_on};

#[derive(clap::Args)]
#[command(next_help_heading = "Making the change")]
pub(crate) struct How {
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before something is destroyed
    #[arg(short, long, alias = "force")]
    yes: bool,
    /// Hash every file on the hosts again
    #[arg(long, alias = "ignore-cache")]
    verify: bool,
    /// Remove or upgrade hosts without moving their pods away first
    #[arg(long)]
    no_drain: bool,
    /// How many workers to upgrade at a time
    #[arg(long, default_value = "1", value_name = "N")]
    batch: NonZeroUsize,
    /// Also remove the volumes, namespaces and CRDs that no application wants
    #[arg(long)]
    delete_data: bool,
    /// Run none of the cluster's hooks
    #[arg(long)]
    no_hooks: bool,
    /// How long one wait, hook or script may take: 90s, 10m, 1h
    #[arg(long, default_value = "10m", value_parser = parse_duration, value_name = "TIME")]
    timeout: Duration,
}

impl How {
    fn options(&self) -> Options {
        Options {
            dry_run: self.dry_run,
            verify: self.verify,
            drain: !self.no_drain,
            batch: self.batch,
            delete_data: self.delete_data,
            hooks: !self.no_hooks,
            timeout: self.timeout,
        }
    }

    pub(crate) fn carry_out(&self, app: &App, operator: &Operator, change: Change) -> Result<()> {
        block_on(async {
            let prepared = operator.prepare(change, self.options()).await?;
            prepared.check()?;
            let plan = prepared.plan();
            if self.dry_run {
                app.show(plan, || {
                    if plan.is_empty() { "Nothing to do.".into() } else { plan.to_string() }
                })?;
                prepared.loss().iter().for_each(|loss| app.reporter.warn(loss));
                return prepared.unreachable();
            }
            if let Some(loss) = prepared.loss().filter(|_| !self.yes) {
                app.confirm(&format!("{loss} Go on?"))?;
            }
            let outcome = prepared.apply().await?;
            app.show(&outcome, || summary(&outcome))
        })
    }
}

fn summary(outcome: &Outcome) -> String {
    let Outcome { cluster, hosts, sent_files, sent_bytes, .. } = outcome;
    let count = if hosts.len() == 1 { "1 host".into() } else { format!("{} hosts", hosts.len()) };
    let mut lines = vec![match (hosts.is_empty(), outcome.changed) {
        (true, _) => format!("Cluster {cluster} is deleted."),
        (_, false) => format!(
            "Cluster {cluster} is as wanted, on {count}. Nothing was changed, and no file was sent."
        ),
        (_, true) if *sent_bytes == 0 => format!("Cluster {cluster} is as wanted, on {count}."),
        (_, true) => format!(
            "Cluster {cluster} is as wanted, on {count}. Sent {sent_files} files in {}.",
            Size(*sent_bytes)
        ),
    }];
    lines.extend(outcome.not_wiped.iter().map(|host| format!("{host} was not wiped.")));
    lines.extend(
        outcome.kubeconfig.iter().map(|path| format!("export KUBECONFIG={}", path.display())),
    );
    lines.join("\n")
}
