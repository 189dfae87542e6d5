//! The one loop in which every call waits. It polls, so any wait advances everything. Between polls it
//! spins, then yields, then sleeps.

use std::cell::Cell;
use std::time::{Duration, Instant};

use weft_transport::{Backoff, Btl, Throttle, YieldCost};

use crate::Engine;

/// The longest sleep. Nothing relies on it; it only bounds the harm of a wake-up that was lost.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// A store wakes nobody, so a wait on memory sleeps in steps, which grow from the first to the second.
const MEMORY_STEPS: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(2));
/// Audits get one part in this many of the time.
const AUDIT_SHARE: u32 = 32;
/// An audit that seems to take longer was interrupted, and must not put off the next for long.
const LONGEST_AUDIT: Duration = Duration::from_millis(250);

impl Engine {
    /// Has every pending collective look for ranks that disagree with it. That takes time in proportion to all
    /// that is pending, so it is done only when a wait has lasted long, and gets a small share of the time.
    #[cold]
    pub(crate) fn audit(&self) {
        let start = Instant::now();
        if self.waits.next_audit.get().is_none_or(|next| start >= next) {
            self.begin_audit();
            self.wake_all_tasks();
            self.advance_tasks();
            self.waits.next_audit.set(Some(start + start.elapsed().min(LONGEST_AUDIT) * AUDIT_SHARE));
        }
    }

    /// Lets others use the core: by a yield, or where those are slow, by a sleep of at most `longest`.
    #[cold]
    pub(crate) fn give_way(&self, now: Instant, longest: Duration) {
        if self.waits.yield_cost.is_low() {
            // SAFETY: yielding touches nothing.
            unsafe { self.guard.unlocked(std::thread::yield_now) };
            self.waits.yield_cost.record(now.elapsed());
        } else {
            self.sleep(longest);
        }
    }

    /// Makes progress until `done`, which only a frame, a completion or another thread can change.
    #[inline(always)]
    pub fn wait_until(&self, done: impl FnMut() -> bool) {
        self.wait(None, done);
    }

    /// The same, where `done` is the completion of the program's requests. Long messages may then be pipelined.
    #[inline(always)]
    pub fn wait_for_requests(&self, done: impl FnMut() -> bool) {
        self.core().pml.set_attended(true);
        self.wait(None, done);
        self.core().pml.set_attended(false);
    }

    /// Makes progress until `done`, which depends on the program's variables from `address` on. A signal
    /// handler or a process outside the job may store to those too, which the watchdog allows for.
    #[inline(always)]
    pub fn wait_on_variable(&self, address: *const u8, mut done: impl FnMut() -> bool) {
        self.tick();
        if !done() {
            self.watchdog.while_watching(address.addr(), || self.wait_on_memory(done));
        }
    }

    /// Makes progress until `done`, which a store by another rank or a NIC may change.
    #[inline(always)]
    pub fn wait_on_memory(&self, done: impl FnMut() -> bool) {
        self.wait(Some(MEMORY_STEPS.0), done);
    }

    #[inline(always)]
    fn wait(&self, step: Option<Duration>, mut done: impl FnMut() -> bool) {
        let mut wait = Wait {
            backoff: Backoff::new(self.spin_policy()),
            step,
            has_audited: false,
            is_tracked: false,
            began: None,
            has_yielded: false,
            has_spun: false,
            extra_polls: 0,
        };
        self.tick();
        let mut polled = false;
        while !done() {
            if polled {
                self.pause(&mut wait);
            }
            self.poll();
            polled = true;
        }
        if wait.is_tracked {
            self.end_wait(&wait);
        }
    }

    #[cold]
    fn end_wait(&self, wait: &Wait) {
        self.check_out();
        wait.began.inspect(|&began| self.count_wait(began));
    }

