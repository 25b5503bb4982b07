//! The operator's end of a delivery.

mod program;
mod sftp;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use russh_sftp::protocol::OpenFlags;
use sealift_image::report::{Reporter, Size, Task};
use sealift_image::{Digest, Error, Result, Store, Tree, delta};
use serde::Serialize;
use tokio::io::AsyncWriteExt;

use self::program::{Program, Start};
use crate::host::{Input, Process};
use crate::listing::Listing;
use crate::protocol::{self, Carrier, Extent, Reply, Request};
use crate::{Background, Host, blocking};

/// One tree for one host.
#[derive(Debug, Clone)]
pub struct Target {
    pub host: Host,
    /// The cluster's folder on the host.
    pub root: String,
    /// `base`, or an application image's name.
    pub slot: String,
    pub tree: Arc<Tree>,
}

#[derive(Debug, Clone, Default)]
pub struct DeliveryOptions {
    /// Hash every file on the host again, also those that look unchanged.
    pub verify: bool,
}

/// What a delivery to one host came to.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Delivered {
    /// The tree's digest.
    pub release: Digest,
    /// From this machine to the host, sealift's own program included.
    pub sent_bytes: u64,
    /// The files whose content the host did not have.
    pub sent_files: u64,
    /// Whether the release was newly staged, or mended.
    pub changed: bool,
    /// The verified copy of sealift on the host, or `None` where it cannot run.
    pub program: Option<String>,
}

/// Makes each tree the staged release of its slot, or mends it if it is the current one.
/// All hosts are served at once, and the results are in the order of `targets`.
pub async fn deliver(
    _store: &Store,
    targets: Vec<Target>,
    options: &DeliveryOptions,
    reporter: &Reporter,
) -> Vec<Result<Delivered>> {
    let mut programs = HashMap::new();
    let mut running = Vec::new();
    for target in targets {
        let platform = target.host.platform();
        let program = programs
            .entry(platform.clone())
            .or_insert_with(|| Program::find(platform).map(|it| it.map(Arc::new)))
            .clone();
        let task = reporter.task(target.host.address(), format!("copy {}", target.slot));
        let verify = options.verify;
        running.push(Background::spawn(async move {
            let program =
                program?.ok_or_else(|| Error::failed("there is no sealift for its platform"))?;
            let delivered = copy(&target, &program, verify, &task).await?;
            task.finish(format!("sent {}", Size(delivered.sent_bytes)));
            Ok(delivered)
        }));
    }
    futures::future::join_all(running.into_iter().map(|it| async { it.finish().await? })).await
}

pub(crate) fn check_slot(slot: &str) -> Result<()> {
    let allowed = |b: u8| b.is_ascii_lowercase() || b.is_ascii_digit() || b".-".contains(&b);
    if slot.is_empty() || slot.starts_with('.') || !slot.bytes().all(allowed) {
        return Err(Error::input(format!("{slot:?} cannot name a slot")));
    }
    Ok(())
}

async fn say(input: &mut Input, request: &Request, attached: &[u8]) -> Result<u64> {
    let head = protocol::head(request, attached.len())?;
    input.write_all(&head).await?;
    input.write_all(attached).await?;
    Ok((head.len() + attached.len()) as u64)
}

async fn copy(target: &Target, program: &Program, verify: bool, task: &Task) -> Result<Delivered> {
    check_slot(&target.slot)?;
    let (tree, release) = (&target.tree, target.tree.digest());
    let mut sent_bytes = 0;
    let Process { mut input, mut output, end } = match program
        .start(target, release, verify, &mut sent_bytes)
        .await?
    {
        Start::Running(process) => process,
        Start::Unfit(why) => return Err(Error::failed("it cannot run sealift").with_output(why)),
    };
    let mut hear = async || loop {
        match protocol::receive(&mut output).await {
            Ok((Reply::Failed { message, help }, _)) => {
                return Err(help.into_iter().fold(Error::failed(message), Error::with_help));
            }
            Ok((Reply::Applied { bytes }, _)) => task.advance(bytes),
            Ok(reply) => return Ok(reply),
            Err(_) => return Err(end.failure("sealift ended on the host").await),
        }
    };
    let program = Some(program.path_on_host(&target.root));
    let holdings = match hear().await?.0 {
        Reply::Done(outcome) => {
            return Ok(Delivered {
                release,
                sent_bytes,
                sent_files: 0,
                changed: outcome.changed,
                program,
            });
        }
        Reply::Holdings(holdings) => holdings,
        _ => return Err(Error::damaged("a message came out of turn")),
    };
    let mut have = HashSet::new();
    for held in &holdings.releases {
        say(&mut input, &Request::Describe(held.release), &[]).await?;
        let listing = Listing::unpack(&hear().await?.1, &Listing::default(), held.release)?;
        let sound = listing
            .files()
            .filter(|(index, ..)| held.spoiled.binary_search(&(*index as u32)).is_err());
        have.extend(sound.map(|(.., file)| file.digest));
    }
    let listing = Listing::of(tree);
    let positions: HashMap<Digest, u32> =
        listing.files().map(|(index, _, file)| (file.digest, index as u32)).collect();
    let held: Vec<_> =
        delta::HeldFile::all_of(tree).filter(|file| have.contains(&file.digest)).collect();
    let pieces = delta::plan(tree, &held, |_| 0);
    let sent_files =
        pieces.iter().flat_map(|it| it.spans()).filter(|it| it.1.offset == 0).count() as u64;
    task.set_total(pieces.iter().map(|piece| piece.size()).sum());
    let send = async {
        sent_bytes +=
            say(&mut input, &Request::Listing { base: None }, &listing.pack(&Listing::default())?)
                .await?;
        let sftp = async {
            let sftp = sftp::Sftp::start(&target.host).await.ok()?;
            Some((sftp.open(&holdings.pack, OpenFlags::empty()).await.ok()?, sftp))
        }
        .await;
        let (sftp, positions) = (&sftp, &positions);
        let mut carried = stream::iter(pieces.into_iter().zip(0u64..))
            .map(|(piece, number)| async move {
                let spans =
                    piece.spans().iter().map(|(digest, span)| (positions[digest], *span)).collect();
                let body = blocking(move || piece.stored()?.into_bytes()).await?;
                let Some((handle, sftp)) = sftp else {
                    return Ok((Request::Piece { spans, body: Carrier::Attached }, body, 0));
                };
                let extent = Extent { offset: number << 24, size: body.len() as u32 };
                sftp.write(handle, extent.offset, &body).await?;
                Result::<_>::Ok((
                    Request::Piece { spans, body: Carrier::Pack(extent) },
                    Vec::new(),
                    body.len() as u64,
                ))
            })
            .buffered(3);
        while let Some(next) = carried.next().await {
            let (request, attached, size) = next?;
            sent_bytes += size + say(&mut input, &request, &attached).await?;
        }
        say(&mut input, &Request::Finish, &[]).await?;
        std::future::pending().await
    };
    let reply = tokio::select! { biased; reply = hear() => reply, failed = send => failed }?;
    let Reply::Done(outcome) = reply.0 else { return Err(Error::damaged("files arrived damaged")) };
    if outcome.displaced {
        crate::activate::collect(&target.host, &target.root, &target.slot).await?;
    }
    Ok(Delivered { release, sent_bytes, sent_files, changed: outcome.changed, program })
}
