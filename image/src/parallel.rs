//! A few blobs at a time.

use std::io::{self, Read, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::Result;
use crate::oci::Descriptor;
use crate::report::Task;

const THREADS: usize = 4;

/// Does `work` for each blob, the largest first. None starts after one has failed.
pub(crate) fn each_blob<'a>(
    blobs: impl IntoIterator<Item = &'a Descriptor>,
    work: impl Fn(&Descriptor) -> Result<()> + Sync,
) -> Result<()> {
    let mut blobs: Vec<&Descriptor> = blobs.into_iter().collect();
    blobs.sort_by_key(|blob| std::cmp::Reverse(blob.size));
    each(blobs, work)
}

pub(crate) fn each<T: Sync>(items: Vec<&T>, work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    let (next, failure) = (AtomicUsize::new(0), OnceLock::new());
    thread::scope(|scope| {
        for _ in 0..THREADS.min(items.len()) {
            scope.spawn(|| {
                while failure.get().is_none()
                    && let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed))
                {
                    if let Err(error) = work(item) {
                        failure.get_or_init(|| error);
                    }
                }
            });
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// Copies in large pieces, and tells `task` of each.
pub(crate) fn copy(mut from: impl Read, mut to: impl Write, task: &Task) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 18];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => {
                to.write_all(&buffer[..count])?;
                task.advance(count as u64);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
