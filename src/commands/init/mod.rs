//! `sealift init`.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use sealift_image::{Context, Error, Result};
use sealift_runtime::{HostSpec, Role};

use super::reach::Hosts;
use crate::app::App;

const NEXT: &str = "  sealift build -t kubernetes:v1.34.3 kubernetes
  sealift build -t shop:v1 .
  sealift apply -f Clusterfile";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealift init shop --masters 10.0.0.11 --nodes 10.0.0.12")]
pub(crate) struct Args {
    /// Where to write. No file is replaced
    #[arg(default_value = ".")]
    folder: PathBuf,
    #[command(flatten)]
    hosts: Hosts,
}

pub(super) fn run(Args { folder, hosts }: Args, app: &App) -> Result<()> {
    let hosts = hosts.specs(&[])?;
    let clusterfile = clusterfile(&hosts);
    let files = [
        ("Kubefile", include_str!("Kubefile")),
        ("Clusterfile", &clusterfile),
        ("shop.yaml", include_str!("../../../examples/shop/shop.yaml")),
        ("check.sh", include_str!("../../../examples/shop/check.sh")),
        ("kubernetes/Kubefile", include_str!("../../../examples/kubernetes/Kubefile")),
        ("kubernetes/README.md", include_str!("../../../examples/kubernetes/README.md")),
    ];
    let mut paths = files.iter().map(|(name, _)| folder.join(name));
    if let Some(taken) = paths.find(|path| path.symlink_metadata().is_ok()) {
        return Err(Error::input(format!("{} exists, so nothing was written", taken.display()))
            .with_help("name a new folder: `sealift init FOLDER`"));
    }
    for (name, text) in files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&folder))
            .and_then(|()| File::create_new(&path)?.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let names = files.map(|(name, _)| name);
    app.show(&serde_json::json!({ "folder": folder.to_string_lossy(), "files": names }), || {
        let has_master = hosts.iter().any(|host| host.role == Role::Master);
        let first = if has_master { "" } else { "Put your hosts in Clusterfile. " };
        let (folder, names) = (folder.display(), names.join("\n  "));
        format!("Wrote to {folder}:\n  {names}\n\n{first}Then, in that folder:\n{NEXT}")
    })
}

/// A role with no hosts gets a comment, since an example's address may be somebody's machine.
fn clusterfile(hosts: &[HostSpec]) -> String {
    let mut text = String::from(include_str!("Clusterfile"));
    for (role, example) in [(Role::Master, "10.0.0.11"), (Role::Node, "10.0.0.21-10.0.0.23")] {
        let own = hosts.iter().filter(|host| host.role == role);
        let quoted: Vec<_> = own.map(|host| serde_json::json!(host.address).to_string()).collect();
        text += &match quoted.join(", ").as_str() {
            "" => format!("    # - {{ roles: [{role}], ips: [{example}] }}\n"),
            ips => format!("    - {{ roles: [{role}], ips: [{ips}] }}\n"),
        };
    }
    text
}
