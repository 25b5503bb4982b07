//! Filling a site's own registry with an image's container images.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Cursor;
use std::str::FromStr;

use super::upload::Places;
use super::{Client, Host};
use crate::containers::{self, Joined};
use crate::oci::Descriptor;
use crate::{BlobReader, Context, Digest, Error, Image, Reference, Result, Source, Store, Tree};

/// `HOST[/PREFIX]`: a place in a registry.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Site {
    pub(super) host: Host,
    /// Empty, or ends in a slash.
    pub(super) prefix: String,
}

impl Site {
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The path below `/v2/` under which the site keeps `registry`'s repositories. It has the
    /// registry's name in it, so that two registries' `library/nginx` stay apart.
    pub fn namespace(&self, registry: &str) -> String {
        let name = registry.replace('[', "ipv6_").replace("]:", "_port_").replace(']', "_end");
        let name =
            if registry.starts_with('[') { name.replace(':', "x") } else { name.replace(':', "_") };
        format!("{}{name}", self.prefix)
    }

    /// What the container image `name` is called at the site.
    pub(crate) fn name_for(&self, name: &Reference) -> Result<Reference> {
        let path = &name.qualified()[name.registry().len()..];
        format!("{}/{}{path}", self.host.0, self.namespace(name.registry())).parse()
    }
}

impl FromStr for Site {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let rest = text.trim().split_once("://").map_or(text.trim(), |(_, rest)| rest);
        let prefix: String = rest
            .split('/')
            .skip(1)
            .filter(|part| !part.is_empty())
            .flat_map(|p| [p, "/"])
            .collect();
        let site = Self { host: text.parse()?, prefix };
        // A first word such as `team` would make a name on Docker Hub.
        match format!("{site}/a/b").parse::<Reference>() {
            Ok(name) if name.registry() == site.host.0 => Ok(site),
            Ok(_) => Err(Error::input(format!("{:?} needs a domain or a port", site.host.0))),
            Err(_) => {
                Err(Error::input(format!("{:?} cannot start a repository's name", site.prefix)))
            }
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{}/{}", self.host.0, self.prefix).trim_end_matches('/'))
    }
}

impl Client {
    /// Sends the container images that `root` bundles to `site`, and gives each one's own name,
    /// its name there and its digest. One that differs by platform becomes an index.
    pub fn push_container_images(
        &self,
        store: &Store,
        root: &Descriptor,
        site: &Site,
    ) -> Result<Vec<(Reference, Reference, Digest)>> {
        let platforms = Image::open_all(store, root)?;
        let trees = platforms.iter().map(Image::tree).collect::<Result<_>>()?;
        let (mut bundled, mut plan) = (Bundled { trees, indexes: BTreeMap::new() }, Vec::new());
        for (name, joined) in containers::join(&platforms)? {
            let root = bundled.root_of(joined).with_context(|| format!("cannot push {name}"))?;
            plan.push((site.name_for(&name)?, name, root));
        }
        let (mut places, mut pushed) = (Places::new(), Vec::new());
        for (there, name, root) in plan {
            self.push_from(&bundled, &root, &there, &places)
                .with_context(|| format!("cannot push {there}"))?;
            for blob in bundled.blobs(std::slice::from_ref(&root))? {
                places.entry(blob.digest).or_insert_with(|| vec![there.repository().into()]);
            }
            pushed.push((name, there, root.digest));
        }
        Ok(pushed)
    }
}

/// The container images in the trees of an image's platforms.
struct Bundled {
    trees: Vec<Tree>,
    indexes: BTreeMap<Digest, Vec<u8>>,
}

impl Bundled {
    fn root_of(&mut self, Joined { root, index }: Joined) -> Result<Descriptor> {
        self.indexes.extend(index.map(|bytes| (root.digest, bytes)));
        let whole = self.blobs(std::slice::from_ref(&root)).and_then(|blobs| {
            blobs.iter().try_for_each(|blob| self.open_unchecked(blob).map(drop))
        });
        match whole {
            Err(_) if root.is_index() => Err(Error::failed(
                "it is pinned to an index, of whose platforms only some are bundled, and a \
                 registry takes an index only whole",
            )
            .with_help("name it by a tag, or by the digest of one platform's manifest")),
            whole => whole.map(|()| root),
        }
    }
}

impl Source for Bundled {
    fn open_unchecked(&self, blob: &Descriptor) -> Result<BlobReader> {
        if let Some(bytes) = self.indexes.get(&blob.digest) {
            return Ok(Box::new(Cursor::new(bytes.clone())));
        }
        let found = self.trees.iter().find_map(|tree| Source::open_unchecked(tree, blob).ok());
        found.ok_or_else(|| Error::damaged(format!("the image lacks {}", blob.digest)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_repository_of_two_registries_gets_two_names() {
        let site: Site = "https://Site.example:5000/k8s/".parse().unwrap();
        for (name, there) in [
            ("nginx:1", "docker.io/library/nginx:1"),
            ("quay.io/library/nginx:1", "quay.io/library/nginx:1"),
            ("quay.io:5000/library/nginx:1", "quay.io_5000/library/nginx:1"),
            ("[::1]:5000/a:1", "ipv6_xx1_port_5000/a:1"),
        ] {
            let found = site.name_for(&name.parse().unwrap()).unwrap();
            assert_eq!(found.to_string(), format!("site.example:5000/k8s/{there}"));
        }
    }

    #[test]
    fn a_bare_word_is_not_taken_for_a_site() {
        assert!("team/k8s".parse::<Site>().unwrap_err().message().contains("domain or a port"));
    }
}
