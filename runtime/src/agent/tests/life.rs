//! A control-plane host's life, from its claim to its wipe.

use sealift_image::{Digest, Result};
use sealift_transfer::agent::{Machine, Operation};

use crate::agent::claim::Claim;
use crate::agent::cleanup::Reset;
use crate::agent::configure::{Configure, NodeConfig};
use crate::agent::hook::RunHook;
use crate::agent::node::NodeSettings;
use crate::agent::render::Render;
use crate::agent::request::Request;
use crate::agent::snapshot::TakeSnapshot;
use crate::agent::undo;
use crate::agent::workload::{ChangeWorkload, WorkloadAction};
use crate::host::config::HostFile;
use crate::host::profile::{Installer, Profile};
use crate::spec::host::Role;
use crate::state::paths::{Paths, RECORD, SERVICES};
use crate::state::receipt::Receipt;

pub(super) const ROOT: &str = "/srv/shop";
pub(super) const SYSCTL: &str = "/etc/sysctl.d/99-sealift.conf";
pub(super) const UNIT: &str = "/etc/systemd/system/sealift-node.service";
pub(super) const DROPPED: &str = "/etc/containerd/certs.d/old/hosts.toml";
pub(super) const ADDED: &str = "/etc/containerd/certs.d/new/hosts.toml";
pub(super) const STATIC_POD: &str = "/etc/kubernetes/manifests/sealift-pod.yaml";
const USED: [&str; 8] = [
    "/etc/kubernetes",
    "/etc/cni/net.d",
    "/var/lib/kubelet",
    "/var/lib/etcd",
    "/var/lib/containerd",
    "/var/lib/cni",
    "/var/log/pods",
    "/run/containerd",
];

pub(super) enum Event {
    Ask(Box<Request>),
    /// What a delivery, or Kubernetes, writes. It is not under test here.
    Others(fn(&Machine) -> Result<()>),
    RestoreFiles,
}

impl Event {
    pub(super) fn name(&self) -> String {
        match self {
            Self::Ask(request) => request.name(),
            Self::Others(_) => "another program".into(),
            Self::RestoreFiles => "restoring the files".into(),
        }
    }

    pub(super) fn happen(&self, machine: &Machine) -> Result<()> {
        match self {
            Self::Ask(request) => request.clone().run(machine).map(drop),
            Self::Others(write) => write(machine),
            Self::RestoreFiles => undo::restore_files(&node().on(machine)).map(drop),
        }
    }
}

fn ask(request: Request) -> Event {
    Event::Ask(Box::new(request))
}

fn paths() -> Paths {
    Paths { root: ROOT.into() }
}

fn node() -> NodeSettings {
    let profile = Profile { installer: Installer::Kubeadm, paths: paths() };
    NodeSettings { profile, role: Role::Master, name: "one".into() }
}

fn receipt() -> Receipt {
    let receipt = serde_json::json!({
        "version": 1, "cluster": "shop", "id": "1", "role": "master", "dataRoot": "/srv",
        "distribution": "kubeadm", "folders": {},
    });
    serde_json::from_value(receipt).unwrap()
}

pub(super) fn binary() -> String {
    format!("{ROOT}/programs/{}/sealift", Digest::of(b"binary").hex())
}

fn deliver(Machine { disk, .. }: &Machine) -> Result<()> {
    let release = format!("releases/base/{}", Digest::of(b"release").hex());
    for file in ["bin/kubectl", "cni/bridge", "cni/loopback", "materials/input"] {
        disk.write(format!("{ROOT}/{release}/{file}"), file.as_bytes(), 0o755)?;
    }
    disk.write(binary(), b"sealift", 0o755)?;
    disk.link(format!("{ROOT}/slots/base/current"), format!("../../{release}"))
}

fn run_kubernetes(Machine { disk, .. }: &Machine) -> Result<()> {
    disk.write("/etc/sealift/prepared", b"", 0o644)?;
    let files = [
        "/etc/kubernetes/pki/ca.key",
        "/etc/kubernetes/manifests/etcd.yaml",
        "/var/lib/kubelet/config.yaml",
        "/var/lib/kubelet/pods/1/token",
        "/var/lib/etcd/member/wal",
        "/var/lib/containerd/content/blob",
    ];
    files.iter().try_for_each(|file| disk.write(file, b"made", 0o600).map(drop))
}

