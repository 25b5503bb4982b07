//! The operator's end of one host's agent.

use futures::future::BoxFuture;
use sealift_image::{Digest, Result};

use super::request::Request;

/// [`sealift_transfer::Agent`], for this crate's requests.
pub(crate) trait Agent: Send + Sync {
    fn run(&self, request: Request) -> BoxFuture<'_, Result<String>>;

    /// Puts nothing of sealift's own on the host.
    fn run_by_shell(&self, request: Request) -> BoxFuture<'_, Result<String>>;

    fn activate<'a>(&'a self, slot: &'a str, release: Digest) -> BoxFuture<'a, Result<()>>;

    /// The path of the verified copy of sealift, or `None` if the host cannot run it.
    fn binary(&self) -> BoxFuture<'_, Result<Option<String>>>;

    fn sent_bytes(&self) -> u64;
}

impl Agent for sealift_transfer::Agent {
    fn run(&self, request: Request) -> BoxFuture<'_, Result<String>> {
        Box::pin(self.run(request))
    }

    fn run_by_shell(&self, request: Request) -> BoxFuture<'_, Result<String>> {
        Box::pin(self.run_by_shell(request))
    }

    fn activate<'a>(&'a self, slot: &'a str, release: Digest) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.activate(slot, release))
    }

    fn binary(&self) -> BoxFuture<'_, Result<Option<String>>> {
        Box::pin(self.binary())
    }

    fn sent_bytes(&self) -> u64 {
        self.sent_bytes()
    }
}
