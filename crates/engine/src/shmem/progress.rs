//! How often the C fast path polls.
//!
//! A get from mapped memory takes a few nanoseconds, and a poll tens of times as long. So the fast path counts
//! its calls, and polls when a countdown ends. The countdown adapts to the program: it is long in a tight
//! loop, and zero in a loop that sleeps.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::Shmem;
use crate::Engine;

/// The countdown aims at one poll in this time.
const PERIOD: Duration = Duration::from_micros(20);
/// The longest countdown. A program that slows down makes this many calls before that is noticed, so it is
/// shorter while MPI is open, whose peers may be waiting for a poll.
const LONGEST: u32 = 8192;
const LONGEST_BESIDE_MPI: u32 = 1024;

#[derive(Default)]
pub(super) struct Polling {
    last_poll: Cell<Option<Instant>>,
    countdown: Cell<u32>,
}

impl Shmem {
    /// Polls, and returns how many calls may pass before the next poll.
    pub fn progress(&self, engine: &Engine) -> u32 {
        // The program may be waiting, so on a shared core this also yields now and then.
        engine.test(|| false);
        let (Polling { last_poll, countdown }, now) = (&self.polling, Instant::now());
        let elapsed = last_poll.replace(Some(now)).map_or(Duration::MAX, |last| now - last);
        let longest =
            if engine.has_mpi() || !engine.core().osc.is_idle() { LONGEST_BESIDE_MPI } else { LONGEST };
        let calls = u128::from(countdown.get()) + 1;
        let calls_per_period = (calls * PERIOD.as_nanos() / elapsed.as_nanos().max(1)).min(2 * calls);
        countdown.set((calls_per_period as u32).min(longest).saturating_sub(1));
        countdown.get()
    }
}
