//! `examples/kubernetes/Kubefile`, from both of its sources.

use std::process::{Child, Stdio};

use crate::support::{Lab, Ran, User, shop};

const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
const IMAGES: [&str; 7] = [
    "coredns/coredns:v1.12.1",
    "etcd:3.6.11-0",
    "kube-apiserver:v1.34.0",
    "kube-controller-manager:v1.34.0",
    "kube-proxy:v1.34.0",
    "kube-scheduler:v1.34.0",
    "pause:3.10.1",
];
const REGISTRY: &str = "
version: 0.1
http: { addr: '127.0.0.1:5000' }
storage: { filesystem: { rootdirectory: registry } }
";

/// Stand-ins for upstream's sites, on a network with no way out: an address that the
/// Kubefile's arguments failed to replace reaches nothing, and any port is free.
struct Upstream {
    servers: Vec<Child>,
    lab: Lab,
    user: User,
}

impl Upstream {
    fn start() -> Self {
        let mut this = Self { servers: Vec::new(), lab: Lab::up(0), user: User::new() };
        let Self { servers, lab, user } = &mut this;
        let lay_out = ["-euc", include_str!("upstream.sh"), "upstream.sh", ARCH];
        user.write("registry.yml", REGISTRY).write("context/.keep", "");
        Ran::of(user.program("bash").args(lay_out)).succeeds();
        for server in ["busybox httpd -f -p 127.0.0.1:8080", "docker-registry serve registry.yml"] {
            let mut shell = lab.program(user, "sh");
            shell.args(["-c", &format!("exec {server}")]).stdout(Stdio::null());
            servers.push(shell.stderr(Stdio::null()).spawn().unwrap());
        }
        for url in ["http://127.0.0.1:8080/registry.yml", "http://127.0.0.1:5000/v2/"] {
            let wait = ["-fsS", "--retry", "30", "--retry-delay", "1", "--retry-connrefused", url];
            Ran::of(lab.program(user, "curl").args(wait)).succeeds();
        }
        let from = format!("oci:{}/oci:pause", shop::payload("1.34.3"));
        for name in IMAGES {
            let to = format!("docker://127.0.0.1:5000/{name}");
            let copy = ["copy", "--dest-tls-verify=false", &from, &to];
            Ran::of(lab.program(user, "skopeo").args(copy)).succeeds();
        }
        this
    }

    fn build(&self) -> Ran {
        let mut args =
            vec!["build", "-f", shop::BASE_KUBEFILE, "-t", "k8s:v1", "--plain-http", "--no-lock"];
        for arg in [
            "VERSION=1.34.0",
            "KUBERNETES_URL=http://127.0.0.1:8080/k8s",
            "GITHUB_URL=http://127.0.0.1:8080/github",
            "HELM_URL=http://127.0.0.1:8080/helm",
            "REGISTRY=127.0.0.1:5000",
        ] {
            args.extend(["--build-arg", arg]);
        }
        self.lab.sealift(&self.user, &[&args[..], &["context"]].concat())
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        for server in &mut self.servers {
            server.kill().and_then(|()| server.wait()).unwrap();
        }
    }
}

