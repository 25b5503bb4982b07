//! Getting sealift itself onto a host, and starting it there.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use flate2::{Compression, read::GzEncoder};
use sealift_image::{Context, Digest, Error, Hasher, Platform, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::sync::OnceCell;

use super::Target;
use crate::host::Process;
use crate::{Command, blocking};

/// A build of sealift on this machine.
pub(super) struct Program {
    path: PathBuf,
    digest: Digest,
    size: u64,
    gzipped: OnceCell<Result<Bytes>>,
}

pub(super) enum Start {
    Running(Process),
    /// Why the host cannot run the program.
    Unfit(String),
}

impl Program {
    /// The running program, or `sealift-linux-<arch>` beside it for another platform.
    pub(super) fn find(platform: &Platform) -> Result<Option<Self>> {
        let own = std::env::current_exe().context("cannot find sealift's own file")?;
        let beside = own.with_file_name(format!("sealift-linux-{}", platform.architecture));
        if Platform::local().accepts(platform) {
            // Stays the running program even if its file is replaced meanwhile.
            Self::open(Path::new("/proc/self/exe")).map(Some)
        } else {
            beside.exists().then(|| Self::open(&beside)).transpose()
        }
    }

    fn open(path: &Path) -> Result<Self> {
        let mut hasher = Hasher::default();
        let size = File::open(path)
            .and_then(|file| io::copy(&mut BufReader::with_capacity(1 << 18, file), &mut hasher))
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path: path.into(), digest: hasher.finish(), size, gzipped: OnceCell::new() })
    }

    pub(super) fn path_on_host(&self, root: &str) -> String {
        format!("{root}/programs/{}/sealift", self.digest.hex())
    }

    /// Starts the agent, and adds to `sent` the bytes that it took to get it there.
    pub(super) async fn start(
        &self,
        target: &Target,
        release: Digest,
        verify: bool,
        sent: &mut u64,
    ) -> Result<Start> {
        let Target { host, root, slot, .. } = target;
        let command = Command::script(include_str!("program.sh"))
            .env("VERIFY", if verify { "yes" } else { "" })
            .env("SIZE", self.size.to_string())
            .args([root, &self.digest.hex()])
            .args(["agent", "receive"])
            .args(verify.then_some("--verify"))
            .args(["--", root, slot, &release.to_string()]);
        let mut process = host.start(&command).await?;
        loop {
            let mut word = String::new();
            process.output.read_line(&mut word).await?;
            let bytes = match word.trim() {
                "ready" => return Ok(Start::Running(process)),
                "send-gzip" => self.gzipped().await?,
                "send" => tokio::fs::read(&self.path).await?.into(),
                "unfit" => {
                    let error = process.end.failure("it does not start").await;
                    return Ok(Start::Unfit(error.output().unwrap_or(error.message()).into()));
                }
                "unsafe" => {
                    return Err(Error::failed(format!("others than root can write to {root}"))
                        .with_help("make it and its folder programs root's, with mode 755"));
                }
                _ => {
                    return Err(process.end.failure(format!("cannot put sealift in {root}")).await);
                }
            };
            let send = async {
                process.input.write_all(format!("{}\n", bytes.len()).as_bytes()).await?;
                process.input.write_all(&bytes).await
            };
            // If the host stops listening, its next word says why.
            tokio::select! {
                _ = send => *sent += bytes.len() as u64,
                _ = process.end.status() => {}
            }
        }
    }

    async fn gzipped(&self) -> Result<Bytes> {
        let path = self.path.clone();
        let compress = move || {
            let mut packed = Vec::new();
            GzEncoder::new(File::open(path)?, Compression::new(2)).read_to_end(&mut packed)?;
            Ok(packed.into())
        };
        self.gzipped.get_or_init(|| blocking(compress)).await.clone()
    }
}
