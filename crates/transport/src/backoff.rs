//! How a rank waits: it spins, then yields, then sleeps.

use std::os::fd::{BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// How long a wait keeps its core.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    spins: u32,
    yielding: Duration,
}

impl Patience {
    /// Each rank has a core. A wake-up costs tens of microseconds, which is little after this long.
    pub const DEDICATED: Self = Self { spins: 4096, yielding: Duration::from_millis(5) };
    /// Ranks share cores, so the peer may need this one in order to answer.
    pub const CROWDED: Self = Self { spins: 0, yielding: Duration::from_micros(500) };

    /// Whether waits may spin.
    pub fn spins(self) -> bool {
        self.spins > 0
    }
}

/// The state of one wait.
#[derive(Debug)]
pub struct Backoff {
    patience: Patience,
    idle: u32,
    yielding_since: Option<Instant>,
}

impl Backoff {
    /// Starts a wait.
    #[inline]
    pub fn new(patience: Patience) -> Self {
        Self { patience, idle: 0, yielding_since: None }
    }

    /// Starts over, because something happened.
    #[inline]
    pub fn reset(&mut self) {
        *self = Self::new(self.patience);
    }

    /// Lets a moment pass after a poll that found nothing. False when it is time to sleep instead.
    #[inline]
    pub fn pause(&mut self) -> bool {
        self.spin() || self.is_patient().then(std::thread::yield_now).is_some()
    }

    /// Whether to poll again at once.
    ///
    /// There is no `spin_loop` hint between polls: a hypervisor answers a run of them by taking the
    /// core away, and each delays the sight of a message.
    #[inline]
    pub fn spin(&mut self) -> bool {
        let spins = self.idle < self.patience.spins;
        self.idle += u32::from(spins);
        spins
    }

    /// Whether to yield and poll again, rather than sleep.
    #[cold]
    pub fn is_patient(&mut self) -> bool {
        let now = Instant::now();
        now - *self.yielding_since.get_or_insert(now) < self.patience.yielding
    }
}

/// Sleeps until one of `fds` is readable, a signal arrives, or `longest` has passed.
pub fn sleep_on(fds: &[RawFd], longest: Duration) {
    // SAFETY: the descriptors are only polled; one that was closed makes the call return at once.
    let borrowed = fds.iter().map(|&fd| unsafe { BorrowedFd::borrow_raw(fd) });
    let mut fds: Vec<_> = borrowed.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    // An error is a spurious wake-up, which every caller allows for.
    let _ = poll(&mut fds, Timespec::try_from(longest).ok().as_ref());
}
