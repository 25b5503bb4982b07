//! Work that runs side by side: tasks, blocking threads, and the locks between them.

use std::sync::{Mutex, MutexGuard, PoisonError};

use sealift_image::{Context, Result};

/// No lock here guards a state that a panic could leave half changed.
pub(crate) fn locked<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("a thread crashed")?
}

/// A task that ends when this is dropped.
pub(crate) struct Background<T = ()>(Option<tokio::task::JoinHandle<T>>);

impl<T: Send + 'static> Background<T> {
    pub(crate) fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Some(tokio::spawn(work)))
    }

    pub(crate) async fn finish(mut self) -> Result<T> {
        match &mut self.0 {
            Some(task) => task.await.context("a task crashed"),
            None => std::future::pending().await,
        }
    }

    /// Lets it run on.
    pub(crate) fn detach(mut self) {
        self.0 = None;
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        self.0.iter().for_each(tokio::task::JoinHandle::abort);
    }
}
