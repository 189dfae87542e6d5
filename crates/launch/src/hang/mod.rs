//! Finds deadlocks in the reports of waiting ranks, and shows who waits for what.
//!
//! A job is deadlocked when two sweeps in a row find every rank waiting and unchanged, with as many
//! frames received as sent, and none of them able to help itself. Time plays no part in that: a rank
//! that computes or is stopped answers no sweep, however long it takes.

pub(crate) mod status;
mod table;

use std::time::{Duration, Instant};

use weft_pmi::report::{Progress, Report};

pub(crate) use self::table::{State, table};

/// How long a job may stand still, with no proof that it must, before the user is told.
pub(crate) const SUSPICIOUS: Duration = Duration::from_secs(30);

/// Waiting ranks speak up about once a second.
const SILENT: Duration = Duration::from_secs(3);

/// What a finished sweep shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Finding {
    Deadlock,
    /// Nothing has moved for [`SUSPICIOUS`], but a thread or a transfer may yet change that.
    Standstill,
}

struct Waiter {
    report: Report,
    heard: Instant,
}

pub(crate) struct Sweeper {
    sweep: u64,
    waiters: Vec<Option<Waiter>>,
    /// How many of the waiters have answered this sweep.
    answered: usize,
    /// The last finished sweep, and since when sweeps have been like it.
    last: Option<(Vec<(Progress, bool)>, Instant)>,
    warned: bool,
}

impl Sweeper {
    pub(crate) fn new(size: u32) -> Self {
        Self { sweep: 1, waiters: (0..size).map(|_| None).collect(), answered: 0, last: None, warned: false }
    }

    /// Tells a rank which sweep is under way.
    pub(crate) fn ask(&mut self, rank: u32, now: Instant) -> u64 {
        self.waiters[rank as usize].iter_mut().for_each(|waiter| waiter.heard = now);
        self.sweep
    }

    /// Forgets what a rank has reported.
    pub(crate) fn resume(&mut self, rank: u32) {
        let waiter = self.waiters[rank as usize].take();
        self.answered -= usize::from(waiter.is_some_and(|waiter| waiter.report.sweep == self.sweep));
    }

    pub(crate) fn report(&mut self, rank: u32, mut report: Report, now: Instant) -> Option<Finding> {
        self.resume(rank);
        report.sweep = report.sweep.min(self.sweep);
        self.answered += usize::from(report.sweep == self.sweep);
        self.waiters[rank as usize] = Some(Waiter { report, heard: now });
        if self.answered < self.waiters.len() {
            return None;
        }
        (self.sweep, self.answered) = (self.sweep + 1, 0);

        let found: Vec<_> = self
            .waiters
            .iter()
            .flatten()
            .map(|waiter| (waiter.report.progress, waiter.report.helpless))
            .collect();
        let Some((_, since)) = self.last.as_ref().filter(|(last, _)| *last == found) else {
            self.last = Some((found, now));
            return None;
        };
        let in_flight =
            found.iter().fold(0u64, |sum, (rank, _)| sum.wrapping_add(rank.sent).wrapping_sub(rank.received));
        if in_flight == 0 && found.iter().all(|&(_, helpless)| helpless) {
            return Some(Finding::Deadlock);
        }
        (now - *since >= SUSPICIOUS && !std::mem::replace(&mut self.warned, true))
            .then_some(Finding::Standstill)
    }

    /// The state of a rank that is in no fence and has not exited.
    pub(crate) fn state(&self, rank: u32, now: Instant) -> State<'_> {
        match &self.waiters[rank as usize] {
            Some(waiter) if now - waiter.heard < SILENT => State::Waiting(&waiter.report.wait),
            Some(_) => State::Other("(stopped in a wait)"),
            None => State::Other("(running)"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has both ranks of a job answer the current sweep. `change` makes the second one's report differ.
    fn sweep(sweeper: &mut Sweeper, now: Instant, change: impl Fn(&mut Report)) -> Option<Finding> {
        let first = Report { sweep: sweeper.ask(0, now), helpless: true, ..Report::default() };
        let mut second = first.clone();
        change(&mut second);
        assert_eq!(sweeper.report(0, first, now), None);
        sweeper.report(1, second, now)
    }

    #[test]
    fn it_takes_two_like_sweeps() {
        let (sweeper, now) = (&mut Sweeper::new(2), Instant::now());
        assert_eq!(sweep(sweeper, now, |_| {}), None);
        assert_eq!(sweep(sweeper, now, |report| report.progress.epoch = 1), None);
        assert_eq!(sweep(sweeper, now, |report| report.progress.epoch = 1), Some(Finding::Deadlock));
    }

    #[test]
    fn an_answer_to_an_old_sweep_does_not_count() {
        let (sweeper, now) = (&mut Sweeper::new(2), Instant::now());
        for _ in 0..5 {
            assert_eq!(sweep(sweeper, now, |report| report.sweep = 1), None);
        }
    }

    #[test]
    fn a_frame_in_flight_or_a_free_thread_earns_one_warning_at_most() {
        let changes: [fn(&mut Report); 2] =
            [|report| report.progress.sent = 1, |report| report.helpless = false];
        for change in changes {
            let (sweeper, start) = (&mut Sweeper::new(2), Instant::now());
            let findings =
                [0, 0, 0, 1, 2].map(|periods| sweep(sweeper, start + SUSPICIOUS * periods, change));
            assert_eq!(findings, [None, None, None, Some(Finding::Standstill), None]);
        }
    }
}
