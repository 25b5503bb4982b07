//! Making one SSH connection: the way there, the key exchange, the host's key and the login.

use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use russh::keys::Algorithm;
use russh::{Channel, Preferred, cipher, client, kex};
use sealift_image::{Context, Error, ErrorKind, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::config::Settings;
use super::handle::{Handle, Listener};
use super::known_hosts::{Shown, Trust, fingerprint, same_type};
use super::{Connector, Login, auth};
use crate::HostAddress;
use crate::tasks::locked;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
/// sshd drops connections beyond `MaxStartups` before it says a word.
const DROPPED_RETRIES: u32 = 5;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A bastion.
pub(super) trait Tunnels: Send + Sync {
    /// A TCP connection from the bastion to another host.
    fn tunnel<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, Result<Channel<client::Msg>>>;
}

/// All that it takes to connect to one host, again and again.
pub(super) struct Route {
    pub(super) connector: Connector,
    pub(super) address: HostAddress,
    pub(super) settings: Settings,
    pub(super) login: Login,
    pub(super) bastion: Option<Arc<dyn Tunnels>>,
}

impl Route {
    /// Gives the connection and the fingerprint of the host's key, which must be `expected`
    /// if this is not the first connection.
    pub(super) async fn connect(&self, expected: Option<&str>) -> Result<(Handle, String)> {
        let shared = &self.connector.0;
        let mut trust = Trust::gather(&shared.keys, &self.address, &self.settings)?;
        expected.inspect(|print| trust.pin(print));
        let mut types = Preferred::DEFAULT.key.to_vec();
        types.sort_by_key(|algorithm| !trust.knows_type(algorithm));
        let mut refusal = None;
        loop {
            let (mut handle, shown) = match self.greet(&types, trust.has_authority()).await {
                Ok(greeted) => greeted,
                Err(error) => return Err(refusal.unwrap_or(error)),
            };
            let key = &shown.key;
            if let Err(error) = trust.check(&shown, &shared.reporter) {
                let error = refusal.take().unwrap_or(error);
                types.retain(|other| !same_type(other, &key.algorithm()));
                if types.is_empty() || !trust.has_fingerprint() {
                    return Err(error);
                }
                refusal = Some(error);
                continue;
            }
            let login = auth::log_in(&mut handle, &self.settings, &self.login, &shared.ring);
            timeout(LOGIN_TIMEOUT, login)
                .await
                .map_err(|_| Error::failed("logging in does not finish within a minute"))??;
            return Ok((handle, fingerprint(key)));
        }
    }

    async fn greet(&self, types: &[Algorithm], certified: bool) -> Result<(Handle, Shown)> {
        let Settings { port, connect_timeout, .. } = self.settings;
        let help = "check the address and the port, that sshd runs there, and any firewall between";
        let config = Arc::new(config(types, certified));
        let mut retries = 0;
        loop {
            let shown = Arc::new(Mutex::new(None));
            let greeting = timeout(connect_timeout, async {
                let stream = self.open().await?;
                Ok(client::connect_stream(config.clone(), stream, Listener(shown.clone())).await)
            });
            let silent = || Error::failed(format!("no answer within {connect_timeout:?}"));
            let error = match greeting.await.unwrap_or_else(|_| Err(silent())) {
                Ok(Ok(handle)) => match locked(&shown).clone() {
                    Some(key) => return Ok((handle, key)),
                    None => Error::failed("the server shows no host key"),
                },
                Ok(Err(error @ russh::Error::NoCommonAlgo { .. })) => {
                    return Err(error).context("the SSH server has no algorithm that sealift has");
                }
                Ok(Err(_)) if retries < DROPPED_RETRIES => {
                    let jitter = u64::from(getrandom::u32().unwrap_or(0) % 100);
                    sleep(Duration::from_millis((50 + jitter) << retries)).await;
                    retries += 1;
                    continue;
                }
                Ok(Err(error)) => Error::from_source(&error).context("no SSH server answers"),
                Err(error) => error,
            };
            let error = error.context(format!("cannot connect to port {port}"));
            return Err(error.with_kind(ErrorKind::Transient).with_help(help));
        }
    }

    async fn open(&self) -> Result<Box<dyn Stream>> {
        let Settings { host, port, proxy_command, .. } = &self.settings;
        if let Some(bastion) = &self.bastion {
            return Ok(Box::new(bastion.tunnel(host, *port).await?.into_stream()));
        }
        if let Some(line) = proxy_command {
            let mut command = tokio::process::Command::new("/bin/sh");
            command.args(["-c", line]).stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut child = command.spawn().context("cannot start the ProxyCommand")?;
            if let (Some(output), Some(input)) = (child.stdout.take(), child.stdin.take()) {
                return Ok(Box::new(tokio::io::join(output, input)));
            }
        }
        let stream = TcpStream::connect((host.as_str(), *port)).await?;
        stream.set_nodelay(true)?;
        Ok(Box::new(stream))
    }
}

fn config(types: &[Algorithm], certified: bool) -> client::Config {
    let mut preferred = Preferred { key: types.to_vec().into(), ..Preferred::DEFAULT };
    if certified {
        preferred.host_key_certificates = types.to_vec().into();
    }
    // Processors have instructions for AES, and none for ChaCha.
    let fast = [cipher::AES_128_GCM, cipher::AES_256_GCM];
    let others = preferred.cipher.iter().filter(|name| !fast.contains(name));
    preferred.cipher = fast.iter().chain(others).copied().collect();
    // Hosts in FIPS mode offer little else.
    for name in [kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521] {
        if !preferred.kex.contains(&name) {
            preferred.kex.to_mut().push(name);
        }
    }
    client::Config {
        preferred,
        keepalive_interval: Some(Duration::from_secs(10)),
        keepalive_max: 5,
        // Keepalives cannot be sent while a write is stuck.
        inactivity_timeout: Some(Duration::from_secs(90)),
        ..client::Config::default()
    }
}
