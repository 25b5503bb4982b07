# The keys of a Manifest's spec, in the form that shape.rs reads.
arches:
operatingSystems:
  arch:
  type:
  id:
  version:
  osImage:
  repository:
    iso: { localPath: , url: , checksum: }
kubernetesDistributions: { type: , version: }
components: "-the base image has its own runtime, etcd, helm and CNI plugins, and the hosts need no registry"
images:
registry: "-log in with `sealift login` before the build"
