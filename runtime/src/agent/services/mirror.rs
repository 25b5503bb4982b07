//! A read-only registry of the container images in this host's releases.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path as UrlPath, Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use sealift_image::description::CONTAINER_IMAGES;
use sealift_image::foreign::REGISTRY;
use sealift_image::report::Reporter;
use sealift_image::{Context, Digest, Reference, Result, oci};
use serde::Deserialize;
use tokio::io::AsyncSeekExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::misses::Misses;
use super::peers::{Peers, RELAYED};
use super::{KEYS, MIRROR_PORT, ServiceConfig, notify_ready, proxy};
use crate::state::legacy::LEGACY_REGISTRIES;

pub(super) async fn serve(config: &ServiceConfig, reporter: &Reporter) -> Result<()> {
    let address = SocketAddr::new(config.node.ip, MIRROR_PORT);
    let socket =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let acceptor = acceptor().context("cannot load the mirror's certificates")?;
    let (sender, accepted) = mpsc::channel(16);
    let log = reporter.clone();
    tokio::spawn(async move {
        loop {
            let (acceptor, sender) = (acceptor.clone(), sender.clone());
            let (stream, peer) = proxy::accept(&socket, &log).await;
            tokio::spawn(async move {
                // A stranger, or a check that the port is open, ends here without a word.
                let handshake =
                    tokio::time::timeout(Duration::from_secs(10), acceptor.accept(stream));
                if let Ok(Ok(stream)) = handshake.await {
                    sender.send((stream, peer)).await.ok();
                }
            });
        }
    });
    let peers = Peers::new(config).context("cannot load the mirror's certificates")?;
    notify_ready()?;
    let mirror = Mirror { root: config.root.clone().into(), reporter: reporter.clone() };
    let routes = axum::Router::new().route("/v2/", get("{}")).route("/v2/{*path}", get(answer));
    axum::serve(
        Clients { accepted, address },
        routes.with_state(Arc::new((mirror, peers, Misses::new(Path::new("/"))?))),
    )
    .await
    .context("the mirror stopped")
}

/// Only a host that holds the cluster's client certificate gets in.
fn acceptor() -> Result<TlsAcceptor> {
    let certificate = |name| CertificateDer::from_pem_file(format!("{KEYS}/{name}")).context(name);
    let key = PrivateKeyDer::from_pem_file(format!("{KEYS}/server.key")).context("server.key")?;
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate("ca.crt")?).context("ca.crt")?;
    let provider = Arc::new(super::cryptography());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .context("no TLS version")?
        .with_client_cert_verifier(clients.build().context("ca.crt")?)
        .with_single_cert(vec![certificate("server.crt")?], key)
        .context("server.crt")?;
    Ok(Arc::new(config).into())
}

/// Connections that have passed the handshake, which a slow client must not hold up.
struct Clients {
    accepted: mpsc::Receiver<(TlsStream<TcpStream>, SocketAddr)>,
    address: SocketAddr,
}