pub(super) fn configure(version: u8) -> Event {
    let file = |path: &str, mode| HostFile {
        path: path.into(),
        mode,
        content: format!("# Written by sealift, {version}\n"),
        unit: Some("sealift-node".into()),
    };
    let hosts = if version == 1 { DROPPED } else { ADDED };
    let node = NodeConfig {
        binary: binary(),
        symlinks: vec![
            (paths().program("kubectl"), "/usr/local/bin/kubectl".into()),
            ("/etc/kubernetes/admin.conf".into(), "/root/.kube/config".into()),
        ],
        masters: vec![[10, 0, 0, version].into()],
        modules: vec!["overlay".into()],
        static_pods: "/etc/kubernetes/manifests".into(),
        spare_plugins: false,
    };
    ask(Request::Configure(Configure {
        paths: paths(),
        files: vec![
            file(UNIT, 0o644),
            file(SYSCTL, 0o644),
            file(SERVICES, 0o644),
            file(hosts, 0o600),
        ],
        aliases: (version..3).map(|at| format!("10.0.0.{at} registry-{at}")).collect(),
        enable: vec!["sealift-node".into()],
        start: vec!["sealift-node".into()],
        node: Some(node),
    }))
}

pub(super) fn place_pod(version: u8) -> Event {
    let (content, containers) = (format!("pod {version}"), Some((node(), Vec::new())));
    let inputs = Digest::of(content.as_bytes());
    let action = WorkloadAction::Place { path: STATIC_POD.into(), content, inputs, containers };
    ask(Request::Workload(ChangeWorkload { name: "pod".into(), action }))
}

fn snapshot(name: &str) -> Event {
    let (profile, directory) = (node().profile, paths().snapshot(name));
    ask(Request::Snapshot(TakeSnapshot { profile, services: None, directory, keep: Some(1) }))
}

pub(super) fn wipe() -> Event {
    ask(Request::Wipe(receipt()))
}

pub(super) fn begin_upgrade() -> Event {
    ask(Request::BeginUpgrade(
        node(),
        crate::agent::undo::BeginUpgrade {
            start: "start".into(),
            target: "a b c d".into(),
            obsolete_flags: Vec::new(),
        },
    ))
}

pub(super) fn install() -> Vec<Event> {
    vec![
        ask(Request::Claim(Claim {
            receipt: receipt(),
            directories: USED.map(String::from).into(),
            adopted: None,
        })),
        ask(Request::save(RECORD, &"the record").unwrap()),
        Event::Others(deliver),
        ask(Request::LinkRootfs {
            paths: paths(),
            aliases: vec!["/var/lib/sealer/data/shop".into()],
        }),
        ask(Request::Render(Render {
            release: paths().rootfs(),
            list: paths().rendered("base"),
            inputs: Digest::of(b""),
            files: vec![("etc/site.conf".parse().unwrap(), 0o600, "secret".into())],
            stale: Vec::new(),
        })),
        configure(1),
        ask(Request::Hook(RunHook {
            stem: paths().hook("one"),
            script: "true".into(),
            release: paths().rootfs(),
            materials: Some(format!("{ROOT}/rootfs/materials")),
            symlink: Some("/etc/hook".into()),
            env: Vec::new(),
            timeout: std::time::Duration::from_secs(1),
        })),
        Event::Others(run_kubernetes),
        place_pod(1),
    ]
}

pub(super) fn whole_life() -> Vec<Event> {
    let mut events = install();
    events.extend([
        snapshot("daily-1Z"),
        snapshot("daily-2Z"),
        snapshot("daily-2Z"),
        begin_upgrade(),
        configure(2),
        place_pod(2),
        Event::RestoreFiles,
        ask(Request::FinishUpgrade { node: node(), components: Some("a b c d".into()) }),
        ask(Request::Reset(receipt(), Reset::Node)),
        Event::Others(run_kubernetes),
        wipe(),
    ]);
    events
}
