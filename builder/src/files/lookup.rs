//! Finding things by name, link or wildcard, in the context and in a stage alike.
//! Paths are bytes without a leading slash, and the top is the empty path.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use globset::{Glob, GlobBuilder};
use sealift_image::{Error, Result, text};

use super::Item;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

pub(crate) type Found = (Vec<u8>, Item);

/// A tree that can be copied from.
pub(crate) trait Source {
    /// In an image an absolute link starts at its top. In a context it leads outside.
    fn is_context(&self) -> bool;

    /// What is at `path`, whose parents are folders. A link is not followed.
    fn item(&self, path: &[u8]) -> Result<Option<Item>>;

    /// What `folder` holds directly, sorted.
    fn list(&self, folder: &[u8]) -> Result<Vec<Found>>;

    fn why_missing(&self, _pattern: &str) -> Option<Error> {
        None
    }

    /// Where `path` leads once links are followed, and what is there.
    fn resolve(&self, path: &[u8]) -> Result<(Vec<u8>, Option<Item>)> {
        let shown = String::from_utf8_lossy(path);
        let outside = || {
            Error::input(format!("{shown} leads outside the context"))
                .with_help("move it into the context, or build with a context that holds it")
        };
        let parts =
            |path: &[u8]| -> Vec<Vec<u8>> { path.rsplit(|&b| b == b'/').map(Vec::from).collect() };
        let (mut left, mut here, mut item, mut links) =
            (parts(path), Vec::new(), Some(Item::FOLDER), 0);
        while let Some(name) = left.pop() {
            match &name[..] {
                b"" | b"." => {}
                b".." if here.is_empty() && self.is_context() => return Err(outside()),
                b".." => {
                    here.truncate(here.iter().rposition(|&b| b == b'/').unwrap_or(0));
                    item = if here.is_empty() { Some(Item::FOLDER) } else { self.item(&here)? };
                }
                _ => {
                    let next = join(&here, &name);
                    let inside = item.as_ref().is_some_and(Item::is_folder);
                    match if inside { self.item(&next)? } else { None } {
                        Some(Item::Link(target)) => {
                            links += 1;
                            if links > MAX_LINKS {
                                return Err(Error::input(format!("{shown} is a loop of links")));
                            }
                            if target.as_bytes().starts_with(b"/") {
                                if self.is_context() {
                                    return Err(outside());
                                }
                                here.clear();
                            }
                            left.extend(parts(target.as_bytes()));
                        }
                        found => (here, item) = (next, found),
                    }
                }
            }
        }
        Ok((here, item))
    }

    fn find(&self, path: &[u8]) -> Result<Option<Found>> {
        let (path, item) = self.resolve(path)?;
        Ok(item.map(|item| (path, item)))
    }

    /// The paths that `pattern` stands for. A file of exactly that name wins over wildcards.
    fn matches(&self, pattern: &str) -> Result<Vec<Vec<u8>>> {
        if self.find(pattern.as_bytes())?.is_some() {
            return Ok(vec![pattern.into()]);
        }
        let mut paths = vec![Vec::new()];
        for part in pattern.split('/').filter(|part| !part.is_empty()) {
            if !part.contains(['*', '?', '[']) {
                paths.iter_mut().for_each(|path| *path = join(path, part.as_bytes()));
                continue;
            }
            let matcher = glob(&part.replace("**", "*"))?.compile_matcher();
            for path in std::mem::take(&mut paths) {
                if let Some((folder, Item::Folder { .. })) = self.find(&path)? {
                    let held = self.list(&folder)?;
                    let names = held.iter().map(|(path, _)| name_of(path));
                    let names = names.filter(|name| matcher.is_match(OsStr::from_bytes(name)));
                    paths.extend(names.map(|name| join(&path, name)));
                }
            }
        }
        let mut found = Vec::new();
        for path in paths {
            found.extend(self.find(&path)?.map(|_| path));
        }
        Ok(found)
    }

    /// Shows `visit` all that lies below `folder`, by paths that start there.
    fn walk(&self, folder: &[u8], visit: &mut dyn FnMut(&[u8], Item) -> Result<()>) -> Result<()> {
        let start = if folder.is_empty() { 0 } else { folder.len() + 1 };
        let mut folders = vec![folder.to_vec()];
        while let Some(folder) = folders.pop() {
            for (path, item) in self.list(&folder)? {
                let is_folder = item.is_folder();
                visit(&path[start..], item)?;
                folders.extend(is_folder.then_some(path));
            }
        }
        Ok(())
    }

    /// The error for a `pattern` that matches nothing, with the names that are near it.
    fn missing(&self, pattern: &str) -> Error {
        if let Some(error) = self.why_missing(pattern) {
            return error;
        }
        let place = if self.is_context() { "in the context" } else { "in that stage" };
        let error = Error::input(format!("nothing {place} matches {pattern}"));
        let mut parts = pattern.split('/').filter(|part| !matches!(*part, "" | "."));
        let (mut folder, mut real) = (String::new(), Vec::new());
        while let Some(part) = parts.next() {
            match self.find(format!("{folder}{part}").as_bytes()) {
                Ok(Some((path, Item::Folder { .. }))) => {
                    (folder, real) = (format!("{folder}{part}/"), path);
                }
                _ => {
                    let held = self.list(&real).unwrap_or_default();
                    let names: Vec<_> = held
                        .iter()
                        .map(|(path, _)| String::from_utf8_lossy(name_of(path)))
                        .collect();
                    let rest: String = parts.map(|part| format!("/{part}")).collect();
                    let there = if folder.is_empty() { "its top" } else { &folder };
                    let more = if names.len() > 12 { ", ..." } else { "" };
                    return error.with_help(match text::nearest(part, &names) {
                        Some(near) if near != part => format!("did you mean {folder}{near}{rest}?"),
                        Some(_) => {
                            format!("{folder}{part} is not a directory, or is a dangling symlink")
                        }
                        None if names.is_empty() => format!("{there} is empty"),
                        None => format!(
                            "{there} holds {}{more}",
                            names[..names.len().min(12)].join(", ")
                        ),
                    });
                }
            }
        }
        error
    }
}

/// A pattern as Go reads it: `*` stops at a slash, and braces are ordinary.
pub(super) fn glob(pattern: &str) -> Result<Glob> {
    let plain = pattern.replace('{', "\\{").replace('}', "\\}");
    let built = GlobBuilder::new(&plain).literal_separator(true).backslash_escape(true).build();
    built.map_err(|error| Error::input(format!("{pattern} is no pattern: {}", error.kind())))
}

pub(crate) fn join(folder: &[u8], below: &[u8]) -> Vec<u8> {
    let slash: &[u8] = if folder.is_empty() || below.is_empty() { b"" } else { b"/" };
    [folder, slash, below].concat()
}

/// The last component, which is empty for the top and for `.`.
pub(crate) fn name_of(path: &[u8]) -> &[u8] {
    let name = path.rsplit(|&b| b == b'/').find(|name| !name.is_empty());
    name.filter(|name| !matches!(*name, b"." | b"..")).unwrap_or_default()
}