impl axum::serve::Listener for Clients {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        match self.accepted.recv().await {
            Some(client) => client,
            None => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

struct Mirror {
    root: PathBuf,
    reporter: Reporter,
}

#[derive(Deserialize)]
struct Origin {
    /// The registry that containerd would have asked.
    ns: Option<String>,
}

async fn answer(
    State(state): State<Arc<(Mirror, Peers, Misses)>>,
    method: Method,
    uri: Uri,
    UrlPath(path): UrlPath<String>,
    Query(Origin { ns }): Query<Origin>,
    headers: HeaderMap,
) -> Response {
    let (mirror, peers, misses) = &*state;
    let found = match mirror.find(&path, ns.as_deref(), &headers).await {
        Ok(None) => peers.ask(&method, &uri, &headers).await,
        found => found,
    };
    match found {
        Ok(Some(response)) => response,
        Ok(None) => {
            // The mirror that was asked first knows whether any has it.
            if !headers.contains_key(RELAYED)
                && let Err(error) = misses.note(&path, ns.as_deref())
            {
                mirror.reporter.warn(format!("cannot note that {path} is missing: {error}"));
            }
            let body = r#"{"errors":[{"code":"NAME_UNKNOWN","message":"not bundled"}]}"#;
            (StatusCode::NOT_FOUND, [(header::CONTENT_TYPE, "application/json")], body)
                .into_response()
        }
        Err(error) => {
            mirror.reporter.warn(format!("cannot serve {path}: {error}"));
            StatusCode::INTERNAL_SERVER_ERROR.into_response()
        }
    }
}

impl Mirror {
    async fn find(
        &self,
        path: &str,
        registry: Option<&str>,
        headers: &HeaderMap,
    ) -> Result<Option<Response>> {
        let Some((rest, wanted)) = path.rsplit_once('/') else { return Ok(None) };
        let Some((repository, kind @ ("manifests" | "blobs"))) = rest.rsplit_once('/') else {
            return Ok(None);
        };
        let releases = self.releases()?;
        let digest = match wanted.parse() {
            Ok(digest) => Some(digest),
            Err(_) if kind == "manifests" => resolve(&releases, registry, repository, wanted)?,
            Err(_) => None,
        };
        let blob = |digest: Digest| {
            let hex = digest.hex();
            let places = [
                format!("{CONTAINER_IMAGES}/blobs/sha256/{hex}"),
                format!("{REGISTRY}/blobs/sha256/{}/{hex}/data", &hex[..2]),
            ];
            let mut paths =
                releases.iter().flat_map(|release| places.iter().map(|it| release.join(it)));
            Some((digest, paths.find(|path| path.exists())?))
        };
        let Some((digest, file)) = digest.and_then(blob) else { return Ok(None) };
        let media_type = match kind {
            "manifests" => manifest_type(&file)?,
            _ => Some("application/octet-stream".into()),
        };
        let Some(media_type) = media_type else { return Ok(None) };

        let mut file = tokio::fs::File::open(file).await?;
        let size = file.metadata().await?.len();
        let mut response = Response::builder()
            .header(header::CONTENT_TYPE, media_type)
            .header("Docker-Content-Digest", digest.to_string());
        let start = resume_at(headers).filter(|start| (1..size).contains(start)).unwrap_or(0);
        if start > 0 {
            file.seek(io::SeekFrom::Start(start)).await?;
            let range = format!("bytes {start}-{}/{size}", size - 1);
            response =
                response.status(StatusCode::PARTIAL_CONTENT).header(header::CONTENT_RANGE, range);
        }
        let body = Body::from_stream(tokio_util::io::ReaderStream::with_capacity(file, 1 << 18));
        response
            .header(header::CONTENT_LENGTH, size - start)
            .body(body)
            .map(Some)
            .context("no answer")
    }

