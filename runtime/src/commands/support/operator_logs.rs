//! The logs that sealift wrote on the operator's machine.

use std::fs;
use std::io;
use std::path::Path;

use super::archive::Archive;

const MAX_LOGS: usize = 10;
/// The commands that change nothing. Their logs must not crowd out those that do.
const LOOKING: [&str; 2] = ["-status-", "-support-bundle-"];

/// Takes the newest that are about `cluster`. Gives the error of the last command, if that failed.
pub(super) fn gather(home: &Path, cluster: &str, archive: &mut Archive) -> Option<String> {
    let listed = fs::read_dir(home.join("logs")).and_then(|it| it.collect::<io::Result<Vec<_>>>());
    let mut logs =
        listed.map_err(|error| archive.miss("sealift's own logs", &error.into())).ok()?;
    // Their names start with the time.
    logs.sort_by_key(|log| std::cmp::Reverse(log.file_name()));
    let (mark, mut failures) = (format!(": {cluster}: look at the hosts"), Vec::new());
    for log in logs {
        let name = log.file_name().to_string_lossy().into_owned();
        if failures.len() == MAX_LOGS || LOOKING.iter().any(|command| name.contains(command)) {
            continue;
        }
        let path = format!("operator/{name}");
        match fs::read(log.path()).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()) {
            Ok(text) if text.contains(&mark) => {
                archive.add(&path, &text);
                failures.push(final_error(&text).map(|error| format!("{path}\n{error}")));
            }
            Ok(_) => {}
            Err(error) => archive.miss(&path, &error.into()),
        }
    }
    failures.into_iter().next()?
}

/// An entry is the time, the level, the target and a message whose further lines are indented.
fn final_error(log: &str) -> Option<String> {
    let mut starts = log.match_indices('\n').map(|(at, _)| at + 1).rev();
    let last = &log[starts.find(|&at| log[at..].starts_with(|c: char| c.is_ascii_digit()))?..];
    let (_, message) = last.split_once(' ')?.1.strip_prefix("ERROR ")?.split_once(": ")?;
    Some(message.replace("\n    ", "\n"))
}
