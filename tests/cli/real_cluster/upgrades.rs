//! Upgrades that go through, fail, are killed, and are undone.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::{Site, words};
use crate::support::{Ran, User, shop};

/// The flags that build the base from `payload`.
pub(super) fn arguments(version: &str, payload: &str) -> String {
    let images = std::fs::read_to_string(format!("{payload}/images")).unwrap();
    let tag = |image: &str| {
        images.lines().find(|line| line.starts_with(image)).unwrap().rsplit(':').next().unwrap()
    };
    let (pause, etcd) = (tag("pause "), tag("etcd "));
    format!(" SOURCE=packages VERSION={version} PAUSE_TAG={pause} ETCD_TAG={etcd}")
        .replace(' ', " --build-arg ")
}

/// Builds `name`: Kubernetes from `payload`, the application `web`, and `more` lines.
pub(super) fn build(user: &User, name: &str, version: &str, payload: &str, more: &str) {
    let (base, arguments) = (shop::BASE_KUBEFILE, arguments(version, payload));
    user.sealift(&words(&format!(
        "build -f {base} -t base --offline --no-lock {arguments} {payload}"
    )))
    .succeeds();
    if !user.path("busybox").exists() {
        Ran::of(user.program("skopeo").args([
            "copy",
            &format!("oci:{payload}/oci:busybox"),
            "oci:busybox:1",
        ]))
        .succeeds();
    }
    user.write("web.yaml", include_str!("web.yaml"));
    let web = "IMAGE --from=oci:busybox:1 busybox:1.35.0\nAPP web local://web.yaml\nLAUNCH web";
    user.write("Kubefile", format!("FROM base\n{more}\n{web}\n"));
    user.sealift(&["build", "-t", name, "--offline", "--no-lock", "."]).succeeds();
}

impl Site {
    /// A control plane and two workers on `web:old`, with `update.tar` that leads to `web:new`.
    fn before_upgrade(version: &str, new_payload: &str) -> (Self, User) {
        let (site, maker) = (Self::without_image(3), User::new());
        build(&maker, "web:old", version, &shop::payload(version), "");
        build(&maker, "web:new", "1.34.3", new_payload, "");
        let [old, update] =
            ["old.tar", "update.tar"].map(|name| site.user.path(name).display().to_string());
        maker.sealift(&["save", "web:old", "-o", &old]).succeeds();
        maker.sealift(&["save", "web:new", "--since", "web:old", "-o", &update]).succeeds();
        let flags = "kind: ClusterConfiguration\ncertificateValidityPeriod: 20000h\napiServer: {extraArgs: {event-ttl: 7h}}";
        site.user.write("Clusterfile", flags);
        site.sealift(
            "run old.tar -f Clusterfile --masters 10.77.0.11 --nodes 10.77.0.12,10.77.0.13",
        )
        .succeeds();
        site.start_client(1);
        (site, maker)
    }

    /// Has `host` ask the application `web` for a page, ten times a second.
    pub(super) fn start_client(&self, host: u8) {
        let client = "curl -s --rate 10/s -m 5 -w '%{stderr}%{http_code}\\n' 'http://10.96.0.80/hostname?[1-99999]'";
        self.lab.eventually(host, "curl -fsm 2 http://10.96.0.80/hostname");
        self.lab.on(host, &format!("systemd-run -u client -p StandardOutput=null -p StandardError=file:/var/tmp/answers {client}")).succeeds();
    }

    /// Gives the numbers of the requests that failed, and the count of all.
    pub(super) fn stop_client(&self, host: u8) -> (Vec<usize>, usize) {
        let answers =
            self.lab.on(host, "systemctl stop client; cat /var/tmp/answers").succeeds().stdout;
        let failed = answers.lines().enumerate().filter(|(_, code)| *code != "200");
        (failed.map(|(number, _)| number).collect(), answers.lines().count())
    }

    /// Stops the client, and prints how many requests failed. Under load that is not always none.
    fn count_answers(&self, upgrade: &str) {
        let (failed, all) = self.stop_client(1);
        let failed = failed.len();
        #[allow(clippy::print_stderr, reason = "a figure for whoever runs the test")]
        {
            eprintln!("{upgrade}: {failed} of {all} requests failed");
        }
        assert!(all > 100 && failed * 100 < all, "{failed} of {all} requests failed");
    }

    /// Every kubelet and the API server are at `version`, nothing is cordoned, and nothing drifts.
    #[track_caller]
    fn is_healthy_on(&self, version: &str) {
        let nodes = self.kubectl("get nodes --no-headers | awk '{ print $2, $5 }'");
        assert_eq!(nodes, format!("Ready v{version}\n").repeat(3));
        assert!(self.kubectl("get --raw /version").contains(&format!("\"v{version}\"")));
        assert!(
            self.kubectl("get -n kube-system ds kube-proxy -o wide")
                .contains(&format!(":v{version}"))
        );
        self.lab
            .on(1, "grep -q event-ttl=7h /etc/kubernetes/manifests/kube-apiserver.yaml")
            .succeeds();
        self.lab.eventually(1, "kubectl rollout status --timeout=1s deployment/web");
        let status = self.sealift("status --json").json();
        let certificates = status["hosts"][0]["certificates"].as_array().unwrap();
        let server = certificates
            .iter()
            .find(|found| found["file"] == "/etc/kubernetes/pki/apiserver.crt")
            .unwrap();
        assert!(server["daysLeft"].as_i64().unwrap() > 800, "{server}");
    }

