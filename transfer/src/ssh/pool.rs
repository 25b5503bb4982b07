//! The connections to one host. There is one, until the server allows it no more sessions
//! (`MaxSessions`) or it dies; then another is made.

use std::sync::Arc;

use russh::{Channel, client};
use sealift_image::{Error, Result};
use tokio::sync::Mutex;

use super::Bastion;
use super::connection::{Route, Tunnels};
use super::handle::Handle;
use crate::tasks::locked;

const MAX_CONNECTIONS: usize = 16;

pub(crate) struct Pool {
    route: Route,
    host_key: String,
    connections: std::sync::Mutex<Vec<Arc<Handle>>>,
    /// Held while connecting, to stay below `MaxStartups`.
    connecting: Mutex<()>,
    /// Keeps the bastion's connection on offer to other hosts.
    _bastion: Option<Arc<Bastion>>,
}

impl Pool {
    pub(super) async fn open(route: Route, bastion: Option<Arc<Bastion>>) -> Result<Self> {
        let (handle, host_key) = route.connect(None).await?;
        let connections = vec![Arc::new(handle)].into();
        Ok(Self { route, host_key, connections, connecting: Mutex::new(()), _bastion: bastion })
    }

    pub(crate) fn host_key(&self) -> &str {
        &self.host_key
    }

    pub(crate) fn user(&self) -> &str {
        &self.route.settings.user
    }

    fn alive(&self) -> Vec<Arc<Handle>> {
        let mut connections = locked(&self.connections);
        connections.retain(|handle| !handle.is_closed());
        connections.clone()
    }

    async fn connect(&self) -> Result<Arc<Handle>> {
        if self.alive().len() >= MAX_CONNECTIONS {
            return Err(Error::failed(format!(
                "all sessions of {MAX_CONNECTIONS} connections are in use"
            )));
        }
        // Boxed, since a route through a bastion leads back here.
        let connect: futures::future::BoxFuture<'_, _> =
            Box::pin(self.route.connect(Some(&self.host_key)));
        Ok(Arc::new(connect.await?.0))
    }

    pub(crate) async fn session(&self) -> Result<Channel<client::Msg>> {
        for handle in self.alive() {
            if let Ok(channel) = handle.channel_open_session().await {
                return Ok(channel);
            }
        }
        let _turn = self.connecting.lock().await;
        for handle in self.alive() {
            if let Ok(channel) = handle.channel_open_session().await {
                return Ok(channel);
            }
        }
        let handle = self.connect().await?;
        let channel = handle.channel_open_session().await.map_err(|error| match error {
            russh::Error::ChannelOpenFailure(_) => {
                Error::failed("the SSH server allows no session")
            }
            _ => connection_lost(),
        })?;
        locked(&self.connections).push(handle);
        Ok(channel)
    }
}

impl Tunnels for Pool {
    fn tunnel<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> futures::future::BoxFuture<'a, Result<Channel<client::Msg>>> {
        Box::pin(async move {
            let turn = self.connecting.lock().await;
            let handle = match self.alive().pop() {
                Some(handle) => handle,
                None => {
                    let handle = self.connect().await?;
                    locked(&self.connections).push(handle.clone());
                    handle
                }
            };
            drop(turn);
            let opened = handle.channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0).await;
            opened.map_err(|error| {
                let bastion = &self.route.address;
                Error::from_source(&error).context(format!("the bastion {bastion} opens no tunnel"))
            })
        })
    }
}

pub(crate) fn connection_lost() -> Error {
    Error::transient("the connection was lost")
        .with_help("check the network and the host, and run the same command again")
}
