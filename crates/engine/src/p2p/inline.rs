//! The fast paths for short contiguous messages, which an entry point inlines. Where one declines, nothing has been
//! sent or received. They are for communicators with no VCI.

use weft_datatype::Buffer;
use weft_pml::{Envelope, Pattern, RequestId};
use weft_transport::Peer;

use crate::{Core, FastCall, Status};

/// How often a blocking receive looks for its frame before it becomes an ordinary wait, which can yield and sleep.
pub(crate) const RECEIVE_TRIES: usize = 2048;

impl FastCall {
    /// Sends `bytes`, if they fit in one cache line with their headers and can leave at once.
    #[inline(always)]
    pub fn send_inline(&mut self, peer: Peer, envelope: Envelope, bytes: &[u8]) -> bool {
        let Core { link, pml, .. } = self.core_mut();
        pml.send_inline(link, peer, envelope, bytes)
    }

    /// The same, for a peer on a network.
    #[inline(always)]
    pub fn send_remote(&mut self, peer: Peer, envelope: Envelope, bytes: &[u8]) -> bool {
        let Core { link, pml, .. } = self.core_mut();
        pml.send_remote(link, peer, envelope, bytes)
    }

    /// Receives into `bytes`, if they would fit in one cache line, and the next frame to arrive is the message.
    #[inline(always)]
    pub fn receive_inline(&mut self, pattern: Pattern, bytes: &mut [u8]) -> Option<Status> {
        if !self.spin_policy().spins() || self.has_ready_tasks.get() {
            return None;
        }
        let Core { link, pml, .. } = self.core_mut();
        let received = pml.receive_inline(link, pattern, bytes, RECEIVE_TRIES);
        self.or_abort(received).map(Status::from)
    }

    /// Starts a receive.
    #[inline(always)]
    pub fn post_receive(&mut self, pattern: Pattern, buffer: Buffer) -> RequestId {
        let Core { link, pml, .. } = self.core_mut();
        let posted = pml.irecv(link, pattern, buffer);
        self.or_abort(posted)
    }

    /// The protocols, without the cost of tracking borrows.
    #[inline(always)]
    fn core_mut(&mut self) -> &mut Core {
        // SAFETY: no borrow is held while the lock is released, and any that was made since came through `self`.
        unsafe { &mut *self.core.as_ptr() }
    }
}
