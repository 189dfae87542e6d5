//! One turn of the progress loop, and the calls that make progress without waiting.

use std::cell::Cell;
use std::time::{Duration, Instant};

use weft_transport::{Dispatch, Peek, Peeked};

use crate::{Core, Engine};

/// After this many tests that found nothing, the program is taken to be waiting.
const STALLED_TESTS: u32 = 64 * POLLED_TESTS;
/// At least one test in this many polls.
const POLLED_TESTS: u32 = 64;
/// On a shared core, one failed test in this many yields. The others cost less than a context switch.
const YIELDING_TESTS: u32 = 16;
/// One in this many calls that have nothing to wait for polls all the same.
const TICKS: u32 = 32;
/// The sleep that takes the place of a test's yield, where yields are slow.
const TEST_SLEEP: Duration = Duration::from_micros(50);

pub(crate) struct State {
    /// Whether anything has happened since a wait or a test last looked.
    pub has_event: Cell<bool>,
    /// The tests that have failed with no event, counted for ever.
    failed_tests: Cell<u32>,
    /// The ticks until the next poll.
    ticks: Cell<u32>,
}

impl Default for State {
    fn default() -> Self {
        Self { has_event: Cell::new(false), failed_tests: Cell::new(0), ticks: Cell::new(TICKS) }
    }
}

impl Engine {
    /// Polls once, and advances every protocol and task.
    #[inline(never)]
    pub fn poll(&self) {
        let (active, any_woken) = {
            let Core { link, pml, osc } = &mut *self.core();
            let active = self.or_abort(link.poll(&mut Dispatch { matched: pml, one_sided: osc }))
                | self.or_abort(pml.progress(link))
                | self.or_abort(osc.progress(link));
            (active, pml.any_woken())
        };
        if active {
            self.note_event();
        }
        if self.vcis.any_open() {
            self.poll_vcis();
        }
        if any_woken || self.has_ready_tasks.get() {
            self.advance_tasks();
        }
    }

    /// Notes that something has happened, so that no wait sleeps before it has looked again.
    #[inline(always)]
    pub fn note_event(&self) {
        self.polls.has_event.set(true);
        if self.guard.is_shared() {
            self.guard.wake_sleepers();
        }
    }

    /// Polls now and then. Every call that a program may repeat until a peer acts must tick, even when it
    /// succeeds at once, since that peer may be waiting for this rank's progress on something else.
    ///
    /// Tests and waits tick by themselves. No borrow of the engine may be held.
    #[inline(always)]
    pub fn tick(&self) {
        #[cold]
        fn poll(engine: &Engine) {
            engine.polls.ticks.set(TICKS);
            engine.poll();
        }
        self.polls.ticks.update(|ticks| ticks - 1);
        if self.polls.ticks.get() == 0 {
            poll(self);
        }
    }

    /// Polls for a call that tests `done` and does not wait.
    #[inline]
    pub fn test(&self, mut done: impl FnMut() -> bool) -> bool {
        self.tick();
        let done = done() || {
            self.poll();
            done()
        };
        if !done && !self.polls.has_event.replace(false) {
            self.test_failed();
        }
        done
    }

    /// Counts a test as failed with no poll, if a poll would find nothing. A poll also does periodic work,
    /// such as checking on connections, so some tests are never skipped.
    #[inline(always)]
    pub fn skips_test(&self) -> bool {
        let tests = self.polls.failed_tests.get().wrapping_add(1);
        let Core { link, pml, osc } = &mut *self.core();
        let skips = !tests.is_multiple_of(POLLED_TESTS)
            && self.may_spin()
            && !(pml.is_due() || pml.any_woken() || link.has_backlog())
            && osc.is_idle()
            && self.or_abort(link.peek(Peek { longest: 0, tries: 1 }, |_| None::<()>)) == Peeked::Nothing;
        if skips {
            self.polls.failed_tests.set(tests);
        }
        skips
    }

    /// A program that tests in a loop is waiting, and must not keep a shared core from its peers.
    fn test_failed(&self) {
        self.polls.failed_tests.update(|tests| tests.wrapping_add(1));
        let stalled = self.polls.failed_tests.get().is_multiple_of(STALLED_TESTS);
        if stalled {
            self.audit();
        }
        let shares_core = !self.spin_policy().spins() || self.guard.is_shared();
        if stalled || (shares_core && self.polls.failed_tests.get().is_multiple_of(YIELDING_TESTS)) {
            self.give_way(Instant::now(), TEST_SLEEP);
        }
    }
}
