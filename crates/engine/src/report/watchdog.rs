//! The watchdog over a rank's long waits, which makes a hang explain itself.
//!
//! Under Weft's launcher it answers the sweeps that [`weft_pmi::report`] describes. Under another it
//! says once what it waits for. All of this runs just before a sleep, so short waits pay nothing.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use weft_os::thread::program_threads;
use weft_pmi::report::{Progress, Report};
use weft_pml::{Context, Pattern};
use weft_transport::Peer;

use super::writers;
use crate::lock::thread_id;
use crate::{Engine, Interface};

/// The time between a waiting rank's reports to the launcher. It grows with the wait.
const PERIODS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(1));
/// A wait that is worth a line of its own, where no launcher looks for deadlocks.
const LONG_WAIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Watchdog {
    /// Changes whenever anything happens while a thread waits, and as waits begin and end.
    epoch: Cell<u64>,
    /// What a blocking probe looks for, since it has no request.
    pub probing: Cell<Option<Pattern>>,
    /// For each thread that waits for a lock, its window and rank.
    pub locking: RefCell<Vec<(Context, Peer)>>,
    /// For each thread that waits by reading another host's memory now and then, the sweep in which its last read began.
    remote_readers: RefCell<FxHashMap<usize, Option<u64>>>,
    /// For each thread that waits on a variable of the program, its address.
    variables: RefCell<Vec<usize>>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// The threads that have slept in their present wait, the longest waiting first.
    waiters: Vec<Waiter>,
    /// The last sweep that was heard of, and when.
    sweep: u64,
    asked: Option<Instant>,
    /// That sweep is yet to be answered.
    owes_answer: bool,
    /// The last answer, until a wait ends.
    answer: Option<Progress>,
    /// No launcher runs the sweeps, so the rank counts its own.
    unwatched: bool,
    /// Whether it has printed its line about a long wait.
    has_warned: bool,
    /// What the last answer said of handlers and children.
    may_store: bool,
}

struct Waiter {
    thread: usize,
    call: &'static str,
    since: Instant,
    /// The sweep and the epoch in which it last found that it must wait.
    checked: (u64, u64),
}

impl Watchdog {
    pub fn start() -> Self {
        writers::watch_forks();
        Self::default()
    }

    /// Lists `address` as waited on during `wait`.
    pub fn while_watching(&self, address: usize, wait: impl FnOnce()) {
        self.variables.borrow_mut().push(address);
        wait();
        let mut variables = self.variables.borrow_mut();
        if let Some(place) = variables.iter().position(|&other| other == address) {
            variables.swap_remove(place);
        }
    }

    /// Lists this thread as one that reads another host's memory during `wait`.
    pub fn while_reading(&self, wait: impl FnOnce()) {
        self.remote_readers.borrow_mut().insert(thread_id(), None);
        wait();
        self.remote_readers.borrow_mut().remove(&thread_id());
    }

    /// Notes that this thread has begun one of those reads.
    pub fn note_read(&self) {
        self.remote_readers.borrow_mut().insert(thread_id(), Some(self.state.borrow().sweep));
    }

    /// Notes that something has happened.
    #[inline(always)]
    pub fn touch(&self) {
        self.epoch.update(|epoch| epoch.wrapping_add(1));
    }
}

