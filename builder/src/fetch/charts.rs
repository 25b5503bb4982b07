//! Charts from chart repositories and OCI registries.

use std::io::Read;

use sealift_image::oci::{self, Descriptor, Manifest};
use sealift_image::{Context, Digest, Error, Reference, Result, Source as _, text};
use semver::Version;
use url::Url;

use super::{into_cache, public, verify};
use crate::cache;
use crate::files::File;
use crate::lock::Kind;
use crate::session::Session;
use crate::version_range::VersionRange;
use crate::yaml::Yaml;

const CHART_LAYERS: [&str; 2] =
    ["application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"];
const MAX_INDEX: u64 = 64 << 20;

/// A chart, as a Kubefile or a `Chart.yaml` names it.
pub(crate) struct Remote<'a> {
    /// `https://HOST/PATH` or `oci://HOST/PATH`.
    pub(crate) repository: &'a str,
    pub(crate) name: &'a str,
    /// A version, a range or a digest. Empty for the newest.
    pub(crate) version: &'a str,
}

impl<'a> Remote<'a> {
    /// From `oci://HOST/PATH/NAME`, which may end in `:VERSION` or `@DIGEST`.
    pub(crate) fn of_url(url: &'a str) -> Self {
        let (repository, last) = url.rsplit_once('/').unwrap_or_default();
        let (name, tag) = last.split_once([':', '@']).unwrap_or((last, ""));
        Self { repository, name, version: last.split_once('@').map_or(tag, |(_, digest)| digest) }
    }

    /// Its archive. `None` while validating, unless the cache has it.
    pub(crate) fn fetch(&self, session: &Session) -> Result<Option<File>> {
        let key = format!(
            "{}/{} {}",
            public(self.repository.trim_end_matches('/')),
            self.name,
            self.version
        );
        let key = key.trim_end();
        self.fetch_as(session, key).with_context(|| format!("cannot fetch the chart {key}"))
    }

    fn fetch_as(&self, session: &Session, key: &str) -> Result<Option<File>> {
        let (cache, lock, last) =
            (&session.cache, &session.lock, cache::key("remote chart", &key)?);
        let pin = lock.text(Kind::Charts, key)?;
        let pin = pin.or_else(|| cache.recall(last).filter(|_| session.client().is_err()));
        let pin = pin.as_deref().map(|pin| {
            let (version, digest) = pin.split_once(' ').unwrap_or_default();
            Ok::<_, Error>((
                version,
                digest
                    .parse::<Digest>()
                    .with_context(|| format!("cannot read {}", lock.path.display()))?,
            ))
        });
        let pin = pin.transpose()?;
        let wanted = pin.map_or(self.version, |(version, _)| version);
        let (version, blob) = match pin.and_then(|(_, digest)| cache.blob(digest)) {
            Some(blob) => (wanted.into(), blob),
            None if self.repository.starts_with("oci://") => {
                let name = self.reference(wanted)?;
                if session.is_validating() {
                    return Ok(None);
                }
                (wanted.into(), pull(session, &name)?)
            }
            None if !super::is_url(self.repository) => {
                return Err(Error::input("a repository is an http://, https:// or oci:// URL")
                    .with_help(
                        "write its URL; a build does not see the repositories that helm has added",
                    ));
            }
            None if session.is_validating() => return Ok(None),
            None => self.download(session, wanted)?,
        };
        if let Some((_, digest)) = pin.filter(|(_, digest)| *digest != blob.digest) {
            return Err(lock.drift(&format!("version {version}"), digest, blob.digest));
        }
        let pin = format!("{version} {}", blob.digest);
        lock.pin(Kind::Charts, key, &pin)?;
        cache.remember(last, &pin)?;
        Ok(Some(cache.file(&blob)))
    }

    fn reference(&self, version: &str) -> Result<Reference> {
        let place = self.repository.trim_start_matches("oci://").trim_end_matches('/');
        let end = match version.parse::<Digest>() {
            Ok(digest) => format!("@{digest}"),
            // A tag cannot hold a plus sign.
            Err(_) if parse(&version.replace('_', "+")).is_some() => {
                format!(":{}", version.replace('+', "_"))
            }
            Err(_) => {
                return Err(Error::input("a chart in a registry needs an exact version or a digest").with_help(
                    "write oci://HOST/NAME:1.2.3; for a dependency, `helm dependency update` writes one to Chart.lock",
                ));
            }
        };
        format!("{place}/{}{end}", self.name).parse()
    }

