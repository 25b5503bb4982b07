//! The commands, each in a module with its flags.

mod adopt;
mod agent;
mod audit;
mod backup;
mod build;
mod cert;
mod change;
mod completion;
mod confine;
mod convert;
mod delete;
mod diff;
mod exec;
mod fsck;
mod guide;
mod images;
mod import;
mod init;
mod inputs;
mod inspect;
mod join;
mod kubeconfig;
mod load;
mod login;
mod logout;
mod man;
mod preflight;
mod prune;
mod pull;
mod push;
mod reach;
mod readdress;
mod restore;
mod rmi;
mod rollback;
mod rotate_key;
mod run;
mod save;
mod sbom;
mod sign;
mod stage;
mod status;
mod support_bundle;
mod tag;
mod trust;
mod uninstall;
mod upgrade;
mod validate;
mod verify;
mod version;

use sealift_image::Result;

use crate::app::App;

/// The headings of `--help`, each with the command that it starts at.
pub(crate) const GROUPS: [(&str, &str); 6] = [
    ("init", "Build images"),
    ("images", "Keep images"),
    ("login", "Move images"),
    ("run", "Install clusters"),
    ("status", "Operate clusters"),
    ("version", "Other"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write a starter Kubefile and Clusterfile
    Init(init::Args),
    /// Build an image from a Kubefile
    Build(build::Args),
    /// Check a Kubefile or a cluster file, with no network
    Validate(validate::Args),
    /// List what a test cluster runs and an image lacks
    Audit(audit::Args),
    /// Print another tool's file as a Clusterfile or Kubefile
    Convert(convert::Args),
    #[command(hide = true)]
    Confine(confine::Args),

    /// List the images in the store
    Images(images::Args),
    /// Show an image's applications and container images
    Inspect(inspect::Args),
    /// Compare two images, and show what an upgrade would send
    Diff(diff::Args),
    /// Give an image another name
    Tag(tag::Args),
    /// Remove images from the store
    Rmi(rmi::Args),
    /// Free the space that no named image needs
    Prune(prune::Args),
    /// Check the store, and drop what is damaged
    Fsck(fsck::Args),

    /// Keep credentials for a registry
    Login(login::Args),
    /// Forget a registry's credentials
    Logout(logout::Args),
    /// Send an image to a registry
    Push(push::Args),
    /// Fetch an image from a registry
    Pull(pull::Args),
    /// Write images to a bundle
    Save(save::Args),
    /// Read a bundle into the store
    Load(load::Args),
    /// Sign an image with a cosign key
    Sign(sign::Args),
    /// Check an image's signature and content
    Verify(verify::Args),
    /// List what an image holds, as SPDX or CycloneDX
    Sbom(sbom::Args),

    /// Install a cluster from an image
    #[command(after_help = run::RUN_EXAMPLES, alias = "install")]
    Run(run::Args),
    /// Bring a cluster to what a Clusterfile or its record says
    #[command(after_help = run::APPLY_EXAMPLES)]
    Apply(run::ApplyArgs),
    /// Add hosts to a cluster
    #[command(aliases = ["scale-up", "add"])]
    Join(join::Args),
    /// Remove hosts, or the whole cluster
    Delete(delete::Args),
    /// Check hosts for an install, and change nothing
    Preflight(preflight::Args),
    /// Deliver an image to hosts, and change nothing else
    Stage(stage::Args),
    /// Take over a running cluster that kubeadm made
    Adopt(adopt::Args),
    /// sealos's name for `delete --all`
    #[command(hide = true)]
    Reset(delete::Args),
    /// What an installer does when it is given no arguments
    #[command(hide = true, after_help = "Example:\n  sealift save shop:v1 --installer -o shop.run")]
    Guide,

    /// Compare a cluster with what is wanted
    Status(status::Args),
    /// Move a running cluster to another image, one host at a time
    Upgrade(upgrade::Args),
    /// Return to the images before the last upgrade
    Rollback(rollback::Args),
    /// Remove an application and what it made
    Uninstall(uninstall::Args),
    /// Add a site's own container images to a cluster's mirror
    Import(import::Args),
    /// List or change the keys whose images a cluster takes
    Trust(Box<trust::Args>),
    /// Save etcd, certificates and record in one encrypted file
    Backup(backup::Args),
    /// Bring a cluster back from a backup, also on new hosts
    Restore(restore::Args),
    /// Bring a cluster back after its hosts have new addresses
    Readdress(readdress::Args),
    /// Show when certificates run out, renew them, or add names
    Cert(cert::Args),
    /// Encrypt the Secrets with a new key
    RotateKey(rotate_key::Args),
    /// Print the administrator's kubeconfig
    Kubeconfig(kubeconfig::Args),
    /// Run a command on a cluster's hosts
    Exec(exec::Args),
    /// Gather logs and facts into a file with no secrets
    SupportBundle(support_bundle::Args),

    /// Print sealift's version
    Version(version::Args),
    /// Print a completion script for a shell
    Completion(completion::Args),
    /// Write the manual pages into a folder
    Man(man::Args),
    /// What runs on hosts
    #[command(hide = true)]
    Agent(agent::Args),
}

impl Command {
    /// Whether sealift itself starts it, and no person.
    pub(crate) fn is_internal(&self) -> bool {
        matches!(self, Self::Confine(_) | Self::Agent(_))
    }

    /// `definition` gives the whole command line, for the commands that describe it.
    pub(crate) fn run(self, app: &App, definition: fn() -> clap::Command) -> Result<()> {
        match self {
            Self::Init(args) => init::run(args, app),
            Self::Build(args) => build::run(args, app),
            Self::Validate(args) => validate::run(args, app),
            Self::Audit(args) => audit::run(args, app),
            Self::Convert(args) => convert::run(args, app),
            Self::Adopt(args) => adopt::run(args, app),
            Self::Reset(args) => delete::reset(args, app),
            Self::Guide => guide::run(app),
            Self::Diff(args) => diff::run(args, app),
            Self::Confine(args) => confine::run(&args),
            Self::Images(args) => images::run(args, app),
            Self::Inspect(args) => inspect::run(args, app),
            Self::Tag(args) => tag::run(args, app),
            Self::Rmi(args) => rmi::run(args, app),
            Self::Prune(args) => prune::run(args, app),
            Self::Fsck(args) => fsck::run(args, app),
            Self::Login(args) => login::run(args, app),
            Self::Logout(args) => logout::run(args, app),
            Self::Push(args) => push::run(args, app),
            Self::Pull(args) => pull::run(args, app),
            Self::Save(args) => save::run(args, app),
            Self::Load(args) => load::run(args, app),
            Self::Sign(args) => sign::run(args, app),
            Self::Sbom(args) => sbom::run(args, app),
            Self::Verify(args) => verify::run(args, app),
            Self::Run(args) => run::run(args, app),
            Self::Apply(args) => run::apply(args, app),
            Self::Join(args) => join::run(args, app),
            Self::Delete(args) => delete::run(args, app),
            Self::Preflight(args) => preflight::run(args, app),
            Self::Stage(args) => stage::run(args, app),
            Self::Status(args) => status::run(args, app),
            Self::Upgrade(args) => upgrade::run(args, app),
            Self::Rollback(args) => rollback::run(args, app),
            Self::Uninstall(args) => uninstall::run(args, app),
            Self::Import(args) => import::run(args, app),
            Self::Trust(args) => trust::run(*args, app),
            Self::Backup(args) => backup::run(args, app),
            Self::Restore(args) => restore::run(args, app),
            Self::Readdress(args) => readdress::run(args, app),
            Self::Cert(args) => cert::run(args, app),
            Self::RotateKey(args) => rotate_key::run(args, app),
            Self::Kubeconfig(args) => kubeconfig::run(args, app),
            Self::Exec(args) => exec::run(args, app),
            Self::SupportBundle(args) => support_bundle::run(args, app),
            Self::Version(args) => version::run(args, app),
            Self::Completion(args) => completion::run(args, app, definition()),
            Self::Man(args) => man::run(args, app, definition()),
            Self::Agent(args) => agent::run(args, app),
        }
    }
}
