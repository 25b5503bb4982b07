//! Reaching a host, and both ends of the delta copy. Knows no Kubernetes.
//!
//! A [`Connector`] turns a [`HostAddress`] and a [`Login`] into a [`Host`], which runs
//! [`Command`]s as root. [`deliver`] makes a tree of files the staged release on many hosts
//! at once, sending each only what it lacks, and [`activate`] makes that the current one.
//! The host's end of a delivery is the [`agent`].
//!
//! Below a cluster's folder on a host, this crate owns:
//!
//! | Path | What it is |
//! |---|---|
//! | `slots/<slot>/{current,previous,staged}` | Links to releases |
//! | `releases/<slot>/<digest>/` | A release's files. It exists only when it is whole. |
//! | `releases/<slot>/<digest>.{listing,stamps}` | What they must be, and how they looked when last verified |
//! | `incoming/` | Releases under way, from which a copy resumes |
//! | `programs/<digest>/sealift` | Verified copies of this program |

pub mod agent;

mod activate;
mod address;
mod delivery;
mod host;
mod inspect;
mod listing;
mod protocol;
mod ssh;
mod stamp;
#[cfg(test)]
mod tests;

use std::sync::{Mutex, MutexGuard, PoisonError};

use sealift_image::{Context, Result};

pub use activate::activate;
pub use address::HostAddress;
pub use delivery::{Delivered, DeliveryOptions, Target, deliver};
pub use host::{Command, Host, HostLock, Output};
pub use inspect::changed_files;
pub use ssh::{Connector, HostKeys, Login};

/// No lock here guards a state that a panic could leave half changed.
fn locked<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("a thread crashed")?
}

/// A task that ends when this is dropped.
struct Background<T = ()>(Option<tokio::task::JoinHandle<T>>);

impl<T: Send + 'static> Background<T> {
    fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Some(tokio::spawn(work)))
    }

    async fn finish(mut self) -> Result<T> {
        match &mut self.0 {
            Some(task) => task.await.context("a task crashed"),
            None => std::future::pending().await,
        }
    }

    /// Lets it run on.
    fn detach(mut self) {
        self.0 = None;
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        self.0.iter().for_each(tokio::task::JoinHandle::abort);
    }
}
