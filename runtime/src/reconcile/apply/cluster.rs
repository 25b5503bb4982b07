//! Steps that change the cluster: who is in it, and what runs on it.

use std::time::Duration;

use sealift_image::{Context, Error, Result};
use sealift_transfer::HostAddress;

use super::Run;
use super::waiting::retry;
use crate::host::facts::Facts;
use crate::spec::host::Role;
use crate::state::kubernetes::Adoption;
use crate::state::upgrade::{RestorePhase, WayBack};

/// How long etcd and the API may refuse after a member has come or gone.
const SETTLING: Duration = Duration::from_secs(60);

impl Run<'_> {
    pub(super) async fn init(&self, address: &HostAddress) -> Result<()> {
        let all: Vec<&Facts> =
            self.planned.observed.hosts.values().flatten().map(|host| &host.facts).collect();
        self.ask(address, self.distribution()?.init(self.node_host(address)?, &all)?).await?;
        self.progress().new_etcd.insert(address.clone());
        self.update(|record| {
            if let Some(kubernetes) = &mut record.kubernetes {
                (kubernetes.established, kubernetes.founder) = (true, Some(address.clone()));
                // In a snapshot, kube-proxy's pods may be from before a change of its settings.
                let is_current = record.restoring.is_none() || kubernetes.first_settings.is_none();
                kubernetes.published =
                    if is_current { kubernetes.components.shared.clone() } else { String::new() };
            }
            record.restoring = record.restoring.map(|_| RestorePhase::Hosts);
            // If this was a rollback, its data is back, and must not be lost a second time.
            let is_rollback =
                record.previous.as_ref().is_some_and(|it| it.record.same_images(record));
            if let Some(previous) = record.previous.as_mut().filter(|_| is_rollback) {
                previous.phase = previous.phase.with_way_back(WayBack::InPlace);
            }
        })
        .await
    }

    pub(super) async fn adopt(&self, via: &HostAddress) -> Result<()> {
        self.ask(via, self.distribution()?.adopt(self.node_host(via)?)?).await?;
        self.update(|record| {
            record.kubernetes.iter_mut().for_each(|it| it.adoption = Some(Adoption::Done))
        })
        .await
    }

    pub(super) async fn join(&self, address: &HostAddress) -> Result<()> {
        let (distribution, host, via) =
            (self.distribution()?, self.node_host(address)?, self.via()?);
        let join_token = async || {
            let request = distribution.join_token(self.node_host(via)?, host.spec.role)?;
            let token = retry(SETTLING, async || self.agent(via)?.run(request.clone()).await).await;
            let token = token.with_context(|| format!("cannot make a join token on {via}"))?;
            // Keys and tokens are its long words.
            token
                .split([' ', '"', '\n'])
                .filter(|word| word.len() > 32)
                .for_each(sealift_image::report::conceal);
            Ok::<_, Error>(token)
        };
        let token = match host.spec.role {
            Role::Master => join_token().await?,
            Role::Node => self.worker_token.get_or_try_init(join_token).await?.clone(),
        };
        self.progress().new_etcd.insert(address.clone());
        match self.ask(address, distribution.join(host, &token)?).await {
            Err(error)
                if error.output().is_some_and(|text| {
                    text.contains(&format!("nodes \"{}\" not found", host.node.name))
                }) =>
            {
                Err(self.deleted(&host.node.name).await)
            }
            joined => joined,
        }
    }

    pub(super) async fn label(
        &self,
        address: &HostAddress,
        labels: &[String],
        taints: &[String],
    ) -> Result<()> {
        let (api, node) = (self.api()?, self.node_host(address)?.node);
        for (verb, changes) in [("label", labels), ("taint", taints)] {
            if !changes.is_empty() {
                let command = api.kubectl([verb, "node", &node.name, "--overwrite"]).args(changes);
                retry(Duration::from_secs(10), async || api.host.run(command.clone()).await)
                    .await?;
            }
        }
        Ok(())
    }

    pub(super) async fn leave_etcd(&self, member: u64) -> Result<()> {
        let Some(etcdctl) = self.distribution()?.etcdctl() else { return Ok(()) };
        let (host, remove) =
            (self.host(self.via()?)?, etcdctl.args(["member", "remove", &format!("{member:x}")]));
        retry(SETTLING, async || match host.run(remove.clone()).await {
            // An earlier try went through, and its answer was lost to the election.
            Err(error) if error.output().is_some_and(|text| text.contains("member not found")) => {
                Ok(())
            }
            removed => removed.map(drop),
        })
        .await
    }

    pub(super) async fn delete_node(&self, node: &str) -> Result<()> {
        let api = self.api()?;
        retry(SETTLING, async || api.run(["delete", "node", node, "--ignore-not-found"]).await)
            .await?;
        // Kubernetes takes a minute to collect them, and meanwhile counts them as ready.
        if self.planned.desired.mode.is_restored() {
            let on_it = format!("--field-selector=spec.nodeName={node}");
            let delete = ["delete", "pods", "--all-namespaces", &on_it, "--force", "--wait=false"];
            retry(SETTLING, async || api.run(delete).await).await?;
        }
        Ok(())
    }

    pub(super) async fn forget(&self, address: &HostAddress) -> Result<()> {
        self.update(|record| {
            record.members.retain(|member| member.address != *address);
            record.former.insert(address.clone());
        })
        .await
    }
}
