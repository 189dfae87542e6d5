//! The executor, which all three forms of every collective share.

use std::rc::Rc;

use weft_datatype::Buffer;
use weft_datatype::reduce::Kernel;
use weft_pml::{Context, Envelope, Mode, Pattern, Pml, RequestId, Status};
use weft_transport::{Btl, Link, Peer, Result};

use crate::habit::Habit;
use crate::plan::Planner;
use crate::scratch::{OutOfMemory, Scratch, Span};
use crate::team::{ACROSS, NOTICE, PERSISTENT, SEQUENCE};
use crate::{Call, Collective, Form, Kind, Mismatch, Team};

pub(crate) enum Step {
    /// `source` is this rank as the peer knows it.
    Send {
        peer: Peer,
        source: u32,
        buffer: Buffer,
    },
    Receive {
        source: u32,
        buffer: Buffer,
    },
    /// Waits for every earlier send and receive.
    Wait,
    Copy {
        from: Buffer,
        to: Buffer,
    },
    Combine {
        kernel: Kernel,
        left: *const u8,
        right: *const u8,
        out: Span,
    },
    Apply {
        input: *mut u8,
        inout: *mut u8,
    },
}

/// How far [`Schedule::advance`] got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Progress {
    /// Nowhere: poll, and advance again.
    Stalled,
    /// Some way: poll, and advance again before any sleep.
    Moved,
    /// To a user operation. The caller applies it to the whole vectors at these addresses, and advances again.
    Apply {
        /// The left operand.
        input: *mut u8,
        /// The right operand, and the result.
        inout: *mut u8,
    },
    /// To the end.
    Done,
    /// The ranks disagree, as [`Schedule::mismatch`] tells. The buffers are free, and their content undefined.
    Failed,
}

struct Posted {
    request: RequestId,
    /// For a receive, its size.
    expected: Option<usize>,
}

/// One rank's part in one collective.
#[derive(Default)]
pub struct Schedule {
    steps: Vec<Step>,
    scratch: Scratch,
    team: Option<Team>,
    call: Call,
    /// Set if the plan will do for another such call.
    habit: Option<Habit>,
    tag: u32,
    next: usize,
    posted: Vec<Posted>,
    /// Boxed, because a notice is received into it.
    mismatch: Option<Box<Mismatch>>,
    /// Whether the mismatch is another rank's finding, and has yet to be put on record here.
    hearsay: bool,
}

impl Schedule {
    /// Replaces the plan of an idle schedule, and takes the team's next sequence number unless it fails.
    ///
    /// Roots must be in range and blocks as many as the partners. The schedule uses the buffers until it is
    /// done or has failed.
    #[inline]
    pub fn plan(
        &mut self,
        team: &Team,
        kind: Kind,
        form: Form,
        collective: Collective,
    ) -> std::result::Result<(), OutOfMemory> {
        let habit = Habit::of(team, kind, form, &collective);
        let same_members = |old: &Team| Rc::ptr_eq(&old.local, &team.local) && old.rank == team.rank;
        if habit.is_some() && habit == self.habit && self.team.as_ref().is_some_and(same_members) {
            self.restart();
        } else {
            self.clear();
            self.call =
                Planner::new(team, &mut self.steps, &mut self.scratch).plan(kind, form, collective)?;
            (self.team, self.habit) = (Some(team.clone()), habit);
        }
        let sequence = team.sequence.replace((team.sequence.get() + 1) & SEQUENCE);
        self.tag = if form == Form::Persistent { sequence | PERSISTENT } else { sequence };
        Ok(())
    }

    /// Lets go of the datatypes of an idle schedule that will not be restarted.
    #[inline]
    pub fn retire(&mut self) {
        if self.habit.is_none() {
            self.clear();
        }
    }

    fn clear(&mut self) {
        self.restart();
        self.steps.clear();
        self.scratch.rewind();
        (self.team, self.habit, self.mismatch) = (None, None, None);
    }

