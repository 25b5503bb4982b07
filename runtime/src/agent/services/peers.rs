//! Asking the other mirrors for an image that this one lacks, as after its host was off during
//! an upgrade.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, Method, Uri, header};
use axum::response::Response;
use futures::stream::{FuturesUnordered, StreamExt, try_unfold};
use sealift_image::{Context, Result};

use super::{KEYS, MIRROR_PORT, ServiceConfig};
use crate::state::paths::Paths;

/// Marks a request from another mirror, which is not passed on again.
pub(super) const RELAYED: &str = "sealift-relayed";

pub(super) struct Peers {
    client: reqwest::Client,
    /// The file that lists the control-plane hosts.
    masters: String,
    own_ip: IpAddr,
}

impl Peers {
    pub(super) fn new(config: &ServiceConfig) -> Result<Self> {
        let read = |name: &str| {
            std::fs::read(format!("{KEYS}/{name}")).with_context(|| format!("cannot read {name}"))
        };
        let authority = reqwest::Certificate::from_pem(&read("ca.crt")?).context("ca.crt")?;
        let identity =
            reqwest::Identity::from_pem(&[read("client.crt")?, read("client.key")?].concat());
        super::cryptography().install_default().ok();
        // All mirrors share the authority's one server certificate, which names only loopback.
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([authority])
            .tls_danger_accept_invalid_hostnames(true)
            .identity(identity.context("client.crt")?)
            .connect_timeout(Duration::from_secs(2))
            .read_timeout(Duration::from_secs(20));
        let client = client.build().context("cannot make an HTTP client")?;
        Ok(Self {
            client,
            masters: Paths { root: config.root.clone() }.masters(),
            own_ip: config.node.ip,
        })
    }

    /// The answer of the first mirror that has it.
    pub(super) async fn ask(
        &self,
        method: &Method,
        uri: &Uri,
        headers: &HeaderMap,
    ) -> Result<Option<Response>> {
        if headers.contains_key(RELAYED) {
            return Ok(None);
        }
        let masters = std::fs::read_to_string(&self.masters)
            .with_context(|| format!("cannot read {}", self.masters))?;
        let others =
            masters.lines().filter_map(|line| line.parse().ok()).filter(|ip| *ip != self.own_ip);
        let path = uri.path_and_query().map_or("/", |it| it.as_str());
        let mut answers = FuturesUnordered::from_iter(others.map(|ip| {
            let request = self.client.request(
                method.clone(),
                format!("https://{}{path}", SocketAddr::new(ip, MIRROR_PORT)),
            );
            let ranges = headers.get_all(header::RANGE).into_iter();
            ranges
                .fold(request.header(RELAYED, "1"), |it, range| it.header(header::RANGE, range))
                .send()
        }));
        while let Some(answer) = answers.next().await {
            let Some(answer) = answer.ok().filter(|it| it.status().is_success()) else { continue };
            let (status, headers) = (answer.status(), answer.headers().clone());
            let chunks = try_unfold(answer, |mut answer| async move {
                answer.chunk().await.map(|it| it.map(|chunk| (chunk, answer)))
            });
            let mut response = Response::new(Body::from_stream(chunks));
            (*response.status_mut(), *response.headers_mut()) = (status, headers);
            return Ok(Some(response));
        }
        Ok(None)
    }
}
