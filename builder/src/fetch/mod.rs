//! All that comes over the network: bases, downloads, charts and repositories. Each is pinned in
//! the lock file and kept in the cache, and what is pinned and cached is not asked for again.

pub(crate) mod charts;
mod checksums;
pub(crate) mod git;

use std::sync::PoisonError;

use sealift_image::oci::Descriptor;
use sealift_image::report::{self, Size};
use sealift_image::{Context, Digest, Error, Reference, Result, text};

use crate::cache;
use crate::counted::Counted;
use crate::files::{File, Reader};
use crate::kubefile::Checksum;
use crate::lock::Kind;
use crate::session::Session;

/// The image that FROM names. The store's comes first, since the user put it there.
pub(crate) fn base(session: &Session, name: &Reference) -> Result<Descriptor> {
    let mut known = session.bases.lock().unwrap_or_else(PoisonError::into_inner);
    known.entry(name.clone()).or_insert_with(|| find_base(session, name)).clone()
}

fn find_base(session: &Session, name: &Reference) -> Result<Descriptor> {
    let (store, lock, key) = (session.store, &session.lock, name.qualified());
    let pin = if name.digest().is_some() { None } else { lock.digest(Kind::Bases, &key)? };
    let pinned = pin.map(|pin| at_digest(name, pin)).transpose()?;
    let stored = match (store.find(name)?, &pinned) {
        _ if session.options.pull => None,
        (named, Some(pinned)) if named.is_none() || lock.is_locked() => {
            store.find(pinned)?.or(named)
        }
        (named, _) => named,
    };
    let root = match stored {
        Some(root) => root,
        None => {
            let wanted = pinned.as_ref().filter(|_| !session.options.pull).unwrap_or(name);
            let pulled = match session.client() {
                Ok(client) => client.pull(store, wanted, None),
                Err(_) => return store.resolve(name),
            };
            pulled.map_err(|error| match store.resolve(name) {
                Ok(_) => error,
                Err(missing) => {
                    error.context(missing.message()).with_help(missing.help().unwrap_or_default())
                }
            })?
        }
    };
    if name.digest().is_none() {
        lock.pin(Kind::Bases, &key, root.digest)?
            .into_iter()
            .for_each(|w| session.reporter.warn(w));
    }
    Ok(root)
}

pub(crate) fn at_digest(name: &Reference, digest: Digest) -> Result<Reference> {
    format!("{}@{digest}", name.qualified()).parse()
}

pub(crate) fn is_url(text: &str) -> bool {
    text.starts_with("http://") || text.starts_with("https://")
}

/// The last part of a URL's path, decoded. It is empty if there is none.
pub(crate) fn file_name(url: &str) -> Vec<u8> {
    let path = url.split(['?', '#']).next().and_then(|url| url.splitn(4, '/').nth(3));
    let mut parts = path.unwrap_or_default().rsplit('/').next().unwrap_or_default().split('%');
    let mut name = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        match part.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok()).filter(|&b| b != b'/')
        {
            Some(byte) => name.extend([&[byte], &part.as_bytes()[2..]].concat()),
            None => name.extend([b"%", part.as_bytes()].concat()),
        }
    }
    name
}

/// A URL fit for logs and the lock file. A query may be a token, so a digest stands for it.
pub(crate) fn public(url: &str) -> String {
    let (url, query) = url.split_once('?').map_or((url, None), |(url, query)| (url, Some(query)));
    let query = query.map(|query| format!("?{}", Digest::of(query.as_bytes()).short()));
    let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
    let user = rest.split('/').next().and_then(|host| host.rfind('@')).map_or(0, |at| at + 1);
    format!("{scheme}://{}{}", &rest[user..], query.unwrap_or_default())
}

pub(crate) fn download(session: &Session, url: &str, checksum: Option<&Checksum>) -> Result<File> {
    let name = public(url);
    let expected = checksum.map(|sum| expected(session, sum, &file_name(url))).transpose()?;
    let fetch = || {
        let (cache, lock) = (&session.cache, &session.lock);
        let pinned = if expected.is_some() { None } else { lock.digest(Kind::Urls, &name)? };
        let last = cache::key("url", &name)?;
        let wanted =
            expected.or(pinned).or_else(|| cache.recall(last).filter(|_| session.options.offline));
        let blob = match wanted.and_then(|digest| cache.blob(digest)) {
            Some(blob) => blob,
            None => into_cache(session, url)?,
        };
        match (expected, pinned) {
            (Some(expected), _) => verify(blob.digest, expected)?,
            (_, Some(pin)) if pin != blob.digest => return Err(lock.drift("it", pin, blob.digest)),
            _ => drop(lock.pin(Kind::Urls, &name, blob.digest)?),
        }
        cache.remember(last, &blob.digest)?;
        Ok(cache.file(&blob))
    };
    fetch().with_context(|| format!("cannot download {name}"))
}

fn into_cache(session: &Session, url: &str) -> Result<Descriptor> {
    let body = session.client()?.http().download(url)?;
    let task = session.reporter.task(public(url), "download");
    let _span = task.span().entered();
    report::waiting_for("data from the server");
    body.size().inspect(|&size| task.set_total(size));
    let blob = session.cache.add(Counted(body, |count| task.advance(count)))?;
    task.finish(Size(blob.size).to_string());
    Ok(blob)
}

/// The digest that `checksum` promises for the file `name`.
pub(crate) fn expected(session: &Session, checksum: &Checksum, name: &[u8]) -> Result<Digest> {
    match checksum {
        Checksum::Digest(digest) => Ok(*digest),
        Checksum::File(url) => {
            let file = download(session, url, None)?;
            let text =
                Reader::default().whole(&file, 4 << 20).and_then(|bytes| text::decode(&bytes));
            text.and_then(|text| checksums::find(&text, &String::from_utf8_lossy(name)))
                .with_context(|| format!("cannot use the checksums in {}", public(url)))
        }
    }
}

pub(crate) fn verify(actual: Digest, expected: Digest) -> Result<()> {
    if actual != expected {
        return Err(Error::damaged(format!("its checksum is {actual}, and should be {expected}")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_its_file_name_and_keeps_its_secrets() {
        let url = "https://me:p%40ss@files.test/a/b%20c%2Fd.tgz?token=t0ps3cret";
        assert_eq!(file_name(url), b"b c%2Fd.tgz");
        assert_eq!(file_name("https://files.test"), b"");
        let shown = public(url);
        assert!(shown.starts_with("https://files.test/a/b%20c%2Fd.tgz?"), "{shown}");
        assert!(!shown.contains("t0ps3cret"));
    }
}
