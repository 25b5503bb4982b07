//! From a Kubefile to a running cluster, and back to bare hosts.

use super::{Site, assert_same_lines};
use crate::support::{Ran, Registry, User, shop};

const RUN: &str = "run shop:v1 --masters 10.77.0.11 --nodes 10.77.0.12";

/// Changes whenever a file is written, a service restarted or an object replaced or edited.
fn fingerprint(site: &Site) -> String {
    let host = r"
        find /etc /opt /usr/local /var/lib/sealift ! -type d -printf '%p %i %C@\n'
        systemctl show -p InvocationID containerd kubelet 'sealift-*'";
    let columns = ":.kind,:.metadata.name,:.metadata.uid,:.metadata.generation";
    let objects = "nodes,pods,deployments,daemonsets,services,configmaps,secrets";
    let objects = site.kubectl(&format!("get -A {objects} -o custom-columns={columns}"));
    let objects = objects.lines().filter(|line| !line.contains("customer-"));
    let hosts = (1..=3).map(|number| site.lab.on(number, host).succeeds().stdout);
    hosts.chain(objects.map(|line| super::words(line).join(" ") + "\n")).collect()
}

#[test]
#[ignore = "needs root, the lab and docker-registry"]
fn a_kubefile_becomes_a_cluster_behind_an_air_gap() {
    let site = Site::without_image(3);
    let Site { lab, user, .. } = &site;
    let bare = [1, 2, 3].map(|host| site.traces(host));

    // Through a registry outside the gap, and across it as one file.
    let outside = User::new();
    shop::build(&outside);
    let built = outside.sealift(&["inspect", "shop:v1", "--json"]).json();
    let (registry, courier) = (Registry::start(), User::new());
    let name = registry.name("shop:v1");
    outside.sealift(&["push", "--plain-http", "shop:v1", &name]).succeeds();
    courier.sealift(&["pull", "--plain-http", &name]).succeeds();
    courier.sealift(&["tag", &name, "shop:v1"]).succeeds();
    courier.sealift(&["save", "shop:v1", "-o", user.path("shop.tar").to_str().unwrap()]).succeeds();
    drop((outside, registry, courier));
    lab.sealift(user, &["load", "-i", "shop.tar"]).succeeds();
    let loaded = user.sealift(&["inspect", "shop:v1", "--json"]).json();
    assert!(built["digest"].is_string() && built["digest"] == loaded["digest"]);

    // When a command returns, its work is done: nothing here waits.
    site.sealift(RUN).succeeds();
    site.has_nodes(&[1, 2]);
    let shop = "get pods -l app=shop -o jsonpath='{..nodeName} {..containerStatuses[0].ready}'";
    assert_eq!(site.kubectl(shop), "host2 true");
    site.sealift("join --nodes 10.77.0.13").succeeds();
    site.has_nodes(&[1, 2, 3]);
    site.shop_answers_a_pod_on(1);
    site.shop_answers_a_pod_on(3);

    // The operator's own kubeconfig works from the operator's machine.
    let mut kubectl = lab.program(user, shop::payload("1.34.3") + "/bin/kubectl");
    kubectl.env("KUBECONFIG", user.home().join("clusters/my-cluster/kubeconfig"));
    let nodes = Ran::of(kubectl.args(["get", "nodes", "-o", "name"])).succeeds().stdout;
    assert_eq!(nodes, "node/host1\nnode/host2\nnode/host3\n");

    // Every container image on a host is one of the bundle's, and workers hold only what they run.
    let bundled = loaded["images"][0]["containerImages"].as_array().unwrap();
    for (host, count) in [(1, 7..=8), (2, 3..=4), (3, 3..=4)] {
        let list = "ctr -n k8s.io images ls | awk 'NR > 1 && $1 !~ /sha256:/ { print $1, $3 }'";
        let images = lab.on(host, list).succeeds().stdout;
        assert!(count.contains(&images.lines().count()), "host{host} has\n{images}");
        for (name, digest) in images.lines().map(|line| line.split_once(' ').unwrap()) {
            let known =
                bundled.iter().any(|i| i["name"] == name && i["manifest"]["digest"] == digest);
            assert!(known, "{name} {digest} is not among {bundled:#?}");
        }
    }

    // The same run again. The smallest program in the image is 2 MB.
    let (before, sent) = (fingerprint(&site), lab.sent());
    let again = site.sealift(&format!("{RUN} --json")).json();
    assert!(again["changed"] == false && again["sentFiles"] == 0, "{again}");
    let sent = lab.sent() - sent;
    assert!(sent < 300_000, "{sent} bytes were sent");
    assert_same_lines(&before, &fingerprint(&site), "the cluster");

    site.sealift("delete --all --yes").succeeds();
    for (host, bare) in (1..).zip(&bare) {
        site.is_as_before(host, bare);
    }

    site.sealift(RUN).succeeds();
    site.has_nodes(&[1, 2]);
    site.shop_answers_a_pod_on(1);
}
