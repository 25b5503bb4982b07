//! The archives of `scripts/release`. `real_cluster::manual` installs a cluster with one.

use crate::support::{Ran, Registry, User, release};

#[test]
#[ignore = "needs root, docker-registry, dnsmasq and micromamba"]
fn slow_the_static_program_looks_up_names_with_no_c_library_and_with_an_old_one() {
    let (user, registry) = (User::new(), Registry::start());
    release::unpack(&user, "amd64");
    let digest = user.shop();
    user.sealift(&["push", "--plain-http", "shop:v1", &registry.name("shop:v1")]).succeeds();
    let port = registry.address.rsplit_once(':').unwrap().1;
    // glibc 2.17 is CentOS 7's. `db` and `compat` are modules that glibc would load from there.
    let script = format!(
        r#"micromamba create -yq -p "$PWD/conda" -c conda-forge sysroot_linux-64=2.17 >&2
        mkdir bare; cp -a conda/x86_64-conda-linux-gnu/sysroot old; ls old/lib64/libnss_db* >&2
        dnsmasq -k -C /dev/null -Rhz -x "" -a 127.77.0.53 --local=/test/ --host-record=by-dns.test,127.0.0.1 &
        trap "kill $!" EXIT
        timeout 10 sh -c 'until ss -Hlun src 127.77.0.53 | grep -q .; do sleep 0.1; done'
        for root in bare old; do
          mkdir -p $root/{{etc,proc,dev}}; cp prefix/bin/sealift $root; cp -a /dev/*random $root/dev
          echo 127.0.0.1 by-file.test >$root/etc/hosts
          echo nameserver 127.77.0.53 >$root/etc/resolv.conf
          echo root:x:0:0::/from-passwd:/bin/sh >$root/etc/passwd
          printf 'hosts: db files dns\npasswd: compat\n' >$root/etc/nsswitch.conf
          for name in by-file.test by-dns.test; do
            env -i unshare --mount-proc --root=$root /sealift pull --plain-http $name:{port}/shop:v1 >&2
          done
          SEALIFT_HOME=$root/from-passwd/.local/share/sealift sealift images --digests
        done"#
    );
    // micromamba needs this machine's own settings.
    let mut bash = std::process::Command::new("bash");
    bash.args(["-eo", "pipefail", "-c", &format!("PATH=$PWD/prefix/bin:$PATH\n{script}")]);
    let listed = Ran::of(bash.current_dir(user.path(""))).succeeds().stdout;
    assert_eq!(listed.matches(&digest).count(), 4, "{listed}");
}

#[test]
#[ignore = "needs root, qemu-user-static, man and fish"]
fn slow_the_arm64_archive_has_a_working_program_its_pages_and_the_examples() {
    let user = User::new();
    release::unpack(&user, "arm64");
    user.write("Kubefile", "FROM scratch\nCOPY Kubefile .\n");
    let built = |program: &str| {
        let line = format!("{program} build -t a:1 --no-cache --platform linux/arm64 .");
        user.shell(&format!("rm -rf \"$SEALIFT_HOME\"; {line}")).succeeds();
        user.digest_of("a:1")
    };
    let arm64 = "qemu-aarch64-static prefix/bin/sealift";
    assert!(user.shell(&format!("{arm64} version")).succeeds().stdout.contains("linux/arm64"));
    assert_eq!(built(arm64), built("prefix/bin/sealift-linux-amd64"));
    user.shell(
        "cd prefix/share
         man -M man sealift-join | grep -- --masters
         bash -n bash-completion/completions/sealift; fish -n fish/vendor_completions.d/sealift.fish
         sealift validate doc/sealift/Kubefile.example",
    )
    .succeeds();
}

#[test]
#[ignore = "needs jq"]
fn every_linked_crate_has_a_licence_text_and_no_other_crate_is_listed() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/packaging/crate-notices");
    let notices = Ran::of(&mut std::process::Command::new(script)).succeeds().stdout;
    let lists = |name: &str, end: &str| {
        notices.lines().any(|line| line.starts_with(&format!("{name} ")) && line.ends_with(end))
    };
    assert!(lists("zstd-sys", ": zstd/LICENSE") && lists("ring", ": LICENSE-BoringSSL"));
    // A crate for tests, a macro, and a crate for Windows.
    assert!(!["insta", "serde_derive", "windows-sys"].iter().any(|name| lists(name, "")));
}

#[test]
#[ignore = "needs root and jq"]
fn slow_an_archive_has_the_notices_and_an_sbom_of_each_binary() {
    let user = User::new();
    release::unpack(&user, "amd64");
    user.shell(
        r#"cd prefix/share/doc/sealift
        grep -q 'LESSER GENERAL PUBLIC' licenses/LGPL-2.1.txt
        if grep '@[A-Z].*@' licenses/NOTICE.md; then exit 1; fi
        for pair in amd64:sealift arm64:sealift-linux-arm64; do
          sbom=sbom-${pair%:*}.cdx.json binary=../../../bin/${pair#*:}
          jq -r --arg file $binary '.metadata.component.hashes[0].content + "  " + $file' $sbom | sha256sum -c
          glibc=$(jq -er '.components[] | select(.name == "glibc").version' $sbom)
          grep -F "| ${pair%:*} | \`glibc\` $glibc |" licenses/NOTICE.md
          # Panic messages have the paths of their crates, whatever cargo says is linked.
          crates=$(grep -aoP 'registry/src/[^/]+/\K[\w+.-]+' $binary | sort -u)
          for crate in $crates; do
            jq -er --arg crate $crate '.components[] | select(.name + "-" + .version == $crate)
              | .name + " " + .version' $sbom | grep -xFf - licenses/crates.txt
          done
        done"#,
    )
    .succeeds();
}
