//! Writing to a host's files over SFTP, with many requests in flight.

use std::time::Duration;

use russh_sftp::client::RawSftpSession;
use russh_sftp::protocol::{FileAttributes, OpenFlags};
use sealift_image::{Context, Error, Result};

use crate::Host;
use crate::host::End;

/// The most in one write. OpenSSH takes it in one request.
pub(super) const PART: u32 = 252 << 10;
const LIMITS: &str = "limits@openssh.com";
/// What every server takes in one request.
const SMALL_PART: usize = 32 << 10;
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
        let mut sftp = Self { session, write_size: SMALL_PART, end: process.end };
        if version.extensions.contains_key(LIMITS) {
            let limits = sftp.answer(sftp.session.limits()).await?;
            // Zero is no limit, and a packet also holds the handle and the offset.
            let stated = [limits.max_write_len, limits.max_packet_len.saturating_sub(1024)];
            let most = stated.into_iter().filter(|&size| size > 0).fold(PART.into(), u64::min);
            sftp.write_size = most as usize;
        }
        Ok(sftp)
    }

    /// Gives the file's handle.
    pub(super) async fn open(&self, path: &str, flags: OpenFlags) -> Result<String> {
        let opened = self.session.open(path, OpenFlags::WRITE | flags, FileAttributes::empty());
        Ok(self.answer(opened).await?.handle)
    }

    /// Returns when the server has written `bytes`, which are at most [`PART`].
    pub(super) async fn write(&self, handle: &str, offset: u64, bytes: Vec<u8>) -> Result<()> {
        if bytes.len() <= self.write_size {
            return self.answer(self.session.write(handle, offset, bytes)).await.map(drop);
        }
        let parts = bytes.chunks(self.write_size).zip((offset..).step_by(self.write_size));
        let writes: Vec<_> = parts
            .map(|(part, at)| self.answer(self.session.write(handle, at, part.into())))
            .collect();
        futures::future::try_join_all(writes).await.map(drop)
    }

    pub(super) async fn close(&self, handle: String) -> Result<()> {
        self.answer(self.session.close(handle)).await.map(drop)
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
