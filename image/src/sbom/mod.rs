//! A bill of materials: an image's files and container images, and the packages in both.

mod binary;
mod container_image;
mod cyclonedx;
mod go;
mod package;
mod rpm_database;
mod spdx;
mod sqlite;

use std::io::{self, Read};

use sha1::{Digest as _, Sha1};

use self::package::{Package, escape};
use crate::report::Task;
use crate::{Context, Digest, Image, Reference, Result};

const TOOL: &str = "sealift";
const TOOL_VERSION: &str = env!("CARGO_PKG_VERSION");

/// What one platform's image is made of.
pub struct Bill {
    image: Container,
    files: Vec<File>,
    containers: Vec<Container>,
    omissions: Vec<String>,
}

struct File {
    path: String,
    sha256: Digest,
    /// SPDX demands it.
    sha1: String,
}

/// The cluster image, or a container image that it bundles.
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
        let (mut files, mut packages, mut omissions) = (Vec::new(), Vec::new(), Vec::new());
        let (mut reader, scratch) = (tree.reader(), image.store.scratch_file()?);
        for (path, file) in in_order {
            let mut content = Hashed(reader.open(file), Sha1::new());
            let inside = binary::packages(&mut content, scratch.as_file())
                .and_then(|inside| Ok(io::copy(&mut content, &mut io::sink()).map(|_| inside)?))
                .with_context(|| format!("cannot read {path}"))?;
            match inside {
                Ok(inside) => packages.extend(inside.into_iter().map(|it| it.found_in(path))),
                Err(error) => omissions.push(format!("{path}: {error}")),
            }
            packages.extend(Package::of_file(path, file.digest));
            task.advance(file.size);
            files.push(File {
                path: path.to_string(),
                sha256: file.digest,
                sha1: hex::encode(content.1.finalize()),
            });
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));

        let mut containers = Vec::new();
        for bundled in &image.description.container_images {
            let (packages, unread) = container_image::packages(
                &tree,
                &bundled.manifest,
                &image.platform,
                scratch.as_file(),
            )
            .with_context(|| format!("cannot read the container image {}", bundled.name))?;
            omissions.extend(unread.iter().map(|it| format!("{}: {it}", bundled.name)));
            containers.push(Container {
                name: bundled.name.clone(),
                digest: bundled.manifest.digest,
                packages,
            });
        }
        packages.sort();
        let image = Container { name: name.clone(), digest: image.digest(), packages };
        Ok(Self { image, files, containers, omissions })
    }

    /// Each binary or database whose packages could not be read, and why.
    pub fn omissions(&self) -> &[String] {
        &self.omissions
    }
}

struct Hashed<R>(R, Sha1);

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.update(&buffer[..count]))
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
