//! `sealift audit`.

use std::path::PathBuf;

use sealift_builder::{AuditOptions, MissingImage};
use sealift_image::{Error, Reference, Result};

use crate::app::App;
use crate::ui::printable;

#[derive(clap::Args)]
#[command(
    after_help = "Prints an IMAGE line for the Kubefile for each container image that is not bundled, and exits with 1 if there are any. Needs kubectl on PATH.

Example:
  sealift audit shop:v1 --kubeconfig test.conf"
)]
pub(crate) struct Args {
    /// All cluster images that a site installs together
    #[arg(value_name = "IMAGE", required = true)]
    images: Vec<Reference>,
    /// The kubeconfig of a test cluster that runs your applications
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// Look only at these namespaces [default: all]
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    namespace: Vec<String>,
    /// Do not report this container image as missing
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    ignore_image: Vec<Reference>,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let mut options = AuditOptions::default();
    (options.images, options.kubeconfig) = (args.images, args.kubeconfig);
    (options.namespaces, options.ignored_images) = (args.namespace, args.ignore_image);
    let audit = sealift_builder::audit(&app.store()?, &options)?;
    let line = |MissingImage { name, used_by, .. }: &MissingImage| {
        let more = if used_by.len() > 1 {
            format!(" and {} more", used_by.len() - 1)
        } else {
            String::new()
        };
        format!("IMAGE {name} # {}{more}\n", used_by.first().map_or("", String::as_str))
    };
    let (missing, used) = (audit.missing.len(), audit.used);
    app.show(&audit, || printable(&audit.missing.iter().map(line).collect::<String>()))?;
    if missing > 0 {
        return Err(Error::failed(format!(
            "{missing} of the {used} container images that the cluster uses are not bundled"
        ))
        .with_help(
            "add those lines to the Kubefile; --namespace leaves out the test cluster's own pods",
        ));
    }
    app.reporter.note(format!("all {used} container images that the cluster uses are bundled"));
    Ok(())
}
