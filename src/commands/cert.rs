//! `sealift cert`.

use sealift_image::{Error, Result};
use sealift_runtime::{Change, HostStatus};

use super::change::How;
use super::reach::Reach;
use crate::app::{App, block_on};
use crate::ui::table;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sealift cert
  sealift cert --renew
  sealift cert --alt-names api.example.com,10.0.0.100")]
pub(crate) struct Args {
    /// Renew the certificates now, one host at a time
    #[arg(long)]
    renew: bool,
    /// Renew the certificates, and add these names and addresses (SANs) to the API server
    /// certificates
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    alt_names: Vec<String>,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    how: How,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let (operator, _) = args.reach.open(app)?;
    if args.renew || !args.alt_names.is_empty() {
        return args.how.carry_out(app, &operator, Change::Renew(args.alt_names));
    }
    let hosts = block_on(operator.hosts())?;
    let json = |host: &HostStatus| serde_json::json!({"host": host.host, "certificates": host.certificates});
    app.show(&serde_json::json!({"hosts": hosts.iter().map(json).collect::<Vec<_>>()}), || {
        let rows = hosts.iter().flat_map(|host| {
            host.certificates.iter().map(|certificate| {
                let left = if certificate.days_left < 0 {
                    "run out".into()
                } else {
                    certificate.days_left.to_string()
                };
                [host.host.to_string(), certificate.file.clone(), left]
            })
        });
        table::render(["HOST", "CERTIFICATE", "DAYS LEFT"], rows)
    })?;
    match hosts.iter().find(|host| !host.reachable) {
        Some(host) => {
            Err(Error::failed(host.problems.join("; "))
                .context(format!("cannot reach {}", host.host)))
        }
        None => Ok(()),
    }
}
