//! What hosts are given, for the cluster in the released record.

use std::fmt::Write;

use insta::assert_snapshot;

use super::{Distribution, NodeHost, of};
use crate::agent::kubeadm::KubeadmAction;
use crate::agent::request::Request;
use crate::host::config::{HostConfig, HostFile};
use crate::host::facts::Facts;
use crate::spec::host::Role;
use crate::state::format;
use crate::state::record::Record;

fn record(distribution: &str) -> Record {
    let json = include_bytes!("../../../tests/fixtures/0.1/record.json");
    let mut record: Record = format::parse(json, "the fixture").unwrap();
    record.kubernetes.as_mut().unwrap().distribution = distribution.into();
    record
}

fn on_host(
    record: &Record,
    role: Role,
    show: impl Fn(&dyn Distribution, NodeHost) -> String,
) -> String {
    let mut member = record.members[0].clone();
    member.spec.role = role;
    let facts = Facts { nameservers: vec![[192, 0, 2, 53].into()], ..Facts::default() };
    let host = NodeHost { spec: &member, node: member.node.as_ref().unwrap(), facts: &facts };
    show(&*of(record).unwrap().unwrap(), host)
}

fn files(distribution: &dyn Distribution, host: NodeHost) -> String {
    let (mut config, mut text) = (HostConfig::default(), String::new());
    distribution.set_up(host, &mut config).unwrap();
    for HostFile { path, mode, content, unit } in &config.files {
        let content = if content.starts_with("-----BEGIN") { "[PEM]" } else { content.trim_end() };
        writeln!(text, "==> {path}, mode {mode:o}, restarts {unit:?}\n{content}\n").unwrap();
    }
    let symlinks = distribution.node_config(host, String::new()).symlinks;
    symlinks.iter().for_each(|(target, path)| writeln!(text, "{path} -> {target}").unwrap());
    text + &format!("units: {:?}, once joined: {:?}", config.units, config.node_units)
}

fn documents(request: Request) -> String {
    let Request::Kubeadm(_, KubeadmAction::Bootstrap(bootstrap)) = request else {
        panic!("kubeadm is not run");
    };
    let documents = bootstrap.config.lines().filter(|line| *line != "---");
    documents.map(|line| format!("{:#}\n", line.parse::<serde_json::Value>().unwrap())).collect()
}

#[test]
fn the_files_of_each_distribution_and_role() {
    for name in ["kubeadm", "rke2"] {
        for role in [Role::Master, Role::Node] {
            assert_snapshot!(format!("{name}_{role}_files"), on_host(&record(name), role, files));
        }
    }
}

#[test]
fn kubeadms_documents() {
    let (record, token) =
        (record("kubeadm"), "join --token a.b --discovery-token-ca-cert-hash sha256:c");
    let init = |it: &dyn Distribution, host: NodeHost| documents(it.init(host, &[]).unwrap());
    let join = |it: &dyn Distribution, host: NodeHost| documents(it.join(host, token).unwrap());
    assert_snapshot!("kubeadm_init", on_host(&record, Role::Master, init));
    assert_snapshot!("kubeadm_join", on_host(&record, Role::Node, join));
}
