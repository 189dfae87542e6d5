//! Sends, receives and short waits on a VCI that is lent to the calling thread.

use weft_datatype::Buffer;
use weft_pml::{Envelope, Mode, Pattern, RequestId};
use weft_transport::Peer;

use super::{MODEX, Vci, VciId};
use crate::lock::Borrowed;
use crate::{Core, Status};

/// One call in this many polls the engine. The program may be repeating it until a peer acts, which may need that.
const TICKS: u32 = 1024;
/// A test that fails counts as this many calls, since the program is then waiting.
const FAILED_TEST: u32 = 16;
/// A wait that has found nothing in this many polls is left to the engine, which can yield and sleep.
const POLLS: usize = 2048;
/// So is one that has made this many in all, since the request may need what only the engine polls.
const MOST_POLLS: usize = 8 * POLLS;
/// How often a blocking receive looks for its frame before it is posted.
const RECEIVE_TRIES: usize = 256;

/// How far a [`VciCall`] took a request.
pub enum Outcome {
    /// It has succeeded, and is freed.
    Finished(Status),
    /// The engine must wait for it and finish it.
    Unfinished(RequestId),
}

/// A VCI, for one call of the thread that it is lent to. Its requests have the engine's names.
pub struct VciCall {
    id: VciId,
    vci: Borrowed<'static, Vci>,
}

impl VciCall {
    /// Begins the call `name`, unless that has to be made with the global lock.
    ///
    /// # Safety
    /// As for [`lock`](crate::lock()). While the value lives, this thread takes no lock and runs none of the
    /// program's code.
    #[inline(always)]
    pub unsafe fn begin(id: VciId, name: &'static &'static str) -> Option<Self> {
        // SAFETY: the caller's promise.
        if let Some(mut vci) = unsafe { id.get()?.try_borrow() }
            && let Some(ticks) = vci.get().ticks.checked_sub(1)
        {
            vci.get().ticks = ticks;
            return Some(Self { id, vci });
        }
        // SAFETY: the caller's promise.
        unsafe { ask_for(id, name) };
        None
    }

    #[inline(always)]
    fn core(&mut self) -> &mut Core {
        &mut self.vci.get().core
    }

    #[inline(always)]
    fn or_abort<T>(&self, result: weft_transport::Result<T>) -> T {
        result.unwrap_or_else(|why| MODEX.get().expect("a VCI is open").give_up(&why))
    }

    /// Says whether anything happened.
    #[inline(always)]
    fn poll(&mut self) -> bool {
        self.vci.show_use();
        let polled = self.vci.get().poll();
        self.or_abort(polled)
    }

    /// Starts a send that is not synchronous.
    #[inline]
    pub fn isend(&mut self, peer: Peer, envelope: Envelope, buffer: Buffer, mode: Mode) -> RequestId {
        let Core { link, pml, .. } = self.core();
        let started = match pml.try_send(link, peer, &envelope, &buffer) {
            Ok(true) => Ok(RequestId::DONE),
            Ok(false) => {
                if pml.should_poll(peer) {
                    self.poll();
                }
                let Core { link, pml, .. } = self.core();
                pml.start_send(link, peer, envelope, buffer, mode)
            }
            Err(why) => Err(why),
        };
        self.or_abort(started.and_then(|id| self.id.qualify(id)))
    }

    /// Starts a receive.
    #[inline]
    pub fn irecv(&mut self, pattern: Pattern, buffer: Buffer) -> RequestId {
        let Core { link, pml, .. } = self.core();
        let started = pml.irecv(link, pattern, buffer);
        self.or_abort(started.and_then(|id| self.id.qualify(id)))
    }

    /// Receives, with a short wait.
    pub fn receive(&mut self, pattern: Pattern, buffer: Buffer) -> Outcome {
        let Core { link, pml, .. } = self.core();
        let received = pml.try_receive(link, pattern, &buffer, RECEIVE_TRIES);
        if let Some(status) = self.or_abort(received) {
            self.vci.show_use();
            return Outcome::Finished(status.into());
        }
        self.core().pml.set_attended(true);
        let id = self.irecv(pattern, buffer);
        self.core().pml.set_attended(false);
        self.finish(id)
    }

