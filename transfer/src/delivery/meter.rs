//! How fast a link is, judged by the time for which it had something to carry.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use crate::tasks::locked;

/// Bytes a second below which patches are made faster than the link carries stored frames.
const SLOW: f64 = 25e6;
/// Enough to judge by: seconds, or bytes.
const GLIMPSE: (f64, f64) = (0.3, 16e6);
/// Seconds after which the past counts half.
const MEMORY: f64 = 4.0;

#[derive(Clone, Default)]
pub(super) struct Meter(Arc<Mutex<Reading>>);

#[derive(Default)]
struct Reading {
    in_flight: u32,
    updated: Option<Instant>,
    seconds: f64,
    bytes: f64,
    is_slow: Option<bool>,
}

/// Bytes that are under way.
pub(super) struct Flight(Meter);

impl Meter {
    fn now(&self) -> MutexGuard<'_, Reading> {
        let (mut reading, now) = (locked(&self.0), Instant::now());
        if let Some(before) = reading.updated.replace(now)
            && reading.in_flight > 0
        {
            reading.seconds += (now - before).as_secs_f64();
        }
        reading
    }

    pub(super) fn depart(&self) -> Flight {
        self.now().in_flight += 1;
        Flight(self.clone())
    }

    /// Whether patches pay on a link that is `share` times as fast as this. `None` until
    /// there is enough to judge by. It takes a clear change to change the verdict.
    pub(super) fn is_slow(&self, share: usize) -> Option<bool> {
        let mut reading = self.now();
        if reading.seconds >= GLIMPSE.0 || reading.bytes >= GLIMPSE.1 {
            let limit = if reading.is_slow == Some(true) { 2.0 * SLOW } else { SLOW };
            reading.is_slow = Some(reading.bytes * (share as f64) < limit * reading.seconds);
        }
        reading.is_slow
    }

    /// Whether the link has carried a little already, and faster than `rate` bytes a second.
    pub(super) fn has_exceeded(&self, rate: f64) -> bool {
        let reading = self.now();
        reading.bytes > 1e6 && reading.bytes > rate * reading.seconds
    }

    /// Bytes a second, once the link has been busy for a while.
    pub(super) fn settled_rate(&self) -> Option<f64> {
        let reading = self.now();
        (reading.seconds >= MEMORY / 2.0).then(|| reading.bytes / reading.seconds)
    }
}

impl Flight {
    pub(super) fn arrive(self, bytes: u32) {
        let mut reading = self.0.now();
        reading.bytes += f64::from(bytes);
        if reading.seconds > MEMORY {
            reading.seconds /= 2.0;
            reading.bytes /= 2.0;
        }
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.0.now().in_flight -= 1;
    }
}
