//! Blocking code on this machine that works on another host.

use std::sync::Arc;
use std::time::Duration;

use sealift_disk::Disk;
use sealift_image::Result;
use sealift_image::report::Reporter;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::session::{Caller, Session};
use super::shell::Shell;
use crate::Host;
use crate::operation::Machine;
use crate::tasks::blocking;
use crate::watchdog::Watchdog;

/// Does `work` on a thread of its own, with a [`Machine`] that is `host` behind its shell. Once
/// this future is dropped, every call that `work` makes to the host fails.
pub(crate) async fn through_shell<T: Send + 'static>(
    host: &Host,
    reporter: &Reporter,
    patience: Duration,
    name: &str,
    work: impl FnOnce(&Machine) -> Result<T> + Send + 'static,
) -> Result<T> {
    let stop = CancellationToken::new();
    let _stop_on_drop = stop.clone().drop_guard();
    let span = tracing::info_span!("operation", host = %host.address(), name);
    let caller =
        Arc::new(Caller { host: host.clone(), runtime: tokio::runtime::Handle::current(), stop });
    let session = Session::start(caller.clone(), Watchdog::new(host, reporter, patience));
    let session = session.instrument(span.clone()).await?;
    let (address, reporter) = (host.address().clone(), reporter.clone());
    blocking(move || {
        let _entered = span.enter();
        work(&Machine::new(
            Disk::new(Shell::new(session, "/".into())?),
            move |command| caller.wait(caller.host.try_run(command)),
            move |warning| reporter.warn(format!("{address}: {warning}")),
        ))
    })
    .await
}

/// The file system that hosts without the agent get, here for this machine's files below `root`
/// and as the current user. Use it on a thread that runs no async code; it has that thread's mounts.
#[cfg(any(test, feature = "faults"))]
pub fn local_shell(root: &std::path::Path) -> Result<impl sealift_disk::FileSystem + use<>> {
    static RUNTIME: std::sync::LazyLock<std::io::Result<tokio::runtime::Runtime>> =
        std::sync::LazyLock::new(|| {
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()
        });
    let runtime = RUNTIME.as_ref().map_err(|error| sealift_image::Error::from_source(error))?;
    let host = Host::unprivileged(sealift_image::Platform::local())?;
    let watchdog = Watchdog::new(&host, &Reporter::default(), host.patience());
    let caller = Caller { host, runtime: runtime.handle().clone(), stop: CancellationToken::new() };
    Shell::new(runtime.block_on(Session::start(Arc::new(caller), watchdog))?, root.canonicalize()?)
}
