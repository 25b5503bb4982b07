# The output of `crates` as the CycloneDX 1.5 SBOM of one binary.
# It has no time and no serial number, so that a commit always gives the same archive.

def purl: "pkg:cargo/\(.name)@\(.version | @uri)";

def library($name; $version; $licence; $purl):
  {type: "library", "bom-ref": $purl, name: $name, version: $version, licenses: [{expression: $licence}], purl: $purl};

def crate:
  library(.name; .version; .license; purl)
  + if .checksum then {hashes: [{alg: "SHA-256", content: .checksum}]} else {} end
  + if .repository then {externalReferences: [{type: "vcs", url: .repository}]} else {} end;

# Scanners match Debian's advisories by source package.
def debian($name; $source; $version; $licence):
  library($name; $version; $licence; "pkg:deb/debian/\($source)@\($version | @uri)?arch=source&distro=debian-12");

(INDEX(.id) | map_values(purl)) as $purls
| (.[] | select(.name == "sealift")) as $sealift
| (.[] | select(.name == "zstd-sys").version | split("+zstd.")[1]) as $zstd
| [
    debian("glibc"; "glibc"; $glibc; "LGPL-2.1-or-later"),
    debian("libgcc"; "gcc-12"; $gcc; "GPL-3.0-or-later WITH GCC-exception-3.1"),
    library("rust-std"; $rust; "(Apache-2.0 OR MIT) AND Unicode-3.0"; "pkg:generic/rust-std@\($rust)"),
    library("libzstd"; $zstd; "BSD-3-Clause OR GPL-2.0-only"; "pkg:github/facebook/zstd@v\($zstd)")
  ] as $others
| {
    bomFormat: "CycloneDX",
    specVersion: "1.5",
    version: 1,
    metadata: {
      component: ($sealift | crate + {
        type: "application",
        hashes: [{alg: "SHA-256", content: $sha256}],
        properties: [{name: "sealift:platform", value: "linux/\($arch)"}, {name: "sealift:commit", value: $commit}]
      })
    },
    components: (map(select(. != $sealift) | crate) + $others),
    dependencies: map({
      ref: purl,
      dependsOn: ([$purls[.needs[]]] + if . == $sealift then $others | map(.purl) else [] end)
    })
  }
