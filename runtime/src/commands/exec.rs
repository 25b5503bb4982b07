//! Running a user's command on a cluster's hosts.

use std::time::Duration;

use futures::future::join_all;
use sealift_image::{Error, Result};
use sealift_transfer::{Command, HostAddress};
use serde::Serialize;

use crate::distribution;
use crate::host::user_script::UserScript;
use crate::session::client::ClusterClient;
use crate::session::connections::Session;
use crate::state::record::Member;

/// How a command went on one host.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Executed {
    pub host: HostAddress,
    /// `None` if it could not be run; `error` then says why.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub error: Option<Error>,
}

impl ClusterClient {
    /// Runs `words` as root on the hosts that have one of `roles` or are among `hosts`; on all,
    /// if neither is given. One word is shell text; several are a program and its arguments.
    /// Either reads `input`.
    pub async fn exec(
        &self,
        roles: &[String],
        hosts: &[HostAddress],
        words: &[String],
        input: &[u8],
        timeout: Duration,
    ) -> Result<Vec<Executed>> {
        let (mut session, record) = Session::existing(self).await?;
        let hosts: Vec<HostAddress> = hosts.iter().map(|typed| session.canonical(typed)).collect();
        let no_host = hosts
            .iter()
            .find(|host| record.member(host).is_none())
            .map(|host| format!("no host {host}"));
        let no_role =
            roles.iter().find(|role| !record.members.iter().any(|member| member.has_role(role)));
        if let Some(lack) = no_host.or(no_role.map(|role| format!("no host with the role {role}")))
        {
            return Err(Error::input(format!("cluster {} has {lack}", record.name))
                .with_help("`sealift status` lists its hosts"));
        }
        let picked = |member: &&Member| {
            (roles.is_empty() && hosts.is_empty())
                || hosts.contains(&member.address)
                || roles.iter().any(|role| member.has_role(role))
        };
        let members: Vec<&Member> = record.members.iter().filter(picked).collect();
        session.reach(members.iter().map(|member| member.address.clone())).await?;

        let command = match words {
            [text] => UserScript::Text(text).command([]),
            _ => Command::script(r#"exec "$@""#).named("the command").args(words),
        }
        .stdin(input);
        let admin = distribution::of(&record)?
            .map(|distribution| distribution.profile().admin_env())
            .unwrap_or_default();
        let (paths, applications) = (record.paths(), record.images.iter().skip(1));
        let path = applications
            .fold(paths.path(), |path, it| format!("{path}:{}/bin", paths.release(&it.slot)));
        let run = members.into_iter().map(async |member| {
            let admin = admin.iter().filter(|_| member.is_master()).cloned();
            let command = command.clone().envs(admin).env("PATH", &path).timeout(timeout);
            let result =
                async { session.member_host(&record, &member.address)?.try_run(command).await }
                    .await;
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
            let (stdout, stderr) = result
                .as_ref()
                .map(|output| (text(&output.stdout), text(&output.stderr)))
                .unwrap_or_default();
            let status = result.as_ref().ok().map(|output| output.status);
            Executed { host: member.address.clone(), status, stdout, stderr, error: result.err() }
        });
        Ok(join_all(run).await)
    }
}
