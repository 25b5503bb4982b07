//! A TCP proxy on loopback that leads to whichever control-plane host answers.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use sealift_image::report::Reporter;
use sealift_image::{Error, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// How long one host has to answer before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(300);
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// A host that lost power closes nothing; its connections end after about this long.
const DEAD_AFTER: Duration = Duration::from_secs(15);

/// The control-plane hosts, as the last probes found them.
#[derive(Debug, Clone, Default)]
pub(super) struct Ranking {
    /// In the order to try them.
    pub(super) hosts: Vec<IpAddr>,
    /// Those whose API server has been unready for a while, if another's is ready.
    pub(super) given_up: Vec<IpAddr>,
}

/// With `follows_readiness`, connections to a host that is given up are closed, so that their
/// clients connect anew and reach another.
pub(super) async fn serve(
    socket: TcpListener,
    port: u16,
    follows_readiness: bool,
    ranking: watch::Receiver<Ranking>,
    reporter: &Reporter,
) {
    loop {
        let (mut client, _) = accept(&socket, reporter).await;
        let (hosts, mut ranking, reporter) =
            (ranking.borrow().hosts.clone(), ranking.clone(), reporter.clone());
        tokio::spawn(async move {
            let mut server = match connect(&hosts, port).await {
                Ok(server) => server,
                Err(error) => return reporter.warn(error.to_string()),
            };
            let ip =
                server.peer_addr().ok().map(|address| address.ip()).filter(|_| follows_readiness);
            let given_up = async {
                ranking
                    .wait_for(|it| ip.is_some_and(|ip| it.given_up.contains(&ip)))
                    .await
                    .map(drop)
            };
            // Either side hanging up is how these connections end.
            tokio::select! {
                _ = tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, 1 << 16, 1 << 16) => {}
                _ = given_up => {}
            }
        });
    }
}

pub(super) async fn accept(socket: &TcpListener, reporter: &Reporter) -> (TcpStream, SocketAddr) {
    loop {
        match socket.accept().await.and_then(|(stream, peer)| Ok((tuned(stream)?, peer))) {
            Ok(client) => return client,
            Err(error) => {
                reporter.warn(format!("cannot accept a connection: {error}"));
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn connect(hosts: &[IpAddr], port: u16) -> Result<TcpStream> {
    let attempt = |ip: IpAddr| async move {
        let address = SocketAddr::new(ip, port);
        let stream = tokio::time::timeout(CONNECT_DEADLINE, TcpStream::connect(address)).await;
        stream
            .unwrap_or_else(|late| Err(late.into()))
            .and_then(tuned)
            // Keepalive does not run while data is unacknowledged.
            .and_then(|it| {
                socket2::SockRef::from(&it).set_tcp_user_timeout(Some(DEAD_AFTER)).map(|()| it)
            })
            .map_err(|e| format!("{address}: {e}"))
    };
    let (mut waiting, mut tries, mut failures) =
        (hosts.iter(), FuturesUnordered::new(), Vec::new());
    loop {
        tries.extend(waiting.next().map(|ip| attempt(*ip)));
        match tokio::time::timeout(HEAD_START, tries.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(failure))) => failures.push(failure),
            Ok(None) => {
                return Err(Error::transient(format!(
                    "no control-plane host answers: {}",
                    failures.join("; ")
                )));
            }
            Err(_) => {}
        }
    }
}

fn tuned(stream: TcpStream) -> std::io::Result<TcpStream> {
    stream.set_nodelay(true)?;
    let socket = socket2::SockRef::from(&stream);
    let probes =
        socket2::TcpKeepalive::new().with_time(DEAD_AFTER / 3).with_interval(DEAD_AFTER / 5);
    socket.set_tcp_keepalive(&probes.with_retries(3))?;
    Ok(stream)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_connection_ends_when_its_server_is_given_up() {
        use tokio::io::AsyncReadExt;
        let (server, socket) = (
            TcpListener::bind("127.0.0.2:0").await.unwrap(),
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
        );
        let (target, own) = (server.local_addr().unwrap(), socket.local_addr().unwrap());
        let (ranking, ranked) =
            watch::channel(Ranking { hosts: vec![target.ip()], given_up: Vec::new() });
        tokio::spawn(async move {
            serve(socket, target.port(), true, ranked, &Reporter::default()).await
        });
        let mut client = TcpStream::connect(own).await.unwrap();
        let _silent = server.accept().await.unwrap();
        ranking.send_modify(|ranking| ranking.given_up.push(target.ip()));
        let read = tokio::time::timeout(Duration::from_secs(60), client.read(&mut [0])).await;
        assert_eq!(read.unwrap().unwrap(), 0);
    }

    #[tokio::test]
    async fn a_host_that_refuses_is_passed_over() {
        let live = TcpListener::bind("127.0.0.2:0").await.unwrap();
        let address = live.local_addr().unwrap();
        let dead: IpAddr = "127.0.0.3".parse().unwrap();
        let stream = connect(&[dead, address.ip()], address.port()).await.unwrap();
        assert_eq!(stream.peer_addr().unwrap(), address);
        assert_eq!(socket2::SockRef::from(&stream).tcp_user_timeout().unwrap(), Some(DEAD_AFTER));
        let error = connect(&[dead], address.port()).await.unwrap_err();
        assert!(error.message().contains("127.0.0.3"), "{error}");
    }
}
