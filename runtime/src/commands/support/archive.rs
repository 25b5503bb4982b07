//! The files of a support bundle. No text enters without being blanked.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use sealift_image::Error;
use sealift_image::report::Reporter;

use super::blanking::Blanker;

/// Of a longer text, the end is kept.
const MAX_FILE: usize = 2_000_000;

pub(super) struct Archive {
    pub(super) blanker: Blanker,
    pub(super) reporter: Reporter,
    files: Vec<(String, String)>,
    /// What could not be gathered, and why.
    pub(super) misses: Vec<String>,
}

impl Archive {
    pub(super) fn new(blanker: Blanker, reporter: &Reporter) -> Self {
        Self { blanker, reporter: reporter.clone(), files: Vec::new(), misses: Vec::new() }
    }

    /// Hosts choose parts of `path`, so it is made harmless.
    pub(super) fn add(&mut self, path: &str, text: &str) {
        let path = path.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-:/".contains(c), "_");
        let names =
            path.split('/').map(|name| name.trim_start_matches('.')).filter(|it| !it.is_empty());
        // Cut afterwards, as a part of a secret would not be recognized.
        let mut text = self.blanker.blank(text);
        if let Some(excess @ 1..) = text.len().checked_sub(MAX_FILE) {
            text = format!(
                "[{excess} bytes are left out]\n{}",
                &text[text.ceil_char_boundary(excess)..]
            );
        }
        self.files.push((names.collect::<Vec<_>>().join("/"), text));
    }

    pub(super) fn miss(&mut self, what: &str, error: &Error) {
        let line = self.blanker.blank(&format!("{what}: {error}"));
        self.reporter.warn(&line);
        self.misses.push(line);
    }

    /// The summary comes first.
    pub(super) fn write(
        mut self,
        directory: &str,
        summary: &str,
        out: impl Write,
    ) -> io::Result<()> {
        if !self.misses.is_empty() {
            self.files.push(("not-gathered.txt".into(), self.misses.join("\n") + "\n"));
        }
        self.files.insert(0, ("summary.txt".into(), summary.into()));
        let mut tar = tar::Builder::new(GzEncoder::new(out, flate2::Compression::default()));
        for (path, text) in &self.files {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            tar.append_data(&mut header, format!("{directory}/{path}"), text.as_bytes())?;
        }
        tar.into_inner()?.finish()?.flush()
    }
}
