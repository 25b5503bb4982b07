//! `sealift init`.

mod add_ons;

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use sealift_image::versions::{KubernetesVersion, Versions};
use sealift_image::{Context, Error, Result};
use sealift_runtime::{HostSpec, Role};

use self::add_ons::AddOn;
use super::reach::Hosts;
use crate::app::App;

/// What the manual of sealift 0.1.0 builds after `init`, and so what scripts may.
const EARLIER_BASE: &str = "kubernetes:v1.34.3";
const BASE_KUBEFILE: &str = include_str!("../../../examples/kubernetes/Kubefile");

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sealift init shop --masters 10.0.0.11 --nodes 10.0.0.12
  sealift init shop --with storage,ingress,metrics")]
pub(crate) struct Args {
    /// The directory to write to; existing files are never replaced
    #[arg(default_value = ".", value_name = "DIR")]
    folder: PathBuf,
    /// The Kubernetes version, such as 1.36 or 1.36.3 [default: the newest that sealift knows]
    #[arg(long, value_name = "VERSION")]
    kubernetes: Option<KubernetesVersion>,
    /// Add-ons to start before the applications
    #[arg(long, value_name = "ADD-ONS", value_delimiter = ',')]
    with: Vec<AddOn>,
    #[command(flatten)]
    hosts: Hosts,
}

pub(super) fn run(Args { folder, kubernetes, mut with, hosts }: Args, app: &App) -> Result<()> {
    let hosts = hosts.specs(&[])?;
    with.sort();
    with.dedup();
    let examples: Vec<_> = with.iter().map(|it| it.example()).collect();
    let clusterfile = clusterfile(&hosts, with.contains(&AddOn::LoadBalancer));
    let newest = KubernetesVersion::from(Versions::NEWEST);
    let version = kubernetes.unwrap_or(newest);
    version.support_warning().into_iter().for_each(|warning| app.reporter.warn(warning));
    let base = format!("kubernetes:v{version}");
    let from = if kubernetes.is_some() {
        base.clone()
    } else {
        format!("--fallback={EARLIER_BASE} {base}")
    };
    let kubefile = include_str!("Kubefile")
        .replace("{{base}}", &from)
        .replace("{{add-ons}}", &examples.iter().map(|it| it.lines()).collect::<String>())
        .replace(
            "{{launch}}",
            &examples.iter().map(|it| format!("{} ", it.name)).collect::<String>(),
        );
    let base_kubefile = BASE_KUBEFILE.replace(&format!(":-{newest}}}"), &format!(":-{version}}}"));
    let files = [
        ("Kubefile", kubefile.as_str()),
        ("Clusterfile", &clusterfile),
        ("shop.yaml", include_str!("../../../examples/shop/shop.yaml")),
        ("check.sh", include_str!("../../../examples/shop/check.sh")),
        ("kubernetes/Kubefile", &base_kubefile),
        ("kubernetes/README.md", include_str!("../../../examples/kubernetes/README.md")),
    ];
    let mut files = Vec::from(files.map(|(name, text)| (name.to_owned(), text.to_owned())));
    files.extend(examples.iter().flat_map(|it| it.files(&with)));
    let mut paths = files.iter().map(|(name, _)| folder.join(name));
    if let Some(taken) = paths.find(|path| path.symlink_metadata().is_ok()) {
        return Err(Error::input(format!("{} exists, so nothing was written", taken.display()))
            .with_help("name a new directory: `sealift init DIRECTORY`"));
    }
    for (name, text) in &files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&folder))
            .and_then(|()| File::create_new(&path)?.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let names: Vec<String> = files.into_iter().map(|(name, _)| name).collect();
    app.show(&serde_json::json!({ "folder": folder.to_string_lossy(), "files": names }), || {
        let has_master = hosts.iter().any(|host| host.role == Role::Master);
        let first = if has_master { "" } else { "Put your hosts in Clusterfile. " };
        let (folder, names) = (folder.display(), names.join("\n  "));
        let next =
            [&format!("build -t {base} kubernetes"), "build -t shop:v1 .", "apply -f Clusterfile"];
        let next = next.map(|command| format!("\n  sealift {command}")).concat();
        format!("Wrote to {folder}:\n  {names}\n\n{first}Then, in that directory:{next}")
    })
}

/// A role with no hosts gets a comment, since an example's address may be somebody's machine.
fn clusterfile(hosts: &[HostSpec], has_load_balancer: bool) -> String {
    let inputs = "  # inputs: { LOAD_BALANCER_ADDRESSES: 10.0.0.200-10.0.0.220 }\n";
    let mut text = include_str!("Clusterfile")
        .replace("{{inputs}}", if has_load_balancer { inputs } else { "" });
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
