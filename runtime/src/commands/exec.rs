//! Running a user's command on a cluster's hosts.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::join_all;
use sealift_image::{Error, Result};
use sealift_transfer::{Command, HostAddress, Stream};
use serde::Serialize;

use crate::distribution;
use crate::host::user_script::UserScript;
use crate::session::client::ClusterClient;
use crate::session::connections::Session;
use crate::session::transport::SshTransport;
use crate::state::member::Member;

/// The most that [`ClusterClient::exec`] keeps of one host's output.
const MAX_CAPTURED: usize = 64 << 20;

/// How a command went on one host.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Executed {
    pub host: HostAddress,
    /// `None` if it could not be run; `error` then says why.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// The exact bytes, if they are not UTF-8 and so `stdout` differs from them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr_base64: Option<String>,
    pub error: Option<Error>,
}

/// Takes one host's output as it comes.
pub trait ExecOutput {
    /// A failure stops the command on that host.
    fn write(&mut self, stream: Stream, bytes: &[u8]) -> Result<()>;

    /// Called once, however the command has ended.
    fn finish(self, executed: &mut Executed) -> Result<()>;
}

#[derive(Default)]
struct Captured {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl ExecOutput for Captured {
    fn write(&mut self, stream: Stream, bytes: &[u8]) -> Result<()> {
        if self.stdout.len() + self.stderr.len() + bytes.len() > MAX_CAPTURED {
            return Err(Error::failed(format!(
                "it printed more than {} MiB, and was stopped",
                MAX_CAPTURED >> 20
            ))
            .with_help("without --json, output of any size is passed on"));
        }
        match stream {
            Stream::Stdout => self.stdout.extend_from_slice(bytes),
            Stream::Stderr => self.stderr.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finish(self, executed: &mut Executed) -> Result<()> {
        let text = |bytes: Vec<u8>| match String::from_utf8(bytes) {
            Ok(text) => (text, None),
            Err(other) => (
                String::from_utf8_lossy(other.as_bytes()).into(),
                Some(STANDARD.encode(other.as_bytes())),
            ),
        };
        (executed.stdout, executed.stdout_base64) = text(self.stdout);
        (executed.stderr, executed.stderr_base64) = text(self.stderr);
        Ok(())
    }
}

impl ClusterClient {
    /// Runs `words` as root on the hosts that have one of `roles` or are among `hosts`; on all,
    /// if neither is given. One word is shell text; several are a program and its arguments.
    /// Either reads `input`. A host that prints more than 64 MiB fails.
    pub async fn exec(
        &self,
        roles: &[String],
        hosts: &[HostAddress],
        words: &[String],
        input: &[u8],
        timeout: Duration,
    ) -> Result<Vec<Executed>> {
        self.exec_streaming(roles, hosts, words, input, timeout, |_, _| Captured::default()).await
    }

    /// As [`exec`](Self::exec), for output of any size. `output` is given each host and the
    /// number of hosts.
    pub async fn exec_streaming<O: ExecOutput>(
        &self,
        roles: &[String],
        hosts: &[HostAddress],
        words: &[String],
        input: &[u8],
        timeout: Duration,
        output: impl Fn(&HostAddress, usize) -> O,
    ) -> Result<Vec<Executed>> {
        let ssh = SshTransport::new(self);
        let mut session = Session::open_over(ssh.clone(), self, &[], false).await?;
        let record = session.record_or_cached()?;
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
        let count = members.len();
        let run = members.into_iter().map(async |member| {
            let admin = admin.iter().filter(|_| member.is_master()).cloned();
            let command = command.clone().envs(admin).env("PATH", &path).timeout(timeout);
            let mut output = output(&member.address, count);
            let status = async {
                session.member_host(&record, &member.address)?;
                let host = ssh.host(&member.address)?;
                host.stream(command, |stream, bytes| output.write(stream, bytes)).await
            };
            let status = status.await;
            let mut executed = Executed {
                host: member.address.clone(),
                status: status.as_ref().ok().copied(),
                stdout: String::new(),
                stderr: String::new(),
                stdout_base64: None,
                stderr_base64: None,
                error: status.err(),
            };
            if let Err(error) = output.finish(&mut executed) {
                executed.error.get_or_insert(error);
            }
            executed
        });
        Ok(join_all(run).await)
    }
}
