//! Hosts that are switched off, given other addresses, and switched on.

use std::process::Stdio;

use super::{Site, words};

const ETCDCTL: &str = "cd /etc/kubernetes/pki/etcd
    etcdctl --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key";

impl Site {
    /// Each a host and its new address.
    pub(super) fn move_hosts(&self, moves: &[(u8, &str)]) {
        for (host, _) in moves {
            self.lab.hosts(&["stop", &host.to_string()]).succeeds();
        }
        for (host, address) in moves {
            self.lab.hosts(&["start", &host.to_string(), address]).succeeds();
        }
    }

    /// What a change of addresses must keep: etcd's members, and the Nodes.
    fn identities(&self) -> String {
        let members = format!("{ETCDCTL} member list | cut -d, -f1,3 | sort");
        self.lab.on(1, &members).succeeds().stdout
            + &self.kubectl("get nodes -o jsonpath={.items[*].metadata.uid}")
    }

    #[track_caller]
    fn has_addresses(&self, masters: &[&str], workers: &[&str]) {
        let nodes = self.kubectl("get nodes -o jsonpath='{.items[*].status.addresses[0].address}'");
        assert_eq!(nodes, [masters, workers].concat().join(" "));
        let urls = format!("{ETCDCTL} member list | sort -t, -k3 | cut -d, -f4 | xargs");
        let wanted = Vec::from_iter(masters.iter().map(|ip| format!("https://{ip}:2380")));
        assert_eq!(self.lab.on(1, &urls).succeeds().stdout.trim(), wanted.join(" "));
    }

    /// Kills the command once `script` is true on host 1.
    fn kill_when(&self, line: &str, script: &str) {
        let mut command = self.lab.command_as_root(&self.user, &words(line));
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::inherit()).spawn().unwrap();
        self.lab.eventually(1, script);
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().code(), None, "it had ended already");
        for host in 1..=3 {
            self.lab.eventually(host, "flock -n /run/sealift.lock true");
        }
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_three_control_planes_and_a_worker_come_back_on_another_subnet_with_their_data() {
    let site = Site::up(4);
    site.sealift("run shop:v1 --masters 10.77.0.11-10.77.0.13 --nodes 10.77.0.14").succeeds();
    let identities = site.identities();
    site.kubectl("create secret generic note --from-literal=text=the-last-write");
    site.kubectl(r#"patch configmap shop -p '{"data": {"orders": "42 books"}}'"#);
    let new = ["10.77.2.21", "10.77.2.22", "10.77.2.23", "10.77.2.24"];
    site.move_hosts(&Vec::from_iter((1..).zip(new)));

    site.sealift("readdress 10.77.0.11=10.77.2.22 10.77.0.12=10.77.2.21")
        .fails(2, &["10.77.2.22 is host2, not host1", "Nothing was changed"]);
    let readdress = "readdress 10.77.0.11-10.77.0.14=10.77.2.21-10.77.2.24";
    site.kill_when(readdress, "grep HTTPS_PROXY /etc/kubernetes/manifests/etcd.yaml");
    site.sealift("join --nodes 10.77.2.24").fails(1, &["a change of addresses has not finished"]);
    site.sealift(readdress).succeeds();
    // With no wait: success says that it answers.
    assert_eq!(
        site.kubectl("exec deployment/shop -- timeout 10 wget -qO- http://shop/orders"),
        "42 books"
    );
    assert_eq!(site.note(), "the-last-write");
    assert_eq!(site.identities(), identities);
    site.has_addresses(&new[..3], &new[3..]);
    site.sealift("status").succeeds();
    let old = r"cd /etc/kubernetes
        cat *.conf manifests/* /etc/sealift/*.json /var/lib/kubelet/kubeadm-flags.env >/tmp/text
        for it in pki/apiserver pki/etcd/{server,peer}; do
            grep -v -e ----- $it.crt | base64 -d | od -An -v -tu1 | xargs | tr ' ' . >>/tmp/text
        done
        grep -c '\.10\.77\.2\.2[1-3]\.' /tmp/text; ! grep -F 10.77.0.1 /tmp/text";
    for host in 1..=3 {
        assert_eq!(site.lab.on(host, old).succeeds().stdout, "3\n");
    }

    // Two exchange their addresses, and an operator who has no record of the cluster goes on.
    site.move_hosts(&[(1, new[1]), (2, new[0])]);
    let newcomer = site.newcomer();
    let exchange = "readdress 10.77.2.21=10.77.2.22 10.77.2.22=10.77.2.21 --via 10.77.2.23";
    for _ in 0..2 {
        site.lab.as_root(&newcomer, &words(exchange)).succeeds();
        site.has_addresses(&[new[1], new[0], new[2]], &new[3..]);
    }
    assert_eq!(site.identities(), identities);
    site.shop_answers_a_pod_on(2);
}
