//! Asking the running cluster: its Nodes, its etcd, and the versions that its components report.

use futures::future::join_all;
use sealift_image::{Error, Result, oci};
use serde::Deserialize;

use super::state::{ObservedApi, ObservedState};
use crate::distribution::maintenance::Mismatch;
use crate::distribution::{Distribution, NodeHost};
use crate::kube::etcd;
use crate::kube::health::failing_system_pods;
use crate::kube::kubectl::Api;
use crate::kube::node::Metadata;
use crate::kube::version::is_same;
use crate::reconcile::desired::DesiredState;
use crate::session::connections::Session;
use crate::state::components::{Cause, Component};
use crate::state::member::Member;
use crate::state::record::Record;
use crate::state::revision::Revision;

/// Asks the control-plane hosts in turn, those that stay before those that leave.
pub(super) async fn ask_api(
    session: &Session,
    desired: &DesiredState,
    observed: &ObservedState,
    distribution: &dyn Distribution,
) -> Result<(Api, ObservedApi)> {
    let record = &desired.record;
    let is_involved =
        |it: &Member| desired.scope.contains(&it.address) || desired.leaving.contains(&it.address);
    let etcdctl = distribution.etcdctl().filter(|_| record.masters().any(is_involved));
    let mut masters: Vec<&Member> =
        record.masters().filter(|m| observed.joined(record, &m.address)).collect();
    masters.sort_by_key(|master| {
        (
            desired.leaving.contains(&master.address),
            !observed.host(&master.address).is_some_and(|h| h.facts.runs_kubelet()),
        )
    });
    let api_on = |master: &Member| {
        Ok::<_, Error>(Api {
            host: session.host(&master.address)?.clone(),
            env: distribution.profile().admin_env(),
        })
    };
    let servers = masters.iter().filter(|master| desired.scope.contains(&master.address));
    let servers = servers
        .filter_map(|master| Some((*master, distribution.own_api_url(master.node.as_ref()?))));
    let servers = join_all(servers.map(async |(master, url)| {
        (master.address.clone(), async { api_on(master)?.server_version(&url).await }.await)
    }));
    let first_answer = async {
        let mut failure = None;
        for master in &masters {
            let api = api_on(master)?;
            let members = async {
                match &etcdctl {
                    Some(etcdctl) => etcd::members(&api.host, etcdctl).await.map(Some),
                    None => Ok(None),
                }
            };
            let failing = async {
                if desired.mode.launches() {
                    failing_system_pods(&api).await
                } else {
                    Ok(Vec::new())
                }
            };
            match tokio::try_join!(api.nodes(), members, revision(&api), failing) {
                Ok(answers) => return Ok((api, master.address.clone(), answers)),
                Err(error) => {
                    failure = failure.or(Some(
                        error.context(format!("the API does not answer on {}", master.address)),
                    ))
                }
            }
        }
        Err(failure.unwrap_or_else(|| Error::failed("no control-plane host is running")))
    };
    let (servers, answer) = tokio::join!(servers, first_answer);
    let (api, via, (nodes, etcd, revision, failing_pods)) = answer?;
    let servers = servers.into_iter().collect();
    Ok((api, ObservedApi { via, nodes, etcd, servers, revision, pods: Vec::new(), failing_pods }))
}

pub(crate) async fn revision(api: &Api) -> Result<Option<Revision>> {
    #[derive(Deserialize)]
    struct Namespace {
        metadata: Metadata,
    }
    let json = api.run(["get", "--raw", "/api/v1/namespaces/kube-system"]).await?;
    let Namespace { metadata } = oci::parse(json.as_bytes(), "the namespace kube-system")?;
    Ok(metadata.annotations.get(Revision::ANNOTATION).and_then(|text| Revision::parse(text)))
}

/// Compares what a joined host's components say of themselves, and its manifests, with `record`.
pub(super) fn mismatches(
    record: &Record,
    observed: &ObservedState,
    member: &Member,
    distribution: &dyn Distribution,
) -> Vec<Mismatch> {
    let (Some(kubernetes), Some(host), Some(node)) =
        (&record.kubernetes, observed.host(&member.address), &member.node)
    else {
        return Vec::new();
    };
    let (mut found, wanted) = (Vec::new(), &kubernetes.version);
    let mut differs =
        |component, problem| found.push(Mismatch { component, cause: Cause::Release, problem });
    if let Some(node) = observed.node(member).filter(|node| !node.runs(wanted)) {
        differs(
            Component::Kubelet,
            format!("its kubelet is {}, not v{wanted}", node.status.node_info.kubelet_version),
        );
    }
    let server = observed.api().and_then(|api| api.servers.get(&member.address)?.as_ref().ok());
    if let Some(has) = server.filter(|has| !is_same(has, wanted)) {
        differs(Component::ControlPlane, format!("its API server is v{has}, not v{wanted}"));
    }
    if member.is_master() {
        let etcd = observed
            .etcd(member)
            .and_then(|it| it.version.as_ref())
            .filter(|_| member.adopted.is_none());
        if let Some((has, wanted)) =
            etcd.zip(distribution.etcd_version()).filter(|(has, wanted)| !is_same(has, wanted))
        {
            differs(Component::Etcd, format!("its etcd is {has}, not {wanted}"));
        }
        found.extend(distribution.manifest_mismatches(NodeHost {
            spec: member,
            node,
            facts: &host.facts,
        }));
    }
    found
}