impl Engine {
    /// Called by a thread that has just found that it must sleep. Returns for how long it may.
    pub(crate) fn check_in(&self) -> Duration {
        let (state, now, thread) = (&mut *self.watchdog.state.borrow_mut(), Instant::now(), thread_id());
        let index = state.waiters.iter().position(|waiter| waiter.thread == thread).unwrap_or_else(|| {
            self.watchdog.touch();
            state.waiters.push(Waiter { thread, call: self.guard.call(), since: now, checked: (0, 0) });
            state.waiters.len() - 1
        });
        let present = (state.sweep, self.watchdog.epoch.get());
        state.waiters[index].checked = present;
        // A read from before the sweep may have missed a store, and one under way would pass for work. So the answer
        // comes after a new read has ended.
        let must_read = |&began: &Option<u64>| began != Some(state.sweep) || !self.core().osc.is_idle();
        let is_reading = self.watchdog.remote_readers.borrow().values().any(must_read);
        if state.owes_answer && !is_reading && state.waiters.iter().all(|waiter| waiter.checked == present) {
            self.answer_sweep(state, now);
        }

        let since = state.waiters[0].since;
        let due = state.asked.map_or(since, |asked| asked.max(since))
            + ((now - since) / 8).clamp(PERIODS.0, PERIODS.1);
        if now < due {
            return due - now;
        }
        let number = self.job().sweep().unwrap_or_else(|why| self.abort(1, why));
        state.unwatched = number.is_none();
        let number = number.unwrap_or(state.sweep + 1);
        state.owes_answer |= number != state.sweep || state.answer.is_none();
        (state.sweep, state.asked) = (number, Some(now));
        // Every waiting thread must look again before the rank may answer.
        self.guard.wake_sleepers();
        Duration::ZERO
    }

    /// Called as a wait ends that has called [`Self::check_in`].
    pub(crate) fn check_out(&self) {
        let (state, thread) = (&mut *self.watchdog.state.borrow_mut(), thread_id());
        state.waiters.retain(|waiter| waiter.thread != thread);
        self.watchdog.touch();
        state.owes_answer = false;
        if state.answer.take().is_some() {
            self.job().resume().unwrap_or_else(|why| self.abort(1, why));
        }
    }

    fn answer_sweep(&self, state: &mut State, now: Instant) {
        // A child may have stored and ended since this rank last looked at its variable, so a change counts
        // as progress.
        let may_store = writers::runs_unseen();
        if std::mem::replace(&mut state.may_store, may_store) != may_store {
            self.watchdog.touch();
        }
        let variables = self.watchdog.variables.borrow();
        let waits_on_memory = !variables.is_empty();
        let (sent, received) = self.frames();
        let progress = Progress { epoch: self.watchdog.epoch.get(), sent, received };
        // A thread that may not call Weft can still store to a flag that an OpenSHMEM wait is watching.
        let threads_matter = self.guard.has_threads() || self.is_open(Interface::Shmem);
        let has_free_thread = program_threads() != Some(state.waiters.len());
        let helpless = !self.watch_outsiders()
            && self.settings().detect_deadlock
            && self.is_idle()
            && !(threads_matter && has_free_thread)
            && !variables.iter().any(|&address| writers::is_shared_with_others(address));
        let mut calls: Vec<_> = state.waiters.iter().map(|waiter| self.with_arguments(waiter.call)).collect();
        calls.sort_unstable();
        calls.dedup();
        let wait = || self.describe_wait(calls.join(", "));

        state.owes_answer = false;
        let unchanged = state.answer.replace(progress) == Some(progress);
        if !state.unwatched {
            let report = Report {
                sweep: state.sweep,
                progress,
                helpless,
                waits_on_memory,
                may_store,
                has_session: self.is_open(Interface::Session),
                has_free_thread,
                wait: wait(),
            };
            self.job().report(&report).unwrap_or_else(|why| self.abort(1, why));
        } else if self.job().size() == 1
            && unchanged
            && helpless
            && !(waits_on_memory && may_store)
            && sent == received
        {
            self.abort(1, format_args!("deadlock: the job's only rank waits in {}", wait()));
        } else if now - state.waiters[0].since >= LONG_WAIT && !std::mem::replace(&mut state.has_warned, true)
        {
            self.job().say(&format!(
                "has waited {} s in {}. It goes on waiting",
                LONG_WAIT.as_secs(),
                wait()
            ));
        }
    }

    /// The frames that this rank has sent and received, on all its endpoints.
    pub(crate) fn frames(&self) -> (u64, u64) {
        let add = |sum: (u64, u64), more: (u64, u64)| (sum.0 + more.0, sum.1 + more.1);
        self.each_core().map(|core| core.link.frames()).fold(self.service_frames(), add)
    }
}
