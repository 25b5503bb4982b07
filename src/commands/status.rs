//! `sealift status`.

use sealift_image::{Error, Result};
use sealift_runtime::{HostStatus, Status};

use super::reach::Reach;
use crate::app::{App, block_on};
use crate::ui::{printable, table};

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 1 on drift; run `apply` to reconcile.\n\nExample:\n  sealift status --via 10.0.0.11"
)]
pub(crate) struct Args {
    /// Hash every file on the hosts, even those that look unchanged
    #[arg(long)]
    verify: bool,
    #[command(flatten)]
    reach: Reach,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (operator, _) = args.reach.open(app)?;
    let status = block_on(operator.status(args.verify))?;
    app.show(&status, || printable(&render(&status)))?;
    if status.drift {
        let apply = "run `sealift apply` to reconcile; --dry-run shows its plan";
        let help = match status.hosts.iter().all(|host| host.reachable) {
            true => apply.into(),
            false => format!(
                "bring back the hosts that cannot be reached, or remove them with `sealift delete`; then {apply}"
            ),
        };
        return Err(
            Error::failed(format!("cluster {} is not as wanted", status.cluster)).with_help(help)
        );
    }
    Ok(())
}

fn render(status: &Status) -> String {
    let mut parts = vec![format!("Cluster {}: {}", status.cluster, status.versions)];
    let row = |host: &HostStatus| {
        let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
        [
            host.host.to_string(),
            or_dash(host.name.clone()),
            host.role.to_string(),
            or_dash(host.node.map(Into::into)),
            or_dash(host.kubelet_version.clone()),
            or_dash(host.image.map(|image| image.short()).or(host.release.map(|_| "other".into()))),
            or_dash(host.etcd.map(Into::into)),
            or_dash(host.certificate_days.map(|days| format!("{days} d"))),
            or_dash(host.api_server_version.clone()),
        ]
    };
    let headings = ["HOST", "NAME", "ROLE", "NODE", "KUBELET", "IMAGE", "ETCD", "CERTS", "API"];
    parts.push(table::render(headings, status.hosts.iter().map(row)));
    if !status.applications.is_empty() {
        let rows = status.applications.iter().map(|application| {
            [
                application.name.clone(),
                if application.problems.is_empty() { "ready" } else { "not ready" }.into(),
            ]
        });
        parts.push(table::render(["APPLICATION", "STATE"], rows));
    }
    let hosts = status.hosts.iter().map(|host| (host.host.to_string(), &host.problems));
    let applications = status
        .applications
        .iter()
        .map(|application| (application.name.clone(), &application.problems));
    let all =
        [(status.cluster.clone(), &status.problems)].into_iter().chain(hosts).chain(applications);
    let lines = all.flat_map(|(subject, problems)| {
        problems.iter().map(move |problem| format!("{subject}: {problem}"))
    });
    let missing = status.missing_images.iter().map(|image| {
        format!("{}: a pod has asked for {image}, which is not bundled", status.cluster)
    });
    let warnings = status.warnings.iter().map(|warning| format!("{}: {warning}", status.cluster));
    parts.push(lines.chain(missing).chain(warnings).collect::<Vec<_>>().join("\n"));
    parts.join("\n\n").trim_end().into()
}