    /// Makes an idle schedule run again. One that has failed fails again.
    #[inline]
    pub fn restart(&mut self) {
        assert!(self.posted.is_empty(), "a schedule is reused while it runs");
        self.next = 0;
    }

    /// The memory that it keeps for its next plan.
    #[inline]
    pub fn footprint(&self) -> usize {
        self.scratch.bytes() + self.steps.capacity() * size_of::<Step>()
    }

    /// The call that it was planned for.
    pub fn call(&self) -> Call {
        self.call
    }

    /// The context of its team.
    pub fn context(&self) -> Context {
        self.team.as_ref().map(|team| team.context).unwrap_or_default()
    }

    /// Why it has [failed](Progress::Failed).
    pub fn mismatch(&self) -> Option<Mismatch> {
        self.posted.is_empty().then(|| self.mismatch.as_deref().copied()).flatten()
    }

    /// The requests that it may be waiting for.
    pub fn requests(&self) -> impl Iterator<Item = RequestId> {
        self.posted.iter().map(|posted| posted.request)
    }

    /// Runs steps until one has to wait.
    #[inline]
    pub fn advance<B: Btl>(&mut self, pml: &mut Pml, link: &mut Link<B>) -> Result<Progress> {
        if self.mismatch.is_some() {
            return self.wind_up(pml, link);
        }
        let Some(&Team { context, .. }) = self.team.as_ref() else { return Ok(Progress::Done) };
        let (tag, stamp) = (self.tag, self.call.stamp);
        let (first, mut owes_poll) = (self.next, false);
        while let Some(step) = self.steps.get(self.next) {
            match *step {
                Step::Send { peer, source, ref buffer } => {
                    let envelope = Envelope { context, source, tag, stamp };
                    let request = pml.isend(link, peer, envelope, buffer.clone(), Mode::Standard)?;
                    if request != RequestId::DONE {
                        self.posted.push(Posted { request, expected: None });
                        // A root that never polled would never learn that a receiver is flooded.
                        owes_poll = true;
                    }
                }
                Step::Receive { source, ref buffer } => {
                    let request = pml.irecv(link, Pattern { context, source, tag }, buffer.clone())?;
                    self.posted.push(Posted { request, expected: Some(buffer.len()) });
                }
                Step::Wait if owes_poll => return Ok(Progress::Moved),
                Step::Wait => {
                    while let Some(posted) = self.posted.last() {
                        let Some(status) = pml.take(posted.request) else {
                            return Ok(if self.next == first { Progress::Stalled } else { Progress::Moved });
                        };
                        let misfit = posted.misfit(&status, stamp);
                        self.posted.pop();
                        if let Some(expected) = misfit {
                            self.fail(pml, link, &status.envelope, [expected, status.sent])?;
                            return self.wind_up(pml, link);
                        }
                    }
                }
                Step::Copy { ref from, ref to } => from.copy_to(to),
                // SAFETY: the planner made this step of three equal spans of whole elements.
                Step::Combine { kernel, left, right, out } => unsafe {
                    kernel.combine(left, right, out.start, out.len)
                },
                Step::Apply { input, inout } => {
                    self.next += 1;
                    return Ok(Progress::Apply { input, inout });
                }
            }
            self.next += 1;
        }
        Ok(Progress::Done)
    }

