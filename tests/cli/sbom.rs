//! `sbom`.

use serde_json::{Value, json};

use crate::support::User;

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
