# What operators start that their manifests do not name. docs/container-images.md has the format.
version: 1
rules:
  - operator: tigera/operator
    versions:
      v3.30.4: [v1.38.7, v1.38.8]
      v3.30.5: [v1.38.9, v1.38.10]
      v3.30.6: [v1.38.11, v1.38.12]
      v3.30.7: [v1.38.13, v1.38.14, v1.38.15, v1.38.16]
      v3.31.0: [v1.40.0]
      v3.31.1: [v1.40.1]
      v3.31.2: [v1.40.2]
      v3.31.3: [v1.40.3, v1.40.4, v1.40.5, v1.40.6]
      v3.31.4: [v1.40.7]
      v3.31.5: [v1.40.8, v1.40.9, v1.40.10, v1.40.11, v1.40.12]
      v3.31.6: [v1.40.13, v1.40.14]
      v3.31.7: [v1.40.15]
      v3.32.0: [v1.42.0, v1.42.1, v1.42.2]
      v3.32.1: [v1.42.3, v1.42.4]
    parts:
      - when: Installation.operator.tigera.io
        images:
          - quay.io/calico/node:{version}
          - quay.io/calico/cni:{version}
          - quay.io/calico/typha:{version}
          - quay.io/calico/kube-controllers:{version}
          - quay.io/calico/pod2daemon-flexvol:{version}
      - when: Installation.operator.tigera.io
        unless: Installation.operator.tigera.io spec.kubeletVolumePluginPath=None
        images: ["quay.io/calico/csi:{version}", "quay.io/calico/node-driver-registrar:{version}"]
      - when: Installation.operator.tigera.io spec.certificateManagement
        images: ["quay.io/calico/key-cert-provisioner:{version}"]
      - when: APIServer.operator.tigera.io
        images: ["quay.io/calico/apiserver:{version}"]
      - when: projectcalico.org/v3/IPPool
        images: ["quay.io/calico/webhooks:{version}"]
      - when: Goldmane.operator.tigera.io
        images: ["quay.io/calico/goldmane:{version}"]
      - when: Whisker.operator.tigera.io
        images: ["quay.io/calico/whisker:{version}", "quay.io/calico/whisker-backend:{version}"]
      - unless: Installation.operator.tigera.io
        warn: it starts Calico's images once there is an Installation, and the image has none
      - when:
          - Installation.operator.tigera.io spec.registry
          - Installation.operator.tigera.io spec.imagePath
          - Installation.operator.tigera.io spec.imagePrefix
          - Installation.operator.tigera.io spec.fipsMode=Enabled
          - ImageSet.operator.tigera.io
          - GatewayAPI.operator.tigera.io
          - Istio.operator.tigera.io
        warn: with these settings it starts other images than Calico's usual ones

  - operator: nvidia/gpu-operator
    parts:
      - when: ClusterPolicy.nvidia.com
        unless: ClusterPolicy.nvidia.com spec.driver.enabled=false
        unused: [nvidia/driver]
        warn: it adds each host's system to the driver's tag, as in nvcr.io/nvidia/driver:VERSION-ubuntu24.04
      - when: ClusterPolicy.nvidia.com spec.sandboxWorkloads.enabled=false
        unused: [vgpu-device-manager, k8s-cc-manager, kubevirt-gpu-device-plugin, nvidia-sandbox-device-plugin]

  - operator: prometheus-operator/prometheus-operator
    parts:
      - unless: [ThanosRuler.monitoring.coreos.com, Prometheus.monitoring.coreos.com spec.thanos]
        unused: [thanos/thanos]
      - when: Prometheus.monitoring.coreos.com
        unless: Prometheus.monitoring.coreos.com spec.image
        warn: a Prometheus with no spec.image gets the operator's default
      - when: Alertmanager.monitoring.coreos.com
        unless: Alertmanager.monitoring.coreos.com spec.image
        warn: an Alertmanager with no spec.image gets the operator's default

  - operator: rook/ceph
    parts:
      - when: CephCOSIDriver.ceph.rook.io
        unless: CephCOSIDriver.ceph.rook.io spec.image
        warn: a CephCOSIDriver with no spec.image gets the operator's default
      - unless: CephCOSIDriver.ceph.rook.io
        note: a CephCOSIDriver would also need ceph/cosi and objectstorage-sidecar

  - operator: cloudnative-pg/cloudnative-pg
    versions:
      "17.5": [1.27.0]
      "18.0-system-trixie": [1.27.1]
      "18.1-system-trixie": [1.27.2, 1.27.3, 1.28.0, 1.28.1]
      "18.3-system-trixie": [1.27.4, 1.28.2, 1.28.3, 1.29.0, 1.29.1]
      "18.4-system-trixie": [1.28.4, 1.29.2, 1.30.0]
    parts:
      - unless: [Cluster.postgresql.cnpg.io spec.imageName, Cluster.postgresql.cnpg.io spec.imageCatalogRef]
        images: ["ghcr.io/cloudnative-pg/postgresql:{version}"]
      - when: Pooler.postgresql.cnpg.io
        warn: a Pooler with no image of its own gets the operator's default
      - unless: Pooler.postgresql.cnpg.io
        note: a Pooler would also need cloudnative-pg/pgbouncer

  - operator: longhornio/longhorn-manager
    parts:
      # Longhorn's own list for air-gapped sites has it, for its checks of hosts.
      - images: ["longhornio/longhorn-cli:{version}"]

  # istiod's templates for injection include an example.
  - operator: pilot
    parts:
      - unused: [busybox]
