//! Hosts with kernels of their own, from `scripts/lab/vm`, as workers of a control plane on a lab host.

use std::thread::sleep;
use std::time::Duration;

use super::versions::{KUBELET, NEWEST};
use super::{Site, upgrades, words};
use crate::support::{Lab, Ran, release, shop};

/// Emulation is slow.
const PATIENT: &str = "--timeout 30m";

impl Site {
    /// A control plane on host 1, and a machine of `kind` as host 2.
    fn with_machine(kind: &str) -> Self {
        let site = Self::without_image(1);
        site.build_version(NEWEST);
        site.lab.vm(&["up", "2", kind]).succeeds();
        site.lab.eventually(
            2,
            "systemctl is-system-running --wait; test -e /sys/fs/cgroup/cgroup.controllers",
        );
        site.user.write("Clusterfile", KUBELET);
        site.sealift(&format!("run web:{NEWEST} -f Clusterfile --masters 10.77.0.11")).succeeds();
        site
    }

    /// Starts the pod `far` on host 2, with a volume of each usual kind, and a NodePort for it.
    fn start_pod_on_the_machine(&self) {
        let far = serde_json::json!({"kind": "List", "apiVersion": "v1", "items": [
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "far", "labels": {"app": "far"}}, "spec": {
                "nodeName": "host2", "terminationGracePeriodSeconds": 1,
                "volumes": [{"name": "www", "emptyDir": {}}, {"name": "host", "hostPath": {"path": "/root"}}],
                "containers": [{
                    "name": "far", "image": "busybox:1.35.0",
                    "command": ["sh", "-c", "uname -m >/www/index.html && exec httpd -f -h /www"],
                    "volumeMounts": [{"name": "www", "mountPath": "/www"}, {"name": "host", "mountPath": "/host"}],
                }],
            }},
            {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "far"}, "spec": {
                "type": "NodePort", "clusterIP": "10.96.0.81", "selector": {"app": "far"},
                "ports": [{"port": 80, "nodePort": 30081}],
            }},
        ]});
        self.kubectl(&format!("create -f - <<<'{far}'"));
    }

    /// From a pod on the other host, by name; from the pod back; and from outside the cluster.
    #[track_caller]
    fn machine_serves(&self, processor: &str) {
        let page =
            self.lab.eventually(1, "kubectl exec deployment/web -- timeout 5 wget -qO- http://far");
        assert_eq!(page.stdout.trim(), processor);
        self.lab.eventually(1, "kubectl exec far -- timeout 20 wget -qO- http://web/hostname");
        // The machine's own kube-proxy may learn of the pod later than the other's.
        assert!((0..60).any(|_| self.stranger_reaches(2, 30081) || {
            sleep(Duration::from_secs(1));
            false
        }));
    }

    fn machine_survives_a_reboot_and(&self, reload: &str) {
        self.machine_serves("x86_64");
        assert!(!self.stranger_reaches(2, 10250));
        self.lab.on(2, reload).succeeds();
        self.machine_serves("x86_64");
        self.lab.vm(&["reboot", "2"]).succeeds();
        self.lab.eventually(2, "pgrep httpd");
        self.machine_serves("x86_64");
    }
}

#[test]
#[ignore = "needs root, the lab, Go and QEMU"]
fn slow_a_machine_with_selinux_firewalld_and_network_manager_is_a_worker() {
    let site = Site::with_machine("selinux");
    // Its unit does not wait for it here.
    site.lab.eventually(2, "firewall-cmd --state");
    let (lab, before) = (&site.lab, site.traces(2));
    lab.on(2, "test $(getenforce) = Enforcing; systemctl is-active firewalld NetworkManager auditd; ! command -v iptables").succeeds();
    site.sealift(&format!("join --nodes 10.77.0.12 {PATIENT}")).succeeds();
    site.start_pod_on_the_machine();
    site.machine_serves("x86_64");

    // As `fixfiles relabel` does it.
    lab.on(2, "restorecon -RF /var/lib/sealift /opt/cni /etc").succeeds();
    // Under emulation, firewalld may answer later than firewall-cmd waits. A reload drops the port.
    let reload = "firewall-cmd --add-port 9/tcp; firewall-cmd --reload || test $? = 254
         timeout 300 sh -c 'until firewall-cmd --state; do sleep 1; done'
         ! firewall-cmd --query-port 9/tcp";
    site.machine_survives_a_reboot_and(reload);
    lab.on(2, "nmcli -t device | grep -x 'sealift0:bridge:unmanaged:'").succeeds();

    let domain = site.kubectl("exec far -- cat /proc/self/attr/current");
    assert!(domain.starts_with("system_u:system_r:container_t:s0:c"), "{domain}");
    let denials = "ausearch --input-logs -m avc,user_avc,selinux_err 2>/dev/null | grep -aE 'denied|SELINUX_ERR' || true";
    // Debian's own programs are denied things on a fresh host too, and may name a file of ours.
    let debians = "scontext=[^ ]*:(semanage|firewalld|systemd_tmpfiles|systemd_logind)_t:";
    let ours = "sealift|kube|contain|docker|runc|spc_t|initrc_t";
    let ours = format!("({denials}) | grep -aE '{ours}' | grep -avE '{debians}' || true");
    assert_eq!(lab.on(2, &ours).succeeds().stdout, "");
    lab.on(1, "kubectl exec far -- cat /host/.ssh/authorized_keys")
        .fails(1, &["Permission denied"]);
    assert_ne!(lab.on(2, &ours).succeeds().stdout, "", "denials are not logged");

    site.sealift("status").succeeds();
    site.sealift(&format!("delete --nodes 10.77.0.12 --no-drain --yes {PATIENT}")).succeeds();
    site.is_as_before(2, &before);
}

