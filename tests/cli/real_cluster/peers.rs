//! `examples/rke2`, `openyurt` and `karmada`, against the real programs.
//!
//! `PEERS` names a folder that stands in for their sites. `github/` and `helm/` hold the files that
//! the Kubefiles download, under the same paths, and `registry/` is the storage of a registry
//! with their container images. RKE2 is there in 1.34.0 and 1.34.3.

use std::process::{Child, Stdio};

use super::{Site, words};
use crate::support::{Ran, shop};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

pub(super) struct Sites(Vec<Child>);

impl Sites {
    pub(super) fn start(site: &Site) -> Self {
        let folder = std::env::var("PEERS").expect("PEERS names no folder");
        let registry = format!(
            "version: 0.1\nhttp: {{addr: '127.0.0.1:5000'}}\nstorage: {{filesystem: {{rootdirectory: {folder}/registry}}}}"
        );
        site.user.write("registry.yml", registry);
        let start = |line: &str| {
            let mut shell = site.lab.program(&site.user, "sh");
            shell
                .args(["-c", &format!("exec {line}")])
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap()
        };
        let web = format!("busybox httpd -f -p 127.0.0.1:8080 -h {folder}");
        let this = Self(vec![start(&web), start("docker-registry serve registry.yml")]);
        for url in ["http://127.0.0.1:8080/", "http://127.0.0.1:5000/v2/"] {
            let wait = ["-sS", "--retry", "30", "--retry-delay", "1", "--retry-connrefused", url];
            Ran::of(site.lab.program(&site.user, "curl").args(wait)).succeeds();
        }
        this
    }
}

impl Drop for Sites {
    fn drop(&mut self) {
        for server in &mut self.0 {
            server.kill().and_then(|()| server.wait()).unwrap();
        }
    }
}

impl Site {
    #[track_caller]
    fn build_example(&self, example: &str, name: &str, arguments: &str) -> Ran {
        let arguments = format!(" GITHUB_URL=http://127.0.0.1:8080/github {arguments}");
        let line = format!(
            "build -t {name} --no-lock --registry-mirror docker.io=http://127.0.0.1:5000 \
             --registry-mirror registry.k8s.io=http://127.0.0.1:5000 {} -f {EXAMPLES}/{example}/Kubefile {EXAMPLES}/{example}",
            arguments.trim_end().replace(' ', " --build-arg "),
        );
        self.lab.sealift(&self.user, &words(&line))
    }
}

const RKE2: &str = "
kind: RKE2Configuration
spec:
  config: {node-label: [site=here]}
  server: {disable-cloud-controller: true}
  registries: {mirrors: {docker.io: {endpoint: ['https://10.77.0.1:9']}}}
";

#[test]
#[ignore = "needs root, the lab and PEERS"]
fn peer_rke2_is_installed_rejoined_upgraded_restored_and_removed() {
    let site = Site::without_image(2);
    let (_sites, bare) = (Sites::start(&site), site.traces(2));
    for version in ["1.34.0", "1.34.3"] {
        let arguments =
            format!("VERSION={version} NETWORK=plain HELM_URL=http://127.0.0.1:8080/helm");
        site.build_example("rke2", &format!("rke2:{version}"), &arguments).succeeds();
    }
    let copy = format!(
        "skopeo copy -q oci:{}/oci:busybox oci:image:1; cp {EXAMPLES}/shop/shop.yaml .",
        shop::payload("1.34.3")
    );
    site.user.shell(&copy).succeeds();
    site.user.write(
        "Kubefile",
        "FROM scratch\nIMAGE --from=oci:image:1 busybox:1.35.0\nAPP shop shop.yaml\nLAUNCH shop\n",
    );
    site.user.types("sealift build -t shop:v1 --offline --no-lock .").succeeds();

    let run = "run rke2:1.34.0 shop:v1 -f Clusterfile --masters 10.77.0.11 --nodes 10.77.0.12";
    site.user.write("Clusterfile", RKE2.replace("node-label", "node-lable"));
    site.sealift(run).fails(1, &["has no key node-lable"]);
    site.user.write("Clusterfile", RKE2);
    site.sealift(run).succeeds();
    site.has_nodes(&[1, 2]);
    site.shop_answers_a_pod_on(1);
    assert_eq!(site.kubectl("get nodes -l site=here -o name"), "node/host1\nnode/host2\n");
    assert_eq!(site.sealift(&format!("{run} --json")).json()["changed"], false);
    site.lab.on(2, "! grep -rqsF -e ::server: /etc/rancher").succeeds();

    site.lab.hosts(&["reinstall", "2"]).succeeds();
    let refusal = site.sealift("apply").fails(1, &["--accept-host-key"]).stderr;
    let key =
        refusal.split_once("--accept-host-key ").unwrap().1.split([' ', '`', '\n']).next().unwrap();
    site.sealift(&format!("apply --accept-host-key {key}")).succeeds();
    site.has_nodes(&[1, 2]);

    site.sealift("upgrade rke2:1.34.3").succeeds();
    assert_eq!(
        site.kubectl("get nodes --no-headers | awk '{ print $2, $5 }'"),
        "Ready v1.34.3\n".repeat(2)
    );
    site.sealift("cert --renew").succeeds();
    site.sealift("status").succeeds();

    site.kubectl("create configmap note");
    site.sealift("backup --no-encrypt -o backup").succeeds();
    site.kubectl("delete configmap note");
    site.sealift("restore backup --yes").succeeds();
    site.kubectl("get configmap note");
    site.has_nodes(&[1, 2]);
    site.shop_answers_a_pod_on(2);

    site.sealift("delete --all --yes").succeeds();
    site.is_as_before(2, &bare);
}

