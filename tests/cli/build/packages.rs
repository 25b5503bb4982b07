//! PACKAGES, with the real apt and dnf.

use super::*;
use crate::support::Lab;

/// Makes `debs/`: `top` depends on `low`, and `spare` is needed by nothing.
const DEBS: &str = r#"
deb() { # NAME VERSION ARCHITECTURE COMPRESSION [FIELD]
  rm -rf ../p; mkdir -p debs ../p/DEBIAN ../p/usr/share/made; echo "$2" >"../p/usr/share/made/$1"
  printf 'Package: %s\nVersion: %s\nArchitecture: %s\nMaintainer: t <t@test>\nDescription: made\n%b' \
    "$1" "$2" "$3" "${5:+$5\n}" >../p/DEBIAN/control
  dpkg-deb -Z"$4" --root-owner-group -b ../p "debs/file-of-$1-$3.deb" >/dev/null
}
deb top 1:1.0 all xz 'Depends: low (>= 2)'; deb low 2 amd64 gzip; deb low 2 arm64 zstd; deb spare 1 all none
"#;

/// The same in `rpms/`, where `top` also requires a file of `tool`.
const RPMS: &str = r#"
make_rpm() { # NAME FILE [FIELD]
  printf '%b\n' "Name: $1\nEpoch: 1\nVersion: 2\nRelease: 3\nSummary: s\nLicense: none\nBuildArch: noarch\n${3:-}" \
    "%description\nd\n%install\ninstall -D -m 644 /dev/null %{buildroot}$2\n%files\n$2" >../made.spec
  rpmbuild --quiet -ba --define "_topdir $HOME/rpmbuild" --define "_rpmdir $PWD/rpms" --define "_srcrpmdir $PWD/rpms" ../made.spec
}
make_rpm top /opt/top 'Requires: low >= 1:2-3, /usr/bin/tool, (low or other)'
make_rpm low /opt/low; make_rpm tool /usr/bin/tool; make_rpm spare /opt/spare
"#;

#[test]
#[ignore = "needs dpkg-deb and xorriso"]
fn a_folder_and_its_iso_give_the_same_repository() {
    let user = User::new();
    user.shell(&format!(
        "{DEBS} xorriso -as mkisofs -quiet -R -o debs.iso debs; head -c 50000 debs.iso >cut.iso"
    ))
    .succeeds();
    let build = |rest: &str, platform: &str| {
        user.builds(
            &format!("FROM scratch\nPACKAGES --os=debian:12 {rest}"),
            &format!("--platform linux/{platform}"),
        )
    };
    assert_eq!(
        build("debs top", "arm64").succeeds().stdout,
        build("debs.iso top", "arm64").succeeds().stdout
    );
    let files = "Packages low_2_arm64.deb spare_1_all.deb top_1_1.0_all.deb";
    assert_eq!(user.listing().replace("os-packages/debian-12/", ""), files);
    build("debs tpo", "amd64").fails(2, &["Kubefile:2:30", "did you mean top?"]);
    build("debs", "s390x")
        .fails(2, &["no packages for linux/s390x", "low_2_amd64.deb is for amd64"]);
    build("--arch=arm64 debs", "s390x").warns(&["skipped"]);
    build("cut.iso", "amd64").fails(1, &["cut off"]);
    user.shell("truncate -s -20 debs/file-of-spare-all.deb").succeeds();
    build("debs", "amd64").fails(1, &["file-of-spare-all.deb", "cut off"]);
}

#[test]
#[ignore = "needs root and the lab"]
fn apt_installs_with_dependencies_and_the_host_s_sources_stay_as_they_were() {
    let (user, lab) = (User::new(), Lab::up(2));
    lab.on(2, "rm /etc/os-release; printf 'ID=other\nVERSION_ID=1\n' >/etc/os-release").succeeds();
    let apt = "find /etc/apt /var/lib/apt/lists -type f -exec sha256sum {} +";
    let before = lab.on(1, apt).succeeds().stdout;
    let install = |more: &str| {
        user.shell(&format!("{DEBS} {more}")).succeeds();
        user.builds(
            "FROM scratch\nPACKAGES --os=debian debs top\nCMD test -e /usr/share/made/top",
            "",
        )
        .succeeds();
        lab.as_root(
            &user,
            &["run", NAME, "--masters", "10.77.0.11", "--nodes", "10.77.0.12", "--yes", "--json"],
        )
    };
    let made = |host| lab.on(host, "cd /usr/share/made && grep . *").stdout;

    install("rm debs/*low*").fails(1, &["10.77.0.11", "install OS packages", "Depends: low"]);
    install("").warns(&["it runs other:1, and the image has packages only for debian"]);
    assert_eq!((made(1), made(2)), ("low:2\ntop:1:1.0\n".into(), String::new()));
    assert_eq!(lab.on(1, apt).stdout, before);

    let again = || lab.as_root(&user, &["run", NAME, "--yes", "--json"]).json()["changed"].take();
    assert_eq!(again(), false);
    lab.on(1, "dpkg -r top").succeeds();
    assert_eq!(again(), true);
    assert_eq!(made(1), "low:2\ntop:1:1.0\n");
}

#[test]
#[ignore = "needs root, dnf and rpmbuild"]
fn dnf_resolves_dependencies_from_the_index_that_the_build_wrote() {
    let user = User::new();
    user.shell(RPMS).succeeds();
    user.builds("FROM scratch\nPACKAGES --os=rocky:9 rpms top", "").succeeds();
    let tree = user.built_tree();
    for (path, _) in tree.files() {
        user.write(path.as_path(), tree.reader().read(path, 1 << 20).unwrap().unwrap());
    }
    // The hosts' own script, with a dnf that installs into a folder instead of this machine.
    user.write("install.sh", include_str!("../../../runtime/src/host/packages/install.sh"));
    user.write("bin/dnf", "#!/bin/sh\nexec /usr/bin/dnf --installroot=\"$HOME/root\" \"$@\"");
    let installed = user.shell(
        r#"chmod +x bin/dnf
        PATH=$PWD/bin:$PATH NAMES=top RELEASE=9 sh -eu install.sh rpm "$PWD/scratch" "$PWD/os-packages/rocky-9" >&2
        cd ../root; ls opt usr/bin"#,
    );
    assert_eq!(installed.succeeds().stdout, "opt:\nlow\ntop\n\nusr/bin:\ntool\n");
}
