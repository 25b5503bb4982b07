//! The versions of Kubernetes that are in support, compiled from their Go modules.

use std::process::{Child, Stdio};

use super::{Site, upgrades, words};
use crate::support::shop;

pub(super) const NEWEST: &str = "1.37.3";
/// From 1.35 on, the kubelet refuses cgroup v1, which lab hosts have where the machine does.
pub(super) const KUBELET: &str = "kind: KubeletConfiguration\nfailCgroupV1: false\n";

impl Site {
    /// Builds `web:VERSION`, with containerd 2.3.
    pub(super) fn build_version(&self, version: &str) {
        let payload = shop::payload_from(version, "modules");
        upgrades::build(&self.user, &format!("web:{version}"), version, &payload, "");
    }

    #[track_caller]
    fn is_whole_on(&self, version: &str, etcd: &str, nodes: usize) {
        let shown = self.kubectl("get nodes --no-headers -o wide | awk '{ print $2, $5, $NF }'");
        let shown = shown.replace("+unknown", "");
        assert_eq!(shown, format!("Ready v{version} containerd://2.3.7\n").repeat(nodes));
        let metrics = self.lab.on(1, "curl -s http://127.0.0.1:2381/metrics").succeeds().stdout;
        assert!(metrics.contains(&format!("etcd_cluster_version{{cluster_version=\"{etcd}\"}} 1")));
        self.lab.eventually(1, "curl -fsm 2 http://10.96.0.80/hostname");
        self.sealift("status").succeeds();
    }
}

#[test]
#[ignore = "needs root, the lab and Go"]
fn slow_the_newest_kubernetes_is_installed_joined_backed_up_and_restored() {
    let site = Site::without_image(3);
    site.build_version(NEWEST);
    site.user.write("Clusterfile", KUBELET);
    // As NVIDIA's operator writes one, in the version that containerd itself prints.
    let drop_in = "version = 4\n[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.mine]\nruntime_type = 'io.containerd.runc.v2'";
    site.lab.on(2, &format!("mkdir -p /etc/containerd/conf.d; cat >/etc/containerd/conf.d/99-mine.toml <<'END'\n{drop_in}\nEND")).succeeds();
    let before = site.traces(2);

    site.sealift(&format!(
        "run web:{NEWEST} -f Clusterfile --masters 10.77.0.11 --nodes 10.77.0.12"
    ))
    .succeeds();
    site.sealift("join --nodes 10.77.0.13").succeeds();
    site.is_whole_on(NEWEST, "3.7", 3);
    assert!(site.kubectl("get node host2 -o jsonpath={.status.runtimeHandlers}").contains("mine"));
    let deprecated = site.lab.on(2, "ctr deprecations list --format json").succeeds().stdout;
    let deprecated: Option<Vec<serde_json::Value>> = serde_json::from_str(&deprecated).unwrap();
    // The lab's hosts have the cgroup version of the machine.
    let is_the_labs = |it: &serde_json::Value| it["id"] == "io.containerd.deprecation/cgroup-v1";
    assert!(deprecated.iter().flatten().all(is_the_labs), "{deprecated:?}");
    site.lab.on(2, "! journalctl -u containerd | grep -i migrat").succeeds();

    site.kubectl("create secret generic note --from-literal=text=remember-the-milk");
    site.with_passphrase("open sesame", "backup -o web.backup").succeeds();
    site.sealift("delete --all --yes").succeeds();
    site.is_as_before(2, &before);
    site.with_passphrase("open sesame", "restore web.backup").succeeds();
    site.is_whole_on(NEWEST, "3.7", 3);
    assert_eq!(site.note(), "remember-the-milk");
}

