//! Backups, snapshots and certificates.

use super::{Site, words};
use crate::support::{Ran, shop};

impl Site {
    #[track_caller]
    pub(super) fn with_passphrase(&self, passphrase: &str, line: &str) -> Ran {
        Ran::of(
            self.lab
                .command_as_root(&self.user, &words(line))
                .env("SEALIFT_BACKUP_PASSPHRASE", passphrase),
        )
    }

    pub(super) fn note(&self) -> String {
        self.kubectl("get secret note -o jsonpath={.data.text} | base64 -d")
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_a_backup_brings_the_cluster_back_on_wiped_hosts_and_after_quorum_is_lost() {
    let mut site = Site::up(3);
    site.sealift("run shop:v1 --masters 10.77.0.11 --nodes 10.77.0.12").succeeds();
    site.kubectl("create secret generic note --from-literal=text=remember-the-milk");
    site.sealift("backup -o shop.backup").fails(2, &["SEALIFT_BACKUP_PASSPHRASE"]);
    site.with_passphrase("open sesame", "backup -o shop.backup").succeeds();
    Ran::of(site.user.program("grep").args([
        "-c",
        "-e",
        "remember-the-milk",
        "-e",
        "BEGIN",
        "shop.backup",
    ]))
    .fails(1, &[]);

    site.sealift("delete --all --yes").succeeds();
    site.with_passphrase("wrong", "restore shop.backup").fails(1, &["does not open it"]);
    site.with_passphrase("open sesame", "restore shop.backup").succeeds();
    site.has_nodes(&[1, 2]);
    assert_eq!(site.note(), "remember-the-milk");
    site.shop_answers_a_pod_on(2);

    // The timer's snapshot, on the hosts as they are.
    site.lab.on(1, "systemctl is-active sealift-snapshot.timer && systemctl start sealift-snapshot.service").succeeds();
    site.kubectl("delete secret note");
    let daily = site
        .lab
        .on(1, "cd /var/lib/sealift/my-cluster/state/snapshots && ls -d daily-*Z")
        .succeeds()
        .stdout;
    site.sealift(&format!("restore --snapshot {daily}")).fails(2, &["is lost", "--yes"]);
    site.sealift(&format!("restore --snapshot {daily} --yes")).succeeds();
    assert_eq!(site.note(), "remember-the-milk");

    // The only control plane is gone for good; the worker lives on.
    site.lab.hosts(&["stop", "1"]).succeeds();
    site.master = 3;
    site.with_passphrase(
        "open sesame",
        "restore shop.backup --masters 10.77.0.13 --nodes 10.77.0.12 --yes",
    )
    .succeeds();
    site.has_nodes(&[2, 3]);
    assert_eq!(site.note(), "remember-the-milk");
    site.shop_answers_a_pod_on(3);
    site.sealift("status").succeeds();

    // Only the worker is left. The operator who restores on it lacks an image, and then an import.
    let busybox = format!("oci:{}/oci:busybox", shop::payload("1.34.3"));
    site.user
        .types(&format!("skopeo copy -q {busybox} docker-archive:debug.tar:debug:1"))
        .succeeds();
    site.sealift("import debug.tar").succeeds();
    let needs = "keep them: shop:v1, the imported debug:1";
    site.sealift("backup --no-encrypt -o plain.backup").fails(0, &[needs]);
    site.lab.hosts(&["stop", "3"]).succeeds();
    site.master = 2;
    let (other, backup) = (site.newcomer(), site.user.path("plain.backup"));
    let restore = ["restore", backup.to_str().unwrap(), "--masters", "10.77.0.12", "--yes"];
    site.lab.as_root(&other, &restore).fails(1, &["still set up as a node"]);
    site.lab.hosts(&["reinstall", "2"]).succeeds();
    site.lab.as_root(&other, &restore).fails(1, &["lacks the imported debug:1", "Everything else"]);
    site.has_nodes(&[2]);
    assert_eq!(site.note(), "remember-the-milk");
    site.lab.as_root(&other, &words("import --remove debug:1")).succeeds();
    site.lab.as_root(&other, &words("status")).succeeds();
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_certificates_are_renewed_by_the_timer_and_after_they_have_run_out() {
    let site = Site::up(1);
    site.sealift("run shop:v1 --masters 10.77.0.11").succeeds();
    let shorten = |life: &str| {
        let edit =
            format!(r#"s/"kind":"ClusterConfiguration"/&,"certificateValidityPeriod":"{life}"/"#);
        let renew = "kubeadm certs renew all --config /tmp/short";
        site.lab
            .on(1, &format!("sed '{edit}' /etc/sealift/renew.yaml >/tmp/short; {renew}"))
            .succeeds();
    };
    let end = || {
        let shown = site.sealift("cert --json").json();
        let all = shown["hosts"][0]["certificates"].as_array().unwrap();
        all.iter().find(|found| found["file"] == "/etc/kubernetes/pki/apiserver.crt").unwrap()["expiresAt"].as_i64().unwrap()
    };
    let timer = "systemctl is-active sealift-renew.timer && systemctl start sealift-renew.service";
    let first = end();
    site.lab.on(1, timer).succeeds();
    assert_eq!(end(), first);
    // kubeadm dates them five minutes back, so these have less than a third of their life left.
    shorten("2m");
    site.lab.on(1, &format!("{timer}; systemctl stop sealift-renew.timer")).succeeds();
    assert!(end() > first);

    shorten("1s");
    // The kubelet's own certificate runs out with the others, as on a host that was off for a year.
    let config =
        "--config /etc/sealift/renew.yaml --org system:nodes --client-name system:node:host1";
    let short = format!(
        "kubeadm kubeconfig user {config} --validity-period 1s 2>/dev/null | sed -n 's/ *client-.*-data: //p'"
    );
    let swap = format!(
        "{short} | while read -r part; do base64 -d <<<$part; done >/var/lib/kubelet/pki/kubelet-client-current.pem"
    );
    site.lab
        .on(1, &format!("systemctl stop kubelet; {swap}; sleep 2; systemctl start kubelet"))
        .succeeds();
    site.lab.eventually(1, "! kubectl get nodes");
    assert!(site.sealift("status").fails(1, &[]).stdout.contains("has run out"));

    site.sealift("cert --alt-names api.example.com").succeeds();
    site.has_nodes(&[1]);
    site.kubectl("get --raw /readyz --tls-server-name api.example.com");
}
