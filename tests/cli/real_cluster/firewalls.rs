//! Hosts whose firewalls are on, and networks that are in the way.

use super::Site;
use crate::support::{Lab, Ran};

impl Site {
    /// Whether the operator's machine, which is no host of the cluster, can connect.
    pub(super) fn stranger_reaches(&self, host: u8, port: u16) -> bool {
        let connect = format!(": <>/dev/tcp/{}/{port}", Lab::address(host));
        let mut timeout = self.lab.program(&self.user, "timeout");
        Ran::of(timeout.args(["3", "bash", "-c", &connect])).code == Some(0)
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn preflight_names_a_port_that_one_host_cannot_reach_on_another() {
    let site = Site::up(2);
    let preflight = "preflight shop:v1 --masters 10.77.0.11 --nodes 10.77.0.12";
    site.sealift(preflight).succeeds();
    let reject = "-p tcp --dport 10250 -j REJECT --reject-with icmp-host-prohibited";
    site.lab.on(1, "iptables -A INPUT -p tcp --dport 6446 -j DROP").succeeds();
    site.lab.on(2, &format!("iptables -A INPUT {reject}")).succeeds();
    let ran = site.sealift(&preflight.replace("preflight", "run"));
    ran.fails(
        1,
        &[
            "10.77.0.12 cannot reach TCP port 6446 of 10.77.0.11",
            "10.77.0.11 cannot reach TCP port 10250 of 10.77.0.12",
        ],
    );
    site.lab.on(1, "test ! -e /etc/sealift").succeeds();
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_firewalld_and_ufw_are_opened_to_the_cluster_alone_and_left_as_they_were() {
    let mut site = Site::in_lab(|| Lab::with_packages(3, "firewalld,ufw,nftables,chrony"));
    site.user = site.newcomer();
    let lab = &site.lab;
    let no_iptables = "rm /usr/sbin/ip{,6}tables*";
    for host in [1, 2, 3] {
        lab.eventually(host, "firewall-cmd --state");
    }
    // What is not permanent must outlive sealift's reloads. So must a rule that is one of its own.
    lab.on(1, "firewall-cmd --add-port=8080/tcp").succeeds();
    lab.on(2, "systemctl disable -q --now firewalld; ufw allow 22/tcp; ufw route allow from 10.244.0.0/16; ufw --force enable").succeeds();
    // firewalld looks for iptables only when it starts.
    lab.on(3, &format!("systemctl stop firewalld; {no_iptables}; systemctl start firewalld"))
        .succeeds();
    lab.eventually(3, "firewall-cmd --state");
    // Red Hat's name for the unit, and its configuration, which reads no directory.
    lab.on(3, "systemctl mask -q --now chrony; rm -f /etc/systemd/system/chronyd.service; : >/etc/chrony/chrony.conf").succeeds();
    // Debian's own unit does not start on a host that may not set the clock.
    for (host, unit) in [(1, "chrony"), (2, "chrony"), (3, "chronyd")] {
        lab.on(host, &format!("printf '[Service]\\nType=forking\\nExecStart=/usr/sbin/chronyd -x\\n' >/etc/systemd/system/{unit}.service
            touch /var/lib/chrony/chrony.drift; systemctl daemon-reload; systemctl start {unit}")).succeeds();
    }
    let before = [1, 2, 3].map(|host| site.traces(host));

    site.write_clusterfile(&[1], &[2], "firewall: leave");
    site.sealift("apply -f Clusterfile")
        .fails(1, &["cannot reach TCP port 6443, 6446 of 10.77.0.11"]);
    let warned = site.sealift("preflight -f Clusterfile");
    let warned = warned.stdout + &warned.stderr;
    assert!(warned.contains("ufw allow from 10.77.0.11 to any port 10250 proto tcp"), "{warned}");

    site.write_clusterfile(&[1], &[2], "timeServers: [10.77.0.1]");
    site.sealift("apply -f Clusterfile").succeeds();
    site.sealift("join --nodes 10.77.0.13").succeeds();
    site.sealift("status").succeeds();
    assert_eq!(site.sealift("apply --dry-run").succeeds().stdout.trim(), "Nothing to do.");
    lab.on(
        3,
        "chronyc -n sources | grep -F 10.77.0.1; nft list table ip sealift | grep masquerade",
    )
    .succeeds();
    lab.on(1, "chronyc -n sources | grep -F 10.77.0.1").succeeds();
    lab.on(3, "curl -sk https://10.77.0.12:10250 >/dev/null; ! timeout 3 bash -c ': <>/dev/tcp/10.77.0.11/2379'").succeeds();
    assert!(site.stranger_reaches(1, 6443));
    for (host, port) in [(1, 2379), (1, 6446), (1, 10250), (2, 10250), (3, 10250)] {
        assert!(!site.stranger_reaches(host, port), "{host}:{port}");
    }
    site.shop_answers_a_pod_on(3);
    lab.on(3, "firewall-cmd --reload").succeeds();
    lab.on(2, "ufw reload").succeeds();
    [1, 2, 3].into_iter().for_each(|host| site.shop_answers_a_pod_on(host));

    lab.on(2, "ufw delete allow from 10.77.0.11 to any port 10250 proto tcp").succeeds();
    lab.on(1, "rm /etc/firewalld/policies/sealift-forward.xml").succeeds();
    let status = site.sealift("status").fails(1, &[]).stdout;
    assert!(
        status.contains("ufw has other rules") && status.contains("firewalld has other rules"),
        "{status}"
    );
    site.sealift("apply").succeeds();
    site.sealift("status").succeeds();

    site.sealift("delete --nodes 10.77.0.13 --yes").succeeds();
    site.is_as_before(3, &before[2]);
    for host in [1, 2] {
        assert!(!site.traces(host).contains("10.77.0.13"), "host{host}");
    }
    site.sealift("delete --all --yes").succeeds();
    site.is_as_before(1, &before[0]);
    site.is_as_before(2, &before[1]);
}
