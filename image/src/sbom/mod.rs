//! A bill of materials: an image's files, OS packages and container images.

mod cyclonedx;
mod packages;
mod spdx;

use std::io::Read;

use sha1::{Digest as _, Sha1};

use self::packages::Package;
use crate::report::Task;
use crate::{Context, Digest, Image, Reference, Result};

const TOOL: &str = "sealift";
const TOOL_VERSION: &str = env!("CARGO_PKG_VERSION");

/// What one platform's image is made of.
pub struct Bill {
    image: Container,
    files: Vec<File>,
    containers: Vec<Container>,
}

struct File {
    path: String,
    sha256: Digest,
    /// SPDX demands it.
    sha1: String,
}

/// The cluster image with its packages' files, or a container image with what is installed in it.
struct Container {
    name: Reference,
    digest: Digest,
    packages: Vec<Package>,
}

impl Bill {
    /// Reads all of the image.
    pub fn of(name: &Reference, image: &Image, task: &Task) -> Result<Self> {
        let tree = image.tree()?;
        task.set_total(tree.size());
        let mut in_order: Vec<_> = tree.files().collect();
        in_order.sort_by_key(|(_, file)| (file.layer, file.offset));
        let (mut files, mut reader, mut buffer) = (Vec::new(), tree.reader(), vec![0; 1 << 16]);
        for (path, file) in in_order {
            let (mut content, mut sha1) = (reader.open(file), Sha1::new());
            while let count @ 1.. =
                content.read(&mut buffer).with_context(|| format!("cannot read {path}"))?
            {
                sha1.update(&buffer[..count]);
            }
            task.advance(file.size);
            files.push(File {
                path: path.to_string(),
                sha256: file.digest,
                sha1: hex::encode(sha1.finalize()),
            });
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));

        let mut containers = Vec::new();
        for bundled in &image.description.container_images {
            let packages = packages::installed(&tree, &bundled.manifest, &image.platform)
                .with_context(|| format!("cannot read the container image {}", bundled.name))?;
            containers.push(Container {
                name: bundled.name.clone(),
                digest: bundled.manifest.digest,
                packages,
            });
        }
        let packages = tree.files().filter_map(|(path, file)| Package::of_file(path, file.digest));
        let image =
            Container { name: name.clone(), digest: image.digest(), packages: packages.collect() };
        Ok(Self { image, files, containers })
    }
}

impl Container {
    fn repository(&self) -> String {
        format!("{}/{}", self.name.registry(), self.name.repository())
    }

    fn version(&self) -> String {
        self.name.tag().map_or(self.digest.to_string(), String::from)
    }

    fn purl(&self) -> String {
        let name = self.name.repository().rsplit('/').next().unwrap_or_default();
        let tag = self.name.tag().map(|tag| format!("&tag={tag}")).unwrap_or_default();
        format!("pkg:oci/{name}@{}?repository_url={}{tag}", self.digest, escape(&self.repository()))
    }
}

/// A part of a package URL.
fn escape(text: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_~:".contains(&byte);
    text.bytes()
        .map(|b| if plain(b) { char::from(b).into() } else { format!("%{b:02X}") })
        .collect()
}
