//! Handing this binary to a host that has no sealift yet, and so can speak nothing but TCP.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use sealift_image::{Context, Result};

const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// In case the operator has gone without a word.
const LIFETIME: Duration = Duration::from_secs(600);

/// Sends the running binary to whoever connects to a free port of `ip`, until `input` ends.
/// That port is written to `output`.
pub fn lend(
    ip: IpAddr,
    mut input: impl Read + Send + 'static,
    mut output: impl Write,
) -> Result<()> {
    let listener = TcpListener::bind((ip, 0)).with_context(|| format!("cannot listen on {ip}"))?;
    writeln!(output, "{}", listener.local_addr()?.port()).and_then(|()| output.flush())?;
    let send = |mut stream: TcpStream| {
        stream.set_write_timeout(Some(STALL_TIMEOUT))?;
        io::copy(&mut File::open("/proc/self/exe")?, &mut stream)
    };
    // Whatever fails here, the borrower notices and turns to the operator.
    thread::spawn(move || listener.incoming().map_while(Result::ok).for_each(|it| _ = send(it)));
    let (ended, end) = mpsc::channel();
    thread::spawn(move || ended.send(io::copy(&mut input, &mut io::sink())));
    end.recv_timeout(LIFETIME).ok();
    Ok(())
}
