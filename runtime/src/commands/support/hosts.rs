//! Each host's own logs and facts.

use std::time::Duration;

use futures::future::join_all;
use sealift_transfer::Command;
use tracing::Instrument;

use super::archive::Archive;
use crate::session::connections::Session;
use crate::state::record::Record;

/// Starts each file in what `hosts.sh` prints.
const MARK: &str = "\n#### sealift file: ";
/// The script keeps this much of a file's end.
const MAX_FILE: usize = 400_000;

/// `admin` lets kubectl in, on a control-plane host.
pub(super) async fn gather(
    session: &Session,
    record: &Record,
    admin: &[(String, String)],
    knows_secrets: bool,
    archive: &mut Archive,
) {
    let gather = record.members.iter().map(async |member| {
        let task = archive.reporter.task(&member.address, "gather logs and facts");
        let command = Command::script(include_str!("hosts.sh"))
            .named("gathering logs")
            .args([record.paths().root, MAX_FILE.to_string()])
            .arg(if knows_secrets { "all" } else { "control-plane" })
            .envs(admin.iter().filter(|_| member.is_master()).cloned())
            .timeout(Duration::from_secs(180));
        let run = async { session.member_host(record, &member.address)?.run(command).await };
        run.instrument(task.span()).await.inspect(|_| task.finish(""))
    });
    for (member, output) in record.members.iter().zip(join_all(gather).await) {
        let output = match output {
            Ok(output) => String::from_utf8_lossy(&output.stdout).into_owned(),
            Err(error) => {
                archive.miss(&record.describe(&member.address), &error);
                format!("{MARK}error.txt\n{error}\n")
            }
        };
        for (name, text) in output.split(MARK).skip(1).filter_map(|file| file.split_once('\n')) {
            // A line that was cut may start inside a secret.
            let whole = if text.len() < MAX_FILE {
                text
            } else {
                text.split_once('\n').unwrap_or_default().1
            };
            archive.add(&format!("{}/{}", member.address, name.replace('/', "_")), whole);
        }
    }
}
