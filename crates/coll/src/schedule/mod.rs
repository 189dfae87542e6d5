//! The executor, which all three forms of every collective share.

mod failure;

use weft_datatype::Buffer;
use weft_datatype::reduce::{Fold, Kernel};
use weft_pml::{Context, Envelope, Mode, Pattern, Pml, RequestId, Status};
use weft_transport::{Btl, Link, Peer, Result};

use failure::Failure;

use crate::habit::Habit;
use crate::plan::Planner;
use crate::scratch::{OutOfMemory, Scratch, Span};
use crate::team::PERSISTENT;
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
    /// A receive that is combined as it arrives.
    Fold {
        source: u32,
        fold: Fold,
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
    /// [`Self::repeat`] has begun a run that the next plan is to take up.
    interrupted: bool,
    failure: Option<Box<Failure>>,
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
        let habit = Habit::of(&collective).filter(|_| form == Form::Blocking);
        if habit.is_some_and(|habit| self.is_for(team, habit)) {
            if std::mem::take(&mut self.interrupted) {
                return Ok(());
            }
            self.restart();
        } else {
            self.clear();
            self.call =
                Planner::new(team, &mut self.steps, &mut self.scratch).plan(kind, form, collective)?;
            (self.team, self.habit) = (Some(team.clone()), habit);
        }
        self.tag = team.next_sequence() | if form == Form::Persistent { PERSISTENT } else { 0 };
        Ok(())
    }

    #[inline(always)]
    fn is_for(&self, team: &Team, habit: Habit) -> bool {
        self.habit == Some(habit) && self.team.as_ref().is_some_and(|planned| planned.is(team))
    }

    /// Runs an idle schedule again, with no requests, if it was planned for this very call. `send` and
    /// `receive` move one whole message at once, or decline.
    ///
    /// Unless it returns true, the caller must go on to [`plan`](Self::plan) the call, which takes it up
    /// where it stopped.
    ///
    /// # Safety
    /// The buffers of `habit` are valid, as they were when it was planned.
    #[inline(always)]
    pub unsafe fn repeat(
        &mut self,
        team: &Team,
        habit: Habit,
        send: impl Fn(Peer, &Envelope, &Buffer) -> bool,
        receive: impl Fn(Pattern, &mut [u8]) -> Option<Status>,
    ) -> bool {
        if !self.is_for(team, habit) {
            return false;
        }
        let (context, tag, stamp) = (team.context, team.next_sequence(), self.call.stamp);
        let (mut rest, mut misfit) = (&self.steps[..], None);
        loop {
            // SAFETY: the steps of a habit name only its buffers and the scratch space, all in single runs.
            rest = unsafe {
                match *rest {
                    [] => return true,
                    [Step::Send { peer, source, ref buffer }, ref after @ ..]
                        if send(peer, &Envelope { context, source, tag, stamp }, buffer) =>
                    {
                        after
                    }
                    [Step::Receive { source, ref buffer }, Step::Wait, ref after @ ..] => {
                        let pattern = Pattern { context, source, tag };
                        let Some(status) = buffer.as_run().and_then(
                            #[inline(always)]
                            |room| receive(pattern, &mut *room),
                        ) else {
                            break;
                        };
                        if status.envelope.stamp != stamp || status.sent != buffer.len() {
                            misfit = Some((status.envelope, [buffer.len(), status.sent]));
                            break;
                        }
                        after
                    }
                    [Step::Wait, ref after @ ..] => after,
                    [Step::Combine { kernel, left, right, out }, ref after @ ..] => {
                        kernel.combine(left, right, out.start, out.len);
                        after
                    }
                    _ => break,
                }
            };
        }
        (self.tag, self.next, self.interrupted) = (tag, self.steps.len() - rest.len(), true);
        if let Some((culprit, sizes)) = misfit {
            self.accuse(&culprit, sizes);
        }
        false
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
        (self.team, self.habit, self.failure) = (None, None, None);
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
        self.failure.as_ref().filter(|_| self.posted.is_empty()).map(|failure| failure.mismatch)
    }

    /// The requests that it may be waiting for.
    pub fn requests(&self) -> impl Iterator<Item = RequestId> {
        self.posted.iter().map(|posted| posted.request)
    }

    /// Runs steps until one has to wait.
    #[inline]
    pub fn advance<B: Btl>(&mut self, pml: &mut Pml, link: &mut Link<B>) -> Result<Progress> {
        if self.failure.is_some() {
            return self.wind_up(pml, link);
        }
        let Some(&Team { context, .. }) = self.team.as_ref() else { return Ok(Progress::Done) };
        let (tag, stamp) = (self.tag, self.call.stamp);
        let mode = if self.call.form() == Form::Blocking { Mode::Blocking } else { Mode::Standard };
        let (first, mut owes_poll) = (self.next, false);
        while let Some(step) = self.steps.get(self.next) {
            match *step {
                Step::Send { peer, source, ref buffer } => {
                    let envelope = Envelope { context, source, tag, stamp };
                    let request = pml.isend(link, peer, envelope, buffer.clone(), mode)?;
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
                Step::Fold { source, ref fold } => {
                    let request = pml.irecv_folding(link, Pattern { context, source, tag }, *fold)?;
                    self.posted.push(Posted { request, expected: Some(fold.landing().len()) });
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
                            self.accuse(&status.envelope, [expected, status.sent]);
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
            std::mem::forget((std::mem::take(&mut self.scratch), self.failure.take()));
        }
    }
}
