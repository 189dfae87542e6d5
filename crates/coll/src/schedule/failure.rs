//! How a schedule finds that the ranks disagree, and leaves its collective.

use weft_pml::{Envelope, Mode, Pattern, Pml};
use weft_transport::{Btl, Link, Result};

use super::{Posted, Progress, Schedule};
use crate::scratch::Span;
use crate::team::{ACROSS, NOTICE, SEQUENCE};
use crate::{Mismatch, Team};

/// Stays in one place, because a notice may be received into it.
pub(super) struct Failure {
    pub mismatch: Mismatch,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    /// This rank has found the mismatch.
    Found,
    /// Another has, and its notice is among the unexpected messages.
    Announced(Envelope),
    /// That notice is being received.
    Reading,
    /// Only the cancelled requests are left.
    Told,
}

fn span_of(mismatch: &mut Mismatch) -> Span {
    Span { start: std::ptr::from_mut(mismatch).cast(), len: size_of::<Mismatch>() }
}

impl Schedule {
    /// Looks for signs that a stalled schedule will never finish, and says whether it should be advanced
    /// again. It takes time in proportion to the unexpected messages.
    #[cold]
    pub fn audit(&mut self, pml: &Pml) -> bool {
        let (Some(&Team { context, .. }), None) = (self.team.as_ref(), &self.failure) else { return false };
        let (sequence, stamp) = (self.tag & SEQUENCE, self.call.stamp);
        let misfit = self.posted.iter().find_map(|posted| {
            let status = pml.status(posted.request)?;
            Some((status.envelope, [posted.misfit(&status, stamp)?, status.sent]))
        });
        let stray = || {
            let ours = |found: &Envelope| found.context == context && found.tag & SEQUENCE == sequence;
            let telling = |found: &Envelope| found.stamp != stamp || found.tag & NOTICE != 0;
            Some((pml.unmatched().map(|(_, envelope, _)| envelope).filter(ours).find(telling)?, [0, 0]))
        };
        misfit.or_else(stray).map(|(culprit, sizes)| self.accuse(&culprit, sizes)).is_some()
    }

    /// Fails because of a message, given the size that was expected and the one that was sent.
    #[cold]
    pub(super) fn accuse(&mut self, culprit: &Envelope, sizes: [usize; 2]) {
        let mismatch = Mismatch {
            ranks: [self.team.as_ref().map_or(0, |team| team.rank), culprit.source],
            calls: [self.call, self.call.beside(culprit.stamp)],
            sizes: sizes.map(|size| size as u64),
        };
        let stage = if culprit.tag & NOTICE == 0 { Stage::Found } else { Stage::Announced(*culprit) };
        self.failure = Some(Box::new(Failure { mismatch, stage }));
    }

    /// Advances a schedule that has failed.
    #[cold]
    pub(super) fn wind_up<B: Btl>(&mut self, pml: &mut Pml, link: &mut Link<B>) -> Result<Progress> {
        let (Some(team), Some(failure)) = (&self.team, &mut self.failure) else { return Ok(Progress::Done) };
        self.habit = None;
        self.posted.retain(|posted| pml.take(posted.request).is_none());
        let notice = Envelope {
            context: team.context,
            source: team.rank,
            tag: self.tag | NOTICE,
            stamp: self.call.stamp,
        };
        if matches!(failure.stage, Stage::Found | Stage::Announced(_)) {
            self.posted.iter().try_for_each(|posted| pml.cancel(link, posted.request))?;
        }
        match (failure.stage, self.posted.is_empty()) {
            (Stage::Told, true) => return Ok(Progress::Failed),
            (Stage::Told | Stage::Reading, false) => return Ok(Progress::Stalled),
            (Stage::Announced(Envelope { context, source, tag, .. }), _) => {
                let room = span_of(&mut failure.mismatch).into();
                let request = pml.irecv(link, Pattern { context, source, tag }, room)?;
                self.posted.push(Posted { request, expected: None });
                failure.stage = Stage::Reading;
            }
            // Either way this rank sends itself a notice, which stays as the record that `leftovers` reads.
            (stage @ (Stage::Found | Stage::Reading), _) => {
                // A member that has left the collective never receives its notice, so nothing waits for these.
                let payload = span_of(Box::leak(Box::new(failure.mismatch)));
                let local = team.local.peers.iter().map(|&peer| (peer, team.rank));
                let remote =
                    team.remote.iter().flat_map(|peers| peers.iter()).map(|&peer| (peer, team.rank | ACROSS));
                for (index, (peer, source)) in local.chain(remote).enumerate() {
                    if matches!(stage, Stage::Found) || index == team.rank as usize {
                        let request = pml.isend(
                            link,
                            peer,
                            Envelope { source, ..notice },
                            payload.into(),
                            Mode::Standard,
                        )?;
                        pml.detach(request);
                    }
                }
                failure.stage = Stage::Told;
            }
        }
        Ok(Progress::Moved)
    }
}