    /// What a wait does between two polls.
    #[inline(always)]
    fn pause(&self, wait: &mut Wait) {
        if self.is_measuring() && !wait.is_tracked {
            (wait.is_tracked, wait.began) = (true, Some(Instant::now()));
        }
        if self.polls.has_event.replace(false) {
            self.watchdog.touch();
            wait.backoff.reset();
            (wait.has_audited, wait.has_spun, wait.extra_polls) = (false, false, 0);
            // Part of what an oversubscribed rank waits for has come, so the rest may be close behind.
            if wait.has_yielded && !self.spin_policy().spins() {
                wait.extra_polls = self.waits.brief_spin.begin();
            }
        } else if wait.extra_polls > 0 {
            wait.extra_polls -= 1;
            if wait.extra_polls == 0 {
                self.waits.brief_spin.fail();
            }
        } else if self.guard.is_shared() || !wait.backoff.spin() {
            return self.back_off(wait);
        }
        self.guard.let_others_in();
    }

    /// The pause of a wait that may not spin, or has spun for long enough.
    #[cold]
    fn back_off(&self, wait: &mut Wait) {
        // The rank has a core, but its calling threads may have to share it, so they spin only briefly.
        if self.guard.is_shared()
            && self.spin_policy().spins()
            && !std::mem::replace(&mut wait.has_spun, true)
        {
            wait.extra_polls = self.waits.brief_spin.begin();
            return self.guard.let_others_in();
        }
        let now = Instant::now();
        if let Some(left) = wait.backoff.yielding_left(now) {
            wait.has_yielded = true;
            return self.give_way(now, wait.step.unwrap_or(left));
        }
        // An audit, and one more poll in which a blocking collective makes its own, come before each sleep.
        wait.has_audited = !wait.has_audited;
        if wait.has_audited {
            return self.audit();
        }
        wait.is_tracked = true;
        self.sleep(wait.step.unwrap_or(LONGEST_SLEEP).min(self.check_in()));
        wait.step = wait.step.map(|step| (step + step / 4).min(MEMORY_STEPS.1));
    }

    /// Sleeps until a BTL or another thread has something, or for `longest`.
    fn sleep(&self, longest: Duration) {
        let Some(limit) = self.quiesce_vcis().then(|| self.arm_arenas()).flatten() else { return };
        let longest = longest.min(limit);
        if self.guard.try_park(longest) {
            return;
        }
        let mut fds = Vec::new();
        let longest = self.or_abort(self.core().link.btl.arm(&mut fds)).min(longest);
        let longest = self.arm_vcis(&mut fds).min(longest);
        if !longest.is_zero() {
            self.guard.sleep(fds, longest);
        }
        self.core().link.btl.disarm();
        self.disarm_vcis();
        self.notice_flags();
        // A BTL may refuse to sleep for as long as it is busy, and other threads need the lock meanwhile.
        self.guard.let_others_in();
    }
}

/// One call's wait.
struct Wait {
    backoff: Backoff,
    /// The next sleep of a wait on memory.
    step: Option<Duration>,
    /// Whether the next pause is a sleep, and not an audit. The two alternate.
    has_audited: bool,
    /// Whether the watchdog or the statistics must hear of its end.
    is_tracked: bool,
    /// For the statistics, when it first paused.
    began: Option<Instant>,
    has_yielded: bool,
    /// Whether it has had its brief spin since the last event.
    has_spun: bool,
    /// The polls that are left of a brief spin.
    extra_polls: u32,
}

/// What waits have learnt about the host.
#[derive(Default)]
pub(crate) struct State {
    brief_spin: BriefSpin,
    yield_cost: YieldCost,
    /// The earliest time for the next audit.
    next_audit: Cell<Option<Instant>>,
}

/// A short spin by a waiter that may share its core. It pays if the sender runs on another core, since a
/// message then comes sooner than a yield returns. It is wasted if the sender needs this core, so it is
/// tried less often each time that it fails.
#[derive(Default)]
struct BriefSpin(Throttle<64>);

impl BriefSpin {
    /// A few context switches take about as long.
    const POLLS: u32 = 256;

    /// The polls to make.
    fn begin(&self) -> u32 {
        if !self.0.allows() {
            return 0;
        }
        self.0.succeed();
        Self::POLLS
    }

    fn fail(&self) {
        self.0.fail();
    }
}
