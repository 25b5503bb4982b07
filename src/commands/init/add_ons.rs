//! The add-ons that `init --with` writes, from `examples/add-ons`.

/// In the order of their launch. Policies come first, so that no pod ever runs without them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(super) enum AddOn {
    /// NetworkPolicy enforcement, with kube-router
    NetworkPolicy,
    /// PersistentVolumes on the hosts' disks, with local-path-provisioner
    Storage,
    /// Addresses for LoadBalancer Services, with MetalLB
    LoadBalancer,
    /// An ingress controller, with Traefik
    Ingress,
    /// `kubectl top` and autoscaling, with metrics-server
    Metrics,
}

pub(super) struct Example {
    pub(super) name: &'static str,
    kubefile: &'static str,
    files: &'static [(&'static str, &'static str)],
}

macro_rules! example {
    ($name:literal, $($file:literal),+) => {
        Example {
            name: $name,
            kubefile: include_str!(concat!("../../../examples/add-ons/", $name, "/Kubefile")),
            files: &[$(($file, include_str!(concat!("../../../examples/add-ons/", $name, "/", $file)))),+],
        }
    };
}

impl AddOn {
    pub(super) fn example(self) -> Example {
        match self {
            Self::NetworkPolicy => example!("network-policy", "network-policy.yaml"),
            Self::Storage => example!("storage", "storage.values.yaml"),
            Self::LoadBalancer => {
                example!("load-balancer", "load-balancer.values.yaml", "addresses.yaml.tmpl")
            }
            Self::Ingress => example!("ingress", "ingress.values.yaml"),
            Self::Metrics => example!("metrics", "metrics.values.yaml"),
        }
    }
}

impl Example {
    /// Its Kubefile, as lines of one that has its files in `add-ons`.
    pub(super) fn lines(&self) -> String {
        let is_own = |line: &&str| {
            !line.is_empty() && !line.starts_with("FROM ") && !line.starts_with("LAUNCH ")
        };
        let lines = self.kubefile.lines().filter(is_own);
        lines.map(|line| line.replace("local://", "local://add-ons/") + "\n").collect::<String>()
            + "\n"
    }

    /// Each a path and its content, beside the add-ons of `all`.
    pub(super) fn files(&self, all: &[AddOn]) -> impl Iterator<Item = (String, String)> {
        let service = if all.contains(&AddOn::LoadBalancer) { "LoadBalancer" } else { "ClusterIP" };
        self.files.iter().map(move |(name, text)| {
            (
                format!("add-ons/{name}"),
                text.replace("type: ClusterIP", &format!("type: {service}")),
            )
        })
    }
}
