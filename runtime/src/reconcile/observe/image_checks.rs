//! The preflight checks that images bring.

use std::time::Duration;

use futures::future::join_all;
use sealift_image::Result;
use sealift_image::description::Diagnostic;

use super::state::ObservedState;
use crate::distribution;
use crate::host::finding::Finding;
use crate::host::logs::last_lines;
use crate::host::user_script::UserScript;
use crate::reconcile::desired::DesiredState;
use crate::release::image::ClusterImage;
use crate::session::connections::Session;
use crate::shell::Host;
use crate::spec::env::Env;
use crate::state::member::Member;
use crate::state::record::Record;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Runs an image's checks on each host that is about to get that image.
pub(in crate::reconcile) async fn run(
    session: &Session,
    desired: &DesiredState,
    contents: &[ClusterImage],
    observed: &ObservedState,
) -> Result<Vec<Finding>> {
    if contents.is_empty() || desired.mode.goes_back() || desired.mode.is_destroy() {
        return Ok(Vec::new());
    }
    let (record, variables) = (&desired.record, distribution::variables(&desired.record)?);
    let check_host = async |member: &Member| {
        let mut findings = Vec::new();
        let Some((host, found)) =
            session.host(&member.address).ok().zip(observed.host(&member.address))
        else {
            return findings;
        };
        for content in contents {
            let (image, mut had) =
                (&content.installed, desired.before.iter().flat_map(|it| &it.images));
            let change = match found.facts.releases.contains_key(&image.slot) {
                false => "install",
                true if had.any(|it| it.digest == image.digest) => continue,
                true => "upgrade",
            };
            // A platform that the image lacks is a finding already.
            let checks = content
                .image_for(host.platform())
                .into_iter()
                .flat_map(|it| &it.description.preflight_checks);
            for check in checks.filter(|it| {
                it.roles.is_empty() || it.roles.iter().any(|role| member.has_role(role))
            }) {
                let mut env = variables.env(&image.slot, member);
                env.0.insert("SEALIFT_CHANGE".into(), change.into());
                let Some(why) = failure(host, check, env, record).await else { continue };
                let problem = format!("the check {} of {} failed: {why}", check.name, image.name);
                let finding = if check.warn { Finding::warning } else { Finding::error };
                findings.push(finding("image", problem, "").on(&member.address));
            }
        }
        findings
    };
    let members = record.members.iter().filter(|it| desired.scope.contains(&it.address));
    Ok(join_all(members.map(check_host)).await.concat())
}

async fn failure(host: &Host, check: &Diagnostic, env: Env, record: &Record) -> Option<String> {
    let command =
        UserScript::Text(&check.command).command(env.0).named("the check").timeout(TIMEOUT);
    let output = match host.try_run(command).await {
        Ok(output) if output.status == 0 => return None,
        Ok(output) => output,
        Err(error) => return Some(error.to_string()),
    };
    let printed =
        record.redact(&String::from_utf8_lossy(&[output.stdout, output.stderr].join(&b'\n')));
    Some(match last_lines(printed.lines(), 3).trim() {
        "" => format!("it exited with status {}", output.status),
        lines => lines.replace('\n', "; "),
    })
}
