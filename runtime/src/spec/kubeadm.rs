//! Facts about kubeadm's documents, for those who read them and those who write them.

/// Where v1beta3 has a map of arguments, and v1beta4 a list.
pub(crate) const ARGUMENT_LISTS: [&str; 5] = [
    "/apiServer/extraArgs",
    "/controllerManager/extraArgs",
    "/scheduler/extraArgs",
    "/etcd/local/extraArgs",
    "/nodeRegistration/kubeletExtraArgs",
];

/// `modern` is for kubeadm 1.31 and later.
pub(crate) fn api_version(kind: &str, modern: bool) -> &'static str {
    match kind {
        "KubeletConfiguration" => "kubelet.config.k8s.io/v1beta1",
        "KubeProxyConfiguration" => "kubeproxy.config.k8s.io/v1alpha1",
        _ if modern => "kubeadm.k8s.io/v1beta4",
        _ => "kubeadm.k8s.io/v1beta3",
    }
}

/// The name by which sealer's and sealos's scripts reach the API servers.
pub(crate) const API_NAME: &str = "apiserver.cluster.local";