    /// Carries `maker`'s image across the gap.
    fn carry(&self, maker: &User, name: &str) {
        let file = self.user.path("carried.tar").display().to_string();
        maker.sealift(&["save", name, "-o", &file]).succeeds();
        self.user.sealift(&["load", "-i", &file]).succeeds();
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_bad_upgrades_are_undone_and_a_killed_one_is_finished() {
    let payload = shop::payload("1.34.3");
    let (site, maker) = Site::before_upgrade("1.34.0", &payload);
    let variant = |name: &str, lines: &str| {
        maker.write("Kubefile", format!("FROM web:new\n{lines}\n"));
        maker.sealift(&["build", "-t", name, "--offline", "--no-lock", "."]).succeeds();
        site.carry(&maker, name);
    };
    let image = |name: &str, version: &str| {
        format!("IMAGE --from=oci:busybox:1 registry.k8s.io/kube-{name}:v{version}\n")
    };

    let components =
        ["apiserver", "controller-manager", "scheduler", "proxy"].map(|name| image(name, "1.36.0"));
    variant(
        "web:far",
        &format!("LABEL io.sealift.kubernetes-version=v1.36.0\n{}", components.concat()),
    );
    let sent = site.lab.sent();
    site.sealift("upgrade web:far").fails(2, &["from 1.34 to 1.36", "upgrade to 1.35 first"]);
    assert!(site.lab.sent() - sent < 1 << 20);

    maker.write("kubelet", "#!/bin/sh\necho this kubelet is out of order >&2\nexit 1\n");
    variant("web:no-kubelet", "COPY --chmod=755 kubelet bin/kubelet");
    site.sealift("upgrade web:no-kubelet")
        .fails(1, &["10.77.0.11", "out of order", "stays on its previous release"]);
    site.is_healthy_on("1.34.0");

    variant("web:no-scheduler", &image("scheduler", "1.34.3"));
    site.sealift("upgrade web:no-scheduler").fails(
        1,
        &["kube-scheduler", "executable file not found", "stays on its previous release"],
    );
    site.is_healthy_on("1.34.0");

    site.sealift("run update.tar").fails(2, &["sealift upgrade"]);
    let mut upgrade = site.lab.command_as_root(&site.user, &["upgrade", "update.tar"]);
    let mut upgrade = upgrade.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(upgrade.stderr.take().unwrap()).lines().map(Result::unwrap);
    let log: Vec<String> =
        lines.by_ref().take_while(|line| line != "10.77.0.12: replace the kubelet").collect();
    assert!(
        upgrade.try_wait().unwrap().is_none() && !log.iter().any(|line| line.starts_with("error")),
        "{log:#?}"
    );
    upgrade.kill().unwrap();
    upgrade.wait().unwrap();
    let rest = site.sealift("upgrade update.tar").succeeds().stderr;
    assert!(!rest.contains("10.77.0.11: drain"), "{rest}");
    site.is_healthy_on("1.34.3");
    site.count_answers("1.34.0 to 1.34.3");

    site.sealift("rollback --batch 2").succeeds();
    site.is_healthy_on("1.34.0");
    site.sealift("rollback").fails(2, &["no previous release"]);
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_a_minor_upgrade_replaces_containerd_and_etcd_and_goes_back_by_its_snapshot() {
    let (site, _) = Site::before_upgrade("1.33.4", &shop::payload_from("1.34.3", "forky"));
    let runtimes = || site.kubectl("get nodes -o jsonpath='{..containerRuntimeVersion}'");
    let etcd = || site.kubectl("exec -n kube-system etcd-host1 -- etcd --version");
    let (old_runtimes, old_etcd) = (runtimes(), etcd());

    site.sealift("upgrade update.tar").succeeds();
    site.is_healthy_on("1.34.3");
    site.count_answers("1.33.4 to 1.34.3");
    assert!(runtimes().split(' ').all(|runtime| !old_runtimes.contains(runtime)), "{}", runtimes());
    assert_ne!(etcd(), old_etcd);

    site.kubectl("create configmap made-since");
    site.sealift("rollback").fails(2, &["snapshot", "is lost", "--yes"]);
    site.sealift("rollback --yes").succeeds();
    site.is_healthy_on("1.33.4");
    assert_eq!((runtimes(), etcd()), (old_runtimes, old_etcd));
    assert_eq!(site.kubectl("get configmap made-since --ignore-not-found"), "");
}
