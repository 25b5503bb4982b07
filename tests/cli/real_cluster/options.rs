//! What a Clusterfile can ask for beyond hosts, and what preflight says against it.

use super::{Site, words};
use crate::support::{Ran, shop};

const CLUSTERFILE: &str = "
kind: Cluster
spec:
  image: shop:v1
  dataRoot: /var/data/sealift
  folders: {containerd: /var/data/containerd, kubelet: /var/data/kubelet}
  hostAliases: [{ip: 10.77.0.12, hostnames: [balancer.example]}]
  hosts:
    - {ips: [10.77.0.11], roles: [master], taints: [node-role.kubernetes.io/control-plane-]}
    - {ips: [10.77.0.13], roles: [storage], name: shelf, labels: {disk: ssd}, taints: ['slow=yes:PreferNoSchedule']}
---
kind: ClusterConfiguration
controlPlaneEndpoint: balancer.example:8443
etcd:
  external:
    endpoints: ['https://10.77.0.12:2379']
    caFile: /etc/kubernetes/pki/etcd/ca.crt
    certFile: /etc/kubernetes/pki/apiserver-etcd-client.crt
    keyFile: /etc/kubernetes/pki/apiserver-etcd-client.key
";

#[test]
#[ignore = "needs root and the lab"]
fn preflight_reports_all_hosts_together_and_a_locked_host_is_left_alone() {
    let site = Site::up(3);
    let listen = "systemd-run -u squatter systemd-socket-activate -l 10250 true";
    site.lab
        .on(1, &format!("{listen}; until ss -ltn | grep -q :10250; do sleep 0.1; done"))
        .succeeds();
    site.lab.on(2, "hostname HOST1; ip addr add 10.244.7.1/24 dev eth0").succeeds();
    site.lab
        .on(
            3,
            "mkdir /etc/kubernetes; touch /etc/kubernetes/kubelet.conf; mv /usr/sbin/losetup /root",
        )
        .succeeds();
    let hosts = "shop:v1 --masters 10.77.0.11 --nodes 10.77.0.12,10.77.0.13";
    let table = site.sealift(&format!("preflight {hosts}")).fails(1, &[]).stdout;
    let findings = [
        ("10.77.0.11", "port 10250"),
        ("10.77.0.12", "the name host1"),
        ("10.77.0.12", "overlaps the cluster's 10.244.0.0/16"),
        ("10.77.0.13", "/etc/kubernetes/kubelet.conf"),
        ("10.77.0.13", "losetup"),
    ];
    for (host, words) in findings {
        assert!(
            table.lines().any(|row| row.starts_with(host) && row.contains(words)),
            "no {words} in\n{table}"
        );
    }
    site.sealift(&format!("run {hosts} --yes")).fails(1, &findings.map(|(_, words)| words));
    for host in 1..=3 {
        site.lab.on(host, "test ! -e /etc/sealift -a ! -e /var/lib/sealift").succeeds();
    }

    // The first operator's command holds the host for as long as its image's command runs.
    site.user.write(
        "Kubefile",
        "FROM scratch\nCMD touch /run/started && until test -e /run/go; do sleep 0.1; done\n",
    );
    site.user.sealift(&["build", "-t", "slow:v1", "."]).succeeds();
    std::thread::scope(|scope| {
        let (lab, user, line) =
            (&site.lab, &site.user, words("run slow:v1 --masters 10.77.0.11 --timeout 2m"));
        let first = scope.spawn(move || lab.as_root(user, &line));
        site.lab.eventually(1, "test -e /run/started");
        let second = site.sealift("delete --all --yes");
        site.lab.on(1, "touch /run/go").succeeds();
        second.fails(1, &["cannot change 10.77.0.11"]);
        first.join().unwrap().succeeds();
    });
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_an_outside_etcd_and_load_balancer_and_the_hosts_own_settings_are_used() {
    let site = Site::up(4);
    // kubeadm asks a newer version of an outside etcd than of its own.
    let (image, root) = (
        format!("{}/oci:etcd", shop::payload_from("1.34.3", "forky")),
        site.lab.path("2/var/etcd"),
    );
    Ran::of(site.user.program("umoci").args(["raw", "unpack", "--image", &image]).arg(root))
        .succeeds();
    // One self-signed certificate serves as the authority, the server's and the client's.
    let (pem, key) = (site.lab.path("2/var/etcd/pem"), site.lab.path("2/var/etcd/key"));
    let request = "req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=etcd -addext subjectAltName=IP:10.77.0.12";
    let mut openssl = site.user.program("openssl");
    Ran::of(openssl.args(words(request)).arg("-out").arg(&pem).arg("-keyout").arg(&key)).succeeds();
    let etcd = "/var/etcd/usr/local/bin/etcd --data-dir /var/etcd/data --listen-client-urls https://10.77.0.12:2379 \
                --advertise-client-urls https://10.77.0.12:2379 --client-cert-auth \
                --trusted-ca-file /var/etcd/pem --cert-file /var/etcd/pem --key-file /var/etcd/key";
    let balancer = "systemd-socket-activate -l 10.77.0.12:8443 /lib/systemd/systemd-socket-proxyd 10.77.0.11:6443";
    site.lab
        .on(2, &format!("systemd-run -u etcd {etcd}; systemd-run -u balancer {balancer}"))
        .succeeds();

    site.user.write("Clusterfile", CLUSTERFILE);
    site.sealift("apply -f Clusterfile")
        .fails(1, &["etcd.external.keyFile", "Nothing was changed"]);
    let [pem, key] = [pem, key].map(|it| std::fs::read_to_string(it).unwrap());
    let copy = format!(
        "mkdir -p /etc/kubernetes/pki/etcd; cd /etc/kubernetes/pki; umask 077
         echo '{pem}' | tee etcd/ca.crt >apiserver-etcd-client.crt; echo '{key}' >apiserver-etcd-client.key"
    );
    site.lab.on(1, &copy).succeeds();
    let bare = [1, 3, 4].map(|host| site.traces(host));
    site.sealift("apply -f Clusterfile").succeeds();
    assert!(!site.kubectl("get pods -n kube-system").contains("etcd"));
    site.lab.on(3, "grep -q balancer.example:8443 /etc/kubernetes/kubelet.conf").succeeds();
    site.lab.on(3, "ls /var/data/kubelet/pods/* /var/data/containerd/*/meta.db /var/data/sealift/my-cluster/rootfs/bin").succeeds();
    assert!(site.sealift("kubeconfig").succeeds().stdout.contains("https://balancer.example:8443"));
    let marks = || {
        site.kubectl("get nodes -l node-role.kubernetes.io/storage -o jsonpath='{..metadata.name} {..labels.disk} {..taints[*].key}'")
    };
    assert_eq!(marks(), "shelf ssd slow");
    assert_eq!(site.sealift("exec --roles storage hostname").succeeds().stdout, "host3\n");
    site.shop_answers_a_pod_on(1);

    site.kubectl("label node shelf disk-");
    assert!(site.sealift("status").fails(1, &[]).stdout.contains("labels or taints differ"));
    site.user
        .write("Clusterfile", CLUSTERFILE.replace(", taints: ['slow=yes:PreferNoSchedule']", ""));
    site.sealift("apply -f Clusterfile").succeeds();
    assert_eq!(marks(), "shelf ssd ");

    site.sealift("join --masters 10.77.0.14").succeeds();
    site.sealift("status").succeeds();

    site.sealift("delete --all --yes").succeeds();
    for (host, traces) in [1, 3, 4].into_iter().zip(&bare) {
        site.is_as_before(host, traces);
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_a_cluster_on_ipv6_serves_and_is_backed_up() {
    let site = Site::up(2);
    site.lab.hosts(&words("exec ip addr add fd77::1/64 dev br0 nodad")).succeeds();
    for host in [1, 2] {
        let line = format!(
            "ip addr add fd77::1{host}/64 dev eth0 nodad; ip route add default via fd77::1"
        );
        site.lab.on(host, &line).succeeds();
    }
    site.sealift("run shop:v1 --masters fd77::11 --nodes fd77::12 --timeout 4m").succeeds();
    site.shop_answers_a_pod_on(1);
    site.sealift("status").succeeds();
    site.sealift("backup --no-encrypt -o backup").succeeds();
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_with_no_hosts_named_the_cluster_is_this_machine() {
    let site = Site::without_image(1);
    let known = format!("-oUserKnownHostsFile={}", site.lab.known_hosts());
    let mut scp = site.lab.program(&site.user, "scp");
    scp.args(["-i", &site.lab.key(), &known, env!("CARGO_BIN_EXE_sealift"), shop::bundle()]);
    Ran::of(scp.arg("root@10.77.0.11:/var/tmp")).succeeds();
    let here = |line: &str| {
        let run = "systemd-run --wait --pipe -q -p User=root -p WorkingDirectory=/var/tmp";
        site.lab.on(1, &format!("{run} /var/tmp/sealift {line}")).succeeds()
    };
    site.lab.on(1, "systemctl stop ssh").succeeds();
    here("run shop.tar");
    site.has_nodes(&[1]);
    site.shop_answers_a_pod_on(1);
    here("status");
    here("delete --all --yes");
    site.lab.on(1, "test ! -e /etc/sealift").succeeds();
}
