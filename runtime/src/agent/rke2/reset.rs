//! Clearing a host of RKE2's Node. Its own uninstall script is not used: that removes whatever
//! lies in the directories that it knows.

use sealift_image::Result;

use crate::agent::cleanup::{Cleanup, Reset};
use crate::agent::node::{LocalNode, POD_LOGS};
use crate::agent::path_list::HOOKED;
use crate::agent::services::NODE_UNIT;
use crate::host::profile::RKE2_DATA;
use crate::state::paths::CNI_PLUGINS;

/// Those of the pod networks that RKE2 comes with.
const CHAINS: [&str; 6] = ["cali-", "cali_", "FLANNEL-", "FLANNEL_", "CILIUM-", "CILIUM_"];
const INTERFACES: [&str; 8] = [
    "cni0",
    "flannel.1",
    "flannel-v6.1",
    "flannel-wg",
    "vxlan.calico",
    "vxlan-v6.calico",
    "cilium_vxlan",
    "cilium_net",
];

pub(crate) fn reset_rke2(node: &LocalNode, depth: Reset) -> Result<()> {
    let unit = node.kubelet.unit;
    let Some(mut cleanup) = Cleanup::begin(node, depth, &[unit])? else { return Ok(()) };
    cleanup.stop(unit)?;
    cleanup.stop(NODE_UNIT)?;
    cleanup.kill_shims(RKE2_DATA)?;
    cleanup.kill_pods()?;
    cleanup.unmount("/run/k3s/")?;
    cleanup.release_pods("/var/lib/kubelet")?;
    cleanup.purge("/run/k3s")?;

    if depth == Reset::Node {
        cleanup.spare(HOOKED.read(node.disk)?)?;
    }
    if depth != Reset::Pods {
        let directories = [
            RKE2_DATA,
            "/etc/rancher/rke2",
            "/var/lib/kubelet",
            "/etc/cni/net.d",
            POD_LOGS,
            "/var/log/containers",
        ];
        directories.into_iter().try_for_each(|directory| cleanup.purge(directory))?;
        cleanup.remove_rules(&CHAINS)?;
        INTERFACES.into_iter().try_for_each(|name| cleanup.delete_interface(name))?;
    }

    if depth == Reset::All {
        cleanup.stop_own_units()?;
        let directories = [CNI_PLUGINS, "/run/flannel", "/run/calico", "/var/lib/calico"];
        return directories.into_iter().try_for_each(|directory| cleanup.purge(directory));
    }
    node.disk.create_directories(node.kubelet.static_pods, 0o755)?;
    node.systemd.start("start", NODE_UNIT)?;
    if depth == Reset::Pods { node.systemd.run(&["start", "--no-block", unit]) } else { Ok(()) }
}
