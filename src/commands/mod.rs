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
    /// Build a cluster image from a Kubefile
    Build(build::Args),
    /// Check a Kubefile or Clusterfile without using the network
    Validate(validate::Args),
    /// List container images a test cluster uses that aren't bundled
    Audit(audit::Args),
    /// Convert another tool's file to a Clusterfile or Kubefile
    Convert(convert::Args),
    #[command(hide = true)]
    Confine(confine::Args),

    /// List the images in the local store
    Images(images::Args),
    /// Show an image's applications and container images
    Inspect(inspect::Args),
    /// Compare two images, and show what an upgrade would send
    Diff(diff::Args),
    /// Give an image another name
    Tag(tag::Args),
    /// Remove images from the local store
    Rmi(rmi::Args),
    /// Remove unused blobs and caches from the local store
    Prune(prune::Args),
    /// Check the local store, and remove damaged data
    Fsck(fsck::Args),

    /// Log in to a registry
    Login(login::Args),
    /// Log out of a registry
    Logout(logout::Args),
    /// Push an image to a registry
    Push(push::Args),
    /// Pull an image from a registry
    Pull(pull::Args),
    /// Save images to a bundle file
    Save(save::Args),
    /// Load images from a bundle file into the local store
    Load(load::Args),
    /// Sign an image with a cosign key
    Sign(sign::Args),
    /// Check an image's signature and content
    Verify(verify::Args),
    /// Write an image's SBOM, as SPDX or CycloneDX
    Sbom(sbom::Args),

    /// Install a cluster from an image
    #[command(after_help = run::RUN_EXAMPLES, alias = "install")]
    Run(run::Args),
    /// Reconcile a cluster with a Clusterfile or its recorded state
    #[command(after_help = run::APPLY_EXAMPLES)]
    Apply(run::ApplyArgs),
    /// Add hosts to a cluster
    #[command(aliases = ["scale-up", "add"])]
    Join(join::Args),
    /// Remove hosts, or the whole cluster
    Delete(delete::Args),
    /// Check that hosts are ready for an install; change nothing
    Preflight(preflight::Args),
    /// Copy an image to hosts without installing it
    Stage(stage::Args),
    /// Start managing an existing kubeadm cluster
    Adopt(adopt::Args),
    /// sealos's name for `delete --all`
    #[command(hide = true)]
    Reset(delete::Args),
    /// What an installer does when it is given no arguments
    #[command(hide = true, after_help = "Example:\n  sealift save shop:v1 --installer -o shop.run")]
    Guide,

    /// Compare a cluster's desired and actual state
    Status(status::Args),
    /// Upgrade a cluster to another image, one host at a time
    Upgrade(upgrade::Args),
    /// Undo the last upgrade, or an unfinished change of settings
    Rollback(rollback::Args),
    /// Remove an application and its Kubernetes objects
    Uninstall(uninstall::Args),
    /// Add your own container images to a cluster's registry mirror
    Import(import::Args),
    /// List or change the signing keys that a cluster trusts
    Trust(Box<trust::Args>),
    /// Back up etcd, certificates and the cluster record to a file
    Backup(backup::Args),
    /// Restore a cluster from a backup, on the same or new hosts
    Restore(restore::Args),
    /// Repair a cluster after its hosts' IP addresses have changed
    Readdress(readdress::Args),
    /// Show when certificates expire, renew them, or add names
    Cert(cert::Args),
    /// Rotate the key that encrypts Secrets at rest
    RotateKey(rotate_key::Args),
    /// Print the administrator's kubeconfig
    Kubeconfig(kubeconfig::Args),
    /// Run a command on a cluster's hosts
    Exec(exec::Args),
    /// Collect logs and diagnostics in a file, with secrets redacted
    SupportBundle(support_bundle::Args),

    /// Print sealift's version
    Version(version::Args),
    /// Print a completion script for a shell
    Completion(completion::Args),
    /// Write the man pages to a directory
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
