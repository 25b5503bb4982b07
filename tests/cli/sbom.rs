//! `sbom`.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Ran, User, shop};

/// `shop:v1`: a file, a package, and a container image with packages of its own.
fn shop() -> User {
    let user = User::new();
    let status = "Package: libc6\nStatus: install ok installed\nArchitecture: amd64\nVersion: 2.36-9\n\n\
                  Package: gone\nStatus: deinstall ok config-files\nArchitecture: all\nVersion: 1\n";
    let apk = b"C:Q1\nP:musl\nV:1.2.4-r2\nA:x86_64\n";
    user.image_of(
        "web",
        &[
            ("var/lib/dpkg/status", status.as_bytes()),
            ("lib/apk/db/installed", apk),
            ("etc/os-release", b"ID=debian\n"),
        ],
    );
    user.write("a.txt", "abc").write("socat_1.7.4-2_amd64.deb", "deb").write(
        "Kubefile",
        "FROM scratch\nCOPY a.txt a.txt\nCOPY socat_1.7.4-2_amd64.deb debs/\nIMAGE --from=oci-archive:web.tar r.test/web:1\n",
    );
    user.shell("sealift save web -o web.tar; sealift build -t shop:v1 .").succeeds();
    user
}

fn named<'a>(list: &'a Value, key: &str, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|item| item[key] == name).unwrap_or(&Value::Null)
}

const ABC_SHA256: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

#[test]
fn spdx_has_files_packages_and_container_images() {
    let user = shop();
    let bill = user.types("sealift sbom shop:v1 --created 86399").json();
    assert_eq!(bill["creationInfo"]["created"], "1970-01-01T23:59:59Z");
    let sums = &named(&bill["files"], "fileName", "./a.txt")["checksums"];
    assert_eq!(sums[0]["checksumValue"], "a9993e364706816aba3e25717850c26c9cd0d89d");
    assert_eq!(sums[1]["checksumValue"], ABC_SHA256);

    let package = |name| named(&bill["packages"], "name", name);
    let holder = |name| {
        let id = package(name)["SPDXID"].as_str().unwrap();
        &named(&bill["relationships"], "relatedSpdxElement", id)["spdxElementId"]
    };
    assert_eq!(holder("libc6"), &package("r.test/web")["SPDXID"]);
    assert_eq!(
        [holder("socat"), holder("r.test/web")],
        [&package("docker.io/library/shop")["SPDXID"]; 2]
    );
    assert_eq!(
        (&package("musl")["versionInfo"], package("gone")),
        (&json!("1.2.4-r2"), &Value::Null)
    );
}

#[test]
fn cyclonedx_has_files_packages_and_container_images() {
    let user = shop();
    let bill =
        user.shell("sealift sbom shop:v1 --format cyclonedx -o bill.json; cat bill.json").json();
    assert_eq!(
        bill["metadata"]["component"]["hashes"][0]["content"],
        user.digest_of("shop:v1")[7..]
    );
    let component = |name| named(&bill["components"], "name", name);
    assert_eq!(component("a.txt")["hashes"][0]["content"], ABC_SHA256);
    assert_eq!(component("socat")["version"], "1.7.4-2");
    let libc = named(&component("r.test/web")["components"], "name", "libc6");
    assert_eq!(libc["purl"], "pkg:deb/debian/libc6@2.36-9?arch=amd64");
}

/// Bundles the files below `context/` as the container image `r.test/web:1` of `shop:v1`, and gives its bill.
fn bill_of_container(user: &User, kubefile: &str) -> Ran {
    user.write("context/Kubefile", kubefile);
    user.write("outer/Kubefile", "FROM scratch\nIMAGE --from=oci-archive:web.tar r.test/web:1\n");
    user.shell(
        "sealift -q build -t web context >/dev/null; sealift -q save web -o outer/web.tar >/dev/null
         sealift -q build --no-lock -t shop:v1 outer >/dev/null; sealift -q sbom shop:v1 --format cyclonedx",
    )
}

