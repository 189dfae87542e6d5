//! How the engine's polls and sleeps advance the VCIs.

use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use weft_transport::{Btl, Result};

use super::{Vci, VciId};
use crate::{Core, Engine};

/// A VCI is recalled once its borrower has not polled it for this long. A peer that needs it waits up to twice as long.
const UNUSED: Duration = Duration::from_millis(1);

/// An open VCI, and when the engine last looked whether a borrower uses it.
pub(super) struct Watched {
    pub id: VciId,
    looked: Instant,
}

impl Watched {
    pub fn new(id: VciId) -> Self {
        Self { id, looked: Instant::now() }
    }

    fn is_unused(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.looked + UNUSED;
        if is_due {
            self.looked = now;
        }
        is_due && self.id.get().is_some_and(|vci| !vci.was_used())
    }
}

impl Vci {
    /// Says whether anything happened.
    #[inline(never)]
    pub(super) fn poll(&mut self) -> Result<bool> {
        let Core { link, pml, .. } = &mut self.core;
        Ok(link.poll(pml)? | pml.progress(link)?)
    }

    pub(super) fn disarm(&mut self) {
        if std::mem::take(&mut self.is_armed) {
            self.core.link.btl.disarm();
        }
    }
}

impl Engine {
    /// Polls the VCI that was used last, and one more in turn. So a poll costs the same however many are open.
    #[inline(never)]
    pub(crate) fn poll_vcis(&self) {
        let turn = (self.vcis.turn.get() + 1) % self.vcis.open.borrow().len();
        self.vcis.turn.set(turn);
        let id = self.recall_if_unused(turn);
        self.poll_vci(id);
        if let Some(recent) = self.vcis.recent.get().filter(|&recent| recent != id) {
            self.poll_vci(recent);
        }
    }

    fn recall_if_unused(&self, nth: usize) -> VciId {
        let watched = &mut self.vcis.open.borrow_mut()[nth];
        if let Some(vci) = watched.id.get().filter(|vci| vci.is_away(self.guard()) && watched.is_unused()) {
            vci.recall(self.guard());
        }
        watched.id
    }

    /// Polls a VCI unless it is away, and says whether anything happened.
    fn poll_vci(&self, id: VciId) -> bool {
        let Some(vci) = id.get().filter(|vci| !vci.is_away(self.guard())) else { return false };
        let vci = &mut *vci.get(self.guard());
        vci.core.pml.set_attended(self.core().pml.is_attended());
        let is_active = self.or_abort(vci.poll()) | vci.core.pml.any_woken();
        vci.core.pml.set_attended(false);
        std::iter::from_fn(|| vci.core.pml.next_woken()).for_each(|waker| self.wake(waker));
        if is_active {
            self.note_event();
        }
        is_active
    }

    /// Polls every VCI before a sleep, and says whether all were quiet. This thread's loans end, since another may be
    /// the one that sleeps on the descriptors.
    pub(crate) fn quiesce_vcis(&self) -> bool {
        let mut is_quiet = true;
        for (nth, (id, vci)) in self.vcis.all().enumerate() {
            self.recall_if_unused(nth);
            if !vci.is_away(self.guard()) {
                vci.recall(self.guard());
            }
            is_quiet &= !self.poll_vci(id);
        }
        is_quiet
    }

    /// As [`Btl::arm`]. The sleep must end in time to look at those that are away.
    pub(crate) fn arm_vcis(&self, fds: &mut Vec<RawFd>) -> Duration {
        let mut longest = Duration::MAX;
        for (_, vci) in self.vcis.all() {
            if vci.is_away(self.guard()) {
                longest = longest.min(UNUSED);
            } else {
                let vci = &mut *vci.get(self.guard());
                vci.is_armed = true;
                longest = longest.min(self.or_abort(vci.core.link.btl.arm(fds)));
            }
        }
        longest
    }

    /// Follows every [`arm_vcis`](Self::arm_vcis). One that was lent meanwhile was disarmed then.
    pub(crate) fn disarm_vcis(&self) {
        let here = self.vcis.all().filter(|(_, vci)| !vci.is_away(self.guard()));
        here.for_each(|(_, vci)| vci.get(self.guard()).disarm());
    }
}
