//! RKE2's operations, with its unit and its kubelet faked.

use sealift_transfer::agent::Operation;

use super::host::{Entry, TestHost};
use crate::agent::claim::Claim;
use crate::agent::cleanup::Reset;
use crate::agent::configure::Configure;
use crate::agent::node::NodeSettings;
use crate::agent::request::Request;
use crate::agent::rke2::Rke2Action;
use crate::host::config::HostFile;
use crate::host::profile::{Installer, Profile, RKE2_DATA};
use crate::spec::host::Role;
use crate::state::paths::JOINED;
use crate::state::receipt::Receipt;

const CONFIG: &str = "/etc/rancher/rke2/config.yaml";
const ENTRY: &str = "/etc/rancher/rke2/config.yaml.d/90-sealift.yaml";

#[test]
fn a_server_is_started_cleared_for_another_join_and_wiped() {
    let host = TestHost::new();
    let receipt = serde_json::json!({
        "version": 1, "cluster": "shop", "id": "1", "role": "master", "dataRoot": "/srv",
        "distribution": "rke2", "folders": {},
    });
    let receipt: Receipt = serde_json::from_value(receipt).unwrap();
    let profile = Profile { installer: Installer::Rke2, paths: receipt.paths() };
    let node = NodeSettings { profile, role: Role::Master, name: "one".into() };
    let machine = host.machine(&host.native(None));
    let ask = |request: Request| request.run(&machine).unwrap();
    host.write("/etc/rancher/rke2/audit.yaml", "the user's");
    host.put("/proc/7/exe", &Entry::Symlink(format!("{RKE2_DATA}/data/v1/bin/kubelet").into()));
    let before = host.entries();

    let directories = ["/etc/rancher/rke2", RKE2_DATA].map(String::from).into();
    ask(Request::Claim(Claim { receipt: receipt.clone(), directories, adopted: None }));
    let file = |path: &str| HostFile {
        path: path.into(),
        mode: 0o600,
        content: "ours".into(),
        unit: None,
    };
    let files = vec![file(CONFIG), file("/etc/systemd/system/rke2-server.service")];
    let (aliases, enable, start) = Default::default();
    ask(Request::Configure(Configure {
        paths: receipt.paths(),
        files,
        aliases,
        enable,
        start,
        node: None,
    }));
    host.write(format!("{RKE2_DATA}/server/agent-token"), "K10::node:secret\n");
    let (entry, components) = ("token: a".into(), "a b c d".into());
    ask(Request::Rke2(node.clone(), Rke2Action::Bootstrap { is_first: true, entry, components }));
    assert_eq!(host.entries()[std::path::Path::new(ENTRY)], Entry::File(0o600, "token: a".into()));
    assert!(host.path(JOINED).exists());
    let token =
        Rke2Action::CreateJoinToken { server: ([127, 0, 0, 1], 9345).into(), role: Role::Node };
    assert_eq!(
        ask(Request::Rke2(node, token)),
        "server: \"https://127.0.0.1:9345\"\ntoken: \"K10::node:secret\"\n"
    );

    ask(Request::Reset(receipt.clone(), Reset::Node));
    let exists = |path: &str| host.path(path).exists();
    assert!(
        exists(CONFIG)
            && !exists(ENTRY)
            && !exists(JOINED)
            && !exists(&format!("{RKE2_DATA}/server"))
    );
    ask(Request::Wipe(receipt));
    assert_eq!(host.entries(), before);
}
