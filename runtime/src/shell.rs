//! A root shell on a host, for looking at it and for running its binaries.

use std::sync::Arc;

use futures::future::BoxFuture;
use sealift_image::{Platform, Result};
use sealift_transfer::{Command, HostAddress, Output};

pub(crate) type Host = Arc<dyn Shell>;

/// The part of [`sealift_transfer::Host`] that the engine uses.
pub(crate) trait Shell: Send + Sync {
    fn address(&self) -> &HostAddress;

    fn platform(&self) -> &Platform;

    fn host_key(&self) -> Option<&str>;

    /// Fails unless the command exits with 0.
    fn run(&self, command: Command) -> BoxFuture<'_, Result<Output>>;

    /// Fails only if the command could not be run to its end.
    fn try_run(&self, command: Command) -> BoxFuture<'_, Result<Output>>;
}

impl Shell for sealift_transfer::Host {
    fn address(&self) -> &HostAddress {
        self.address()
    }

    fn platform(&self) -> &Platform {
        self.platform()
    }

    fn host_key(&self) -> Option<&str> {
        self.host_key()
    }

    fn run(&self, command: Command) -> BoxFuture<'_, Result<Output>> {
        Box::pin(self.run(command))
    }

    fn try_run(&self, command: Command) -> BoxFuture<'_, Result<Output>> {
        Box::pin(self.try_run(command))
    }
}