    /// Finishes a request, after a short wait.
    #[inline]
    pub fn finish(&mut self, id: RequestId) -> Outcome {
        self.wait(id).then(|| self.take(id)).flatten().map_or(Outcome::Unfinished(id), Outcome::Finished)
    }

    /// The present name of the request whose name has `index`.
    #[inline(always)]
    pub fn request_in(&mut self, index: u32) -> RequestId {
        let own = self.own(RequestId::from_parts(index, 0));
        RequestId::from_parts(
            index,
            own.map_or(0, |own| self.core().pml.request_in(own.index()).generation()),
        )
    }

    /// The PML's name for a request, if that is this VCI's or was complete when it was made.
    #[inline(always)]
    fn own(&self, id: RequestId) -> Option<RequestId> {
        match VciId::of_request(id) {
            Some((vci, own)) => (vci == self.id).then_some(own),
            None => (id == RequestId::DONE).then_some(id),
        }
    }

    /// Waits a short time for a request of this VCI, and says whether it has succeeded. It is not freed.
    #[inline(always)]
    pub fn wait(&mut self, id: RequestId) -> bool {
        let Some(id) = self.own(id) else { return false };
        if self.core().pml.is_complete(id) == Some(false) {
            self.spin(id);
        }
        self.core().pml.status(id).is_some_and(|status| !status.is_truncated())
    }

    #[inline(never)]
    fn spin(&mut self, id: RequestId) {
        let may_spin = self.vci.get().spin.allows();
        let mut quiet_polls = 0;
        self.core().pml.set_attended(true);
        for _ in 0..MOST_POLLS {
            quiet_polls = if self.poll() { 0 } else { quiet_polls + 1 };
            let is_recalled = self.vci.is_recalled();
            let Vci { core: Core { pml, .. }, spin, .. } = self.vci.get();
            if pml.is_complete(id) != Some(false) {
                spin.succeed();
                break;
            } else if quiet_polls == POLLS {
                spin.fail();
                break;
            } else if is_recalled || pml.any_woken() || (quiet_polls > 0 && !may_spin) {
                // Only the engine can advance a task that was woken.
                break;
            }
        }
        self.core().pml.set_attended(false);
    }

    /// Polls once for a request of this VCI, and says whether it is still under way.
    #[inline]
    pub fn is_under_way(&mut self, id: RequestId) -> bool {
        let Some(id) = self.own(id) else { return false };
        let is_under_way = |call: &mut Self| call.core().pml.is_complete(id) == Some(false);
        if !is_under_way(self) {
            return false;
        }
        self.poll();
        let ticks = &mut self.vci.get().ticks;
        *ticks = ticks.saturating_sub(FAILED_TEST);
        is_under_way(self)
    }

    /// Frees a request of this VCI if it has succeeded, and returns its status.
    #[inline(always)]
    pub fn take(&mut self, id: RequestId) -> Option<Status> {
        match self.own(id)? {
            RequestId::DONE => Some(Status::EMPTY),
            id => self.core().pml.take_success(id).map(Status::from),
        }
    }
}

/// Asks for the loan of a VCI, or for more ticks. With those comes the poll that is due.
///
/// # Safety
/// As for [`lock`](crate::lock()).
#[cold]
#[inline(never)]
unsafe fn ask_for(id: VciId, name: &'static &'static str) {
    // SAFETY: the caller's promise.
    let guard = unsafe { crate::lock(name) };
    let (Some(engine), Some(vci)) = (guard.engine().filter(|engine| engine.has_mpi()), id.get()) else {
        return;
    };
    let mut is_lent = false;
    vci.ask(&guard, |vci| {
        vci.disarm();
        (vci.ticks, is_lent) = (TICKS, true);
    });
    if is_lent {
        engine.vcis.recent.set(Some(id));
        engine.poll();
    }
}