    /// Current releases first, so that they decide a tag. Pods of the previous release, and
    /// of one that is being rolled out, still find their images.
    fn releases(&self) -> Result<Vec<PathBuf>> {
        let slots = std::fs::read_dir(self.root.join("slots"))?.map(|slot| Ok(slot?.path()));
        let mut slots = slots.collect::<io::Result<Vec<_>>>()?;
        slots.sort();
        let releases = ["current", "staged", "previous"].into_iter();
        let all = releases.flat_map(|release| slots.iter().map(move |slot| slot.join(release)));
        Ok(all.filter(|path| path.exists()).collect())
    }
}

/// containerd names the `registry` apart. CRI-O has it as the first folder of the `repository`.
fn resolve(
    releases: &[PathBuf],
    registry: Option<&str>,
    repository: &str,
    tag: &str,
) -> Result<Option<Digest>> {
    let split = registry.map(|registry| (registry, repository)).or(repository.split_once('/'));
    let Some((registry, repository)) = split else { return Ok(None) };
    let Ok(asked) = format!("{}/{repository}:{tag}", LEGACY_REGISTRIES[0]).parse::<Reference>()
    else {
        return Ok(None);
    };
    // sealer's and sealos's registries hold every image under its repository's name alone.
    let is_asked = |has: Reference| {
        (has.repository(), has.tag()) == (asked.repository(), asked.tag())
            && (LEGACY_REGISTRIES.contains(&registry)
                || has.registry().replace(':', "-") == registry.replace(':', "-"))
    };
    for release in releases {
        let index = release.join(CONTAINER_IMAGES).join("index.json");
        let entries = match index.exists() {
            true => oci::parse::<oci::Index>(&std::fs::read(index)?, "index.json")?.manifests,
            false => Vec::new(),
        };
        let named = |entry: &&oci::Descriptor| {
            entry.annotations.get(oci::REF_NAME).is_some_and(|has| has.parse().is_ok_and(is_asked))
        };
        if let Some(entry) = entries.iter().find(named) {
            return Ok(Some(entry.digest));
        }
        let link = release.join(format!(
            "{REGISTRY}/repositories/{}/_manifests/tags/{tag}/current/link",
            asked.repository()
        ));
        if link.exists() {
            return std::fs::read_to_string(link)?.trim().parse().map(Some);
        }
    }
    Ok(None)
}

/// The media type of a blob, if it is a manifest or an index.
fn manifest_type(file: &Path) -> Result<Option<String>> {
    if file.metadata()?.len() > oci::MAX_DOCUMENT {
        return Ok(None);
    }
    let document: serde_json::Value =
        serde_json::from_slice(&std::fs::read(file)?).unwrap_or_default();
    let implied = [("manifests", oci::INDEX), ("layers", oci::MANIFEST)];
    let implied = implied.into_iter().find(|(key, _)| document.get(key).is_some());
    Ok(implied.map(|(_, implied)| document["mediaType"].as_str().unwrap_or(implied).into()))
}

/// containerd goes on with a broken download by `Range: bytes=N-`.
fn resume_at(headers: &HeaderMap) -> Option<u64> {
    headers
        .get(header::RANGE)?
        .to_str()
        .ok()?
        .strip_prefix("bytes=")?
        .strip_suffix('-')?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn one_repository_name_in_two_registries_stays_apart() {
        let root = tempfile::tempdir().unwrap();
        let paths = root.path().join("slots/base/current").join(CONTAINER_IMAGES);
        std::fs::create_dir_all(paths.join("blobs/sha256")).unwrap();
        let manifest = br#"{"layers":[]}"#;
        let mut entry =
            oci::Descriptor::new(oci::MANIFEST, Digest::of(manifest), manifest.len() as u64);
        entry.annotations.insert(oci::REF_NAME.into(), "quay.io/a/b:v1".into());
        std::fs::write(paths.join("blobs/sha256").join(entry.digest.hex()), manifest).unwrap();
        std::fs::write(
            paths.join("index.json"),
            oci::to_bytes(&oci::Index::new(vec![entry])).unwrap(),
        )
        .unwrap();

        let (mirror, headers) =
            (Mirror { root: root.path().into(), reporter: Reporter::default() }, HeaderMap::new());
        let found =
            mirror.find("a/b/manifests/v1", Some("quay.io"), &headers).await.unwrap().unwrap();
        assert_eq!(found.headers()[header::CONTENT_TYPE], oci::MANIFEST);
        for (path, registry) in
            [("a/b/manifests/v1", "docker.io"), ("a/b/blobs/../index.json", "quay.io")]
        {
            assert!(mirror.find(path, Some(registry), &headers).await.unwrap().is_none(), "{path}");
        }
        for (path, registry) in
            [("quay.io/a/b/manifests/v1", None), ("a/b/manifests/v1", Some(LEGACY_REGISTRIES[0]))]
        {
            assert!(mirror.find(path, registry, &headers).await.unwrap().is_some(), "{path}");
        }
    }
}
