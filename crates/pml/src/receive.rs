//! The general path of a receive, and probes.

use weft_datatype::Buffer;
use weft_datatype::reduce::Fold;
use weft_transport::{Btl, Link, Result};

use crate::envelope::{Fate, Pattern, Status};
use crate::id::{MessageId, RequestId};
use crate::request::State;
use crate::state::Pml;
use crate::wire::Header;

impl Pml {
    /// Starts a receive: it takes the oldest unexpected message that matches, or else is posted.
    #[inline(always)]
    pub fn irecv<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        pattern: Pattern,
        buffer: Buffer,
    ) -> Result<RequestId> {
        if !self.unexpected.is_empty()
            && let Some(slot) = self.unexpected.take(&pattern)
        {
            return self.imrecv(link, MessageId(slot), buffer);
        }
        let id = self.requests.insert(State::Posted(buffer), pattern.as_envelope());
        self.posted.push(pattern, id.index());
        Ok(id)
    }

    /// Starts a collective's receive, which applies the reduction `fold` to the payload as that arrives.
    pub fn irecv_folding<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        pattern: Pattern,
        fold: Fold,
    ) -> Result<RequestId> {
        let id = self.requests.insert(State::Posted(fold.landing()), pattern.as_envelope());
        self.requests.set_fold(id.index(), fold);
        match self.unexpected.take(&pattern) {
            Some(slot) => self.accept_unexpected(id.index(), slot),
            None => self.posted.push(pattern, id.index()),
        }
        self.progress(link).map(|_| id)
    }

    /// Starts to receive a message that has left the unexpected queue, as after `MPI_Mprobe`.
    #[inline(always)]
    pub fn imrecv<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        MessageId(slot): MessageId,
        buffer: Buffer,
    ) -> Result<RequestId> {
        let id = match self.try_copy_unexpected(slot, &buffer) {
            Some(status) => self.requests.insert_with(State::Complete, status),
            None => {
                let id = self.requests.insert(State::Posted(buffer), self.unexpected.get(slot).0);
                self.accept_unexpected(id.index(), slot);
                id
            }
        };
        // The sender may be waiting for a reply or for gets, and the program may not call again for long.
        self.progress(link).map(|_| id)
    }

    /// The message that a receive with `pattern` would get now.
    pub fn probe(&mut self, pattern: &Pattern) -> Option<Status> {
        let slot = self.unexpected.find(pattern)?;
        Some(self.status_of_unexpected(slot))
    }

    /// As [`probe`](Self::probe), and the message may also be the next frame, if that comes within so many `tries`. It
    /// is then left in the BTL, from where its receive copies it just once.
    #[inline]
    pub fn probe_ahead<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        pattern: &Pattern,
        tries: usize,
    ) -> Option<Status> {
        if !self.unexpected.is_empty()
            && let Some(status) = self.probe(pattern)
        {
            return Some(status);
        }
        // A posted receive may want the frame, and its sender may be waiting for a reply that only a poll sends.
        if tries == 0 || self.due || link.has_backlog() || self.posted.may_overlap(pattern) {
            return None;
        }
        let (envelope, len) = link.btl.preview(tries, Header::of_any)?;
        pattern.matches(&envelope).then(|| Status::whole(envelope, len))
    }

    /// As [`probe`](Self::probe), and reserves the message for [`imrecv`](Self::imrecv).
    pub fn mprobe(&mut self, pattern: &Pattern) -> Option<(MessageId, Status)> {
        let slot = self.unexpected.take(pattern)?;
        Some((MessageId(slot), self.status_of_unexpected(slot)))
    }

    fn status_of_unexpected(&mut self, slot: u32) -> Status {
        let (envelope, message) = self.unexpected.get(slot);
        Status::whole(*envelope, message.len)
    }

    /// Cancels the posted receive in slot `index`.
    pub(crate) fn cancel_receive(&mut self, index: u32) {
        let request = &mut self.requests[index];
        self.posted.remove(&request.pattern(), index);
        request.status.fate = Fate::Cancelled;
        self.requests.complete(index);
    }
}
