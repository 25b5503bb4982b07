//! `sealift run` and `sealift apply`: one command, from flags or from a file.

use sealift_image::registry::Site;
use sealift_image::{Error, Result, bundle};
use sealift_runtime::{Change, HostPath, Install, Operator, SiteRegistry};
use sealift_transfer::HostAddress;

use super::change::How;
use super::inputs::InputFlags;
use super::reach::{self, Hosts, Reach, Unnamed};
use crate::app::App;

/// The wanted cluster.
#[derive(clap::Args)]
pub(crate) struct Wanted {
    /// Image names or bundle files: the base image first, then application images
    #[arg(value_name = "IMAGE")]
    images: Vec<String>,
    /// The same as the IMAGE argument, for a cluster file that names no image; may be repeated
    #[arg(long, value_name = "IMAGE", conflicts_with = "images")]
    image: Vec<String>,
    #[command(flatten)]
    hosts: Hosts,
    /// Set an environment variable for the image's scripts and commands
    #[arg(short, long, value_name = "NAME=VALUE", alias = "cmd-args")]
    env: Vec<String>,
    /// Launch these applications instead of the image's launch list
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    apps: Option<Vec<String>>,
    /// Run this command instead of the image's launch list; may be repeated
    #[arg(long, value_name = "COMMAND", alias = "cmd")]
    cmds: Option<Vec<String>>,
    /// The directory on each host for the images' files [default: /var/lib/sealift]
    #[arg(long, value_name = "DIR")]
    data_root: Option<HostPath>,
    /// Pull container images from this registry instead of the built-in registry mirror
    #[arg(long, value_name = "HOST[/PREFIX]")]
    registry: Option<Site>,
    /// Use HTTP without TLS for --registry
    #[arg(long, requires = "registry")]
    plain_http: bool,
    /// Remove and wipe hosts that are in the cluster but no longer listed
    #[arg(long)]
    remove_hosts: bool,
    /// sealer's, of which only the usual one is taken
    #[arg(long, hide = true, alias = "applyMode", value_parser = ["apply", "loadImage"])]
    mode: Option<String>,
    /// sealer's; hosts always pass data on to each other
    #[arg(long, hide = true, value_parser = ["sftp", "p2p"])]
    distributor: Option<String>,
    /// sealer's; sealift makes no machines
    #[arg(long, hide = true, value_parser = ["BAREMETAL"])]
    provider: Option<String>,
    #[command(flatten)]
    inputs: InputFlags,
    #[command(flatten)]
    reach: Reach,
}

impl Wanted {
    pub(crate) fn into_change(mut self, app: &App, or_here: bool) -> Result<(Operator, Change)> {
        if self.hosts.take_mode().or(self.mode).is_some_and(|mode| mode == "loadImage") {
            return Err(Error::input("there is no mode loadImage")
                .with_help("`sealift stage` delivers an image, and installs nothing"));
        }
        self.images.append(&mut self.image);
        crate::arguments::hide_values(&self.env, &app.reporter);
        let unnamed = if or_here { Unnamed::Default } else { self.hosts.unnamed() };
        let names_nothing = self.reach.cluster.is_none()
            && self.reach.file.is_none()
            && self.hosts.unnamed() == Unnamed::OnlyKnown;
        let (operator, file) = self.reach.open_or(unnamed, app)?;
        // Any image may be a base, so the image does not tell which of the two was meant.
        if or_here
            && names_nothing
            && operator.via.is_empty()
            && let Some(known) = Operator::only_known(&operator.home)
            && known != operator.cluster
        {
            app.reporter.warn(format!(
                "no hosts are named, so the target is a new cluster on this machine; for cluster {known}, pass --cluster {known}"
            ));
        }
        let complete = !file.cluster.hosts.is_empty();
        let mut cluster = file.cluster;
        self.hosts.add_to(&mut cluster.hosts)?;
        self.env.iter().try_for_each(|pair| cluster.settings.env.set_all(pair))?;
        self.inputs.add_to(&mut cluster.inputs, app)?;
        if self.apps.is_some() || self.cmds.is_some() {
            (cluster.settings.applications, cluster.settings.commands) = (self.apps, self.cmds);
        }
        if let Some(site) = self.registry {
            let (location, plain_http) = (site.to_string(), self.plain_http);
            cluster.settings.registry =
                Some(SiteRegistry { location, plain_http, ca: None, login: None });
        }
        cluster.data_root = self.data_root.or(cluster.data_root);
        let images = if self.images.is_empty() { &file.images } else { &self.images };
        let images = reach::images(&operator, images)?;
        let install =
            Install { images, cluster, complete, or_here, remove_hosts: self.remove_hosts };
        Ok((operator, Change::Install(Box::new(install))))
    }
}

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    wanted: Wanted,
    #[command(flatten)]
    pub(super) how: How,
}

#[derive(clap::Args)]
pub(crate) struct ApplyArgs {
    /// Use this control-plane host's copy of the cluster record, to resolve an outdated or forked
    /// record
    #[arg(long, value_name = "HOST")]
    #[arg(conflicts_with_all = ["images", "image", "masters", "nodes", "env", "input", "input_file", "apps", "cmds", "data_root", "registry", "remove_hosts"])]
    use_record_of: Option<HostAddress>,
    #[command(flatten)]
    args: Args,
}

pub(super) const RUN_EXAMPLES: &str = "Examples:
  sealift run shop:v1 --masters 10.0.0.11 --nodes 10.0.0.12-10.0.0.14
  sealift run shop:v1 --masters 10.0.0.11-10.0.0.13     # high availability
  sealift run shop.tar                                  # on this machine";
pub(super) const APPLY_EXAMPLES: &str = "Examples:
  sealift apply -f Clusterfile
  sealift apply -f config-sample.yaml --image kubernetes:v1.34.3
  sealift apply --dry-run       # show the plan that would repair drift";

pub(super) fn run(Args { wanted, how }: Args, app: &App) -> Result<()> {
    if wanted.images.is_empty() && wanted.image.is_empty() && wanted.reach.file.is_none() {
        return Err(Error::input("no image is named")
            .with_help("give an image, a bundle, or -f Clusterfile"));
    }
    // A file that lists no hosts is more likely a mistake than a wish for this machine.
    let or_here = !wanted.images.is_empty() && wanted.reach.file.is_none();
    let (operator, change) = wanted.into_change(app, or_here)?;
    how.carry_out(app, &operator, change)
}

pub(super) fn apply(ApplyArgs { use_record_of, args }: ApplyArgs, app: &App) -> Result<()> {
    let Args { wanted, how } = args;
    if let Some(host) = use_record_of {
        if wanted.reach.file.is_some() {
            app.reporter.warn(
                "with --use-record-of, only the file's logins are used; apply it again afterwards",
            );
        }
        return how.carry_out(app, &wanted.reach.open(app)?.0, Change::UseRecordOf(host));
    }
    // The file names its images, which may be those of the installer.
    if let Some(installer) = app.installer().filter(|_| wanted.reach.file.is_some()) {
        bundle::load(&app.store()?, installer, &app.reporter)?;
    }
    let (operator, change) = wanted.into_change(app, false)?;
    how.carry_out(app, &operator, change)
}
