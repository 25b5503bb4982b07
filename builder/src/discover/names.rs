//! Telling the name of a container image from other text, and putting one together from parts.

use std::collections::{BTreeMap, BTreeSet};

use sealift_image::Reference;

use super::template::BLANK;

/// What a field named after images holds where it is no container image.
const NOT_NAMES: [&str; 10] =
    ["true", "false", "yes", "no", "on", "off", "none", "auto", "default", "null"];
const OTHER_IMAGES: [&str; 10] =
    ["os", "vm", "boot", "disk", "machine", "backing", "background", "logo", "kernel", "avatar"];
const FLOATING_TAGS: [&str; 7] =
    ["latest", "stable", "main", "master", "edge", "nightly", "alpine"];

/// The names in a script, or in the value of `key`.
pub(super) fn in_words(text: &str, key: &str) -> BTreeSet<Reference> {
    let mut names = BTreeSet::new();
    for (before, word) in words(text) {
        // `IMAGE_SERVICE=proxy:80` and `IMAGE_LOGIN=ann:sesame` name none.
        let is_hint = |hint: &str| match word.contains('/') {
            true => speaks_of_images(hint),
            false => {
                is_image_key(hint)
                    || plain(hint).ends_with("images")
                    || plain(hint).ends_with("img")
            }
        };
        names.extend(
            versioned(word)
                .filter(|name| is_hint(key) || is_hint(before) || speaks_for_itself(word, name)),
        );
    }
    names
}

/// As [`in_words`], with those that have no tag after `--image` or `image:`.
pub(super) fn in_script(text: &str) -> BTreeSet<Reference> {
    let untagged = words(text).filter(|(before, _)| ["--image", "image:"].contains(before));
    untagged.filter_map(|(_, word)| unversioned(word)).chain(in_words(text, "")).collect()
}

/// Each word outside comments, with the one before it in its line.
fn words(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter(|line| !line.trim_start().starts_with('#')).flat_map(|line| {
        let words = line.split(|c: char| c.is_whitespace() || "=,;\"'[]()".contains(c));
        let words =
            words.filter(|word| !word.is_empty()).map(|word| word.trim_start_matches("docker://"));
        words.scan("", |before, word| Some((std::mem::replace(before, word), word)))
    })
}

/// Unlike a taint such as `nvidia.com/gpu:NoSchedule`, or a Service such as `kube-system/dns:53`.
fn speaks_for_itself(word: &str, name: &Reference) -> bool {
    let (tag, first) =
        (name.tag().unwrap_or_default(), word.split_once('/').map(|(first, _)| first));
    let is_version = tag.contains(|c: char| c.is_ascii_digit()) || FLOATING_TAGS.contains(&tag);
    match first {
        _ if name.digest().is_some() => true,
        Some(host) if host.contains(['.', ':']) => is_version && !host.ends_with("kubernetes.io"),
        Some(_) => {
            tag.contains('.')
                && tag.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit())
        }
        None => false,
    }
}

pub(super) fn speaks_of_images(word: &str) -> bool {
    let word = word.to_lowercase();
    let is_secret = ["secret", "pass", "cred", "auth", "token"].iter().any(|it| word.contains(it));
    (word.contains("image") || word.contains("img")) && !is_secret
}

pub(super) fn is_image_key(key: &str) -> bool {
    let key = plain(key);
    ["image", "imagename", "imageref"].iter().any(|end| key.ends_with(end))
}

/// `HELPER_IMAGE`, `--helper-image` and `helperImage` are one key.
fn plain(key: &str) -> String {
    key.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
}

/// A name with its own tag or digest, that is no `host:port`, no time of day and no bare digest.
pub(super) fn versioned(word: &str) -> Option<Reference> {
    let (repository, version) = word.rsplit('/').next()?.split_once([':', '@'])?;
    let is_address =
        !word.contains('/') && repository.contains('.') && version.parse::<u16>().is_ok();
    let is_name = repository.contains(|c: char| c.is_ascii_lowercase()) && repository != "sha256";
    word.parse().ok().filter(|_| is_name && !is_address && !word.contains(BLANK))
}

/// The value of a field named after images, which may as well be a switch, a disk or a picture.
pub(super) fn unversioned(value: &str) -> Option<Reference> {
    let is_file =
        [".png", ".jpg", ".svg", ".iso", ".img", ".qcow2"].iter().any(|end| value.ends_with(end));
    let is_word = NOT_NAMES.contains(&value) || !value.contains(|c: char| c.is_ascii_lowercase());
    let is_host = !value.contains('/') && value.contains(['.', ':']);
    value.parse().ok().filter(|_| !is_file && !is_word && !is_host)
}

/// Settings that stand side by side: a container's env, its flags, or the fields of a map.
pub(super) struct Settings<'a>(BTreeMap<String, &'a str>);

impl<'a> Settings<'a> {
    pub(super) fn new(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        Self(pairs.map(|(key, value)| (plain(key), value)).collect())
    }

    /// The text of each image that they name, with the registry and the tag that stand beside it.
    pub(super) fn images(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(|(key, value)| {
            let ends = ["image", "imagename", "imageref", "imagerepository", "imagerepo"];
            let (end, stem) = ends.iter().find_map(|end| Some((*end, key.strip_suffix(end)?)))?;
            let beside = |parts: &[&str]| {
                let own = parts
                    .iter()
                    .flat_map(|part| [format!("{stem}image{part}"), format!("{stem}{part}")]);
                let shared = parts.iter().map(|part| format!("image{part}"));
                own.chain(shared).find_map(|key| self.0.get(&key))
            };
            let (tag, is_place) = (beside(&["tag", "version"]), end.starts_with("imagerepo"));
            let has_name = ["image", "imagename"]
                .iter()
                .any(|end| self.0.contains_key(&format!("{stem}{end}")));
            let is_name = versioned(value).or(unversioned(value)).is_some()
                || value.contains("$(")
                || value.contains(BLANK);
            if !is_name || OTHER_IMAGES.contains(&stem) || is_place && (tag.is_none() || has_name) {
                return None;
            }
            let has_host = value.split_once('/').is_some_and(|(host, _)| host.contains(['.', ':']));
            let places: &[&str] = if is_place || value.contains('/') {
                &["registry"]
            } else {
                &["repository", "repo", "registry", "hub"]
            };
            let place = beside(places)
                .filter(|_| !has_host)
                .map(|it| format!("{}/", it.trim_end_matches('/')));
            let tag = tag.filter(|_| versioned(value).is_none()).map(|tag| format!(":{tag}"));
            Some(format!("{}{value}{}", place.unwrap_or_default(), tag.unwrap_or_default()))
        })
    }
}

/// Whether `name` is in the repository `path`, at whatever registry and below whatever prefix.
pub(super) fn is_of(name: &Reference, path: &str) -> bool {
    format!("/{}", name.repository())
        .ends_with(&format!("/{}", path.trim_start_matches("library/")))
}
