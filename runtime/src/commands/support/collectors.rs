//! The output of the commands that images name for a support bundle.

use std::time::Duration;

use futures::future::join_all;
use sealift_image::{Error, Result};
use tracing::Instrument;

use super::archive::Archive;
use crate::distribution;
use crate::host::user_script::UserScript;
use crate::release::image::ClusterImage;
use crate::session::connections::Session;
use crate::state::member::Member;
use crate::state::record::Record;

const TIMEOUT: Duration = Duration::from_secs(60);

/// They see what the image's launch commands see. `admin` lets kubectl in, on a control-plane host.
pub(super) async fn gather(
    session: &Session,
    record: &Record,
    admin: &[(String, String)],
    archive: &mut Archive,
) -> Result<()> {
    let (variables, paths) = (distribution::variables(record)?, record.paths());
    let reached = record
        .members
        .iter()
        .filter_map(|it| Some((it, session.member_host(record, &it.address).ok()?)));
    let reached: Vec<(&Member, _)> = reached.collect();
    for image in &record.images {
        let content = match ClusterImage::reopen(&session.client.store, image) {
            Ok(content) => content,
            Err(error) => {
                archive.miss(&format!("any collectors of {}", image.name), &error);
                continue;
            }
        };
        let top = paths.release(&image.slot);
        for collector in &content.image().description.collectors {
            let hosts: Vec<_> = match &collector.roles[..] {
                [] => reached.iter().filter(|(it, _)| it.is_master()).take(1).collect(),
                roles => reached
                    .iter()
                    .filter(|(it, _)| roles.iter().any(|role| it.has_role(role)))
                    .collect(),
            };
            let directory = format!("collectors/{}/{}", image.slot, collector.name);
            if hosts.is_empty() {
                archive.miss(&directory, &Error::failed("no host that answers has its role"));
            }
            let runs = hosts.iter().map(async |(member, host)| {
                let task =
                    archive.reporter.task(&member.address, format!("collect {}", collector.name));
                let mut env = variables.env(&image.slot, member).0;
                env.extend(admin.iter().filter(|_| member.is_master()).cloned());
                env.insert("PATH".into(), format!("{top}/bin:{}", paths.path()));
                let command =
                    UserScript::Text(&collector.command).command(env).named("the collector");
                let run = host.try_run(command.current_dir(&top).timeout(TIMEOUT));
                run.instrument(task.span()).await.inspect(|_| task.finish(""))
            });
            for ((member, _), output) in hosts.iter().zip(join_all(runs).await) {
                let path = format!("{directory}/{}.txt", member.address);
                match output {
                    Ok(output) => {
                        archive.add(
                            &path,
                            &String::from_utf8_lossy(&[output.stdout, output.stderr].concat()),
                        );
                        if output.status != 0 {
                            archive.miss(
                                &path,
                                &Error::failed(format!("it exited with status {}", output.status)),
                            );
                        }
                    }
                    Err(error) => archive.miss(&path, &error),
                }
            }
        }
    }
    Ok(())
}
