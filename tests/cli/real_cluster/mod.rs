//! Real Kubernetes clusters on lab hosts. Each takes minutes and the whole machine, so there
//! are few, each shows several things, and they take turns.

mod add_ons;
mod applications;
mod completeness;
mod drift;
mod firewalls;
mod high_availability;
mod install;
mod installer;
mod interruptions;
mod live_changes;
mod manual;
mod migration;
mod options;
mod peers;
mod pod_network;
mod readdress;
mod recovery;
mod released;
mod security;
mod site_images;
mod sudo;
mod support_bundle;
mod upgrades;
mod versions;
mod virtual_machines;

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::support::{Lab, Ran, User, shop};

/// Lab hosts, and an operator behind the air gap who has loaded `shop:v1`.
struct Site {
    lab: Lab,
    user: User,
    /// The control-plane host that the test asks about the cluster.
    master: u8,
    _turn: MutexGuard<'static, ()>,
}

impl Site {
    fn up(hosts: u8) -> Self {
        let mut site = Self::without_image(hosts);
        site.user = site.newcomer();
        site
    }

    fn without_image(hosts: u8) -> Self {
        Self::in_lab(|| Lab::up(hosts))
    }

    fn in_lab(lab: impl FnOnce() -> Lab) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Self { lab: lab(), user: User::new(), master: 1, _turn: turn }
    }

    /// Runs a command line whose words have no blanks in them, logging in as root.
    #[track_caller]
    fn sealift(&self, line: &str) -> Ran {
        self.lab.as_root(&self.user, &words(line))
    }

    /// Writes `Clusterfile` for `shop:v1`, with `more` lines in its `spec`.
    fn write_clusterfile(&self, masters: &[u8], nodes: &[u8], more: &str) {
        let mut text = format!("kind: Cluster\nspec:\n  image: shop:v1\n  {more}\n  hosts:\n");
        for (role, hosts) in [("master", masters), ("node", nodes)] {
            for &host in hosts {
                text += &format!("    - {{ ips: [{}], roles: [{role}] }}\n", Lab::address(host));
            }
        }
        self.user.write("Clusterfile", text);
    }

    /// Another operator, who has the image and has never heard of the cluster.
    fn newcomer(&self) -> User {
        let user = User::new();
        user.sealift(&["load", "-i", shop::bundle()]).succeeds();
        user
    }

    #[track_caller]
    fn kubectl(&self, args: &str) -> String {
        self.lab.on(self.master, &format!("kubectl {args}")).succeeds().stdout
    }

    /// Checks, without waiting, that exactly these hosts are Nodes, and that all are Ready.
    #[track_caller]
    fn has_nodes(&self, hosts: &[u8]) {
        assert_eq!(self.lab.on(self.master, NODES).succeeds().stdout, ready(hosts));
    }

    #[track_caller]
    fn comes_to_have_nodes(&self, hosts: &[u8]) {
        let wanted = ready(hosts);
        self.lab.eventually(
            self.master,
            &format!("{NODES} | tee /dev/stderr | cmp - <(printf '{wanted}')"),
        );
    }

    /// Checks that a new pod on `host` gets the shop's page by the Service's name.
    #[track_caller]
    fn shop_answers_a_pod_on(&self, host: u8) {
        // A new route, rule or DNS record takes a moment to reach every host.
        let fetch = "until timeout 5 wget -qO- http://shop; do sleep 1; done";
        let pod = serde_json::json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": { "generateName": "customer-" },
            "spec": {
                "nodeName": format!("host{host}"), "restartPolicy": "Never",
                "containers": [{
                    "name": "wget", "image": "busybox:1.35.0", "imagePullPolicy": "Always",
                    "command": ["sh", "-c", fetch],
                }],
            },
        });
        let create = format!("kubectl create -o name -f - <<<'{pod}'");
        let pod = self.lab.eventually(self.master, &create).stdout;
        let pod = pod.trim();
        self.lab.eventually(self.master, &format!("kubectl logs {pod} | grep 'The shop is open'"));
        self.kubectl(&format!("delete --wait=false {pod}"));
    }

    /// What a host has running, mounted or configured, and the files outside its logs and homes.
    #[track_caller]
    fn traces(&self, host: u8) -> String {
        self.lab.on(host, include_str!("traces.sh")).succeeds().stdout
    }

    /// Checks that a host is as it was when `before` was taken by [`Self::traces`].
    #[track_caller]
    fn is_as_before(&self, host: u8, before: &str) {
        assert_same_lines(before, &self.traces(host), &format!("host{host}"));
    }
}

impl Drop for Site {
    /// The hosts are about to go, and with them the reason for a failure.
    fn drop(&mut self) {
        if std::thread::panicking() {
            let cluster = "timeout 20 kubectl get nodes,pods,events -A -o wide | grep -v ' Normal ' | tail -n 60";
            let journal = "journalctl -u kubelet -u 'sealift-*' | grep -v ': I[0-9]' | tail -n 12";
            let mut report = self.lab.on(self.master, cluster).stdout;
            for host in (1..).take_while(|host: &u8| self.lab.path(&host.to_string()).exists()) {
                report += &self.lab.on(host, journal).stdout;
            }
            #[allow(clippy::print_stderr, reason = "the test harness shows it with the failure")]
            {
                eprintln!("{report}");
            }
        }
    }
}

/// Prints each Node's name and whether it is Ready.
const NODES: &str = "kubectl get nodes --no-headers | awk '{ print $1, $2 }'";

fn ready(hosts: &[u8]) -> String {
    hosts.iter().map(|host| format!("host{host} Ready\n")).collect()
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

#[track_caller]
fn assert_same_lines(before: &str, after: &str, what: &str) {
    let only_in = |one: &str, other: &str| -> Vec<String> {
        let other: std::collections::HashSet<_> = other.lines().collect();
        one.lines().filter(|line| !other.contains(line)).take(40).map(String::from).collect()
    };
    let (gone, new) = (only_in(before, after), only_in(after, before));
    assert!(gone.is_empty() && new.is_empty(), "{what} changed\ngone: {gone:#?}\nnew: {new:#?}");
}
