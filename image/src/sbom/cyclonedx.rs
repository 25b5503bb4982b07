//! CycloneDX 1.5, in JSON.

use serde_json::{Value, json};

use super::package::{Origin, Package};
use super::{Bill, Container, TOOL, TOOL_VERSION};
use crate::Digest;

impl Bill {
    pub fn to_cyclonedx(&self) -> Value {
        let containers = self.containers.iter().map(|inner| {
            let mut component = container(inner);
            component["components"] = inner.packages.iter().map(package).collect();
            component
        });
        let files = self.files.iter().map(
            |file| json!({ "type": "file", "name": file.path, "hashes": hashes(file.sha256) }),
        );
        let components = containers.chain(self.image.packages.iter().map(package)).chain(files);
        let tool = json!({ "type": "application", "name": TOOL, "version": TOOL_VERSION });
        json!({
            "bomFormat": "CycloneDX",
            "specVersion": "1.5",
            "version": 1,
            "metadata": { "tools": { "components": [tool] }, "component": container(&self.image) },
            "components": components.collect::<Value>(),
        })
    }
}

fn container(container: &Container) -> Value {
    json!({
        "type": "container",
        "name": container.repository(),
        "version": container.version(),
        "purl": container.purl(),
        "hashes": hashes(container.digest),
    })
}

fn package(package: &Package) -> Value {
    let mut component = json!({ "type": "library", "name": package.name, "purl": package.purl() });
    if !package.version.is_empty() {
        component["version"] = json!(package.version);
    }
    if let Origin::File(_, digest) = package.origin {
        component["hashes"] = hashes(digest);
    }
    if let Origin::File(path, _) | Origin::Binary(path) = &package.origin {
        component["evidence"] = json!({ "occurrences": [{ "location": path }] });
    }
    component
}

fn hashes(digest: Digest) -> Value {
    json!([{ "alg": "SHA-256", "content": digest.hex() }])
}