#[test]
#[ignore = "needs root, the lab and PEERS"]
fn peer_openyurt_converts_an_edge_node_and_rolls_a_broken_yurthub_back() {
    let site = Site::up(2);
    let _sites = Sites::start(&site);
    site.user.write("Kubefile", "FROM scratch\nLABEL io.sealift.distribution=kubeadm io.sealift.kubernetes-version=v1.35.0\n");
    site.user.types("sealift build -t next:v1 .").succeeds();
    site.build_example("openyurt", "edge:v1", "BASE=next:v1").fails(2, &["1.35.0"]);
    site.build_example("openyurt", "edge:v1", "BASE=shop:v1").succeeds();
    assert!(
        site.user
            .types("sealift inspect edge:v1")
            .succeeds()
            .stdout
            .contains("node-servant:v1.7.0")
    );
    let hosts = "[{ips: [10.77.0.11], roles: [master]}, {ips: [10.77.0.12], roles: [edge]}]";
    site.user
        .write("Clusterfile", format!("kind: Cluster\nspec: {{image: 'edge:v1', hosts: {hosts}}}"));
    let is_redirected = "tr '\\0' ' ' </proc/$(systemctl show -p MainPID --value kubelet)/cmdline | grep -q openyurt";

    site.lab.on(2, "echo YURTHUB_ARGS=--lb-mode=broken >/etc/default/yurthub").succeeds();
    site.sealift("apply -f Clusterfile")
        .fails(1, &["10.77.0.12", "start openyurt-edge", "lb mode(broken) is not supported"]);
    site.lab.on(2, &format!("if {is_redirected} || pgrep yurthub; then exit 1; fi; test ! -e /etc/systemd/system/openyurt-edge.service")).succeeds();
    assert_eq!(site.kubectl("get nodes -l openyurt.io/is-edge-worker=true -o name"), "");
    site.has_nodes(&[1, 2]);

    // The lab's kernel makes no dummy interfaces.
    site.lab.on(2, "echo YURTHUB_ARGS=--enable-dummy-if=false >/etc/default/yurthub").succeeds();
    site.sealift("apply -f Clusterfile").succeeds();
    site.lab
        .on(
            2,
            &format!("{is_redirected}; curl -fsS http://127.0.0.1:10267/pods | grep -c kube-proxy"),
        )
        .succeeds();
    site.lab.eventually(1, "kubectl get nodepool edge -o jsonpath={.status.nodes} | grep host2");
    assert_eq!(site.kubectl("get jobs -A -o name"), "");
    site.has_nodes(&[1, 2]);
    site.sealift("delete --all --yes").succeeds();
    site.lab.on(2, "test ! -e /var/lib/yurthub; if pgrep yurthub; then exit 1; fi").succeeds();
}

#[test]
#[ignore = "needs root, the lab and PEERS"]
fn peer_karmada_takes_a_member_lets_it_go_and_takes_it_again() {
    let site = Site::up(2);
    let _sites = Sites::start(&site);
    site.build_example("karmada", "karmada:v1", "").succeeds();
    site.sealift("run shop:v1 --masters 10.77.0.11").succeeds();
    site.sealift("run shop:v1 --cluster store --masters 10.77.0.12").succeeds();
    site.user.write("store.yaml", site.sealift("kubeconfig --cluster store").succeeds().stdout);

    site.lab.on(1, "mkdir -p /var/lib/karmada-system/karmada-etcd/member/junk").succeeds();
    site.sealift("run karmada:v1 --cluster my-cluster")
        .fails(1, &["an earlier Karmada", "on host1"]);
    site.sealift("run karmada:v1 --cluster my-cluster -e KARMADA_OLD_DATA=wipe --timeout 15m")
        .succeeds();
    site.lab.on(1, "test ! -e /var/lib/karmada-system/karmada-etcd/member/junk").succeeds();

    let member = |line: &str| {
        site.sealift(&format!("exec --cluster my-cluster --hosts 10.77.0.11 --stdin store.yaml -- karmada-member {line}"))
    };
    member("join store").succeeds();
    assert!(member("kubectl get cluster store").succeeds().stdout.contains(" True "));
    member("unjoin store").succeeds();
    assert_eq!(member("kubectl get clusters -o name").succeeds().stdout, "");
    // As an interrupted unjoin leaves it: the pod ignores SIGTERM, so the namespace lasts 30 s more.
    // Creating the namespace fails unless the unjoin has waited for the old one to go.
    site.lab.on(2, "kubectl create namespace karmada-cluster").succeeds();
    site.lab
        .eventually(2, "kubectl run -n karmada-cluster slow --image=busybox:1.35.0 -- sleep 999");
    site.lab.eventually(2, "kubectl exec -n karmada-cluster slow -- true");
    site.lab.on(2, "kubectl delete namespace karmada-cluster --wait=false").succeeds();
    // As a failed join leaves it.
    member("kubectl create -n karmada-cluster secret generic store --from-literal=token=dead")
        .succeeds();
    assert!(member("join store").succeeds().stdout.contains("store is Ready"));
}
