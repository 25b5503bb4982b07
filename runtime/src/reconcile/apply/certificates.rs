//! Renewing certificates.

use sealift_image::Result;
use sealift_transfer::HostAddress;

use super::Run;
use crate::agent::request::Request;

impl Run<'_> {
    pub(super) async fn renew(&self, address: &HostAddress) -> Result<()> {
        self.ask(address, Request::renew(self.node_settings(address)?)).await
    }

    pub(super) async fn rekey(&self, address: &HostAddress) -> Result<()> {
        let (distribution, host) = (self.distribution()?, self.node_host(address)?);
        let key = match distribution.issue_kubelet_key(&host.node.name) {
            Some(issue) => self.host(self.via()?)?.run(issue).await?.text(),
            None => String::new(),
        };
        self.ask(address, distribution.rekey_kubelet(host, key)).await
    }
}
