//! Writing to a host's files over SFTP, with many requests in flight.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use russh_sftp::client::RawSftpSession;
use russh_sftp::protocol::{FileAttributes, OpenFlags};
use sealift_image::{Context, Error, Result};

use crate::Host;
use crate::host::End;

/// What every server takes in one request.
const WRITE: usize = 32 << 10;
/// What OpenSSH takes, which tells so by this extension.
const LARGE_WRITE: (&str, usize) = ("limits@openssh.com", 252 << 10);
/// Twice the window that OpenSSH gives a channel.
const IN_FLIGHT: usize = 4 << 20;
/// A profile that prints garbles the protocol, so that no answer ever comes.
const GREETING_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Sftp {
    session: RawSftpSession,
    write_size: usize,
    end: End,
}

impl Sftp {
    pub(super) async fn start(host: &Host) -> Result<Self> {
        let process = host.start_sftp().await?;
        let session = RawSftpSession::new(tokio::io::join(process.output, process.input));
        // Its clock runs while a request waits its turn; the connection has its own deadlines.
        session.set_timeout(24 * 3600);
        let version = tokio::select! {
            version = session.init() => version.ok(),
            _ = process.end.status() => None,
            () = tokio::time::sleep(GREETING_TIMEOUT) => None,
        };
        let version = version.ok_or_else(|| Error::failed("the host has no SFTP server"))?;
        let is_openssh = version.extensions.contains_key(LARGE_WRITE.0);
        let write_size = if is_openssh { LARGE_WRITE.1 } else { WRITE };
        Ok(Self { session, write_size, end: process.end })
    }

    /// Gives the file's handle.
    pub(super) async fn open(&self, path: &str, flags: OpenFlags) -> Result<String> {
        let opened = self.session.open(path, OpenFlags::WRITE | flags, FileAttributes::empty());
        Ok(self.answer(opened).await?.handle)
    }

    /// Returns when the server has written all of `bytes`.
    pub(super) async fn write(&self, handle: &str, offset: u64, bytes: &[u8]) -> Result<()> {
        let write = |start: usize| async move {
            let part = &bytes[start..bytes.len().min(start + self.write_size)];
            self.answer(self.session.write(handle, offset + start as u64, part.into()))
                .await
                .map(drop)
        };
        let starts = stream::iter((0..bytes.len()).step_by(self.write_size));
        starts.map(write).buffered(IN_FLIGHT / self.write_size).try_collect().await
    }

    async fn answer<T, E: std::error::Error + 'static>(
        &self,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            status = self.end.status() => {
                status.and_then(|_| Err(Error::transient("the SFTP server has ended")))
            }
            answer = request => answer.context("cannot write over SFTP"),
        }
    }
}
