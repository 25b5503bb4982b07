//! A TCP proxy that adds a round-trip time, for `scripts/bench` on kernels without netem.
//!
//! `delay MILLISECONDS LISTEN=TARGET...` serves until its standard input ends.

use std::error::Error;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let round_trip = Duration::from_millis(args.next().ok_or("give the milliseconds")?.parse()?);
    for pair in args {
        let (listen, target) = pair.split_once('=').ok_or("give LISTEN=TARGET")?;
        let (listener, target) = (TcpListener::bind(listen)?, target.parse()?);
        spawn(move || {
            for near in listener.incoming().flatten() {
                spawn(move || join(near, target, round_trip));
            }
        });
    }
    writeln!(io::stdout(), "listening")?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}

fn join(near: TcpStream, target: SocketAddr, round_trip: Duration) -> io::Result<()> {
    // TCP's handshake.
    sleep(round_trip);
    let far = TcpStream::connect(target)?;
    let back = (far.try_clone()?, near.try_clone()?);
    spawn(move || carry(back.0, back.1, round_trip / 2));
    carry(near, far, round_trip / 2)
}

fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, under_way) = mpsc::channel::<(Instant, Vec<u8>)>();
    spawn(move || {
        for (due, bytes) in under_way {
            sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)?;
        }
        to.shutdown(Shutdown::Write)
    });
    let mut buffer = vec![0; 1 << 18];
    while let count @ 1.. = from.read(&mut buffer)? {
        sender.send((Instant::now() + delay, buffer[..count].into())).map_err(io::Error::other)?;
    }
    Ok(())
}
