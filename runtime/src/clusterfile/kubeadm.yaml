# The keys of kubeadm's documents, v1beta2 to v1beta4, and of its inner types, which sealos writes.
InitConfiguration:
  bootstrapTokens: &token -sealift makes a short-lived token for each join
  certificateKey: *token
  dryRun: "!pass --dry-run to sealift"
  nodeRegistration: &registration
    {name, criSocket, taints: {key, value, effect, timeAdded}, kubeletExtraArgs, ignorePreflightErrors,
     imagePullPolicy: -the kubelet pulls what runs, imagePullSerial}
  localAPIEndpoint: &endpoint {advertiseAddress: -each host's own address is used, bindPort}
  skipPhases:
  patches: {directory}
  timeouts: &timeouts
    {controlPlaneComponentHealthCheck, kubeletHealthCheck, kubernetesAPICall, etcdAPICall, tlsBootstrap, discovery, upgradeManifests}

JoinConfiguration:
  dryRun: "!pass --dry-run to sealift"
  nodeRegistration: *registration
  caCertPath:
  discovery: *token
  controlPlane: -each host's role and own address are used
  skipPhases:
  patches: {directory}
  timeouts: *timeouts

ClusterConfiguration:
  etcd:
    local: {imageRepository, imageTag, dataDir, extraArgs, extraEnvs, serverCertSANs, peerCertSANs}
    external: {endpoints, httpEndpoints, caFile, certFile, keyFile}
  networking: {serviceSubnet, podSubnet, dnsDomain}
  kubernetesVersion:
  controlPlaneEndpoint:
  apiServer:
    extraArgs:
    extraEnvs:
    extraVolumes: &volumes {name, hostPath, mountPath, readOnly, pathType}
    certSANs:
    timeoutForControlPlane: -set timeouts in the InitConfiguration
  controllerManager: &component {extraArgs, extraEnvs, extraVolumes: *volumes}
  scheduler: *component
  dns: {imageRepository, imageTag, disabled, type: -DNS is CoreDNS}
  proxy: {disabled}
  certificatesDir:
  imageRepository:
  featureGates:
  clusterName:
  encryptionAlgorithm:
  certificateValidityPeriod:
  caCertificateValidityPeriod:
  useHyperKubeImage: &gone -kubeadm no longer has it
  CIImageRepository: *gone
  CIKubernetesVersion: *gone
  componentConfigs: *gone

KubeletConfiguration:
  {..., address, allowedUnsafeSysctls, authorization: {mode, webhook: {cacheAuthorizedTTL, cacheUnauthorizedTTL}},
   authentication: {x509: {clientCAFile}, webhook: {enabled, cacheTTL}, anonymous: {enabled}},
   cgroupDriver, cgroupRoot, cgroupsPerQOS, clusterDNS, clusterDomain, configMapAndSecretChangeDetectionStrategy,
   containerLogMaxFiles, containerLogMaxSize, containerLogMaxWorkers, containerLogMonitorInterval, containerRuntimeEndpoint,
   contentType, cpuCFSQuota, cpuCFSQuotaPeriod, cpuManagerPolicy, cpuManagerPolicyOptions, cpuManagerReconcilePeriod,
   crashLoopBackOff, enableContentionProfiling, enableControllerAttachDetach, enableDebugFlagsHandler, enableDebuggingHandlers,
   enableProfilingHandler, enableServer, enableSystemLogHandler, enableSystemLogQuery, enforceNodeAllocatable, eventBurst,
   eventRecordQPS, evictionHard, evictionMaxPodGracePeriod, evictionMinimumReclaim, evictionPressureTransitionPeriod,
   evictionSoft, evictionSoftGracePeriod, failCgroupV1, failSwapOn, featureGates, fileCheckFrequency, hairpinMode,
   healthzBindAddress, healthzPort, httpCheckFrequency, imageGCHighThresholdPercent, imageGCLowThresholdPercent,
   imageMaximumGCAge, imageMinimumGCAge, imagePullCredentialsVerificationPolicy, imageServiceEndpoint, iptablesDropBit,
   iptablesMasqueradeBit, kernelMemcgNotification, kubeAPIBurst, kubeAPIQPS, kubeReserved, kubeReservedCgroup, kubeletCgroups,
   localStorageCapacityIsolation, logging, makeIPTablesUtilChains, maxOpenFiles, maxParallelImagePulls, maxPods,
   memoryManagerPolicy, memorySwap, memoryThrottlingFactor, mergeDefaultEvictionSettings, nodeLeaseDurationSeconds,
   nodeStatusMaxImages, nodeStatusReportFrequency, nodeStatusUpdateFrequency, oomScoreAdj, podCIDR, podLogsDir, podPidsLimit,
   podsPerCore, port, preloadedImagesVerificationAllowlist, protectKernelDefaults, providerID, qosReserved, readOnlyPort,
   registerNode, registerWithTaints, registryBurst, registryPullQPS, reservedMemory, reservedSystemCPUs, resolvConf,
   rotateCertificates, runOnce, runtimeRequestTimeout, seccompDefault, serializeImagePulls, serverTLSBootstrap,
   showHiddenMetricsForVersion, shutdownGracePeriod, shutdownGracePeriodByPodPriority, shutdownGracePeriodCriticalPods,
   singleProcessOOMKill, staticPodPath, staticPodURL, staticPodURLHeader, streamingConnectionIdleTimeout, syncFrequency,
   systemCgroups, systemReserved, systemReservedCgroup, tlsCertFile, tlsCipherSuites, tlsMinVersion, tlsPrivateKeyFile,
   topologyManagerPolicy, topologyManagerPolicyOptions, topologyManagerScope, tracing, userNamespaces, volumePluginDir,
   volumeStatsAggPeriod}

KubeProxyConfiguration:
  {..., bindAddress, bindAddressHardFail, clientConnection, clusterCIDR, configSyncPeriod, detectLocal, detectLocalMode,
   conntrack: {maxPerCore, min, tcpBeLiberal, tcpCloseWaitTimeout, tcpEstablishedTimeout, udpStreamTimeout, udpTimeout},
   iptables: {localhostNodePorts, masqueradeAll, masqueradeBit, minSyncPeriod, syncPeriod},
   ipvs: {excludeCIDRs, minSyncPeriod, scheduler, strictARP, syncPeriod, tcpFinTimeout, tcpTimeout, udpTimeout},
   nftables: {masqueradeAll, masqueradeBit, minSyncPeriod, syncPeriod},
   enableProfiling, featureGates, healthzBindAddress, hostnameOverride, logging, metricsBindAddress, mode, nodePortAddresses,
   oomScoreAdj, portRange, showHiddenMetricsForVersion, udpIdleTimeout: *gone, windowsRunAsService, winkernel}
