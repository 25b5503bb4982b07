# The keys of a KubeKey Cluster's spec, v1alpha1 and v1alpha2.
hosts:
  {name, address, internalAddress, port, user, password, privateKey, privateKeyPath, labels,
   arch, timeout: -sealift has its own time limits for SSH}
roleGroups:
controlPlaneEndpoint: {domain, address, port, externalDNS, internalLoadbalancer, kubevip: {mode}}
system:
  ntpServers:
  timezone:
  rpms: &packages -bundle OS packages with PACKAGES in the Kubefile
  debs: *packages
  skipConfigureOS: -sealift sets only the kernel settings that pods need
  preInstall: &scripts {name, bash, shell, role, materials}
  postClusterInstall: *scripts
  postInstall: *scripts
kubernetes:
  {version, type, clusterName, dnsDomain, apiserverCertExtraSans, containerManager, containerRuntimeEndpoint, proxyMode,
   disableKubeProxy, masqueradeAll, maxPods, podPidsLimit, nodeCidrMaskSize, nodeCidrMaskSizeIPv6, apiserverArgs,
   controllerManagerArgs, schedulerArgs, kubeletArgs, featureGates, kubeletConfiguration, kubeProxyConfiguration,
   autoRenewCerts, podNetworkCidr, serviceNetworkCidr,
   kubeProxyArgs: "!write them as kubeProxyConfiguration",
   nodelocaldns: -pods ask CoreDNS itself,
   imageRepo: &names "-bundled images are served under their own names",
   nvidiaRuntime: &addon "!bundle it as an application with APP, and take this out",
   kata: *addon, nodeFeatureDiscovery: *addon,
   audit: "!put a policy in place with a preInstall script, and name it in a ClusterConfiguration",
   etcdBackupDir: &snapshots "-a timer keeps seven daily snapshots, and `sealift backup` takes one away",
   etcdBackupPeriod: *snapshots, keepBackupNumber: *snapshots, etcdBackupScript: *snapshots}
etcd:
  {type, external: {endpoints, caFile, certFile, keyFile}, port, peerPort, dataDir, extraArgs, metrics, logLevel,
   heartbeatInterval, electionTimeout, snapshotCount, autoCompactionRetention, quotaBackendBytes, maxRequestBytes,
   maxSnapshots, maxWals, backupDir: *snapshots, backupPeriod: *snapshots, keepBackupNumber: *snapshots,
   backupScript: *snapshots}
network:
  plugin:
  kubePodsCIDR:
  kubeServiceCIDR:
  multusCNI: *addon
  calico: &cni -the pod network's settings are the image's; change them with a Config
  flannel: *cni
  cilium: *cni
  kubeovn: *cni
  hybridnet: *cni
registry:
  containerdDataDir:
  privateRegistry: *names
  namespaceOverride: *names
  namespaceRewrite: *names
  registryMirrors: &others -set other registries up in /etc/containerd/certs.d, with a preInstall script
  insecureRegistries: *others
  remoteMirrors: *others
  auths: *others
  plainHTTP: *others
  type: &served -the control-plane hosts serve the bundled images
  registryDataDir: *served
  bridgeIP: &docker -sealift installs no Docker
  dockerDataDir: *docker
  dataRoot: *docker
addons: "!bundle each as an application with APP, and take them out"
dns:
  nodeEtcHosts:
  dnsEtcHosts: &coredns "!change CoreDNS's ConfigMap with a postInstall script, and take this out"
  coredns: *coredns
  nodelocaldns: *coredns
storage: -a storage class is an application of the image
kubesphere: *addon
