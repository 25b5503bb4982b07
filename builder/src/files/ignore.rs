//! `.dockerignore`: patterns start at the top, `!` takes back, and the last match wins.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use globset::{GlobSet, GlobSetBuilder};
use sealift_image::{Context, Location, Result};

use super::lookup::glob;

#[derive(Debug)]
pub(super) struct Ignore {
    name: &'static str,
    patterns: GlobSet,
    /// For each pattern that takes back: what it starts with, up to any wildcard.
    exceptions: Vec<Option<String>>,
}

impl Ignore {
    pub(super) fn parse(name: &'static str, text: &str) -> Result<Self> {
        let (mut patterns, mut exceptions) = (GlobSetBuilder::new(), Vec::new());
        for (number, line) in text.lines().enumerate().filter(|(_, line)| !line.starts_with('#')) {
            let exception = line.trim().strip_prefix('!');
            let parts = exception.unwrap_or(line).trim().split('/');
            let parts: Vec<&str> = parts.filter(|part| !matches!(*part, "" | ".")).collect();
            // To Docker `**.log` matches at any depth.
            let deep = |part: &&str| match part.strip_prefix("**") {
                Some(rest) if !rest.is_empty() => format!("**/*{}", rest.trim_start_matches('*')),
                _ => (*part).into(),
            };
            let pattern = parts.iter().map(deep).collect::<Vec<String>>().join("/");
            if pattern.is_empty() {
                continue;
            }
            let place = Location {
                file: name.into(),
                line: number + 1,
                column: 1,
                text: Some(line.into()),
            };
            patterns.add(glob(&pattern).map_err(|error| error.at(place))?);
            let start = pattern.split(['*', '?', '[', '\\']).next().unwrap_or_default();
            exceptions.push(exception.map(|_| start.into()));
        }
        let patterns = patterns.build().with_context(|| format!("cannot read {name}"))?;
        Ok(Self { name, patterns, exceptions })
    }

    pub(super) fn name(&self) -> &str {
        self.name
    }

    pub(super) fn excludes(&self, path: &[u8]) -> bool {
        let above = Path::new(OsStr::from_bytes(path)).ancestors();
        let above = above.filter(|path| !path.as_os_str().is_empty());
        let last = above.flat_map(|path| self.patterns.matches(path)).max();
        last.is_some_and(|last| self.exceptions[last].is_none())
    }

    pub(super) fn may_include_below(&self, folder: &[u8]) -> bool {
        let mut starts = self.exceptions.iter().flatten().map(String::as_bytes);
        starts.any(|start| start.starts_with(folder) || folder.starts_with(start))
    }
}
