//! What a product needs beyond Kubernetes: with the real add-ons and kube-vip, and without.
//!
//! The `peer_` tests take `PEERS` as those of `peers.rs` do. Its `charts/` is a repository with the
//! charts that `examples/add-ons` names.

use std::time::{Duration, Instant};

use super::peers::Sites;
use super::{Site, words};
use crate::support::{Ran, shop};

const MIRRORS: [&str; 4] = ["docker.io", "ghcr.io", "quay.io", "registry.k8s.io"];

impl Site {
    fn write_product(&self) {
        self.user
            .write("product/Chart.yaml", "{apiVersion: v2, name: product, version: 1.0.0}")
            .write(
                "product/templates/NOTES.txt",
                "Open http://product.example/ as {{ .Release.Name }}.",
            )
            .write("product/templates/all.yaml", include_str!("product.yaml"));
    }

    /// Against the stand-ins for the projects' sites.
    #[track_caller]
    fn build_with_peers(&self, name: &str, more: &str) -> Ran {
        let mirrors = MIRRORS.map(|it| format!("--registry-mirror {it}=http://127.0.0.1:5000"));
        let line = format!("build -t {name} --no-lock {} {more} .", mirrors.join(" "));
        self.lab.sealift(&self.user, &words(&line)).succeeds()
    }

