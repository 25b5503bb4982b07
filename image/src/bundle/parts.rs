//! A bundle in parts: `FILE.001`, `FILE.002` and so on, listed in `FILE.sha256`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::report::Reporter;
use crate::{Digest, Error, ErrorKind, Hasher, Result, text};

pub(super) const MAX_PARTS: usize = 9999;
const CHECKSUMS: &str = "sha256";

pub(super) fn part_path(whole: &Path, number: usize) -> PathBuf {
    whole.with_added_extension(format!("{number:03}"))
}

pub(super) fn checksums_path(whole: &Path) -> PathBuf {
    whole.with_added_extension(CHECKSUMS)
}

/// A line that `sha256sum -c` reads.
pub(super) fn checksum_line(digest: Digest, part: &Path) -> String {
    format!("{}  {}\n", digest.hex(), part.file_name().unwrap_or_default().display())
}

pub(super) struct Parts {
    whole: PathBuf,
    /// Empty if the checksum file was left behind.
    digests: Vec<Digest>,
    pub(super) files: Vec<PathBuf>,
}

impl Parts {
    /// The parts that `path` stands for: it is one of them, their checksum file, or the
    /// whole that they would make.
    pub(super) fn find(path: &Path) -> Result<Option<Self>> {
        let extension = path.extension().and_then(OsStr::to_str).unwrap_or_default();
        let numbered = (3..=4).contains(&extension.len()) && extension.parse::<u16>().is_ok();
        let whole = match path {
            _ if numbered || extension == CHECKSUMS => path.with_extension(""),
            _ if path.exists() => return Ok(None),
            _ => path.to_owned(),
        };
        let (list, part) = (checksums_path(&whole), |number| part_path(&whole, number));
        let digests = if list.is_file() { read_checksums(&list)? } else { Vec::new() };
        if digests.is_empty() && !part(1).exists() && !part(2).exists() {
            return Ok(None);
        }
        let last_found = || (1..=MAX_PARTS).rev().find(|&number| part(number).exists());
        let count = if digests.is_empty() { last_found().unwrap_or(0) } else { digests.len() };
        // `split -d` counts from 0.
        let first = usize::from(!(digests.is_empty() && part(0).exists()));
        let files: Vec<PathBuf> = (first..=count).map(part).collect();
        let missing: Vec<_> = files.iter().filter(|file| !file.is_file()).collect();
        if !missing.is_empty() {
            let tally = format!("{} of its {} parts", missing.len(), files.len());
            return Err(Error::damaged(format!("it lacks {tally}: {}", names(&missing)))
                .with_help("put all the parts in one directory"));
        }
        Ok(Some(Self { whole, digests, files }))
    }

    /// Parts beside the whole file `path` are of another save, unless someone has joined them.
    /// Copying changes the times of files, so newer parts are named and not taken instead.
    pub(super) fn check_beside(path: &Path, reporter: &Reporter) -> Result<()> {
        // `split -d` counts from 0, and the first part may not have been copied yet.
        let Some(number) = (0..=2).find(|&number| part_path(path, number).is_file()) else {
            return Ok(());
        };
        let first = part_path(path, number);
        if !path.is_file() || (number < 2 && starts_with_parts(path, number)?) {
            return Ok(());
        }
        let problem = format!("{} and the parts beside it are not the same bundle", path.display());
        if path.metadata()?.modified()? > first.metadata()?.modified()? {
            reporter.warn(format!("{problem}; the parts are older, and are not read"));
            return Ok(());
        }
        Err(Error::input(format!("{problem}, and the parts are newer")).with_help(format!(
            "name {} to load the parts, or remove the ones that are outdated",
            first.display()
        )))
    }

    /// Names the parts behind `error`. They are hashed only now, so that a sound bundle is
    /// read from its slow medium once.
    pub(super) fn blame(&self, error: Error) -> Error {
        if self.digests.is_empty() && error.kind() == ErrorKind::Damaged {
            let next = part_path(&self.whole, self.files.len() + 1);
            let (next, list) = (next.display(), checksums_path(&self.whole));
            return error
                .with_help(format!("{next} may be missing; {} would tell", list.display()));
        }
        let differs = |(file, digest): &(&PathBuf, &Digest)| {
            let mut hasher = Hasher::default();
            let read = File::open(file).and_then(|mut file| io::copy(&mut file, &mut hasher));
            read.is_err() || hasher.finish() != **digest
        };
        let damaged = self.files.iter().zip(&self.digests).filter(differs).map(|(file, _)| file);
        match damaged.collect::<Vec<_>>()[..] {
            [] => error,
            [one] => Error::damaged(format!("the part {} is damaged", one.display()))
                .with_help("copy that part again"),
            ref many => Error::damaged(format!("these parts are damaged: {}", names(many)))
                .with_help("copy those parts again"),
        }
    }
}

/// Whether the parts that lie beside `whole` are its start, or all of it.
fn starts_with_parts(whole: &Path, first: usize) -> Result<bool> {
    let digest = |content: &mut dyn Read| {
        let mut hasher = Hasher::default();
        io::copy(content, &mut hasher).map(|_| hasher.finish())
    };
    let mut joined = File::open(whole)?;
    for part in
        (first..=MAX_PARTS).map(|number| part_path(whole, number)).take_while(|it| it.is_file())
    {
        let size = part.metadata()?.len();
        if digest(&mut File::open(part)?)? != digest(&mut (&mut joined).take(size))? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The digests in order. Names are not used, so that a list cannot point anywhere else.
fn read_checksums(list: &Path) -> Result<Vec<Digest>> {
    let text = text::read(list, 4 << 20)?;
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let mut digests = Vec::new();
    for (line, number) in lines.zip(1..=MAX_PARTS) {
        let digest = line.split_whitespace().next().and_then(|hex| Digest::from_hex(hex).ok());
        match digest.filter(|_| line.ends_with(&format!(".{number:03}"))) {
            Some(digest) => digests.push(digest),
            // It is someone's checksum of a whole file.
            None if number == 1 => break,
            None => {
                let list = list.display();
                return Err(Error::damaged(format!("{list} has no checksum for part {number}")));
            }
        }
    }
    Ok(digests)
}

fn names(files: &[&PathBuf]) -> String {
    let shown: Vec<_> = files.iter().take(10).map(|file| file.display().to_string()).collect();
    shown.join(", ") + if files.len() > shown.len() { " and more" } else { "" }
}
