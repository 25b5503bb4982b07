//! Passing pieces between hosts, over TLS on which both ends show the delivery's certificate.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

use crate::protocol::{Extent, MAX_BODY, Pass};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const STALL_TIMEOUT: Duration = Duration::from_secs(4);

const MAX_CONNECTIONS: usize = 32;
const BUFFER: usize = 128 << 10;

#[derive(Clone)]
pub(super) struct Peers {
    client: Arc<ClientConfig>,
    pack: Arc<File>,
}

impl Peers {
    /// Serves `pack` on a free port of `ip` until this process ends, and gives that port.
    pub(super) fn listen(ip: IpAddr, pass: Pass, pack: Arc<File>) -> io::Result<(Self, u16)> {
        let (client, server) = configs(pass).map_err(io::Error::other)?;
        let listener = TcpListener::bind((ip, 0))?;
        let port = listener.local_addr()?.port();
        let shared = Arc::new((Arc::new(server), pack.clone()));
        thread::Builder::new().spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                if Arc::strong_count(&shared) <= MAX_CONNECTIONS {
                    let shared = shared.clone();
                    // Whatever fails here, the peer notices and turns to the operator.
                    thread::Builder::new().spawn(move || serve(stream, &shared.0, &shared.1)).ok();
                }
            }
        })?;
        Ok((Self { client: Arc::new(client), pack }, port))
    }

    /// Copies `extent` of the peer's pack to `offset` of ours.
    pub(super) fn fetch(&self, peer: SocketAddr, extent: Extent, offset: u64) -> io::Result<()> {
        let deadline = Instant::now() + extent.fetch_timeout();
        let name = Pass::NAME.try_into().map_err(io::Error::other)?;
        let tls = ClientConnection::new(self.client.clone(), name).map_err(io::Error::other)?;
        let mut stream =
            StreamOwned::new(tls, prepare(TcpStream::connect_timeout(&peer, CONNECT_TIMEOUT)?)?);
        stream
            .write_all([extent.offset, extent.size.into()].map(u64::to_le_bytes).as_flattened())?;
        in_parts(extent.size.into(), |start, part| {
            stream.read_exact(part)?;
            if Instant::now() > deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
            self.pack.write_all_at(part, offset + start)
        })
    }
}

fn serve(stream: TcpStream, config: &Arc<ServerConfig>, pack: &File) -> io::Result<()> {
    let tls = ServerConnection::new(config.clone()).map_err(io::Error::other)?;
    let mut stream = StreamOwned::new(tls, prepare(stream)?);
    let mut request = [[0; 8]; 2];
    stream.read_exact(request.as_flattened_mut())?;
    let [offset, size] = request.map(u64::from_le_bytes);
    in_parts(size.min(MAX_BODY.into()), |start, part| {
        pack.read_exact_at(part, offset.saturating_add(start))?;
        stream.write_all(part)
    })?;
    stream.flush()
}

fn in_parts(size: u64, mut step: impl FnMut(u64, &mut [u8]) -> io::Result<()>) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER];
    let mut starts = (0..size).step_by(BUFFER);
    starts.try_for_each(|start| step(start, &mut buffer[..BUFFER.min((size - start) as usize)]))
}

fn prepare(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(STALL_TIMEOUT))?;
    stream.set_write_timeout(Some(STALL_TIMEOUT))?;
    Ok(stream)
}

fn configs(
    pass: Pass,
) -> Result<(ClientConfig, ServerConfig), Box<dyn std::error::Error + Send + Sync>> {
    #[allow(deprecated, reason = "ring is the one provider that builds with no C++ or CMake")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let certificate = CertificateDer::from(pass.certificate);
    let key = || PrivatePkcs8KeyDer::from(pass.key.clone()).into();
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone())?;
    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots.clone().into(), provider.clone());
    let client = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![certificate.clone()], key())?;
    let server = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(verifier.build()?)
        .with_single_cert(vec![certificate], key())?;
    Ok((client, server))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(pass: &Pass, content: &[u8]) -> (Peers, SocketAddr) {
        let (ip, mut pack) = (IpAddr::from([127, 0, 0, 1]), tempfile::tempfile().unwrap());
        pack.write_all(content).unwrap();
        let (peers, port) = Peers::listen(ip, pass.clone(), pack.into()).unwrap();
        (peers, (ip, port).into())
    }

    #[test]
    fn only_hosts_of_the_same_delivery_get_pieces() {
        let ([ours, theirs], extent) =
            ([(); 2].map(|()| Pass::new().unwrap()), Extent { offset: 2, size: 3 });
        let (_, giver) = host(&ours, b"abcdef");
        let (taker, _) = host(&ours, b"");
        taker.fetch(giver, extent, 1).unwrap();
        assert_eq!(io::read_to_string(&*taker.pack).unwrap(), "\0cde");

        // One that trusts the giver, so that it is the giver who refuses.
        let (mut stranger, _) = host(&theirs, b"");
        let mut config = ClientConfig::clone(&taker.client);
        config.client_auth_cert_resolver = stranger.client.client_auth_cert_resolver.clone();
        config.resumption = rustls::client::Resumption::disabled();
        assert!(stranger.fetch(giver, extent, 0).is_err());
        stranger.client = config.into();
        assert!(stranger.fetch(giver, extent, 0).is_err());
        assert_eq!(stranger.pack.metadata().unwrap().len(), 0);
    }
}
