//! Flags that the commands which reach hosts share.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sealift_image::bundle::{self, Input};
use sealift_image::oci::Descriptor;
use sealift_image::signature::PublicKey;
use sealift_image::{Error, Reference, Result, report};
use sealift_runtime::{
    Cluster, ClusterFile, HostSpec, Name, Operator, ReadOptions, Role, Ssh, parse_addresses,
};
use sealift_transfer::HostAddress;
use secrecy::ExposeSecret;

use crate::app::App;

/// Which cluster, and how to log in to its hosts.
#[derive(clap::Args)]
#[command(next_help_heading = "Reaching the cluster")]
pub(crate) struct Reach {
    /// The cluster's name [default: the Clusterfile's, the only known one, or my-cluster]
    #[arg(short, long, value_name = "NAME", alias = "cluster-name")]
    pub(crate) cluster: Option<Name>,
    /// A Clusterfile, or a cluster file of sealer, sealos or KubeKey
    #[arg(short, long, value_name = "FILE", aliases = ["Clusterfile", "clusterfile", "filename"])]
    pub(crate) file: Option<PathBuf>,
    /// Read the cluster's record from this control-plane host, if this machine does not know the
    /// cluster yet
    #[arg(long, value_name = "HOST")]
    via: Vec<String>,
    /// The SSH user [default: root]
    #[arg(short, long)]
    user: Option<String>,
    /// The password for SSH and for sudo
    #[arg(short, long, env = "SEALIFT_PASSWD", hide_env_values = true, allow_hyphen_values = true)]
    passwd: Option<String>,
    /// The SSH port [default: 22]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// An SSH private key [default: the keys in ssh-agent and ~/.ssh]
    #[arg(long, value_name = "FILE", short_alias = 'i')]
    pk: Option<PathBuf>,
    /// The private key's passphrase
    #[arg(long, env = "SEALIFT_PK_PASSWD", hide_env_values = true, allow_hyphen_values = true)]
    pk_passwd: Option<String>,
    /// The file of known host keys [default: ~/.ssh/known_hosts]
    #[arg(long, value_name = "FILE")]
    known_hosts: Option<PathBuf>,
    /// Accept a changed SSH host key, for example after the host was reinstalled
    #[arg(long, value_name = "HOST=SHA256:…", value_parser = host_key)]
    accept_host_key: Vec<(HostAddress, String)>,
    /// Accept only images signed with this cosign public key; the cluster remembers the key
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    reading: FileFlags,
}

/// What goes with a cluster file.
#[derive(clap::Args)]
#[command(next_help_heading = "Reading the cluster file")]
pub(crate) struct FileFlags {
    /// A file with additional documents, such as kind: Config; may be repeated
    #[arg(long, value_name = "FILE")]
    config_file: Vec<PathBuf>,
    /// A YAML file that sets .Values, if the cluster file is a template
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    values: Vec<PathBuf>,
    /// Set one template value, such as ssh.port=22 or masters={a,b}
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl FileFlags {
    /// Reads `file` and the others, and shows their warnings.
    pub(crate) fn read(
        self,
        file: Option<PathBuf>,
        syntax_only: bool,
        app: &App,
    ) -> Result<ClusterFile> {
        crate::arguments::hide_values(&self.set, &app.reporter);
        let mut options = ReadOptions::default();
        (options.syntax_only, options.values, options.set) = (syntax_only, self.values, self.set);
        let paths: Vec<PathBuf> = file.into_iter().chain(self.config_file).collect();
        let file = ClusterFile::read(&paths, &options)?;
        file.warnings.iter().for_each(|warning| app.reporter.warn(warning));
        Ok(file)
    }
}

/// Which cluster is meant when none is named.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unnamed {
    /// The only one that this machine knows, unless `--via` or a file's hosts point elsewhere.
    OnlyKnown,
    /// `my-cluster`, for a command that may make a cluster, or that destroys one.
    Default,
}

impl Reach {
    /// For a command on an existing cluster.
    pub(crate) fn open(self, app: &App) -> Result<(Operator, ClusterFile)> {
        self.open_or(Unnamed::OnlyKnown, app)
    }

    /// Gives the operator, and the file, which is empty if none was named.
    pub(crate) fn open_or(self, unnamed: Unnamed, app: &App) -> Result<(Operator, ClusterFile)> {
        crate::arguments::hide(
            self.passwd.iter().chain(&self.pk_passwd).map(String::as_str),
            &app.reporter,
        );
        let file = self.reading.read(self.file, false, app)?.usable()?;
        conceal_logins(&file.cluster);
        let (home, mut cluster) = (app.home()?, self.cluster.or(file.name.clone()));
        if unnamed == Unnamed::OnlyKnown && self.via.is_empty() && file.cluster.hosts.is_empty() {
            cluster = cluster.or_else(|| Operator::only_known(&home));
        }
        let operator = Operator {
            store: app.store()?,
            home,
            cluster: cluster.map_or("my-cluster".parse(), Ok)?,
            ssh: Ssh {
                user: self.user,
                port: self.port,
                key_file: self.pk.map(std::path::absolute).transpose()?,
                password: self.passwd.map(Into::into),
                key_text: None,
                key_passphrase: self.pk_passwd.map(Into::into),
            },
            file: file.cluster.clone(),
            via: parse_addresses(&self.via.join(","))?,
            known_hosts: self.known_hosts,
            accepted_keys: self.accept_host_key.into_iter().collect(),
            signing_key: self.key.as_deref().map(PublicKey::read).transpose()?,
            reporter: app.reporter.clone(),
        };
        app.log.open_file();
        Ok((operator, file))
    }
}

