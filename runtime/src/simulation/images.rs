//! The cluster images of the simulation. They are real images, whose binaries are a line of text.

use std::collections::BTreeMap;
use std::path::Path;

use sealift_image::description::{
    Action, Application, ContainerImage, DISTRIBUTION_LABEL, KUBERNETES_VERSION_LABEL, Launch,
};
use sealift_image::layer::{Compression, LayerWriter};
use sealift_image::oci::{self, Descriptor};
use sealift_image::{Description, Digest, ImageContent, Platform, Reference, Store, Tree};
use semver::Version;

/// Kubernetes, and the etcd that comes with it.
pub(super) type Base = (Version, Version);

/// The control plane or etcd of this patch version never starts.
pub(super) const BROKEN_POD: u64 = 99;
/// The kubelet of this patch version never starts.
pub(super) const BROKEN_KUBELET: u64 = 98;

const fn base(minor: u64, patch: u64, etcd_minor: u64, etcd_patch: u64) -> Base {
    (Version::new(1, minor, patch), Version::new(3, etcd_minor, etcd_patch))
}

/// In order: a patch, a minor version with a new etcd, and one with the same.
pub(super) const GOOD: [Base; 4] =
    [base(33, 4, 5, 32), base(33, 5, 5, 33), base(34, 3, 6, 11), base(35, 0, 6, 11)];
pub(super) const BROKEN: [Base; 5] = [
    base(33, BROKEN_POD, 5, 33),
    base(33, 6, 5, BROKEN_POD),
    base(34, BROKEN_POD, 6, 11),
    base(34, BROKEN_KUBELET, 6, 11),
    base(34, 4, 6, BROKEN_POD),
];
/// Its etcd is too early a patch to leave 3.5 from.
pub(super) const EARLY_ETCD: Base = base(33, 3, 5, 21);
pub(super) const APPLICATION: &str = "shop";

fn all() -> impl Iterator<Item = Base> {
    GOOD.into_iter().chain(BROKEN).chain([EARLY_ETCD])
}

pub(super) fn etcd_of(kubernetes: &Version) -> Version {
    all().find(|(it, _)| it == kubernetes).unwrap().1
}

pub(super) struct Images {
    pub(super) store: Store,
    pub(super) bases: BTreeMap<Version, (Reference, Descriptor)>,
    /// Its versions 0 and 1.
    pub(super) applications: [(Reference, Descriptor); 2],
    kubelets: BTreeMap<Digest, Version>,
}

impl Images {
    pub(super) fn build(folder: &Path) -> Self {
        let store = Store::open(folder).unwrap();

        let bases = all().map(|it| (it.0.clone(), build_base(&store, &it))).collect();
        let kubelet = |(it, _): Base| (Digest::of(binary("bin/kubelet", &it).as_bytes()), it);
        let applications = [0, 1].map(|version| build_application(&store, version));
        Self { store, bases, applications, kubelets: all().map(kubelet).collect() }
    }

    /// The version of the binaries in a release of a base.
    pub(super) fn version_in(&self, tree: &Tree) -> Option<Version> {
        self.kubelets.get(&tree.file("bin/kubelet")?.digest).cloned()
    }
}

fn binary(path: &str, version: &Version) -> String {
    match path {
        "bin/kubelet" => format!("{path} {version}"),
        // So that a patch upgrade leaves the runtime alone, and a minor one does not.
        _ => format!("{path} {}", version.minor),
    }
}

fn build_base(store: &Store, (version, etcd): &Base) -> (Reference, Descriptor) {
    let paths = "bin/containerd bin/containerd-shim-runc-v2 bin/ctr bin/etcdctl bin/etcdutl bin/kubeadm \
        bin/kubectl bin/kubelet bin/runc cni/bridge cni/host-local cni/loopback cni/portmap";
    let files = paths.split_whitespace().map(|path| (path, binary(path, version)));
    let own = ["apiserver", "controller-manager", "scheduler", "proxy"];
    let others = ["pause:3.10".into(), "coredns/coredns:v1.12.1".into(), format!("etcd:{etcd}-0")];
    let names = own.iter().map(|name| format!("kube-{name}:v{version}")).chain(others);
    let container = |name: String| ContainerImage {
        name: format!("registry.k8s.io/{name}").parse().unwrap(),
        manifest: Descriptor::of(oci::MANIFEST, name.as_bytes()),
        reasons: Vec::new(),
    };
    let labels = [
        (DISTRIBUTION_LABEL.into(), "kubeadm".into()),
        (KUBERNETES_VERSION_LABEL.into(), format!("v{version}")),
    ];
    let description =
        Description { container_images: names.map(container).collect(), ..Description::default() };
    build(store, &format!("kubernetes:v{version}"), files, labels.into(), description)
}

fn build_application(store: &Store, version: usize) -> (Reference, Descriptor) {
    let application = Application {
        name: APPLICATION.into(),
        folder: APPLICATION.parse().unwrap(),
        actions: vec![Action::Command(format!("./start {version}"))],
        env: BTreeMap::new(),
        namespace: None,
        provides: None,
    };
    let description = Description {
        applications: vec![application],
        launch: vec![Launch::Application(APPLICATION.into())],
        ..Description::default()
    };
    let files = [("shop/start", "true".into())];
    build(store, &format!("{APPLICATION}:{version}"), files, BTreeMap::new(), description)
}

fn build<'a>(
    store: &Store,
    name: &str,
    files: impl IntoIterator<Item = (&'a str, String)>,
    labels: BTreeMap<String, String>,
    description: Description,
) -> (Reference, Descriptor) {
    let transaction = store.begin().unwrap();
    let mut layer = LayerWriter::new(&transaction, Compression::Zstd).unwrap();
    for (path, text) in files {
        layer.add_file(&path.parse().unwrap(), 0o755, text.len() as u64, text.as_bytes()).unwrap();
    }
    let layers = vec![layer.finish().unwrap()];
    let content =
        ImageContent { layers, labels, description, ..ImageContent::empty(Platform::local()) };
    let image = (name.parse().unwrap(), content.write(&transaction).unwrap());
    transaction.commit([image.clone()]).unwrap();
    image
}
