//! Noticing that work on a host has stopped making progress.

use std::sync::Mutex;
use std::time::Duration;

use sealift_image::Error;
use sealift_image::report::Reporter;
use tokio::time::{Instant, sleep};

use crate::Host;
use crate::tasks::locked;

const WARN_AFTER: Duration = Duration::from_secs(30);
/// The agent's heartbeat comes each second, and needs time to arrive.
const MIN_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Watchdog {
    host: String,
    reporter: Reporter,
    patience: Duration,
    last_progress: Mutex<Instant>,
}

impl Watchdog {
    pub(crate) fn new(host: &Host, reporter: &Reporter, patience: Duration) -> Self {
        Self {
            host: host.address().to_string(),
            reporter: reporter.clone(),
            patience: patience.max(MIN_PATIENCE),
            last_progress: Mutex::new(Instant::now()),
        }
    }

    pub(crate) fn note_progress(&self) {
        *locked(&self.last_progress) = Instant::now();
    }

    /// Warns the operator about this host.
    pub(crate) fn warn(&self, warning: impl std::fmt::Display) {
        self.reporter.warn(format!("{}: {warning}", self.host));
    }

    /// Warns when there has been no progress for a while, and returns when patience runs out.
    pub(crate) async fn expired(&self) -> Error {
        let patience = &self.patience;
        let (warn_after, mut warned_of) = (WARN_AFTER.min(*patience / 2), None);
        self.note_progress();
        loop {
            sleep(Duration::from_millis(500)).await;
            let since = *locked(&self.last_progress);
            if since.elapsed() >= *patience {
                return Error::failed(format!("sealift made no progress on the host for {patience:?}"))
                    .with_help("check the host's disk and load, and run the same command again; --timeout sets how long to wait");
            } else if since.elapsed() >= warn_after && warned_of.replace(since) != Some(since) {
                self.warn(format_args!(
 "sealift has made no progress on the host for {warn_after:?}; giving up after {patience:?}"
                ));
            }
        }
    }
}
