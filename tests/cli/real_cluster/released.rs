//! A cluster that a released sealift installed, in the hands of this one.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::{Site, upgrades, words};
use crate::support::{Ran, release, shop};

/// The last commit that kept a host's ownership and rollback files with shell scripts.
const RELEASED: &str = "426fe39";

const ROOT: &str = "/var/lib/sealift/my-cluster";
/// The user's own files, at paths that an install takes over.
const SET_ASIDE: &str = "/etc/sysctl.d/99-sealift.conf /opt/cni/bin/loopback";

impl Site {
    /// Checks the versions that the API server and each host's kubelet report.
    #[track_caller]
    fn comes_to_run(&self, master: &str, worker: &str) {
        let nodes = "kubectl get nodes --no-headers | awk '{ print $2, $5 }'";
        let wanted = format!(r"Ready v{master}\nReady v{worker}\n");
        self.lab.eventually(1, &format!("{nodes} | tee /dev/stderr | cmp - <(printf '{wanted}')"));
        assert!(self.kubectl("get --raw /version").contains(&format!("\"v{master}\"")));
    }

    #[track_caller]
    fn has_no_drift_on(&self, version: &str) {
        self.comes_to_run(version, version);
        self.lab.eventually(1, "kubectl rollout status --timeout=1s deployment/web");
        self.sealift("status").succeeds();
        assert_eq!(self.sealift("apply --dry-run").succeeds().stdout.trim(), "Nothing to do.");
    }
}

#[test]
#[ignore = "needs root, the lab and this repository's history"]
fn slow_a_cluster_of_the_released_version_is_observed_upgraded_rolled_back_and_deleted() {
    let binary = release::built_from(RELEASED);
    let site = Site::without_image(2);
    let (lab, user) = (&site.lab, &site.user);
    let released = |line| lab.binary_as_root(user, &binary, &words(line));
    for (name, version) in [("web:old", "1.34.0"), ("web:new", "1.34.3")] {
        upgrades::build(user, name, version, &shop::payload(version), "");
    }
    let users_files = |host| {
        lab.on(host, &format!("stat -c '%a %U' {SET_ASIDE}; sha256sum {SET_ASIDE}"))
            .succeeds()
            .stdout
    };
    let before = [1, 2].map(|host| {
        let make = format!(
            "mkdir -p /opt/cni/bin; echo '# mine' | tee {SET_ASIDE}; chmod 640 {SET_ASIDE}"
        );
        lab.on(host, &make).succeeds();
        (site.traces(host), users_files(host))
    });

    Ran::of(&mut released("run web:old --masters 10.77.0.11 --nodes 10.77.0.12")).succeeds();
    assert_ne!(users_files(2), before[1].1, "the install set nothing aside");
    site.has_no_drift_on("1.34.0");

    // The worker refuses the new kubelet, so that it has to go back by what the release saved.
    let drop_in = "/run/systemd/system/kubelet.service.d";
    let refuse = format!(
        r#"mkdir -p {drop_in}; cat >{drop_in}/refuse.conf <<'END'
[Service]
ExecStartPre=/bin/sh -c "{ROOT}/rootfs/bin/kubelet --version | grep -qF v1.34.0"
END
systemctl daemon-reload"#
    );
    lab.on(2, &refuse).succeeds();
    // No drains: the pods of the only worker have nowhere to go.
    let upgrade = "upgrade web:new --no-drain";
    let mut killed =
        released(upgrade).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(killed.stderr.take().unwrap()).lines().map(Result::unwrap);
    let log: Vec<String> =
        lines.by_ref().take_while(|line| line != "10.77.0.12: replace the kubelet").collect();
    killed.kill().and_then(|()| killed.wait()).unwrap();
    let undo = format!("test -d {ROOT}/state/undo/files");
    assert_eq!(lab.on(2, &undo).code, Some(0), "{log:#?}");

    site.sealift("status").fails(1, &[]);
    site.sealift(upgrade).fails(1, &["10.77.0.12", "kubelet"]);
    site.comes_to_run("1.34.3", "1.34.0");
    lab.on(2, &format!("systemctl is-active kubelet; rm -r {drop_in}; systemctl daemon-reload"))
        .succeeds();

    site.sealift(upgrade).succeeds();
    site.has_no_drift_on("1.34.3");
    site.sealift("rollback --no-drain").succeeds();
    site.has_no_drift_on("1.34.0");

    site.sealift("delete --all --yes").succeeds();
    for (host, (traces, files)) in (1..).zip(&before) {
        site.is_as_before(host, traces);
        assert_eq!(&users_files(host), files);
    }
}
