//! The flags of every command that talks to registries.

use std::env;
use std::path::PathBuf;

use sealift_image::registry::{Client, Host, Hosts, Mirror, Options, Trust};
use sealift_image::{Error, Result};

use crate::app::App;

#[derive(clap::Args)]
#[command(next_help_heading = "Registry options")]
pub(crate) struct RegistryFlags {
    /// Allow plain HTTP for registries without TLS: for all, or only for the listed hosts
    #[arg(long, value_name = "HOST", env = "SEALIFT_PLAIN_HTTP")]
    #[arg(num_args = 0.., require_equals = true, value_delimiter = ',')]
    plain_http: Option<Vec<String>>,
    /// Do not verify TLS certificates: for all registries, or only for the listed hosts
    #[arg(long, value_name = "HOST")]
    #[arg(num_args = 0.., require_equals = true, value_delimiter = ',')]
    skip_tls_verify: Option<Vec<String>>,
    /// Trust this CA as well as the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Vec<PathBuf>,
    /// Authenticate with this TLS client certificate
    #[arg(long, value_name = "FILE", requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
    /// Use only this file for credentials, in the format of Docker's config.json
    #[arg(long, value_name = "FILE", env = "REGISTRY_AUTH_FILE")]
    authfile: Option<PathBuf>,
    /// Pull REGISTRY's images from MIRROR, which is [http://]HOST[/PREFIX]
    #[arg(long, value_name = "REGISTRY=MIRROR", env = "SEALIFT_REGISTRY_MIRROR")]
    #[arg(value_delimiter = ',')]
    registry_mirror: Vec<Mirror>,
}

impl RegistryFlags {
    pub(crate) fn auth_files(&self, app: &App) -> Result<Vec<PathBuf>> {
        auth_files(self.authfile.clone(), app)
    }

    /// Touches no network until it is used.
    pub(crate) fn client(&self, app: &App) -> Result<Client> {
        let mut folders = vec![app.home()?.join("certs.d")];
        folders.extend(env::home_dir().map(|home| home.join(".config/containers/certs.d")));
        folders.extend(["/etc/containers/certs.d", "/etc/docker/certs.d"].map(PathBuf::from));
        let trust = Trust {
            ca_files: self.ca_file.clone(),
            client: self.cert_file.clone().zip(self.key_file.clone()),
            folders,
            unchecked: hosts(self.skip_tls_verify.as_deref())?,
        };
        let options = Options {
            plain_http: hosts(self.plain_http.as_deref())?,
            trust,
            auth_files: self.auth_files(app)?,
            mirrors: self.registry_mirror.clone(),
            ..Options::default()
        };
        Ok(Client::new(options, &app.reporter))
    }
}

/// Where credentials are looked for, in order. `login` writes to the first.
pub(crate) fn auth_files(named: Option<PathBuf>, app: &App) -> Result<Vec<PathBuf>> {
    if let Some(named) = named {
        return Ok(vec![named]);
    }
    let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let in_home = |path: &str| env::home_dir().map(|home| home.join(path));
    let files = [
        Some(app.home()?.join("auth.json")),
        folder("DOCKER_CONFIG").or(in_home(".docker")).map(|folder| folder.join("config.json")),
        in_home(".sealer/auth.json"),
        folder("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json")),
        in_home(".config/containers/auth.json"),
    ];
    Ok(files.into_iter().flatten().collect())
}

/// A flag alone means all hosts. `=true` and `=false` are how Go programs take such flags.
fn hosts(listed: Option<&[String]>) -> Result<Hosts> {
    let Some(listed) = listed else { return Ok(Hosts::default()) };
    match listed.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["true" | "1"] => Ok(Hosts::All),
        ["false" | "0" | ""] => Ok(Hosts::default()),
        ref names => {
            let bad = |name, error: Error| error.context(format!("{name:?} is not a registry"));
            let hosts = names.iter().map(|name| name.parse::<Host>().map_err(|e| bad(name, e)));
            hosts.collect::<Result<_>>().map(Hosts::Only)
        }
    }
}
