# The chart's own tags follow an anchor, which a value cannot reach; so each is set.
karmadaImageVersion: &release v1.18.2
scheduler: {image: {tag: *release}}
webhook: {image: {tag: *release}}
controllerManager: {image: {tag: *release}}
aggregatedApiServer: {image: {tag: *release}}

# The hooks run this image and bitnamisecure/kubectl, whose only tag is "latest". The lock file pins both.
cfssl:
  image: {tag: v1.6.5}
