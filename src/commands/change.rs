//! What `run`, `apply`, `join` and `delete` share: show the plan, or carry it out.

use std::num::NonZeroUsize;
use std::time::Duration;

use sealift_image::Result;
use sealift_image::report::Size;
use sealift_runtime::{Change, Operator, Options, Outcome, Prepared, parse_duration};

use crate::app::{App, block_on};
use crate::ui::printable;

#[derive(clap::Args)]
#[command(next_help_heading = "Making the change")]
pub(crate) struct How {
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation before deleting data, downgrading, or leaving pods with no Node
    /// to run on
    #[arg(short, long, alias = "force")]
    yes: bool,
    /// Hash every file on the hosts, even those that look unchanged
    #[arg(long, alias = "ignore-cache")]
    verify: bool,
    /// Do not drain Nodes before removing or upgrading them
    #[arg(long)]
    no_drain: bool,
    /// How many workers to upgrade at a time
    #[arg(long, default_value = "1", value_name = "N")]
    batch: NonZeroUsize,
    /// Also delete the volumes, namespaces and CRDs that removed or upgraded applications leave
    /// behind
    #[arg(long)]
    delete_data: bool,
    /// Do not run the cluster's hooks
    #[arg(long)]
    no_hooks: bool,
    /// The time limit for each wait, hook or script, such as 90s, 10m or 1h
    #[arg(long, default_value = "10m", value_parser = parse_duration, value_name = "TIME")]
    timeout: Duration,
    /// Asked once preflight has passed.
    #[arg(skip)]
    pub(super) question: Option<String>,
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
        self.carry_out_in_order(app, operator, vec![change])
    }

    /// Shows one result for all. A dry run shows the first plan, as the others depend on its outcome.
    pub(crate) fn carry_out_in_order(
        &self,
        app: &App,
        operator: &Operator,
        changes: Vec<Change>,
    ) -> Result<()> {
        block_on(async {
            let mut total: Option<Outcome> = None;
            let is_whole = changes.iter().all(Change::is_for_whole_cluster);
            let count = changes.len();
            for (number, change) in (1..).zip(changes) {
                let prepared = operator.prepare(change, self.options()).await?;
                prepared.check()?;
                if self.dry_run {
                    return show_plan(app, &prepared);
                }
                self.agree(app, &prepared)?;
                let outcome = match number == count {
                    true => prepared.apply().await?,
                    false => prepared.apply_as_step().await?,
                };
                total = Some(outcome.after(total.unwrap_or_default()));
            }
            total.map_or(Ok(()), |outcome| app.show(&outcome, || summary(&outcome, is_whole)))
        })
    }

    /// A loss needs consent. Cautions are asked about on a terminal, and only warn a script.
    fn agree(&self, app: &App, prepared: &Prepared) -> Result<()> {
        let (plan, loss) = (prepared.plan(), prepared.loss());
        plan.changes().iter().for_each(|change| app.reporter.note(change));
        plan.cautions().iter().for_each(|caution| app.reporter.warn(caution));
        let question = self.question.as_deref().unwrap_or("Go on?");
        let asks = (self.question.is_some() && !plan.is_empty()) || !plan.cautions().is_empty();
        match loss {
            _ if self.yes => Ok(()),
            Some(loss) => app.confirm(&format!("{loss} Go on?")),
            None if asks && app.can_ask() => app.confirm(question),
            None => Ok(()),
        }
    }
}

fn show_plan(app: &App, prepared: &Prepared) -> Result<()> {
    let plan = prepared.plan();
    app.show(plan, || {
        if plan.is_empty() { "Nothing to do.".into() } else { printable(&plan.to_string()) }
    })?;
    plan.cautions().iter().chain(&prepared.loss()).for_each(|cost| app.reporter.warn(cost));
    prepared.unreachable()
}

fn summary(outcome: &Outcome, is_whole: bool) -> String {
    let Outcome { cluster, hosts, sent_files, sent_bytes, .. } = outcome;
    let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let count = counted(hosts.len() as u64, "host");
    let state = match is_whole {
        true => format!("Cluster {cluster} is in the desired state, on {count}."),
        false => format!("Done. Cluster {cluster} has {count}."),
    };
    let notes =
        outcome.notes.iter().map(|(name, text)| format!("Notes of {name}:\n{}\n", printable(text)));
    let mut lines: Vec<String> = notes.collect();
    lines.extend([match (hosts.is_empty(), outcome.changed) {
        (true, _) => format!("Cluster {cluster} is deleted."),
        (_, false) => format!("{state} Nothing was changed, and no file was sent."),
        (_, true) if *sent_bytes == 0 => state,
        (_, true) => {
            format!("{state} Sent {} in {}.", counted(*sent_files, "file"), Size(*sent_bytes))
        }
    }]);
    lines.extend(
        outcome
            .upgraded
            .iter()
            .map(|it| format!("Upgraded from {}\n           to {}", it.from, it.to)),
    );
    lines.extend(outcome.not_wiped.iter().map(|host| format!("{host} was not wiped.")));
    lines.extend(
        outcome.kubeconfig.iter().map(|path| format!("export KUBECONFIG={}", path.display())),
    );
    lines.join("\n")
}
