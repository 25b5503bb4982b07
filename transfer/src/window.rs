//! How many transfers between hosts may run at once.
//!
//! Hosts often share a switch, a hypervisor or a disk array. Without a limit, each transfer would
//! slow down until it missed its deadline, and all hosts would turn to the operator.

use std::time::Duration;

const LEAST: u32 = 16;

/// Grows while transfers end well within their deadlines, and shrinks while they do not.
#[derive(Default)]
pub(crate) struct Window {
    running: u32,
    /// Beyond [`LEAST`].
    extra: u32,
}

impl Window {
    pub(crate) fn has_room(&self) -> bool {
        self.running < LEAST + self.extra
    }

    pub(crate) fn begin(&mut self) {
        self.running += 1;
    }

    pub(crate) fn end(&mut self, took: Duration, deadline: Duration) {
        if took > deadline / 8 {
            self.extra = self.extra.saturating_sub(1);
        } else if !self.has_room() {
            self.extra += 1;
        }
        self.running -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quick_transfers_widen_it_and_slow_ones_narrow_it_to_the_least() {
        let mut window = Window::default();
        let mut after = |transfers, seconds| {
            for _ in 0..transfers {
                while window.has_room() {
                    window.begin();
                }
                window.end(Duration::from_secs(seconds), Duration::from_secs(16));
            }
            LEAST + window.extra
        };
        assert_eq!([after(100, 1), after(50, 5), after(500, 5)], [116, 66, 16]);
    }
}