#[test]
#[ignore = "needs root, the lab and Go"]
fn slow_one_upgrade_leads_from_1_34_to_the_newest_kubernetes() {
    let site = Site::without_image(3);
    let versions = ["1.34.3", "1.35.4", "1.36.3", NEWEST];
    versions.iter().for_each(|version| site.build_version(version));
    site.user.write("Clusterfile", KUBELET);
    site.sealift(
        "run web:1.34.3 -f Clusterfile --masters 10.77.0.11 --nodes 10.77.0.12,10.77.0.13",
    )
    .succeeds();
    site.is_whole_on("1.34.3", "3.6", 3);
    site.kubectl("create secret generic note --from-literal=text=remember-the-milk");
    let store = serde_json::json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "store"},
        "spec": {"selector": {"matchLabels": {"app": "store"}}, "template": {
            "metadata": {"labels": {"app": "store"}},
            "spec": {
                "nodeSelector": {"kubernetes.io/hostname": "host2"}, "terminationGracePeriodSeconds": 1,
                "volumes": [{"name": "data", "hostPath": {"path": "/srv/store", "type": "DirectoryOrCreate"}}],
                "containers": [{
                    "name": "store", "image": "busybox:1.35.0", "command": ["sleep", "99999"],
                    "volumeMounts": [{"name": "data", "mountPath": "/data"}],
                }],
            },
        }},
    });
    site.kubectl(&format!("create -f - <<<'{store}'"));
    site.lab.eventually(1, "kubectl exec store-0 -- sh -c 'echo order 7 >/data/orders'");

    let later = versions[1..].iter().map(|version| format!(" web:{version}"));
    site.sealift(&format!("upgrade{} --yes", String::from_iter(later))).succeeds();
    site.is_whole_on(NEWEST, "3.7", 3);
    assert_eq!(site.note(), "remember-the-milk");
    assert_eq!(
        site.lab.eventually(1, "kubectl exec store-0 -- cat /data/orders").stdout,
        "order 7\n"
    );
}

#[test]
#[ignore = "needs root, the lab, Go, docker-registry and htpasswd"]
fn slow_containerd_2_3_logs_in_to_the_sites_registry_whatever_secret_a_pod_brings() {
    let site = Site::without_image(1);
    let Site { lab, user, .. } = &site;
    site.build_version("1.34.3");
    user.shell("htpasswd -Bbc users site 'open sesame'").succeeds();
    user.write("registry.yml", "version: 0.1\nhttp: {addr: '10.77.0.1:5000'}\nauth: {htpasswd: {realm: site, path: users}}\nstorage: {filesystem: {rootdirectory: registry}}");
    let _registry = Server(
        lab.program(user, "docker-registry")
            .args(["serve", "registry.yml"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    lab.eventually(1, "curl -s http://10.77.0.1:5000/v2/ | grep UNAUTHORIZED");
    lab.sealift(
        user,
        &["login", "10.77.0.1:5000", "--plain-http", "-u", "site", "-p", "open sesame"],
    )
    .succeeds();
    lab.sealift(user, &words("push web:1.34.3 --container-images 10.77.0.1:5000 --plain-http"))
        .succeeds();
    let registry =
        "{domain: 10.77.0.1, port: 5000, plainHTTP: true, username: site, password: open sesame}";
    user.write(
        "Clusterfile",
        format!("kind: Cluster\nspec: {{registry: {{externalRegistry: {registry}}}}}"),
    );
    site.sealift("run web:1.34.3 -f Clusterfile --masters 10.77.0.11").succeeds();

    site.kubectl("create secret docker-registry other --docker-server=docker.io --docker-username=a --docker-password=b");
    let spec = r#"{"spec":{"imagePullSecrets":[{"name":"other"}]}}"#;
    site.kubectl(&format!("run puller --image=busybox:1.35.0 --image-pull-policy=Always --overrides='{spec}' -- sleep 999"));
    site.kubectl("wait --for=condition=Ready --timeout=60s pod/puller");
    lab.on(1, "! grep -r sesame /etc/containerd; test $(stat -c %a /etc/containerd/certs.d/docker.io/hosts.toml) = 600").succeeds();
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}