    fn download(&self, session: &Session, wanted: &str) -> Result<(String, Descriptor)> {
        let mut index_url = Url::parse(self.repository).context("its repository is no URL")?;
        index_url.set_path(&format!("{}/index.yaml", index_url.path().trim_end_matches('/')));
        let mut bytes = Vec::new();
        session
            .client()?
            .http()
            .download(index_url.as_str())?
            .take(MAX_INDEX + 1)
            .read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_INDEX {
            return Err(Error::failed("its index.yaml is larger than the limit of 64 MiB"));
        }
        let index = Yaml::parse_large(&text::decode(&bytes)?).context("cannot read index.yaml")?;
        let entry = self.choose(&index, wanted)?;
        let place = entry.list("urls").first().and_then(|url| url.text());
        let place = place.ok_or_else(|| Error::damaged("index.yaml gives no URL for it"))?;
        let mut url = index_url.join(place).context("index.yaml gives a malformed URL")?;
        // As in helm, a login goes to the repository's own server and to no other.
        if url.origin() == index_url.origin() && url.set_username(index_url.username()).is_ok() {
            url.set_password(index_url.password()).ok();
        }
        let blob = into_cache(session, url.as_str())?;
        if let Some(stated) = entry.field(&["digest"]) {
            verify(blob.digest, Digest::from_hex(stated.trim_start_matches("sha256:"))?)?;
        }
        Ok((entry.field(&["version"]).unwrap_or_default().into(), blob))
    }

    /// The entry with exactly the version `wanted`, or else the newest release in that range.
    /// As in helm, `-0` in a range lets pre-releases in.
    fn choose<'y>(&self, index: &'y Yaml, wanted: &str) -> Result<&'y Yaml> {
        let charts =
            index.get("entries").ok_or_else(|| Error::failed("its index.yaml lists no charts"))?;
        let Some(entries) = charts.get(self.name) else {
            let error = Error::input("the repository has no such chart");
            return Err(match text::nearest(self.name, charts.pairs().map(|(name, _)| name)) {
                Some(near) => error.with_help(format!("did you mean {near}?")),
                None => error,
            });
        };
        let versioned = entries
            .items()
            .iter()
            .filter_map(|entry| Some((parse(entry.field(&["version"])?)?, &**entry)));
        let mut entries: Vec<(Version, &Yaml)> = versioned.collect();
        entries.sort_by(|(one, _), (other, _)| other.cmp(one));
        let found = match parse(wanted) {
            Some(exact) => entries.iter().find(|(version, _)| *version == exact),
            None => {
                let range: VersionRange = if wanted.is_empty() { "*" } else { wanted }.parse()?;
                let fits = |version: &Version| {
                    (version.pre.is_empty() || wanted.contains("-0"))
                        && range.allows(&version.to_string()).is_ok_and(|yes| yes)
                };
                entries.iter().find(|(version, _)| fits(version))
            }
        };
        found.map(|(_, entry)| *entry).ok_or_else(|| {
            let newest: Vec<String> =
                entries.iter().take(5).map(|(version, _)| version.to_string()).collect();
            Error::input(format!("the repository has no version {wanted}"))
                .with_help(format!("its newest are {}", newest.join(", ")))
        })
    }
}

fn parse(version: &str) -> Option<Version> {
    version.trim_start_matches('v').parse().ok()
}

fn pull(session: &Session, name: &Reference) -> Result<Descriptor> {
    let (repository, root) = session.client()?.resolve(name)?;
    let not_a_chart = || Error::input(format!("{name} is not a chart"));
    if !root.is_manifest() {
        return Err(not_a_chart());
    }
    let mut bytes = Vec::new();
    repository.read_blob(&root)?.take(oci::MAX_DOCUMENT).read_to_end(&mut bytes)?;
    let layers = oci::parse::<Manifest>(&bytes, name)?.layers;
    let layer = layers.iter().find(|layer| CHART_LAYERS.contains(&layer.media_type.as_str()));
    session.cache.add(repository.read_blob(layer.ok_or_else(not_a_chart)?)?)
}
