//! Messages that arrive before their receive: storing them within a budget, and handing them over.

use weft_datatype::Buffer;
use weft_transport::Peer;

use crate::copy::{INLINE, copy_inline, store, try_store};
use crate::delivery::Eager;
use crate::envelope::{Envelope, Status};
use crate::id::RequestId;
use crate::message::{Body, Message, Reassembly, Target};
use crate::peers::OVERHEAD;
use crate::state::Pml;
use crate::wire::{Control, Kind, Rts, Start};

impl Pml {
    /// The messages that no receive has matched: sender, envelope and size.
    pub fn unmatched(&self) -> impl Iterator<Item = (Peer, Envelope, usize)> {
        self.unexpected.unmatched().map(|(envelope, message)| (message.from, *envelope, message.len))
    }

    /// Drops the state for `peers`, whose processes have ended, unless a message or a request still has one of them.
    pub fn forget(&mut self, peers: &[Peer]) -> bool {
        let peers: rustc_hash::FxHashSet<_> = peers.iter().copied().collect();
        let is_theirs =
            |(_, pending)| matches!(pending, crate::Pending::Send(peer, ..) if peers.contains(&peer));
        let is_done = self.replies.is_empty()
            && !self.unmatched().any(|(from, ..)| peers.contains(&from))
            && !self.reassembling.keys().any(|from| peers.contains(from))
            && !self.pending().any(is_theirs);
        if is_done {
            peers.iter().for_each(|&peer| self.peers.forget(peer));
            self.paused.retain(|peer| !peers.contains(peer));
            self.takeovers.retain(|peer, _| !peers.contains(peer));
        }
        is_done
    }

    /// The memory that unexpected messages take.
    pub fn unexpected_bytes(&self) -> usize {
        self.unexpected_bytes
    }

    /// Stores an eager message that no posted receive matches.
    #[inline(always)]
    pub(crate) fn store_eager(&mut self, Eager { from, envelope, len, send, payload }: Eager) {
        let (slot, message) = self.unexpected.push(envelope);
        (message.from, message.len, message.send) = (from, len, send);
        if len <= INLINE && payload.len() == len {
            // SAFETY: both have at least `len` bytes.
            unsafe { copy_inline(payload.as_ptr(), message.inline.as_mut_ptr(), len) };
        } else {
            self.store_body(slot, payload);
        }
        if send != RequestId::DONE {
            self.cancellable.insert((from, send), slot);
        }
        self.charge(from, OVERHEAD + len);
    }

    #[inline(never)]
    fn store_body(&mut self, slot: u32, payload: &[u8]) {
        let message = &mut self.unexpected.get(slot).1;
        message.body = Some(Box::new(Body::Eager(self.spares.take(message.len))));
        message.extend(payload);
        if payload.len() < message.len {
            let (target, arrived) = (Target::Unexpected(slot), payload.len());
            self.reassembling.insert(message.from, Reassembly { target, arrived, len: message.len });
            // A program that probes, or is about to receive, gets its chance before the rest is copied twice.
            self.satisfied = true;
        }
    }

    /// Stores an RTS that no posted receive matches.
    pub(crate) fn store_rts(&mut self, from: Peer, rts: Rts) {
        let (Start { header, len, send }, body) = (rts.start, Some(Box::new(Body::Rendezvous(rts))));
        let (slot, message) = self.unexpected.push(header.envelope());
        *message = Message { from, len: len as usize, send, body, ..Message::default() };
        self.cancellable.insert((from, send), slot);
        self.charge(from, OVERHEAD);
    }

    /// Copies out and frees the withdrawn message in `slot`, if it is inline, awaits no reply and fits in `buffer`.
    #[inline(always)]
    pub(crate) fn try_copy_unexpected(&mut self, slot: u32, buffer: &Buffer) -> Option<Status> {
        let &mut (envelope, ref message) = self.unexpected.get(slot);
        let Message { body: None, send: RequestId::DONE, len, ref inline, .. } = *message else {
            return None;
        };
        try_store(buffer, &inline[..len]).then(|| {
            self.release(slot, OVERHEAD + len);
            Status::whole(envelope, len)
        })
    }