#[test]
#[ignore = "needs root, the lab, Go and QEMU"]
fn slow_a_machine_with_apparmor_ufw_sudo_rs_and_uutils_is_a_worker() {
    let site = Site::with_machine("apparmor");
    // ufw loads its own rules for logging only with its first reload.
    site.lab.on(2, "ufw reload").succeeds();
    let (lab, before) = (&site.lab, site.traces(2));
    lab.on(2, "sudo --version 2>&1 | grep sudo-rs; readlink /usr/bin/ls | grep coreutils; ufw status | grep ' active'").succeeds();
    let ssh = serde_json::json!({"user": "ops", "passwd": Lab::OPS_PASSWORD});
    let hosts = format!(
        "[{{ips: [10.77.0.11], roles: [master]}}, {{ips: [10.77.0.12], roles: [node], ssh: {ssh}}}]"
    );
    let cluster =
        format!("kind: Cluster\nspec: {{image: 'web:{NEWEST}', hosts: {hosts}}}\n---\n{KUBELET}");
    site.user.write("Clusterfile", cluster.replace(Lab::OPS_PASSWORD, "wrong"));
    lab.on(2, "cp -r /root/.ssh /home/ops; chown -R ops /home/ops").succeeds();
    site.sealift("apply -f Clusterfile").fails(1, &["sudo refuses the password"]);
    site.user.write("Clusterfile", cluster);
    site.sealift(&format!("apply -f Clusterfile {PATIENT}")).succeeds();
    site.start_pod_on_the_machine();
    site.machine_survives_a_reboot_and("ufw reload");

    let profile = site.kubectl("exec far -- cat /proc/self/attr/current");
    assert!(profile.contains("(enforce)"), "{profile}");
    assert_eq!(lab.on(2, "journalctl | grep 'apparmor=\"DENIED\"' || true").succeeds().stdout, "");
    // It would take away routes that it did not make.
    lab.on(2, "systemctl restart systemd-networkd; sleep 10; ip route | grep 'proto 201'")
        .succeeds();

    let as_ops = |line: &str| {
        let mut command = lab.command_as_root(&site.user, &words(line));
        Ran::of(command.env("SEALIFT_PASSWD", Lab::OPS_PASSWORD)).succeeds();
    };
    as_ops("status");
    as_ops(&format!("delete --nodes 10.77.0.12 --no-drain --yes {PATIENT}"));
    lab.on(2, "rm -r /home/ops/.ssh").succeeds();
    site.is_as_before(2, &before);
}

#[test]
#[ignore = "needs root, the lab, Go and QEMU"]
fn slow_an_arm64_machine_joins_an_amd64_cluster_and_runs_a_pod() {
    let site = Site::without_image(1);
    let Site { lab, user, .. } = &site;
    release::unpack(user, "amd64");
    for arch in ["amd64", "arm64"] {
        let payload = shop::payload_for(NEWEST, "modules", arch);
        user.shell(&format!("cp -a {payload} {arch}")).succeeds();
    }
    // Each platform takes its own payload. That of arm64 has no helm.
    let base = std::fs::read_to_string(shop::BASE_KUBEFILE).unwrap();
    let base = base
        .replace(
            "COPY bin bin\nCOPY helm/helm bin/\nCOPY cni cni",
            "COPY ${ARCH}/bin bin\nCOPY ${ARCH}/cni cni",
        )
        .replace("oci:oci:", "oci:${ARCH}/oci:");
    let web =
        "IMAGE --from=oci:${ARCH}/oci:busybox busybox:1.35.0\nAPP web local://web.yaml\nLAUNCH web";
    user.write("Kubefile", format!("{base}{web}\n")).write("web.yaml", include_str!("web.yaml"));
    let arguments = upgrades::arguments(NEWEST, &user.path("amd64").display().to_string());
    user.sealift(&words(&format!(
        "build -t web:v1 --platform linux/amd64,linux/arm64 --offline --no-lock {arguments} ."
    )))
    .succeeds();

    let sealift = |line: &str| {
        Ran::of(&mut lab.binary_as_root(user, user.path("prefix/bin/sealift"), &words(line)))
            .succeeds()
    };
    user.write("Clusterfile", KUBELET);
    sealift("run web:v1 -f Clusterfile --masters 10.77.0.11");
    // The lab has no CoreDNS for arm64, and `status` would report its crashes.
    let on_amd64 =
        r#"{"spec":{"template":{"spec":{"nodeSelector":{"kubernetes.io/arch":"amd64"}}}}}"#;
    site.kubectl(&format!("-n kube-system patch deployment coredns -p '{on_amd64}'"));
    lab.vm(&["up", "2", "arm64"]).succeeds();
    lab.eventually(2, "systemctl is-system-running --wait");
    let before = site.traces(2);
    sealift(&format!("join --nodes 10.77.0.12 {PATIENT}"));
    site.start_pod_on_the_machine();
    site.machine_serves("aarch64");
    sealift("status");
    sealift(&format!("delete --nodes 10.77.0.12 --no-drain --yes {PATIENT}"));
    site.is_as_before(2, &before);
}