    /// As someone outside the cluster.
    #[track_caller]
    fn page(&self, url: &str) -> String {
        let patient =
            ["-fsS", "--retry", "20", "--retry-delay", "1", "--retry-all-errors", "-m", "3"];
        let mut curl = self.lab.program(&self.user, "curl");
        Ran::of(curl.args(patient).args(["-H", "Host: product.example", url])).succeeds().stdout
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn slow_what_a_chart_lacks_is_named_and_custom_resources_are_waited_for() {
    let site = Site::up(1);
    site.write_product();
    site.user.write("Kubefile", "FROM shop:v1\nAPP product local://product\nLAUNCH product");
    let add_ons = ["storage", "ingress", "load-balancer", "network-policy"]
        .map(|it| format!("init --with {it}"));
    let built =
        site.user.types("sealift build -t product:v1 --strict --offline --no-lock .").succeeds();
    assert!(add_ons.iter().all(|it| built.stderr.contains(it)), "{}", built.stderr);
    site.sealift("run shop:v1 --masters 10.77.0.11").succeeds();
    site.sealift("run product:v1 --timeout 20s").fails(1, &["data asks for a volume", &add_ons[0]]);

    let volume = "{apiVersion: v1, kind: PersistentVolume, metadata: {name: mine}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /srv/mine}}}";
    site.kubectl(&format!("create -f - <<<$'---\\n{volume}'"));
    let ran = site.sealift("run product:v1").succeeds();
    assert!(
        ran.stdout.contains("Notes of product:\nOpen http://product.example/ as product."),
        "{ran:?}"
    );
    let status = site.sealift("status").succeeds().stdout;
    for said in [ran.stderr, status] {
        assert!(
            add_ons[1..].iter().all(|it| said.contains(it)) && !said.contains(&add_ons[0]),
            "{said}"
        );
    }

    site.user
        .write("database.yaml", include_str!("database.yaml"))
        .write("Kubefile", "FROM scratch\nAPP database local://database.yaml\nLAUNCH database");
    site.user.types("sealift build -t database:v1 --offline --no-lock .").succeeds();
    site.sealift("run database:v1 --timeout 15s")
        .fails(1, &["Database default/main", "it is not Ready: no leader"]);
    site.user.shell("sed -i 's/\"False\"/\"True\"/' database.yaml").succeeds();
    site.user.types("sealift build -t database:v2 --offline --no-lock .").succeeds();
    site.sealift("run database:v2").succeeds();

    let deleted = site.sealift("delete --all --yes").succeeds().stderr;
    assert!(
        deleted.contains("10.77.0.11 keeps the data of the claim default/data in /srv/mine"),
        "{deleted}"
    );
    site.lab.on(1, "test -s /srv/mine/index.html").succeeds();
}

#[test]
#[ignore = "needs root, the lab and PEERS"]
fn peer_a_product_runs_on_all_five_add_ons() {
    let site = Site::up(2);
    let Site { lab, user, .. } = &site;
    user.types("sealift tag shop:v1 kubernetes:v1.34.3").succeeds();
    user.types("sealift init --kubernetes 1.34.3 --masters 10.77.0.11 --nodes 10.77.0.12 --with storage,ingress,metrics,load-balancer,network-policy").succeeds();
    site.write_product();
    user.shell(
        "sed -i 's|^APP shop .*|APP product local://product|; /^LAUNCH/s/shop/product/' Kubefile",
    )
    .succeeds();
    user.shell(
        "sed -i 's/shop:v1/product:v1/; s/# inputs/inputs/; s/10.0.0.2/10.77.0.2/g' Clusterfile",
    )
    .succeeds();
    let charts = ["TRAEFIK", "METRICS", "METALLB"]
        .map(|it| format!("--build-arg {it}_CHARTS=http://127.0.0.1:8080/charts"));
    let sites = Sites::start(&site);
    let built = site.build_with_peers("product:v1", &charts.join(" ")).stderr;
    assert!(!built.contains("init --with"), "{built}");
    user.write("product/values.yaml", "version: 2");
    site.build_with_peers("product:v2", &charts.join(" "));
    drop(sites);

    let ran = site.sealift("apply -f Clusterfile").succeeds();
    assert!(!ran.stderr.contains("init --with"), "{}", ran.stderr);
    let address = |object: &str| {
        lab.eventually(1, &format!("kubectl get {object} -o jsonpath={{.status.loadBalancer.ingress[0].ip}} | grep ^10.77.0.2")).stdout.trim().to_owned()
    };
    let first = site.page(&format!("http://{}/", address("service/product")));
    assert!(first.starts_with("made by product-"), "{first}");
    assert_eq!(site.page(&format!("http://{}/", address("ingress/product"))), first);
    assert_eq!(site.page("http://10.77.0.12/"), first);
    lab.eventually(
        1,
        "kubectl top nodes | grep -E '^host2 +[0-9]+m'; kubectl top pods | grep ^product-",
    );

    let ask = |client: &str| {
        format!("kubectl exec {client} -- timeout 3 wget -qO- http://product:81/hostname")
    };
    for (client, host) in [("friend", 1), ("stranger", 1), ("neighbour", 2)] {
        let spec = format!(r#"{{"spec": {{"nodeName": "host{host}"}}}}"#);
        site.kubectl(&format!(
            "run {client} --image=busybox:1.35.0 --overrides='{spec}' -- sleep 9999"
        ));
        lab.eventually(1, &format!("kubectl exec {client} -- timeout 3 wget -qO- http://product"));
    }
    lab.eventually(1, &ask("friend"));
    for forbidden in ["stranger", "neighbour"] {
        assert_ne!(lab.on(1, &ask(forbidden)).code, Some(0), "{forbidden} is let in");
    }

    site.sealift("upgrade product:v2").succeeds();
    let pod = site.kubectl("get pods -l app=product -o jsonpath={..metadata.name}");
    assert!(!first.contains(&pod), "{pod} was not replaced");
    assert_eq!(site.page(&format!("http://{}/", address("ingress/product"))), first);
    site.sealift("status").succeeds();
    let deleted = site.sealift("delete --all --yes").succeeds().stderr;
    assert!(deleted.contains("10.77.0.12 keeps the data of the claim default/data in /opt/local-path-provisioner/pvc-"), "{deleted}");
}

#[test]
#[ignore = "needs root, the lab and PEERS"]
#[allow(clippy::print_stderr, reason = "the time is for the reader of the test's output")]
fn peer_the_api_address_is_added_later_and_outlives_its_host() {
    let site = Site::up(4);
    let Site { lab, user, .. } = &site;
    let before = [1, 2, 3].map(|host| site.traces(host));
    site.sealift("run shop:v1 --masters 10.77.0.11-10.77.0.13").succeeds();
    let apply = |vip: &str| {
        site.write_clusterfile(&[1, 2, 3], &[], &format!("apiVip: {vip}"));
        site.sealift("apply -f Clusterfile")
    };
    apply("10.77.0.100").fails(2, &["needs kube-vip", "IMAGE ghcr.io/kube-vip"]);
    user.write("Kubefile", "FROM scratch\nIMAGE ghcr.io/kube-vip/kube-vip:v1.2.3");
    let sites = Sites::start(&site);
    site.build_with_peers("vip:v1", "");
    drop(sites);
    site.sealift("run vip:v1").succeeds();
    apply("10.77.0.14").fails(1, &["in use by another machine"]);
    apply("10.78.0.100").fails(1, &["on none of this host's subnets"]);
    apply("10.77.0.100").succeeds();
    site.sealift("status").succeeds();

    let kubeconfig = user.home().join("clusters/my-cluster/kubeconfig");
    assert!(std::fs::read_to_string(&kubeconfig).unwrap().contains("https://10.77.0.100:6443"));
    let answers = || {
        let mut kubectl = lab.program(user, shop::payload("1.34.3") + "/bin/kubectl");
        kubectl.env("KUBECONFIG", &kubeconfig).args([
            "get",
            "--raw",
            "/api/v1/nodes",
            "--request-timeout=1s",
        ]);
        Ran::of(&mut kubectl).code == Some(0)
    };
    assert!(answers());
    let holds = |host: &u8| lab.on(*host, "ip addr | grep -F 10.77.0.100/").code == Some(0);
    let holder = (1..=3).find(holds).unwrap().to_string();
    let start = Instant::now();
    lab.hosts(&["stop", &holder]).succeeds();
    while !answers() {
        assert!(start.elapsed() < Duration::from_secs(120), "the address has not moved");
    }
    eprintln!("the same kubeconfig answered after {:?}", start.elapsed());

    lab.hosts(&["start", &holder]).succeeds();
    site.sealift("apply").succeeds();
    assert_eq!((1..=3).filter(holds).count(), 1);

    site.move_hosts(&[(1, "10.77.2.11"), (2, "10.77.2.12"), (3, "10.77.2.13")]);
    let hosts = "readdress 10.77.0.11-10.77.0.13=10.77.2.11-10.77.2.13";
    site.sealift(hosts).fails(1, &["apiVip 10.77.0.100 is on none of this host's subnets"]);
    site.sealift(&format!("{hosts} 10.77.0.100=10.77.2.100")).succeeds();
    assert!(std::fs::read_to_string(&kubeconfig).unwrap().contains("https://10.77.2.100:6443"));
    assert!(answers());
    // With the hosts running, and then once more, back where they began.
    site.sealift("readdress 10.77.2.100=10.77.2.200").succeeds();
    assert!(answers());
    lab.on(1, "! ip addr | grep -F 10.77.2.100/").succeeds();
    site.move_hosts(&[(1, "10.77.0.11"), (2, "10.77.0.12"), (3, "10.77.0.13")]);
    site.sealift("readdress 10.77.2.11-10.77.2.13=10.77.0.11-10.77.0.13 10.77.2.200=10.77.0.100")
        .succeeds();
    site.sealift("delete --all --yes").succeeds();
    (1..).zip(&before).for_each(|(host, before)| site.is_as_before(host, before));
}
