//! One package of any ecosystem, and its package URL.

use std::collections::BTreeMap;

use crate::{Digest, TreePath};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Package {
    pub(super) origin: Origin,
    pub(super) name: String,
    /// Empty if the build did not record one.
    pub(super) version: String,
    /// The type of its package URL.
    kind: &'static str,
    vendor: Option<String>,
    qualifiers: BTreeMap<&'static str, String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// A package manager's database names it.
    Installed,
    /// The image holds the package's file, at this path.
    File(String, Digest),
    /// It is compiled into the binary at this path.
    Binary(String),
}

impl Package {
    pub(super) fn new(kind: &'static str, name: &str, version: &str) -> Self {
        let (name, version, qualifiers) = (name.into(), version.into(), BTreeMap::new());
        Self { origin: Origin::Installed, name, version, kind, vendor: None, qualifiers }
    }

    /// Adds a qualifier to its package URL, unless `value` is empty.
    pub(super) fn with(mut self, key: &'static str, value: &str) -> Self {
        self.qualifiers.extend((!value.is_empty()).then(|| (key, value.into())));
        self
    }

    /// Scanners choose a distribution's advisories by this `ID` and `VERSION_ID` of os-release.
    pub(super) fn of_system(self, id: Option<&str>, version: Option<&str>) -> Self {
        let distro = id.zip(version).map(|(id, version)| format!("{id}-{version}"));
        Self { vendor: id.map(Into::into), ..self }.with("distro", &distro.unwrap_or_default())
    }

    pub(super) fn found_in(self, binary: &TreePath) -> Self {
        Self { origin: Origin::Binary(binary.to_string()), ..self }
    }

    pub(super) fn purl(&self) -> String {
        let path = self.vendor.as_deref().into_iter().chain(self.name.split('/'));
        let mut purl =
            format!("pkg:{}/{}", self.kind, path.map(escape).collect::<Vec<_>>().join("/"));
        // An RPM's epoch is a qualifier there.
        let version = match self.version.split_once(':') {
            Some((_, version)) if self.qualifiers.contains_key("epoch") => version,
            _ => &self.version,
        };
        if !version.is_empty() {
            purl += &format!("@{}", escape(version));
        }
        for (number, (key, value)) in self.qualifiers.iter().enumerate() {
            purl += &format!("{}{key}={}", if number == 0 { '?' } else { '&' }, escape(value));
        }
        purl
    }

    /// Goes by the name that the package managers give a file. It does not tell the vendor.
    pub(super) fn of_file(path: &TreePath, digest: Digest) -> Option<Self> {
        let package = match str::from_utf8(path.name()).ok()?.rsplit_once('.')? {
            (stem, "deb") => {
                let (name, rest) = stem.split_once('_')?;
                let (version, arch) = rest.rsplit_once('_')?;
                let version = version.replace("%3a", ":").replace('_', ":");
                Self::new("deb", name, &version).with("arch", arch)
            }
            (stem, "rpm") => {
                let (rest, arch) = stem.rsplit_once('.')?;
                let (dash, _) = rest.rmatch_indices('-').nth(1)?;
                Self::new("rpm", &rest[..dash], &rest[dash + 1..]).with("arch", arch)
            }
            _ => return None,
        };
        Some(Self { origin: Origin::File(path.to_string(), digest), ..package })
    }
}

/// A part of a package URL.
pub(super) fn escape(text: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_~:".contains(&byte);
    text.bytes()
        .map(|b| if plain(b) { char::from(b).into() } else { format!("%{b:02X}") })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_is_known_by_its_files_name() {
        let purl = |path: &str| {
            Package::of_file(&path.parse().unwrap(), Digest::of(b"")).map(|p| p.purl())
        };
        assert_eq!(purl("a_1_2_all.deb").unwrap(), "pkg:deb/a@1:2?arch=all");
        assert_eq!(
            purl("p/libstdc++6_1%3a12.2-1_amd64.deb").unwrap(),
            "pkg:deb/libstdc%2B%2B6@1:12.2-1?arch=amd64"
        );
        assert_eq!(
            purl("conntrack-tools-1.4.7-2.el9.x86_64.rpm").unwrap(),
            "pkg:rpm/conntrack-tools@1.4.7-2.el9?arch=x86_64"
        );
        assert_eq!((purl("notes.deb"), purl("a.rpm"), purl("bin/deb")), (None, None, None));
    }
}
