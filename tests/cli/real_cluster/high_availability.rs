//! Three control-plane hosts, and the loss of some or all of them.

use super::{Site, words};

const MEMBERS: &str = "cd /etc/kubernetes/pki/etcd
    etcdctl --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key member list |
        cut -d, -f3 | sort | xargs";

#[test]
#[ignore = "needs root and the lab"]
fn slow_three_control_planes_outlive_a_power_cut_and_the_first_of_them() {
    let mut site = Site::up(6);
    let bare = site.traces(6);
    site.sealift("run shop:v1 --masters 10.77.0.11-10.77.0.13 --nodes 10.77.0.14").succeeds();
    site.has_nodes(&[1, 2, 3, 4]);

    // All hosts lose power. What the API says may be from before, so new pods must prove it.
    for action in ["stop", "start"] {
        for host in ["4", "3", "2", "1"] {
            site.lab.hosts(&[action, host]).succeeds();
        }
    }
    for host in 1..=4 {
        site.shop_answers_a_pod_on(host);
    }
    site.comes_to_have_nodes(&[1, 2, 3, 4]);

    // With both DNS pods on the hosts that stop, `join` would rightly fail for want of DNS.
    site.kubectl("drain host4 --pod-selector k8s-app=kube-dns --timeout 2m");
    site.kubectl("rollout status -n kube-system deployment/coredns --timeout 2m");
    site.kubectl("uncordon host4");

    // The first control-plane host is gone for good, and the worker is off for a while.
    site.lab.hosts(&["stop", "1"]).succeeds();
    site.lab.hosts(&["stop", "4"]).succeeds();
    site.master = 2;
    site.lab.eventually(2, "kubectl get --raw /readyz");
    site.sealift("join --nodes 10.77.0.15").succeeds();
    site.kubectl("cordon host4");
    // Kubernetes would do this itself after five minutes. The dead control plane keeps its pods.
    site.kubectl("delete pods -A --field-selector spec.nodeName=host4 --force");
    site.shop_answers_a_pod_on(5);

    // Of three members one is dead, so no living one may go.
    site.sealift("delete --masters 10.77.0.13 --yes").fails(1, &["quorum"]);
    site.sealift("delete --masters 10.77.0.11 --yes").succeeds();
    site.sealift("join --masters 10.77.0.16").succeeds();
    assert_eq!(site.lab.on(2, MEMBERS).succeeds().stdout, "host2 host3 host6\n");

    // The worker returns, and by itself learns of the new control plane and the new pod networks.
    site.lab.hosts(&["start", "4"]).succeeds();
    site.kubectl("uncordon host4");
    site.comes_to_have_nodes(&[2, 3, 4, 5, 6]);
    site.shop_answers_a_pod_on(4);
    site.lab.eventually(4, "grep -x 10.77.0.16 /var/lib/sealift/my-cluster/state/masters");

    // With two of three lost the API is down, and an operator who knows only the newest host goes on.
    site.lab.hosts(&["stop", "2"]).succeeds();
    site.lab.hosts(&["stop", "3"]).succeeds();
    site.master = 6;
    let newcomer = site.newcomer();
    let sealift =
        |line: &str| site.lab.as_root(&newcomer, &words(&format!("{line} --via 10.77.0.16")));
    let status = sealift("status").fails(1, &[]).stdout;
    assert!((2..=6).all(|host| status.contains(&format!("10.77.0.1{host}"))), "{status}");
    sealift("support-bundle -o support.tar.gz").succeeds();
    assert!(newcomer.path("support.tar.gz").exists());
    let deleted = sealift("delete --all --yes").stderr;
    assert!(deleted.contains("10.77.0.12") && deleted.contains("10.77.0.13"), "{deleted}");
    site.is_as_before(6, &bare);
    site.lab.on(4, "test ! -e /var/lib/sealift").succeeds();
}
