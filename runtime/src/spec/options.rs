//! How a change is to be planned and carried out.

use std::num::NonZeroUsize;
use std::time::Duration;

#[derive(Debug, Clone)]
pub struct Options {
    /// Only look: take no locks, and leave a plan that is not to be applied.
    pub dry_run: bool,
    /// Hash every file on the hosts again.
    pub verify: bool,
    /// Move a host's pods away before it is removed.
    pub drain: bool,
    /// How many workers an upgrade takes at a time.
    pub batch: NonZeroUsize,
    /// Also remove the volumes, namespaces and definitions that applications have dropped.
    pub delete_data: bool,
    /// Run hooks.
    pub hooks: bool,
    /// How long one wait, one hook or one of an application's scripts may take.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            dry_run: false,
            verify: false,
            drain: true,
            batch: NonZeroUsize::MIN,
            delete_data: false,
            hooks: true,
            timeout: Duration::from_secs(600),
        }
    }
}
