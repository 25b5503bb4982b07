//! From an address and a login to a [`Host`].

use std::time::{Duration, Instant};

use sealift_image::Result;
use secrecy::ExposeSecret;

use super::{Host, Link, traced};
use crate::HostAddress;
use crate::ssh::{Connector, Login};

const SLOW_SUDO: Duration = Duration::from_secs(8);

impl Connector {
    /// Checks the host's key, logs in, and becomes root.
    pub async fn connect(&self, address: &HostAddress, login: &Login) -> Result<Host> {
        let connect = async {
            let pool = self.log_in(address, login).await?;
            let (is_root, start) = (pool.user() == "root", Instant::now());
            let password = login.password.as_ref().filter(|it| !it.expose_secret().is_empty());
            let link = Link::Ssh(Box::new(pool));
            let host = Host::enter(address.clone(), link, is_root, password).await?;
            if !is_root && start.elapsed() > SLOW_SUDO {
                self.reporter().warn(format!(
                    "{address}: sudo is slow, and runs for every step; \
                     most often the host's own name is missing from its /etc/hosts"
                ));
            }
            Ok(host)
        };
        traced(address, "connect", connect, |_| 0).await
    }
}
