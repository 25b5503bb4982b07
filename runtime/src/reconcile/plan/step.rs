//! The things that a plan can do.

use std::fmt;

use sealift_image::Result;
use serde::{Serialize, Serializer};

use crate::apps::hook_runner::MATERIALS_SLOT;
use crate::reconcile::observe::state::ObservedHost;
use crate::state::components::{Cause, Component};
use crate::state::hooks::BoundHook;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Step {
    /// Write the receipt.
    Claim,
    /// Write its damaged state files again.
    Repair,
    /// Always a job's only step, so that one copy serves a whole stage.
    Deliver {
        slot: String,
    },
    Activate {
        slot: String,
    },
    /// Take an image that is no longer imported out of its mirror.
    RemoveImport {
        slot: String,
    },
    /// Write the files that are made for this host alone.
    Render {
        slot: String,
    },
    Hook(BoundHook),
    /// Note that the new hosts have run all their hooks.
    FinishHooks,
    /// Give the bundled images to a runtime or registry that is not sealift's.
    PreloadImages,
    /// Finish taking over a cluster.
    Adopt,
    InstallPackages,
    Validate,
    /// Give its firewalls the rules for the hosts that the cluster now has.
    SetFirewall,
    CheckPorts,
    SetUp,
    RestartServices,
    /// Stop its containers, so that it registers anew.
    ResetPods,
    /// Clear what an earlier try at joining left.
    ResetNode,
    /// Only saves time, so it does not fail.
    Prefetch,
    Init,
    Join,
    AwaitApi,
    AwaitApiVip,
    AwaitNode {
        ready: bool,
    },
    /// Arguments for `kubectl label` and `kubectl taint`.
    Label {
        labels: Vec<String>,
        taints: Vec<String>,
    },
    AwaitSystem,
    ProveNetwork,
    RewriteSecrets,
    /// With `mend`, only objects are applied again, and no script runs.
    Launch {
        slot: String,
        index: usize,
        title: String,
        mend: bool,
    },
    Uninstall {
        slot: String,
        name: String,
    },
    /// Remove the objects that applications have dropped.
    Prune,
    /// Put a static pod or service in place, or take it away.
    Workload {
        name: String,
        remove: bool,
    },
    Snapshot {
        name: String,
    },
    /// A job that starts so is undone if it fails.
    BeginRoll,
    Replace(Component, Cause),
    /// Note in the record that only the snapshot leads back from here.
    CommitVersion,
    WaitHealthy,
    EndRoll,
    RollBackHost,
    UpgradeAddons,
    /// Note in the record that every host has taken the change.
    Settle,
    VerifySnapshot,
    /// Note in the record that the data is about to be replaced.
    BeginRestore,
    InstallSnapshot,
    /// Give a control-plane host the user's files that flags name, from one that has them.
    CopyFlagFiles,
    ReadSecrets,
    SaveAddresses,
    /// Runs on all control-plane hosts at once.
    RelayEtcd,
    UpdateEtcdPeers,
    Readdress,
    AwaitAddress,
    FinishReaddress,
    AwaitApplications,
    Renew,
    AwaitControlPlane,
    /// Give a kubelet a new certificate.
    Rekey,
    Drain {
        node: String,
    },
    /// End a cordon that an interrupted command has left.
    Uncordon,
    LeaveEtcd {
        member: u64,
    },
    /// The first half of a wipe, where hooks are to run before the files go.
    Stop,
    Wipe,
    DeleteNode {
        node: String,
    },
    /// Take it out of the record.
    Forget,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim => f.write_str("mark as a member"),
            Self::Repair => f.write_str("repair its state files"),
            Self::Deliver { slot } => write!(f, "deliver the {}", image_in(slot)),
            Self::Activate { slot } => write!(f, "switch to the {}", image_in(slot)),
            Self::RemoveImport { .. } => f.write_str("remove an image that is no longer imported"),
            Self::Render { slot } => write!(f, "render the files of the {slot} image"),
            Self::Hook(bound) => write!(f, "run the hook {}", bound.hook.name),
            Self::FinishHooks => f.write_str("note that the hooks have run"),
            Self::PreloadImages => f.write_str("load the container images"),
            Self::Adopt => f.write_str("take the cluster over"),
            Self::Stop => f.write_str("stop and clear the Node"),
            Self::InstallPackages => f.write_str("install OS packages"),
            Self::Validate => f.write_str("check the configuration"),
            Self::SetFirewall => f.write_str("set its firewall's rules"),
            Self::CheckPorts => f.write_str("check the ports between hosts"),
            Self::SetUp => f.write_str("set up files and services"),
            Self::RestartServices => f.write_str("restart services"),
            Self::ResetPods => f.write_str("restart its pods"),
            Self::ResetNode => f.write_str("clear any earlier join"),
            Self::Prefetch => f.write_str("pull the system's container images"),
            Self::Init => f.write_str("start the control plane"),
            Self::Join => f.write_str("join the cluster"),
            Self::AwaitApi => f.write_str("wait for the API"),
            Self::AwaitNode { ready: true } => f.write_str("wait for its Node to be Ready"),
            Self::AwaitNode { ready: false } => f.write_str("wait for its Node"),
            Self::Label { .. } => f.write_str("set labels and taints"),
            Self::ProveNetwork => f.write_str("send traffic over the pod network"),
            Self::AwaitApiVip => f.write_str("reach the API at its floating address"),
            Self::RewriteSecrets => f.write_str("write every Secret again"),
            Self::AwaitSystem => f.write_str("wait for DNS and Services"),
            Self::Launch { title, mend: false, .. } => write!(f, "launch {title}"),
            Self::Launch { title, mend: true, .. } => write!(f, "restore the objects of {title}"),
            Self::Uninstall { name, .. } => write!(f, "uninstall {name}"),
            Self::Prune => f.write_str("remove what applications have dropped"),
            Self::Workload { name, remove: false } => write!(f, "start {name}"),
            Self::Workload { name, remove: true } => write!(f, "take away {name}"),
            Self::Snapshot { .. } => f.write_str("take a snapshot of etcd"),
            Self::BeginRoll => f.write_str("save the way back"),
            Self::Replace(component, cause) => {
                let verb = if *cause == Cause::Release { "replace" } else { "reconfigure" };
                write!(f, "{verb} {component}")
            }
            Self::CommitVersion => f.write_str("note that only the snapshot leads back"),
            Self::Settle => f.write_str("note that all hosts have the change"),
            Self::BeginRestore => f.write_str("note that the restore has begun"),
            Self::CopyFlagFiles => f.write_str("copy the files that flags name"),
            Self::ReadSecrets => f.write_str("check that the Secrets can be decrypted"),
            Self::SaveAddresses => f.write_str("save the new addresses in the record"),
            Self::RelayEtcd => f.write_str("reconnect its etcd member to the others"),
            Self::UpdateEtcdPeers => f.write_str("update the addresses of etcd's members"),
            Self::Readdress => {
                f.write_str("put the new addresses in its certificates and configuration")
            }
            Self::AwaitAddress => f.write_str("wait for its Node and pods to report its address"),
            Self::FinishReaddress => f.write_str("note that the hosts have their new addresses"),
            Self::AwaitApplications => f.write_str("wait for the applications"),
            Self::Uncordon => f.write_str("uncordon"),
            Self::WaitHealthy => f.write_str("wait until it is healthy"),
            Self::EndRoll => f.write_str("return to service"),
            Self::RollBackHost => f.write_str("go back to the previous release"),
            Self::UpgradeAddons => f.write_str("update the add-ons and the configuration"),
            Self::VerifySnapshot => f.write_str("unpack the snapshot"),
            Self::InstallSnapshot => f.write_str("put the snapshot's data in place"),
            Self::Renew => f.write_str("renew the certificates"),
            Self::AwaitControlPlane => f.write_str("wait for its control plane"),
            Self::Rekey => f.write_str("give the kubelet a new certificate"),
            Self::Drain { .. } => f.write_str("drain"),
            Self::LeaveEtcd { .. } => f.write_str("leave etcd"),
            Self::Wipe => f.write_str("wipe"),
            Self::DeleteNode { node } => write!(f, "delete Node {node}"),
            Self::Forget => f.write_str("take out of the record"),
        }
    }
}

fn image_in(slot: &str) -> String {
    if slot == MATERIALS_SLOT { "hooks' materials".into() } else { format!("{slot} image") }
}

/// As its words: the steps' inner form is no promise.
impl Serialize for Step {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl ObservedHost {
    /// What makes a delivered release the one in use.
    pub(super) fn switch_steps(&self, slot: &str) -> Vec<Step> {
        let activate =
            self.stale_slots.contains_key(slot).then(|| Step::Activate { slot: slot.into() });
        let render = self.rendered.contains_key(slot).then(|| Step::Render { slot: slot.into() });
        activate.into_iter().chain(render).collect()
    }

    /// Those before the applications are launched, or those after.
    pub(super) fn workload_steps(&self, after_launch: bool) -> Vec<Step> {
        let unwanted = self.unwanted_workloads.iter().filter(|_| !after_launch);
        let unwanted = unwanted.map(|name| Step::Workload { name: name.clone(), remove: true });
        let stale =
            self.stale_workloads.iter().filter(|workload| workload.after_launch == after_launch);
        unwanted
            .chain(
                stale.map(|workload| Step::Workload { name: workload.name.clone(), remove: false }),
            )
            .collect()
    }
}