fn conceal_logins(cluster: &Cluster) {
    let logins = cluster.hosts.iter().map(|host| &host.ssh).chain([&cluster.ssh]);
    let secrets = logins.flat_map(|ssh| [&ssh.password, &ssh.key_text, &ssh.key_passphrase]);
    // Hosts share their logins, and a key is long.
    let secrets: BTreeSet<&str> = secrets.flatten().map(ExposeSecret::expose_secret).collect();
    secrets.into_iter().for_each(report::conceal);
}

fn host_key(text: &str) -> Result<(HostAddress, String)> {
    match text.split_once('=') {
        Some((host, key)) if key.starts_with("SHA256:") => Ok((host.parse()?, key.into())),
        _ => Err(Error::input("write it as HOST=SHA256:…, as the error about the key printed it")),
    }
}

/// Hosts by role.
#[derive(clap::Args)]
pub(crate) struct Hosts {
    /// Control-plane hosts: comma-separated addresses, ranges and CIDR blocks
    #[arg(short, long, value_name = "HOSTS")]
    masters: Vec<String>,
    /// Worker hosts, in the same form as --masters
    #[arg(short, long, value_name = "HOSTS")]
    nodes: Vec<String>,
}

impl Hosts {
    /// For a command whose hosts may be those of a new cluster.
    pub(crate) fn unnamed(&self) -> Unnamed {
        if self.masters.is_empty() && self.nodes.is_empty() {
            Unnamed::OnlyKnown
        } else {
            Unnamed::Default
        }
    }

    /// Each with what `listed` says of it, if anything.
    pub(crate) fn specs(&self, listed: &[HostSpec]) -> Result<Vec<HostSpec>> {
        let mut specs: Vec<HostSpec> = Vec::new();
        for (lists, role, flag) in
            [(&self.masters, Role::Master, "--masters"), (&self.nodes, Role::Node, "--nodes")]
        {
            let addresses = parse_addresses(&lists.join(","))?;
            // An unset variable in a script must not turn into an install on this machine.
            if addresses.is_empty() && !lists.is_empty() {
                return Err(Error::input(format!("{flag} is empty")));
            }
            for address in addresses {
                if specs.iter().any(|spec| spec.address == address) {
                    return Err(Error::input(format!("{address} is named twice")));
                }
                let known = listed.iter().find(|spec| spec.address == address).cloned();
                specs.push(HostSpec {
                    role,
                    ..known.unwrap_or_else(|| HostSpec::new(address, role))
                });
            }
        }
        Ok(specs)
    }

    /// In sealer's `apply`, `-m` is the mode.
    pub(crate) fn take_mode(&mut self) -> Option<String> {
        self.masters.extract_if(.., |word| ["apply", "loadImage"].contains(&word.as_str())).last()
    }

    /// Adds them to those of a file.
    pub(crate) fn add_to(&self, listed: &mut Vec<HostSpec>) -> Result<()> {
        for spec in self.specs(listed)? {
            match listed.iter().find(|known| known.address == spec.address) {
                Some(known) if known.role == spec.role => {}
                Some(known) => {
                    return Err(Error::input(format!(
                        "the file has {} as a {}",
                        known.address, known.role
                    )));
                }
                None => listed.push(spec),
            }
        }
        Ok(())
    }
}

/// Finds each image in the store by its name, or loads it if it is a bundle.
pub(crate) fn images(
    operator: &Operator,
    typed: &[String],
) -> Result<Vec<(Reference, Descriptor)>> {
    let mut images = Vec::new();
    for text in typed {
        let (store, path) = (&operator.store, Path::new(text));
        let name = text.parse::<Reference>();
        let stored = name.iter().map(|name| store.find(name)).next().transpose()?.flatten();
        if stored.is_none()
            && (path.is_file() || text.starts_with(['/', '.']) || text.ends_with(".tar"))
        {
            let key = operator.signing_key.as_ref();
            images.extend(bundle::load_from(
                store,
                Input::Path(path),
                None,
                key,
                &operator.reporter,
            )?);
        } else {
            let name = name?;
            images.push((name.clone(), store.resolve(&name)?));
        }
    }
    // A bundle may hold one image under several names.
    images.dedup_by_key(|(_, root)| root.digest);
    Ok(images)
}
