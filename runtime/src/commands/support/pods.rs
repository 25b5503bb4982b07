//! The logs of containers that fail, or have restarted.

use std::time::Duration;

use futures::StreamExt;
use sealift_image::{Error, Result, oci};
use serde_json::Value;

use super::archive::Archive;
use crate::kube::kubectl::Api;

const MAX_CONTAINERS: usize = 50;
/// No pod's spec is read, as its env may hold secrets.
const STATUSES: &str = r#"-o=jsonpath={range .items[*]}{.metadata.namespace}{"\t"}{.metadata.name}{"\t"}{.status}{"\n"}{end}"#;

/// A container, or a pod whose containers have no status yet.
#[derive(Debug, Default)]
pub(super) struct Trouble {
    pub(super) namespace: String,
    pub(super) pod: String,
    pub(super) container: Option<String>,
    pub(super) state: String,
    /// The line of its log that best says why it ended.
    pub(super) last_words: Option<String>,
    has_recovered: bool,
    has_current_log: bool,
    has_previous_log: bool,
    /// Whether the current log is that of an instance that has ended.
    has_ended: bool,
}

/// Gives those that fail now first.
pub(super) async fn gather(api: &Api, archive: &mut Archive) -> Vec<Trouble> {
    let listed = api.run(["get", "pods", "-A", STATUSES]).await;
    let mut troubles = listed.and_then(|table| troubles(&table)).unwrap_or_else(|error| {
        archive.miss("cannot list the pods", &error);
        Vec::new()
    });
    let mut with_logs: Vec<_> =
        troubles.iter_mut().filter(|it| it.has_current_log || it.has_previous_log).collect();
    if with_logs.len() > MAX_CONTAINERS {
        let rest =
            format!("the logs of {} more containers", with_logs.split_off(MAX_CONTAINERS).len());
        archive.miss(&rest, &Error::failed(format!("the limit is {MAX_CONTAINERS}")));
    }
    let fetches = with_logs.into_iter().map(|trouble| fetch(api, trouble));
    let mut fetched = futures::stream::iter(fetches.collect::<Vec<_>>()).buffered(4);
    while let Some((trouble, logs)) = fetched.next().await {
        let Trouble { namespace, pod, container, .. } = &*trouble;
        let stem = format!("pods/{namespace}/{pod}/{}", container.as_deref().unwrap_or_default());
        for (suffix, log) in logs {
            match log {
                Ok(log) => {
                    archive.add(&format!("{stem}{suffix}"), &log);
                    trouble.last_words = trouble
                        .last_words
                        .take()
                        .or_else(|| last_words(&archive.blanker.blank(&log)));
                }
                Err(error) => archive.miss(&format!("{stem}{suffix}"), &error),
            }
        }
    }
    drop(fetched);
    troubles
}

/// Gives each log with its file's suffix, the one that tells of the last failure first.
async fn fetch<'a>(
    api: &Api,
    trouble: &'a mut Trouble,
) -> (&'a mut Trouble, Vec<(&'static str, Result<String>)>) {
    let mut wanted = [
        (trouble.has_previous_log, ".previous.log", true),
        (trouble.has_current_log, ".log", false),
    ];
    if trouble.has_ended {
        wanted.reverse();
    }
    let mut logs = Vec::new();
    for (_, suffix, previous) in wanted.into_iter().filter(|(exists, ..)| *exists) {
        let command = api
            .kubectl(["logs", "--timestamps", "--tail=1000", &format!("--previous={previous}")])
            .args(["-n", &trouble.namespace, &trouble.pod, "-c"])
            .args(&trouble.container)
            .timeout(Duration::from_secs(20));
        let log = api.host.try_run(command).await.and_then(|output| match output.status {
            0 => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            _ => Err(Error::failed(String::from_utf8_lossy(&output.stderr).trim())),
        });
        logs.push((suffix, log));
    }
    (trouble, logs)
}

fn troubles(table: &str) -> Result<Vec<Trouble>> {
    let mut all = Vec::new();
    for row in table.lines() {
        let [namespace, pod, status] = row.splitn(3, '\t').collect::<Vec<_>>()[..] else {
            continue;
        };
        let status: Value = oci::parse(status.as_bytes(), "the status of a pod")?;
        let lists =
            ["initContainerStatuses", "containerStatuses"].map(|key| status[key].as_array());
        let mut own: Vec<Trouble> =
            lists.into_iter().flatten().flatten().filter_map(of_container).collect();
        if own.is_empty() && !matches!(status["phase"].as_str(), Some("Running" | "Succeeded")) {
            let mut unmet = status["conditions"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|it| it["status"] == "False");
            let why = unmet.next().filter(|_| status["reason"].is_null()).unwrap_or(&status);
            own.push(Trouble {
                state: joined([&status["phase"], &why["reason"], &why["message"]]),
                ..Trouble::default()
            });
        }
        all.extend(own.into_iter().map(|it| Trouble {
            namespace: namespace.into(),
            pod: pod.into(),
            ..it
        }));
    }
    all.sort_by_key(|it| it.has_recovered);
    Ok(all)
}