#[test]
#[ignore = "needs root, the lab, busybox, docker-registry and skopeo"]
fn upstreams_releases_become_a_base_image_once_every_checksum_is_right() {
    let upstream = Upstream::start();
    let user = &upstream.user;

    // Each download in turn, with nothing cached.
    let (kubernetes, releases) =
        (format!("k8s/release/v1.34.0/bin/linux/{ARCH}"), "releases/download");
    for file in [
        format!(
            "github/containerd/containerd/{releases}/v2.3.7/containerd-static-2.3.7-linux-{ARCH}.tar.gz"
        ),
        format!("github/etcd-io/etcd/{releases}/v3.6.11/etcd-v3.6.11-linux-{ARCH}.tar.gz"),
        format!("helm/helm-v4.2.0-linux-{ARCH}.tar.gz"),
        format!("{kubernetes}/kubeadm"),
        format!("{kubernetes}/kubelet"),
        format!("{kubernetes}/kubectl"),
        format!("github/opencontainers/runc/{releases}/v1.5.1/runc.{ARCH}"),
        format!(
            "github/containernetworking/plugins/{releases}/v1.9.1/cni-plugins-linux-{ARCH}-v1.9.1.tgz"
        ),
    ] {
        let good = std::fs::read(user.path(&file)).unwrap();
        user.write(&file, [&good[..], b"\0"].concat());
        upstream.build().fails(1, &[&file, "sha256:"]);
        user.write(&file, good);
        std::fs::remove_dir_all(user.home()).unwrap();
    }

    upstream.build().succeeds();
    let image =
        user.sealift(&["inspect", "k8s:v1", "--files", "--json"]).json()["images"][0].take();
    assert_eq!(image["labels"]["io.sealift.distribution"], "kubeadm");
    assert_eq!(image["labels"]["io.sealift.kubernetes-version"], "v1.34.0");
    let names = image["containerImages"].as_array().unwrap().iter();
    let mut names: Vec<_> = names.map(|image| image["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, IMAGES.map(|name| format!("registry.k8s.io/{name}")));

    let files = image["files"].as_array().unwrap().iter().filter(|file| file["kind"] == "file");
    let files = files.map(|file| (file["path"].as_str().unwrap(), &file["mode"]));
    let (paths, modes): (Vec<_>, Vec<_>) =
        files.filter(|(path, _)| !path.starts_with("container-images/")).unzip();
    assert!(modes.iter().all(|&mode| mode == "0755"), "{modes:?}");
    assert_eq!(
        paths.join(" "),
        "bin/containerd bin/containerd-shim-runc-v2 bin/ctr bin/etcdctl bin/etcdutl bin/helm \
         bin/kubeadm bin/kubectl bin/kubelet bin/runc cni/bridge cni/host-local cni/loopback"
    );
}

#[test]
#[ignore = "needs root and the lab's payload"]
fn packages_of_another_version_are_refused() {
    let (user, payload) = (User::new(), shop::payload("1.34.3"));
    let build = ["build", "-f", shop::BASE_KUBEFILE, "-t", "k8s:v1", "--offline", &payload];
    let args = ["--build-arg", "SOURCE=packages", "--build-arg", "VERSION=1.34.0"];
    user.sealift(&[&build[..], &args].concat()).fails(2, &["v1.34.0"]);
}

#[test]
#[ignore = "needs root, the lab's payload and skopeo"]
fn the_commands_of_the_first_release_still_build_1_34_and_the_starter_on_it() {
    let (user, payload) = (User::new(), shop::payload("1.34.3"));
    user.types("sealift init").succeeds();
    let offline = format!("--offline --build-arg SOURCE=packages -f kubernetes/Kubefile {payload}");
    let said =
        user.types(&format!("sealift build -t kubernetes:v1.34.3 {offline}")).succeeds().stderr;
    for words in [
        "Kubernetes 1.34 gets no security fixes: its support ended on 2026-10-27",
        "it bundles registry.k8s.io/etcd:3.5.16-0, and its kubeadm was released for registry.k8s.io/etcd:3.6.5-0",
    ] {
        assert!(said.contains(words), "no {words:?} in {said}");
    }
    assert!(!said.contains("released for registry.k8s.io/pause"), "{said}");

    user.shell(&format!(
"skopeo copy -q oci:{payload}/oci:busybox oci:web:1
         echo 'IMAGE --from=oci:web:1 busybox:1.35.0' >>Kubefile; sealift build -t shop:v1 --offline ."
)).succeeds();
    let shop = user.sealift(&["inspect", "shop:v1", "--json"]).json();
    assert_eq!(shop["images"][0]["labels"]["io.sealift.kubernetes-version"], "v1.34.3");

    let copy = format!("cp {payload}/bin/kubeadm .");
    user.write(
        "Kubefile",
        "FROM scratch\nCOPY kubeadm bin/\nLABEL io.sealift.kubernetes-version=v1.36.0\n",
    );
    user.shell(&copy).succeeds();
    user.types("sealift build -t wrong:v1 --strict --offline .")
        .fails(2, &["it is v1.34.3, and the image is labelled v1.36.0"]);
}
