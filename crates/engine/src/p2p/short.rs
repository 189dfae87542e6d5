//! The quick way for short contiguous messages. Where it declines, nothing has been sent or received.

use weft_pml::{Envelope, Pattern};
use weft_transport::{Dispatch, Peer};

use crate::{Core, Engine, Status};

/// How often a receive polls before it becomes an ordinary wait, which can yield and sleep.
const POLLS: usize = 1024;

impl Engine {
    /// Sends `bytes`, if that can be done at once.
    #[inline(always)]
    pub fn send_short(&self, peer: Peer, envelope: &Envelope, bytes: &[u8]) -> bool {
        let Core { link, pml, .. } = &mut *self.core();
        self.survive(pml.try_send_bytes(link, peer, envelope, bytes))
    }

    /// Receives into `room`, if the next thing to arrive is the message, and it comes soon.
    #[inline(always)]
    pub fn receive_short(&self, pattern: Pattern, room: &mut [u8]) -> Option<Status> {
        self.listen(pattern, room).map(Status::from)
    }

    /// As [`receive_short`](Self::receive_short), with the whole envelope.
    #[inline(always)]
    pub(crate) fn listen(&self, pattern: Pattern, room: &mut [u8]) -> Option<weft_pml::Status> {
        if !self.may_spin() {
            return None;
        }
        let (status, disturbed) = {
            let Core { link, pml, osc } = &mut *self.core();
            let mut listener = pml.listen(pattern, room)?;
            for _ in 0..POLLS {
                if self.survive(link.poll(&mut Dispatch { matched: &mut listener, one_sided: osc })) {
                    break;
                }
            }
            (listener.status, listener.disturbed)
        };
        if disturbed {
            self.poll();
        }
        status
    }

    /// Whether a wait may keep the core and the gate for a while, and has only messages to attend to.
    #[inline(always)]
    fn may_spin(&self) -> bool {
        self.patience.spins() && !self.gate.is_locking() && self.tasks.borrow().is_empty()
    }
}