fn of_container(status: &Value) -> Option<Trouble> {
    let (waiting, ended) = (&status["state"]["waiting"], &status["state"]["terminated"]);
    let (earlier, restarts) =
        (&status["lastState"]["terminated"], status["restartCount"].as_u64().unwrap_or(0));
    let is_well = status["ready"] == true || ended["exitCode"] == 0;
    // The init container that it waits for tells more.
    if (is_well && restarts == 0) || waiting["reason"] == "PodInitializing" {
        return None;
    }
    let mut state = vec![match (waiting["reason"].as_str(), ended.is_object()) {
        // That message only repeats the pod's name.
        (Some("CrashLoopBackOff"), _) => "CrashLoopBackOff".into(),
        (Some(_), _) => joined([&waiting["reason"], &waiting["message"]]),
        (None, true) => "ended".into(),
        (None, false) => if is_well { "ready" } else { "not ready" }.into(),
    }];
    state.extend((restarts > 0).then(|| format!("restarts: {restarts}")));
    let last = [ended, earlier].into_iter().find(|it| it.is_object());
    state.extend(
        last.map(|it| format!("exit code {} ({})", it["exitCode"], joined([&it["reason"]]))),
    );
    Some(Trouble {
        container: status["name"].as_str().map(Into::into),
        state: state.join(", "),
        has_recovered: is_well,
        has_current_log: !waiting.is_object() || earlier.is_object(),
        has_previous_log: earlier.is_object(),
        has_ended: ended.is_object(),
        ..Trouble::default()
    })
}

fn joined<const N: usize>(values: [&Value; N]) -> String {
    values.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(": ")
}

/// A stack trace or a farewell often follows the line that matters.
fn last_words(log: &str) -> Option<String> {
    // kubectl's own complaint about a log that is gone has no time before it.
    let lines = log
        .lines()
        .filter(|it| it.starts_with(|c: char| c.is_ascii_digit()))
        .filter_map(|it| it.split_once(' '));
    let lines: Vec<&str> = lines
        .map(|(_, line)| line)
        .filter(|line| !line.trim().is_empty())
        .rev()
        .take(200)
        .collect();
    let says = |words: &[&str]| {
        // The frames of a stack trace are indented, and name functions such as `Fatal`.
        let mut flush = lines.iter().filter(|line| !line.starts_with([' ', '\t']));
        flush.find(|line| words.iter().any(|word| line.to_lowercase().contains(word)))
    };
    let line = says(&["fatal", "panic:"]).or_else(|| says(&["error", "exception", "failed"]));
    line.or(lines.first()).map(|line| line.trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_that_says_why_is_found_before_a_stack_trace() {
        let words = |lines: &[&str]| {
            last_words(
                &lines.iter().map(|it| format!("2026-01-01T00:00:00Z {it}\n")).collect::<String>(),
            )
        };
        let go = ["error: retrying", "panic: no database", "", "main.main()", "\tlog.Fatal()"];
        assert_eq!(words(&go).unwrap(), "panic: no database");
        assert_eq!(
            words(&["java.io.IOException: full", "\tat Error.java", "bye"]).unwrap(),
            "java.io.IOException: full"
        );
        assert_eq!(words(&["one", "two", ""]).unwrap(), "two");
        assert_eq!(last_words("unable to retrieve container logs"), None);
    }

    #[test]
    fn pods_that_fail_come_before_those_that_have_recovered() {
        let rows = [
            ("well", r#"{"phase":"Running","containerStatuses":[{"name":"c","ready":true}]}"#),
            (
                "done",
                r#"{"phase":"Succeeded","containerStatuses":[{"name":"c","state":{"terminated":{"exitCode":0}}}]}"#,
            ),
            (
                "once",
                r#"{"phase":"Running","containerStatuses":[{"name":"c","ready":true,"restartCount":1,"lastState":{"terminated":{"exitCode":137,"reason":"OOMKilled"}}}]}"#,
            ),
            ("evicted", r#"{"phase":"Failed","reason":"Evicted","message":"low on disk"}"#),
        ];
        let found =
            troubles(&rows.map(|(pod, status)| format!("a\t{pod}\t{status}\n")).concat()).unwrap();
        let found: Vec<_> = found.iter().map(|it| format!("{}: {}", it.pod, it.state)).collect();
        assert_eq!(
            found,
            [
                "evicted: Failed: Evicted: low on disk",
                "once: ready, restarts: 1, exit code 137 (OOMKilled)"
            ]
        );
    }
}
