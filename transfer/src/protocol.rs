//! What the two ends of a delivery say to each other. Both are always the same version.
//!
//! A message is two 32-bit lengths, a postcard header, and raw bytes.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use sealift_image::delta::{MAX_PIECE, Span};
use sealift_image::{Context, Digest, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

const MAX_PART: usize = 256 << 20;
/// The most that stands for one piece.
pub(crate) const MAX_BODY: u32 = 2 * MAX_PIECE as u32;
/// About the most of a pack that has arrived and is not yet applied.
pub(crate) const MAX_UNAPPLIED: u64 = 64 << 20;

/// From the operator. A piece's bytes first get into the host's pack file, by SFTP, `Put` or
/// `Fetch`, and then `Piece` says what they are for.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Alive,
    /// Asks for the listing of a release that the host holds.
    Describe(Digest),
    /// Asks the host to serve its pack to the others, until the operator hangs up.
    Listen {
        ip: IpAddr,
        pass: Pass,
    },
    /// The bytes are the new release's listing, packed against that of `base`.
    Listing {
        base: Option<Digest>,
    },
    /// The bytes go to the pack.
    Put {
        offset: u64,
    },
    /// Asks the host to copy `extent` of the pack of `peer` to `offset` of its own.
    Fetch {
        peer: SocketAddr,
        extent: Extent,
        offset: u64,
    },
    /// Each span goes to the file at that position in the listing.
    Piece {
        spans: Vec<(u32, Span)>,
        extent: Extent,
        keep: bool,
    },
    /// Frees a piece that was kept for other hosts.
    Discard(Extent),
    /// No more pieces, unless the host lacks some.
    Finish,
}

/// A part of a pack.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(crate) offset: u64,
    pub(crate) size: u32,
}

impl Extent {
    /// For fetching it from a peer. One that is slower than 1 MB/s is given up, for the operator.
    pub(crate) fn fetch_timeout(self) -> Duration {
        Duration::from_secs(4) + Duration::from_micros(self.size.into())
    }
}

/// What the hosts of one delivery know each other by. It is never written to a disk.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pass {
    pub(crate) certificate: Vec<u8>,
    pub(crate) key: Vec<u8>,
}

impl Pass {
    pub(crate) const NAME: &str = "sealift.invalid";

    pub(crate) fn new() -> Result<Self> {
        let made = rcgen::generate_simple_self_signed([Self::NAME.into()]);
        let made = made.context("cannot make a certificate")?;
        Ok(Self { certificate: made.cert.der().to_vec(), key: made.signing_key.serialize_der() })
    }
}

/// From the host.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    /// The first word, unless there is nothing to do.
    Holdings(Holdings),
    /// The bytes are the listing that was asked for.
    Listing,
    /// On this port, unless the host cannot.
    Listening(Option<u16>),
    /// Answers `Put` and `Fetch`.
    Stored {
        offset: u64,
        is_whole: bool,
    },
    /// One more piece, of `bytes` content, is dealt with.
    Applied {
        bytes: u64,
    },
    /// The files at these positions did not come out right.
    Lacking(Vec<u32>),
    Done(Outcome),
    Failed {
        message: String,
        help: Option<String>,
    },
    /// The agent has made progress since it last said so.
    Working,
    Warning(String),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Holdings {
    /// The most useful first.
    pub(crate) releases: Vec<Held>,
    /// What an interrupted copy left: a position in the listing, and that file's length so far.
    pub(crate) begun: Vec<(u32, u64)>,
    /// The file that packs are written to.
    pub(crate) pack: String,
    /// How much of it the host can keep for others.
    pub(crate) room_to_keep: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Held {
    pub(crate) release: Digest,
    /// The positions of files that no longer have their content, in order.
    pub(crate) spoiled: Vec<u32>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) changed: bool,
}

/// All of a message but the `attached` bytes that must follow.
pub(crate) fn head(message: &impl Serialize, attached: usize) -> Result<Vec<u8>> {
    let header = postcard::to_stdvec(message).context("cannot write a message")?;
    if header.len().max(attached) > MAX_PART {
        return Err(Error::failed("the release has too many files"));
    }
    let lengths = [header.len() as u32, attached as u32].map(u32::to_le_bytes);
    Ok([lengths.as_flattened(), &header].concat())
}

fn buffers(lengths: [[u8; 4]; 2]) -> io::Result<[Vec<u8>; 2]> {
    let lengths = lengths.map(|length| u32::from_le_bytes(length) as usize);
    if lengths.iter().any(|&length| length > MAX_PART) {
        return Err(garbled());
    }
    Ok(lengths.map(|length| vec![0; length]))
}

pub(crate) fn out_of_turn() -> Error {
    Error::damaged("a message came out of turn")
}

pub(crate) fn too_little_space(lack: String) -> Error {
    Error::failed(format!("too little space: {lack}"))
        .with_help("free some space there, or choose a data root on a larger disk")
}

fn garbled() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a message is garbled")
}

pub(crate) fn read<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<(T, Vec<u8>)> {
    let mut lengths = [[0; 4]; 2];
    from.read_exact(lengths.as_flattened_mut())?;
    let [mut header, mut attached] = buffers(lengths)?;
    from.read_exact(&mut header)?;
    from.read_exact(&mut attached)?;
    Ok((postcard::from_bytes(&header).map_err(|_| garbled())?, attached))
}

pub(crate) async fn receive<T: DeserializeOwned>(
    from: &mut (impl AsyncRead + Unpin),
) -> io::Result<(T, Vec<u8>)> {
    let mut lengths = [[0; 4]; 2];
    from.read_exact(lengths.as_flattened_mut()).await?;
    let [mut header, mut attached] = buffers(lengths)?;
    from.read_exact(&mut header).await?;
    from.read_exact(&mut attached).await?;
    Ok((postcard::from_bytes(&header).map_err(|_| garbled())?, attached))
}