fn purls(bill: Ran) -> Vec<String> {
    let bill = bill.json();
    let packages = named(&bill["components"], "name", "r.test/web")["components"].as_array();
    packages.unwrap().iter().map(|it| it["purl"].as_str().unwrap().into()).collect()
}

/// The schemas are in the crates that are generated from them.
fn check_schema(user: &User, document: &str, package: &str, schema: &str) {
    let mut cargo = Command::new(env!("CARGO"));
    Ran::of(cargo.args(["info", "--registry", "crates-io", &format!("{package}@0.10.0")]))
        .succeeds();
    let script = r#"/usr/bin/python3 -m jsonschema -i "$1" \
        "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$2-0.10.0/schemas/$3""#;
    let mut check = Command::new("sh");
    Ran::of(check.args(["-c", script, "sh"]).arg(user.path(document)).args([package, schema]))
        .succeeds();
}

#[test]
#[ignore = "needs root, go and python3-jsonschema"]
fn the_bill_of_the_base_has_the_modules_that_go_finds_and_passes_both_schemas() {
    let user = User::new();
    user.sealift(&["load", shop::bundle()]).succeeds();
    let both = "sealift -q sbom shop:v1 -o spdx.json; sealift -q sbom shop:v1 --format cyclonedx | tee cdx.json";
    let ran = user.shell(both);
    assert_eq!(ran.stderr, "");
    let bill = ran.json();
    check_schema(&user, "spdx.json", "serde-spdx", "spdx_2_3.json");
    check_schema(&user, "cdx.json", "serde-cyclonedx", "cyclonedx_1_5.json");

    let modules = |list: &Value, binary: &str| -> BTreeSet<String> {
        let is_inside = |it: &&Value| {
            it["evidence"]["occurrences"][0]["location"]
                .as_str()
                .is_some_and(|at| at.ends_with(binary))
        };
        let line = |it: &Value| {
            format!(
                "{} {}",
                it["name"].as_str().unwrap(),
                it["version"].as_str().unwrap_or("(devel)")
            )
        };
        list.as_array().unwrap().iter().filter(is_inside).map(line).collect()
    };
    // A line with => replaces the version of the one before it.
    let by_go = user.shell(&format!(
        r#"go version -m {}/bin/kubelet | awk '
             NR == 1 {{ version["stdlib"] = substr($2, 3) }}
             $1 == "mod" || $1 == "dep" {{ name = $2; version[name] = $3 }}
             $1 == "=>" {{ version[name] = $3 }}
             END {{ for (name in version) print name, version[name] }}'"#,
        shop::payload("1.34.3")
    ));
    let by_go: BTreeSet<String> = by_go.succeeds().stdout.lines().map(Into::into).collect();
    assert!(by_go.len() > 100, "{by_go:?}");
    assert_eq!(modules(&bill["components"], "bin/kubelet"), by_go);

    let server = named(&bill["components"], "name", "registry.k8s.io/kube-apiserver");
    let grpc = named(&server["components"], "name", "google.golang.org/grpc");
    assert_eq!(grpc["purl"], "pkg:golang/google.golang.org/grpc@v1.72.1");
}