    /// Looks for signs that a stalled schedule will never finish, and says whether it should be advanced
    /// again. It takes time in proportion to the unexpected messages.
    #[cold]
    pub fn audit<B: Btl>(&mut self, pml: &mut Pml, link: &mut Link<B>) -> Result<bool> {
        let (Some(&Team { context, .. }), None) = (self.team.as_ref(), &self.mismatch) else {
            return Ok(false);
        };
        let (sequence, stamp) = (self.tag & SEQUENCE, self.call.stamp);
        let misfit = self.posted.iter().find_map(|posted| {
            let status = pml.status(posted.request)?;
            Some((status.envelope, [posted.misfit(&status, stamp)?, status.sent]))
        });
        let stray = || {
            let mut envelopes = pml.unmatched().map(|(_, envelope, _)| envelope);
            let ours = |found: &Envelope| found.context == context && found.tag & SEQUENCE == sequence;
            let envelope =
                envelopes.find(|found| ours(found) && (found.stamp != stamp || found.tag & NOTICE != 0))?;
            Some((envelope, [0, 0]))
        };
        let Some((envelope, sizes)) = misfit.or_else(stray) else { return Ok(false) };
        if envelope.tag & NOTICE == 0 {
            self.fail(pml, link, &envelope, sizes)?;
        } else {
            self.give_up(pml, link)?;
            let notice = bytemuck::bytes_of_mut(&mut **self.mismatch.insert(Box::default()));
            let buffer = Span { start: notice.as_mut_ptr(), len: notice.len() }.into();
            let request =
                pml.irecv(link, Pattern { context, source: envelope.source, tag: envelope.tag }, buffer)?;
            self.posted.push(Posted { request, expected: None });
            self.hearsay = true;
        }
        Ok(true)
    }

    /// Gives up because of a message, and tells every member.
    #[cold]
    fn fail<B: Btl>(
        &mut self,
        pml: &mut Pml,
        link: &mut Link<B>,
        culprit: &Envelope,
        sizes: [usize; 2],
    ) -> Result<()> {
        self.mismatch = Some(Box::new(Mismatch {
            ranks: [self.team.as_ref().map_or(0, |team| team.rank), culprit.source],
            calls: [self.call, self.call.beside(culprit.stamp)],
            sizes: sizes.map(|size| size as u64),
        }));
        self.give_up(pml, link)?;
        self.notify(pml, link, true)
    }

    fn give_up<B: Btl>(&mut self, pml: &mut Pml, link: &mut Link<B>) -> Result<()> {
        self.habit = None;
        self.requests().try_for_each(|request| pml.cancel(link, request))
    }

    /// Sends a notice to this rank, where it stays as the record that [`crate::leftovers`] reads, and
    /// perhaps to all the others.
    fn notify<B: Btl>(&self, pml: &mut Pml, link: &mut Link<B>, everyone: bool) -> Result<()> {
        let (Some(team), Some(mismatch)) = (&self.team, &self.mismatch) else { return Ok(()) };
        // A member that has left the collective never receives its notice, so nothing may wait for the sends.
        let notice = bytemuck::bytes_of_mut(Box::leak(mismatch.clone()));
        let notice = Span { start: notice.as_mut_ptr(), len: notice.len() };
        let local = team.local.peers.iter().map(|&peer| (peer, team.rank));
        let remote =
            team.remote.iter().flat_map(|peers| peers.iter()).map(|&peer| (peer, team.rank | ACROSS));
        for (index, (peer, source)) in local.chain(remote).enumerate() {
            if everyone || index == team.rank as usize {
                let envelope = Envelope {
                    context: team.context,
                    source,
                    tag: self.tag | NOTICE,
                    stamp: self.call.stamp,
                };
                let request = pml.isend(link, peer, envelope, notice.into(), Mode::Standard)?;
                pml.detach(request);
            }
        }
        Ok(())
    }

    #[cold]
    fn wind_up<B: Btl>(&mut self, pml: &mut Pml, link: &mut Link<B>) -> Result<Progress> {
        self.posted.retain(|posted| pml.take(posted.request).is_none());
        if !self.posted.is_empty() {
            return Ok(Progress::Stalled);
        }
        if std::mem::take(&mut self.hearsay) {
            self.notify(pml, link, false)?;
        }
        Ok(Progress::Failed)
    }
}

impl Posted {
    /// If this is a receive whose message does not fit, the size that it expected.
    #[inline]
    fn misfit(&self, status: &Status, stamp: u32) -> Option<usize> {
        self.expected.filter(|&expected| status.envelope.stamp != stamp || status.sent != expected)
    }
}

impl Drop for Schedule {
    fn drop(&mut self) {
        if !self.posted.is_empty() {
            // Requests still point into these.
            std::mem::forget((std::mem::take(&mut self.scratch), self.mismatch.take()));
        }
    }
}
