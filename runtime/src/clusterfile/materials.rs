//! Checking a hook's script, and the files that it brings along from this machine.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use sealift_image::{Context, Error, ErrorKind, Result, TreePath, text};

use crate::spec::hook::Hook;

/// Checks a hook's script and materials. Gives warnings.
pub(crate) fn check_hook(hook: &Hook) -> Result<Vec<String>> {
    let check = || {
        let mut names = Vec::new();
        for material in &hook.materials {
            if !material.exists() {
                return Err(missing(material));
            }
            walk(material, &name_of(material)?, &mut |source, _, kind| match kind.is_file() {
                true => File::open(source).map(drop).map_err(Into::into),
                false => Ok(()),
            })?;
            let name = name_of(material)?.to_string();
            if names.contains(&name) {
                return Err(Error::input(format!("two of its materials are named {name}")));
            }
            names.push(name);
        }
        parses(&hook.run)?;
        let words = hook.run.split(|c: char| c.is_whitespace() || "/;&|\"'()<>".contains(c));
        let strangers = words.filter(|word| word.contains('.') && !names.iter().any(|n| n == word));
        let unused = || names.iter().filter(|name| !hook.run.contains(*name));
        let slips = strangers.filter_map(|word| Some((word, text::nearest(word, unused())?)));
        let warn = |(word, near)| {
            format!("the hook {} names {word}, and its material is {near}", hook.name)
        };
        Ok(slips.map(warn).collect())
    };
    check().map_err(|error: Error| {
        error.context(format!("cannot use the hook {}", hook.name)).with_kind(ErrorKind::Input)
    })
}

fn missing(material: &Path) -> Error {
    let error = Error::input(format!("its material {} is missing", material.display()));
    let siblings = material.parent().and_then(|folder| fs::read_dir(folder).ok());
    let siblings = siblings.into_iter().flatten().flatten();
    let siblings = siblings.filter_map(|entry| entry.file_name().into_string().ok());
    let typed = material.file_name().unwrap_or_default().to_string_lossy();
    error.with_help(match text::nearest(&typed, siblings) {
        Some(near) => format!("did you mean {near}?"),
        None => "put it there, or run `sealift apply -f` with a file that says where it is".into(),
    })
}

/// Has bash read the script without running it. A machine with no bash leaves that to the hosts.
fn parses(script: &str) -> Result<()> {
    let mut file = tempfile::tempfile()?;
    file.write_all(script.as_bytes())?;
    std::io::Seek::rewind(&mut file)?;
    let mut bash = Command::new("bash");
    bash.args(["-n", "-O", "extglob"]).env_remove("BASH_ENV").stdin(file).stdout(Stdio::null());
    match bash.output() {
        Ok(output) if !output.status.success() => {
            // The rest would quote the script.
            let complaint = String::from_utf8_lossy(&output.stderr);
            let first = complaint.lines().next().unwrap_or("").trim_start_matches("bash: ");
            let first = first.split(" `").next().unwrap_or("");
            Err(Error::input(format!("its script does not parse: {first}")))
        }
        _ => Ok(()),
    }
}

pub(crate) fn name_of(material: &Path) -> Result<TreePath> {
    TreePath::new(material.file_name().unwrap_or_default().as_bytes())
}

/// Visits `source`, which is followed if it is a link, and all that it holds.
pub(crate) fn walk(
    source: &Path,
    place: &TreePath,
    visit: &mut impl FnMut(&Path, &TreePath, &fs::Metadata) -> Result<()>,
) -> Result<()> {
    let mut waiting = vec![(source.to_owned(), place.clone(), fs::metadata(source))];
    while let Some((source, place, kind)) = waiting.pop() {
        let one = || {
            let kind = kind?;
            if !(kind.is_file() || kind.is_dir() || kind.is_symlink()) {
                return Err(Error::input("it is neither a file, a directory nor a symlink"));
            }
            visit(&source, &place, &kind)?;
            for entry in
                kind.is_dir().then(|| fs::read_dir(&source)).transpose()?.into_iter().flatten()
            {
                let entry = entry?;
                let below = place.join(entry.file_name().as_bytes())?;
                waiting.push((entry.path(), below, entry.metadata()));
            }
            Ok(())
        };
        one().with_context(|| format!("cannot read {}", source.display()))?;
    }
    Ok(())
}