    /// Copies out and frees the unmatched message in `slot`, if all of it is here, it awaits no reply, and it fits in
    /// `buffer`.
    #[inline(always)]
    pub(crate) fn try_receive_unexpected(&mut self, slot: u32, buffer: &mut [u8]) -> Option<Status> {
        let &mut (envelope, ref message) = self.unexpected.get(slot);
        let payload = message.whole_payload().filter(|payload| store(buffer, payload))?;
        let status = Status::whole(envelope, payload.len());
        self.unexpected.withdraw(slot);
        if let Some(Body::Eager(bytes)) = self.free_unexpected(slot).map(|body| *body) {
            self.spares.keep(bytes);
        }
        Some(status)
    }

    /// Matches the receive in slot `index` with the withdrawn message in `slot`.
    #[inline(never)]
    pub(crate) fn accept_unexpected(&mut self, index: u32, slot: u32) {
        let &mut (envelope, Message { from, len, send, inline, .. }) = self.unexpected.get(slot);
        let eager = |payload| Eager { from, envelope, len, send, payload };
        match self.free_unexpected(slot).map(|body| *body) {
            None => self.accept_eager(index, eager(&inline[..len])),
            Some(Body::Eager(bytes)) => {
                self.accept_eager(index, eager(&bytes));
                self.spares.keep(bytes);
            }
            Some(Body::Rendezvous(rts)) => self.accept_rts(index, from, &rts),
        }
    }

    /// Handles a sender's wish to cancel. If the message has been matched, the usual reply is on its way instead.
    pub(crate) fn on_cancel(&mut self, from: Peer, send: RequestId) {
        let slot = self.cancellable.get(&(from, send)).copied();
        let Some(slot) = slot.filter(|&slot| self.unexpected.withdraw(slot)) else { return };
        self.free_unexpected(slot);
        if let Some(rest) =
            self.reassembling.get_mut(&from).filter(|it| it.target == Target::Unexpected(slot))
        {
            rest.target = Target::Discard;
        }
        self.reply(from, Control::about(Kind::Cancelled, send));
    }

    /// Frees the slot of a withdrawn message, and returns its body.
    fn free_unexpected(&mut self, slot: u32) -> Option<Box<Body>> {
        let message = &mut self.unexpected.get(slot).1;
        let (cost, body) = (message.cost(), message.body.take());
        if message.send != RequestId::DONE {
            self.cancellable.remove(&(message.from, message.send));
        }
        self.release(slot, cost);
        body
    }

    /// Counts a new message against the budget. Each peer that sends while that is exceeded is paused.
    #[inline(always)]
    fn charge(&mut self, from: Peer, cost: usize) {
        self.unexpected_bytes += cost;
        if self.unexpected_bytes > self.unexpected_budget {
            self.pause(from);
        }
    }

    #[cold]
    fn pause(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.peers.entry(peer).is_paused, true) {
            self.paused.push(peer);
            self.reply(peer, Control::about(Kind::Pause, RequestId::DONE));
        }
    }

    /// Frees a slot, and gives back what its message was charged. Senders resume when half of the budget is free.
    #[inline(always)]
    fn release(&mut self, slot: u32, cost: usize) {
        self.unexpected_bytes -= cost;
        self.unexpected.remove(slot);
        if !self.paused.is_empty() && self.unexpected_bytes <= self.unexpected_budget / 2 {
            self.resume_all();
        }
    }

    #[cold]
    fn resume_all(&mut self) {
        for peer in std::mem::take(&mut self.paused) {
            self.peers.entry(peer).is_paused = false;
            self.reply(peer, Control::about(Kind::Resume, RequestId::DONE));
        }
    }
}
