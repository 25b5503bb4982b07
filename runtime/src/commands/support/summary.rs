//! The first page of a support bundle: what is wrong.

use super::archive::Archive;
use super::pods::Trouble;
use crate::commands::status::Status;
use crate::state::record::Record;
use crate::state::versions::Versions;

/// With four sections, these keep it to one page.
const MAX_LINES: usize = 12;
const MAX_LINE: usize = 240;

pub(super) fn write(
    record: &Record,
    status: Option<&Status>,
    troubles: &[Trouble],
    last_failure: Option<String>,
    archive: &Archive,
) -> String {
    let sections = [
        ("Failing and restarted pods", "pods/", troubles.iter().flat_map(pod).collect()),
        ("Not as desired", "status.json", status.map(problems).unwrap_or_default()),
        ("The operator's last command failed", "operator/", Vec::from_iter(last_failure)),
        ("Not gathered", "not-gathered.txt", archive.misses.clone()),
    ];
    let head = format!(
        "Cluster {}: {}\nHosts: {}. Gathered by sealift {}.\n",
        record.name,
        Versions::of(record),
        record.members.len(),
        env!("CARGO_PKG_VERSION")
    );
    let mut body = String::new();
    for (title, details, items) in sections.iter().filter(|(.., items)| !items.is_empty()) {
        // Cut afterwards, as a part of a secret would not be recognized.
        let text = archive.blanker.blank(&items.join("\n"));
        body += &format!("\n{title} (see {details}):\n");
        for line in text.lines().take(MAX_LINES) {
            let mut characters = line.chars().filter(|c| !c.is_control());
            let mut shown: String = characters.by_ref().take(MAX_LINE).collect();
            shown.extend(characters.next().map(|_| '…'));
            body += &format!("  {shown}\n");
        }
        if let Some(more @ 1..) = text.lines().count().checked_sub(MAX_LINES) {
            body += &format!("  ... and {more} more lines\n");
        }
    }
    head + if body.is_empty() { "\nNothing was found to be wrong.\n" } else { &body }
}

fn pod(Trouble { namespace, pod, container, state, last_words, .. }: &Trouble) -> Vec<String> {
    let container =
        container.as_ref().map(|name| format!(", container {name}")).unwrap_or_default();
    let words = last_words.iter().map(|line| format!("  > {line}"));
    [format!("{namespace}/{pod}{container}: {state}")].into_iter().chain(words).collect()
}

fn problems(status: &Status) -> Vec<String> {
    let hosts = status.hosts.iter().map(|it| (it.host.to_string(), &it.problems));
    let applications = status.applications.iter().map(|it| (it.name.clone(), &it.problems));
    let whole = |lines| [(status.cluster.clone(), lines)];
    let all = whole(&status.problems)
        .into_iter()
        .chain(hosts)
        .chain(applications)
        .chain(whole(&status.warnings));
    let mut lines: Vec<String> = all
        .flat_map(|(subject, problems)| problems.iter().map(move |it| format!("{subject}: {it}")))
        .collect();
    if lines.is_empty() && status.drift {
        lines.push("`sealift apply --dry-run` has steps to show".into());
    }
    lines.extend(
        status
            .missing_images
            .iter()
            .map(|it| format!("a pod has asked for {it}, which is not bundled")),
    );
    lines
}
