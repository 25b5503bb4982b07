//! Reaching hosts over SSH, as `docs/ssh.md` describes.

mod auth;
mod config;
mod connection;
mod handle;
mod known_hosts;
mod pool;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use futures::future::BoxFuture;
use sealift_image::report::Reporter;
use sealift_image::{Error, Result};
use secrecy::ExposeSecret;
use tokio::sync::OnceCell;

pub use auth::Login;
pub use known_hosts::HostKeys;
pub(crate) use pool::{Pool, connection_lost};

use self::config::Settings;
use self::connection::Route;
use crate::HostAddress;
use crate::tasks::locked;

const MAX_JUMPS: usize = 8;

/// Connects to hosts. Clones share unlocked keys and the connections to bastions.
#[derive(Clone)]
pub struct Connector(Arc<Shared>);

type Bastion = OnceCell<Result<Arc<Pool>>>;

struct Shared {
    keys: HostKeys,
    reporter: Reporter,
    ring: auth::KeyRing,
    /// By their `ProxyJump` text.
    bastions: std::sync::Mutex<HashMap<String, Weak<Bastion>>>,
}

impl Connector {
    pub fn new(keys: HostKeys, reporter: Reporter) -> Self {
        Self(Arc::new(Shared {
            keys,
            reporter,
            ring: Default::default(),
            bastions: Default::default(),
        }))
    }

    pub(crate) fn reporter(&self) -> &Reporter {
        &self.0.reporter
    }

    /// Checks the host's key, and logs in.
    pub(crate) async fn log_in(&self, address: &HostAddress, login: &Login) -> Result<Pool> {
        let mut login = login.clone();
        login.password.take_if(|password| password.expose_secret().is_empty());
        if login.password.as_ref().is_some_and(|it| it.expose_secret().contains(['\n', '\r'])) {
            return Err(Error::input("the password has a line break in it"));
        }
        let port = address.port().or(login.port);
        let settings = Settings::of(address.host(), login.user.as_deref(), port, "root").await?;
        self.reach(address.clone(), settings, login, 0).await
    }

    fn reach(
        &self,
        address: HostAddress,
        settings: Settings,
        login: Login,
        depth: usize,
    ) -> BoxFuture<'_, Result<Pool>> {
        Box::pin(async move {
            let mut route =
                Route { connector: self.clone(), address, settings, login, bastion: None };
            let mut shared = None;
            if let Some(jumps) = &route.settings.jumps {
                if depth == MAX_JUMPS {
                    return Err(Error::input("ProxyJump leads in a circle"));
                }
                let cell = self.bastion(format!("{depth} {jumps}"));
                let bastion = cell.get_or_init(|| self.jump(jumps, &route.login, depth + 1)).await;
                route.bastion = Some(bastion.clone()?);
                shared = Some(cell);
            }
            Pool::open(route, shared).await
        })
    }

    fn bastion(&self, name: String) -> Arc<Bastion> {
        let mut bastions = locked(&self.0.bastions);
        let cell = bastions.get(&name).and_then(Weak::upgrade).unwrap_or_default();
        bastions.insert(name, Arc::downgrade(&cell));
        cell
    }

    /// Connects to the last of `jumps` through those before it. The hosts' password is not
    /// offered to a bastion.
    async fn jump(&self, jumps: &str, login: &Login, depth: usize) -> Result<Arc<Pool>> {
        let (before, last) = jumps.rsplit_once(',').map_or((None, jumps), |(a, b)| (Some(a), b));
        let last = last.trim_start_matches("ssh://");
        let (user, place) = last.rsplit_once('@').map_or((None, last), |(a, b)| (Some(a), b));
        let reached = async {
            // ssh -G puts any numeric address in brackets.
            let address: HostAddress =
                place.parse().or_else(|_| place.replace(['[', ']'], "").parse())?;
            let own_name = std::env::var("USER").or_else(|_| std::env::var("LOGNAME"));
            let own_name = own_name.unwrap_or_else(|_| "root".into());
            let mut settings =
                Settings::of(address.host(), user, address.port(), &own_name).await?;
            settings.jumps = before.map(String::from).or(settings.jumps);
            settings.key_files.extend(login.key_file.clone());
            let login = Login { key_passphrase: login.key_passphrase.clone(), ..Login::default() };
            self.reach(address, settings, login, depth).await
        };
        let context = |error: Error| error.context(format!("cannot reach the bastion {place}"));
        reached.await.map(Arc::new).map_err(context)
    }
}
