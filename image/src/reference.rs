//! Names of images, by Docker's rules.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Digest, Error, Result};

const DOCKER_HUB: &str = "docker.io";

/// `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`. Spellings of one name compare equal, and a name
/// with neither tag nor digest has the tag `latest`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Reference {
    registry: String,
    repository: String,
    tag: Option<String>,
    digest: Option<Digest>,
}

impl Reference {
    /// The registry's host, with its port if it has one.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    pub fn repository(&self) -> &str {
        &self.repository
    }

    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    pub fn digest(&self) -> Option<Digest> {
        self.digest
    }

    /// The name with nothing left out: `docker.io/library/busybox:latest`.
    pub fn qualified(&self) -> String {
        format!("{}/{}{}", self.registry, self.repository, self.suffix())
    }

    fn suffix(&self) -> String {
        let tag = self.tag.iter().map(|tag| format!(":{tag}"));
        tag.chain(self.digest.map(|digest| format!("@{digest}"))).collect()
    }

    fn parse(text: &str) -> Result<Self> {
        let (rest, digest) = match text.split_once('@') {
            Some((rest, digest)) => (rest, Some(digest.parse()?)),
            None => (text, None),
        };
        if rest.contains("://") {
            return Err(Error::input("a name has no scheme such as https://"));
        }
        let (name, tag) = match rest.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (rest, digest.is_none().then_some("latest")),
        };
        let (registry, path) = match name.split_once('/') {
            Some(("index.docker.io", path)) => (DOCKER_HUB, path),
            Some((host, path)) if names_a_registry(host) => (host, path),
            _ => (DOCKER_HUB, name),
        };
        if !is_registry(registry) {
            return Err(Error::input(format!("{registry:?} is not a host with an optional port")));
        }
        if name.len() > 255 || !path.split('/').all(is_path_component) {
            return Err(Error::input(
                "a repository is at most 255 lower-case letters and digits, joined by . _ - or /",
            ));
        }
        if !tag.is_none_or(is_tag) {
            return Err(Error::input("a tag is 1 to 128 letters, digits and . _ -"));
        }
        let library = if registry == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        Ok(Self {
            registry: registry.to_lowercase(),
            repository: format!("{library}{path}"),
            tag: tag.map(str::to_owned),
            digest,
        })
    }
}

fn names_a_registry(first_component: &str) -> bool {
    first_component.contains(['.', ':']) || first_component == "localhost"
}

pub(crate) fn is_registry(text: &str) -> bool {
    let host = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => {
            if port.starts_with('+') || port.parse::<u16>().is_err() {
                return false;
            }
            host
        }
        _ => text,
    };
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => host.split('.').all(|label| {
            !label.is_empty() && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
        }),
    }
}

fn is_path_component(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let joins = |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|b| b == b'-');
    text.starts_with(plain) && text.ends_with(plain) && text.split(plain).all(joins)
}

fn is_tag(text: &str) -> bool {
    (1..=128).contains(&text.len())
        && !text.starts_with(['.', '-'])
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).map_err(|error| error.context(format!("{text:?} is not an image name")))
    }
}

impl TryFrom<String> for Reference {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Reference> for String {
    fn from(reference: Reference) -> Self {
        reference.qualified()
    }
}

/// The short spelling that people type: `busybox:latest`.
impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = match self.repository.split_once('/') {
            _ if self.registry != DOCKER_HUB => None,
            Some(("library", name)) if !name.contains('/') => Some(name),
            Some((first, _)) if names_a_registry(first) => None,
            _ => Some(self.repository.as_str()),
        };
        match short {
            Some(name) => write!(f, "{name}{}", self.suffix()),
            None => f.write_str(&self.qualified()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_are_completed_as_docker_does() {
        for (typed, qualified, shown) in [
            ("shop", "docker.io/library/shop:latest", "shop:latest"),
            ("index.docker.io/a/b:v1", "docker.io/a/b:v1", "a/b:v1"),
            ("localhost:5000/a", "localhost:5000/a:latest", "localhost:5000/a:latest"),
            ("[::1]:5000/a__b:1", "[::1]:5000/a__b:1", "[::1]:5000/a__b:1"),
            ("docker.io/a.b/c:1", "docker.io/a.b/c:1", "docker.io/a.b/c:1"),
        ] {
            let name: Reference = typed.parse().unwrap();
            assert_eq!((name.qualified().as_str(), name.to_string().as_str()), (qualified, shown));
        }
    }

    #[test]
    fn a_digest_stands_in_for_the_tag() {
        let name: Reference = format!("a@{}", Digest::of(b"")).parse().unwrap();
        assert_eq!((name.tag(), name.digest()), (None, Some(Digest::of(b""))));
    }

    #[test]
    fn malformed_names_are_refused() {
        for typed in ["", "Shop", "a:", "a/../b", "a b", "https://r.io/a", "r.io:x/a", "a@md5:1"] {
            assert!(typed.parse::<Reference>().is_err(), "{typed}");
        }
    }
}
