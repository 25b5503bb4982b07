//! The members of the cluster's etcd.

use std::net::{IpAddr, SocketAddr};

use sealift_image::{Result, oci};
use sealift_transfer::Command;
use semver::Version;
use serde::Deserialize;

use super::version;
use crate::shell::Host;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct EtcdMember {
    pub(crate) id: u64,
    pub(crate) ip: Option<IpAddr>,
    /// A learner has no vote.
    pub(crate) votes: bool,
    pub(crate) healthy: bool,
    /// What it reports, if it answers.
    pub(crate) version: Option<Version>,
}

pub(crate) const PEER_PORT: u16 = 2380;
pub(crate) const PEER_URL_FLAG: &str = "initial-advertise-peer-urls";

pub(crate) fn peer_url(ip: IpAddr) -> String {
    format!("https://{}", SocketAddr::new(ip, PEER_PORT))
}

/// The same socket in another spelling, for while members change their addresses. So one that
/// takes another's old address never has that member's URL.
pub(crate) fn interim_peer_url(ip: IpAddr) -> String {
    format!("https://{}{PEER_PORT}", SocketAddr::new(ip, 0))
}

/// An entry of `etcdctl member list`.
#[derive(Deserialize)]
pub(crate) struct Listed {
    #[serde(rename = "ID")]
    pub(crate) id: u64,
    /// Its Node's, once it has started.
    #[serde(default)]
    pub(crate) name: String,
    #[serde(rename = "peerURLs", default)]
    pub(crate) peer_urls: Vec<String>,
    #[serde(rename = "isLearner", default)]
    learner: bool,
}

pub(crate) fn parse_list(json: &[u8]) -> Result<Vec<Listed>> {
    #[derive(Deserialize)]
    struct List {
        members: Vec<Listed>,
    }
    oci::parse(json, "etcd's list of members").map(|List { members }| members)
}

/// Asks the member on `host` for the list, and each member for its health and its version.
pub(crate) async fn members(host: &Host, etcdctl: &Command) -> Result<Vec<EtcdMember>> {
    #[derive(Deserialize)]
    struct Health {
        endpoint: String,
        health: bool,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Report {
        endpoint: String,
        status: Status,
    }
    #[derive(Deserialize)]
    struct Status {
        version: String,
    }
    let (list, health, status) = tokio::join!(
        host.run(etcdctl.clone().args(["member", "list", "-w", "json"])),
        // It exits with 1 when any member is ill, and still reports on all.
        host.try_run(etcdctl.clone().args(["endpoint", "health", "--cluster", "-w", "json"])),
        host.try_run(etcdctl.clone().args(["endpoint", "status", "--cluster", "-w", "json"])),
    );
    let members = parse_list(&list?.stdout)?;
    let health: Vec<Health> = oci::parse(&health?.stdout, "etcd's report of health")?;
    let status: Option<Vec<Report>> = oci::parse(&status?.stdout, "etcd's report of versions")?;
    let member = |listed: Listed| {
        let ip = listed.peer_urls.first().and_then(|url| ip_of(url));
        let healthy = health.iter().any(|report| report.health && ip_of(&report.endpoint) == ip);
        let report = status.iter().flatten().find(|report| ip_of(&report.endpoint) == ip);
        let version = report.and_then(|report| version::parse(&report.status.version));
        EtcdMember { id: listed.id, ip, votes: !listed.learner, healthy, version }
    };
    Ok(members.into_iter().map(member).collect())
}

fn ip_of(url: &str) -> Option<IpAddr> {
    Some(url.split_once("://")?.1.parse::<SocketAddr>().ok()?.ip())
}

/// Whether more than half of the voting members are healthy.
pub(crate) fn has_quorum(members: &[EtcdMember]) -> bool {
    let voters = || members.iter().filter(|member| member.votes);
    voters().filter(|member| member.healthy).count() * 2 > voters().count()
}

/// Whether stopping the member at `ip` would take a quorum that its return does not need to.
/// One or two members have none to spare, and so always pause.
pub(crate) fn is_needed_for_quorum(members: &[EtcdMember], ip: IpAddr) -> bool {
    let stopped = members
        .iter()
        .map(|it| EtcdMember { healthy: it.healthy && it.ip != Some(ip), ..it.clone() });
    members.iter().filter(|it| it.votes).count() > 2
        && has_quorum(members)
        && !has_quorum(&stopped.collect::<Vec<_>>())
}
