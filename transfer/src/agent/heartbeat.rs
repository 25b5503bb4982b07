//! A heartbeat that stops when the work does.
//!
//! The kernel's count of context switches tells a thread that hashes for minutes from one that
//! hangs on a dead disk, with no help from the code that does the work.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use sealift_image::Result;

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Thread {
    /// As in `ps`: `R` runs, `D` waits for a disk.
    state: char,
    switches: u64,
}

type Threads = HashMap<OsString, Thread>;

/// Does `work` on this thread, and calls `beat` for each second in which it got further.
pub(super) fn during<T>(beat: impl Fn() -> Result<()> + Send, work: impl FnOnce() -> T) -> T {
    let worker = OsString::from(rustix::thread::gettid().as_raw_nonzero().to_string());
    let (working, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut before = Threads::new();
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let now = threads();
                // If the operator has gone, the work notices by itself.
                if has_progressed(&worker, &before, &now) && beat().is_err() {
                    break;
                }
                before = now;
            }
        });
        let _working = working;
        work()
    })
}

/// The worker may wait for a helper that writes to the disk, and a helper may be the one that hangs.
fn has_progressed(worker: &OsString, before: &Threads, now: &Threads) -> bool {
    let has_run = |id: &OsString| match (before.get(id), now.get(id)) {
        // Some sandboxes count nothing.
        (Some(old), Some(new)) => {
            new.state == 'R' || new.switches == 0 || new.switches != old.switches
        }
        _ => true,
    };
    let mut on_disk = now.iter().filter(|(_, it)| it.state == 'D').map(|(id, _)| id).peekable();
    if on_disk.peek().is_some() { on_disk.any(has_run) } else { has_run(worker) }
}

fn threads() -> Threads {
    let read = |entry: fs::DirEntry| {
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let count = |name| field(name)?.parse::<u64>().ok();
        let switches = count("voluntary_ctxt_switches:")? + count("nonvoluntary_ctxt_switches:")?;
        Some((entry.file_name(), Thread { state: field("State:")?.chars().next()?, switches }))
    };
    fs::read_dir("/proc/self/task").into_iter().flatten().flatten().filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_is_the_workers_unless_a_thread_waits_for_the_disk() {
        let threads = |states: [(char, u64); 2]| -> Threads {
            let states = states.map(|(state, switches)| Thread { state, switches });
            ["worker", "helper"].map(OsString::from).into_iter().zip(states).collect()
        };
        for (now, expected) in [
            ([('R', 1), ('S', 1)], true),
            ([('S', 2), ('S', 1)], true),
            ([('S', 1), ('D', 2)], true),
            ([('S', 1), ('S', 2)], false),
            ([('D', 1), ('S', 2)], false),
            ([('S', 2), ('D', 1)], false),
        ] {
            let found = has_progressed(&"worker".into(), &threads([('S', 1); 2]), &threads(now));
            assert_eq!(found, expected, "{now:?}");
        }
    }
}
