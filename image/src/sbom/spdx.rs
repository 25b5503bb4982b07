//! SPDX 2.3, in JSON.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::package::Origin;
use super::{Bill, Container, TOOL, TOOL_VERSION};
use crate::Digest;

const IMAGE: &str = "SPDXRef-Image";

impl Bill {
    pub fn to_spdx(&self, created: SystemTime) -> Value {
        let (mut packages, mut files) = (Vec::new(), Vec::new());
        let mut relationships = vec![relate("SPDXRef-DOCUMENT", "DESCRIBES", IMAGE)];
        add_container(&self.image, IMAGE, &mut packages, &mut relationships);
        for (number, container) in self.containers.iter().enumerate() {
            let id = format!("SPDXRef-Container-{number}");
            relationships.push(relate(IMAGE, "CONTAINS", &id));
            add_container(container, &id, &mut packages, &mut relationships);
        }
        for (number, file) in self.files.iter().enumerate() {
            let (id, sha1) = (
                format!("SPDXRef-File-{number}"),
                json!({ "algorithm": "SHA1", "checksumValue": file.sha1 }),
            );
            relationships.push(relate(IMAGE, "CONTAINS", &id));
            let name = format!("./{}", file.path);
            files.push(json!({ "SPDXID": id, "fileName": name, "checksums": [sha1, checksum(file.sha256)] }));
        }
        // Only a package whose files were looked at may contain any.
        packages[0]["filesAnalyzed"] = true.into();
        let (digest, created) = (self.image.digest, timestamp(created));
        json!({
            "spdxVersion": "SPDX-2.3",
            "dataLicense": "CC0-1.0",
            "SPDXID": "SPDXRef-DOCUMENT",
            "name": self.image.name.to_string(),
            "documentNamespace": format!("urn:{TOOL}:sbom:{digest}:{created}"),
            "creationInfo": { "created": created, "creators": [format!("Tool: {TOOL}-{TOOL_VERSION}")] },
            "packages": packages,
            "files": files,
            "relationships": relationships,
        })
    }
}

fn add_container(
    container: &Container,
    id: &str,
    packages: &mut Vec<Value>,
    relationships: &mut Vec<Value>,
) {
    let mut own = package(id, &container.repository(), &container.version(), &container.purl());
    own["primaryPackagePurpose"] = "CONTAINER".into();
    own["checksums"] = json!([checksum(container.digest)]);
    packages.push(own);
    for (number, inner) in container.packages.iter().enumerate() {
        let inner_id = format!("{id}-Package-{number}");
        let mut entry = package(&inner_id, &inner.name, &inner.version, &inner.purl());
        match &inner.origin {
            Origin::Installed => {}
            Origin::File(path, digest) => {
                entry["packageFileName"] = format!("./{path}").into();
                entry["checksums"] = json!([checksum(*digest)]);
            }
            Origin::Binary(path) => entry["sourceInfo"] = format!("compiled into {path}").into(),
        }
        packages.push(entry);
        relationships.push(relate(id, "CONTAINS", &inner_id));
    }
}

fn package(id: &str, name: &str, version: &str, purl: &str) -> Value {
    let mut package = json!({
        "SPDXID": id,
        "name": name,
        "downloadLocation": "NOASSERTION",
        "filesAnalyzed": false,
        "externalRefs": [{ "referenceCategory": "PACKAGE-MANAGER", "referenceType": "purl", "referenceLocator": purl }],
    });
    if !version.is_empty() {
        package["versionInfo"] = version.into();
    }
    package
}

fn checksum(digest: Digest) -> Value {
    json!({ "algorithm": "SHA256", "checksumValue": digest.hex() })
}

fn relate(from: &str, how: &str, to: &str) -> Value {
    json!({ "spdxElementId": from, "relationshipType": how, "relatedSpdxElement": to })
}

fn timestamp(at: SystemTime) -> String {
    let at = time::OffsetDateTime::from(at);
    let (year, month, day, (hour, minute, second)) =
        (at.year(), u8::from(at.month()), at.day(), at.to_hms());
    format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z")
}