#[test]
#[ignore = "needs cargo-auditable"]
fn the_crates_of_a_binary_are_listed_until_a_layer_replaces_it() {
    let user = User::new();
    let manifest = |name, rest| {
        format!("[package]\nname = '{name}'\nversion = '1.2.3'\nedition = '2021'\n{rest}")
    };
    let uses =
        "[workspace]\n[dependencies]\nlow.path = 'low'\n[build-dependencies]\ntool.path = 'tool'";
    user.write("Cargo.toml", manifest("top", uses)).write("src/main.rs", "fn main() {}");
    for name in ["low", "tool"] {
        user.write(format!("{name}/Cargo.toml"), manifest(name, ""))
            .write(format!("{name}/src/lib.rs"), "");
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["auditable", "build", "--offline", "--target-dir", "target"]);
    Ran::of(cargo.current_dir(user.path(""))).succeeds();
    user.shell("mkdir context; cp target/debug/top context; head -c 5000 context/top >context/cut")
        .succeeds();
    let crates = purls(bill_of_container(&user, "FROM scratch\nCOPY top bin/top"));
    assert_eq!(crates, ["pkg:cargo/low@1.2.3", "pkg:cargo/top@1.2.3"]);

    let replaced = bill_of_container(
        &user,
        "# dialect=new\nFROM web\nCOPY Kubefile bin/top\nCOPY cut bin/cut",
    );
    assert_eq!(purls(replaced.fails(0, &["r.test/web:1: bin/cut", "damaged"])), [""; 0]);
}

/// Makes `rpmdb.sqlite`, `Packages.db` and `Packages`, each with the same 61 packages.
const RPM_DATABASES: &str = r#"
{ printf 'Name: top\nEpoch: 1\nVersion: 2\nRelease: 3.el9\nSummary: s\nLicense: none\nBuildArch: noarch\n%%description\nd\n%%files\n'
  for n in $(seq 60); do printf '%%package %s\nSummary: s\n%%description %s\n%s\n%%files %s\n' p$n p$n "$(seq $((n * n)))" p$n; done
} >made.spec
rpmbuild --quiet -bb --define "_topdir $PWD/top" made.spec
rpm --dbpath "$PWD/db" --justdb --nodeps -i top/RPMS/noarch/*.rpm 2>/dev/null
rpmdb --dbpath "$PWD/db" --exportdb >headers
rpmdb --define '_db_backend ndb' --dbpath "$PWD/ndb" --importdb <headers
# No current RPM writes Berkeley DB, so that library stores the headers.
mkdir bdb context
/usr/bin/python3 - <<'END' | db_load bdb/Packages
import sqlite3
print("VERSION=3\nformat=bytevalue\ntype=hash\ndb_pagesize=16384\nHEADER=END\n 00000000\n 3d000000")
for key, header in sqlite3.connect("db/rpmdb.sqlite").execute("select * from Packages"):
    print(f" {key.to_bytes(4, 'little').hex()}\n {header.hex()}")
print("DATA=END")
END
cp db/rpmdb.sqlite ndb/Packages.db bdb/Packages context
printf 'ID="rocky"\nVERSION_ID="9.4"\n' >context/os-release
rpm --dbpath "$PWD/db" -qa --qf '%{name}\n'
"#;

#[test]
#[ignore = "needs rpm, an rpmdb with NDB, and db-util"]
fn every_format_of_rpm_database_gives_the_packages_that_rpm_lists() {
    let user = User::new();
    let names = user.shell(RPM_DATABASES).succeeds().stdout;
    let purl = |name| {
        format!(
            "pkg:rpm/rocky/{name}@2-3.el9?arch=noarch&distro=rocky-9.4&epoch=1&upstream=top-2-3.el9.src.rpm"
        )
    };
    let expected: BTreeSet<String> = names.lines().map(purl).collect();
    assert_eq!(expected.len(), 61);
    for (file, directory) in [
        ("rpmdb.sqlite", "usr/lib/sysimage/rpm"),
        ("Packages.db", "usr/lib/sysimage/rpm"),
        ("Packages", "var/lib/rpm"),
    ] {
        let kubefile =
            format!("FROM scratch\nCOPY os-release etc/os-release\nCOPY {file} {directory}/{file}");
        assert_eq!(
            BTreeSet::from_iter(purls(bill_of_container(&user, &kubefile))),
            expected,
            "{file}"
        );
        user.shell(&format!("truncate -s 40000 context/{file}")).succeeds();
        bill_of_container(&user, &kubefile).fails(0, &["lacks packages", file, "damaged"]);
    }
}
