//! Which entries go to standard error: `--debug` and `SEALIFT_LOG`.

use std::ffi::OsString;

use tracing::Level;
use tracing_subscriber::filter::Targets;

/// The start of every target in sealift's crates.
pub(super) const OURS: &str = "sealift";

/// `variable` wins over the flag. If it is not valid, the flag counts, and there is a complaint.
pub(super) fn choose(debug: bool, variable: Option<OsString>) -> (Targets, Option<String>) {
    let by_flag = Targets::new().with_targets(debug.then_some((OURS, Level::DEBUG)));
    let Some(variable) = variable.filter(|it| !it.is_empty()) else { return (by_flag, None) };
    match variable.to_str().and_then(parse) {
        Some(targets) => (targets, None),
        None => {
            let complaint = format!(
                "SEALIFT_LOG={} is ignored: give a level (off, error, warn, info, debug or trace), \
                 or targets with levels, such as sealift::http=debug,sealift_runtime=info",
                variable.display()
            );
            (by_flag, Some(complaint))
        }
    }
}

fn parse(text: &str) -> Option<Targets> {
    let directives: Vec<_> = text.split(',').map(str::trim).filter(|it| !it.is_empty()).collect();
    let targets: Targets = directives.join(",").parse().ok()?;
    // Any unknown word parses as a target, so a misspelt level would show nothing in silence.
    let known = targets.iter().all(|(target, _)| target.starts_with(OURS));
    known.then_some(targets)
}
