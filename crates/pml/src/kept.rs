//! Unexpected messages: how they are kept, and what a receive or a probe finds among them.

use weft_datatype::Buffer;
use weft_transport::{Btl, Link, Peer, Result};

use crate::lane::OVERHEAD;
use crate::receive::{Arriving, Target};
use crate::request::State;
use crate::short::{TINY, copy, try_copy};
use crate::wire::{Control, Kind, Offer, Start};
use crate::{Envelope, Pattern, Pml, RequestId, Status};

/// A message that a matched probe has taken out of matching.
#[derive(Debug, PartialEq, Eq)]
pub struct MessageId(u32);

/// An unexpected message.
pub struct Message {
    from: Peer,
    len: usize,
    /// The send that waits for an answer, or [`RequestId::DONE`].
    send: RequestId,
    /// The payload if there is no body, so that a flood of tiny messages allocates nothing.
    tiny: [u8; TINY],
    body: Option<Box<Body>>,
}

enum Body {
    /// What has arrived so far.
    Eager(Vec<u8>),
    Offered(Offer),
}

impl Default for Message {
    fn default() -> Self {
        Self { from: Peer(0), len: 0, send: RequestId::DONE, tiny: [0; TINY], body: None }
    }
}

impl Message {
    fn cost(&self) -> usize {
        OVERHEAD + if matches!(self.body.as_deref(), Some(Body::Offered(_))) { 0 } else { self.len }
    }

    /// Adds what a later frame has brought.
    pub fn extend(&mut self, bytes: &[u8]) {
        if let Some(Body::Eager(kept)) = self.body.as_deref_mut() {
            kept.extend_from_slice(bytes);
        }
    }
}

impl Pml {
    /// Starts a receive with the oldest message that it matches, or posts it.
    #[inline(always)]
    pub(crate) fn match_or_post(&mut self, pattern: Pattern, buffer: Buffer) -> RequestId {
        match self.unexpected.take(&pattern) {
            Some(slot) => self.receive_kept(slot, buffer),
            None => self.post(pattern, buffer),
        }
    }

    /// The message that a receive with `pattern` would get now.
    pub fn probe(&mut self, pattern: &Pattern) -> Option<Status> {
        let slot = self.unexpected.find(pattern)?;
        Some(self.status_of(slot))
    }

    fn status_of(&mut self, slot: u32) -> Status {
        let &mut (envelope, Message { len, .. }) = self.unexpected.get(slot);
        Status::whole(envelope, len)
    }

    /// As [`probe`](Self::probe), and keeps the message for [`imrecv`](Self::imrecv).
    pub fn mprobe(&mut self, pattern: &Pattern) -> Option<(MessageId, Status)> {
        let slot = self.unexpected.take(pattern)?;
        Some((MessageId(slot), self.status_of(slot)))
    }

    /// Starts to receive a message that has been taken out of matching.
    pub fn imrecv<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        message: MessageId,
        buffer: Buffer,
    ) -> Result<RequestId> {
        let id = self.receive_kept(message.0, buffer);
        self.progress(link).map(|_| id)
    }

    /// Starts a receive with the withdrawn message in `slot`.
    #[inline(always)]
    fn receive_kept(&mut self, slot: u32, buffer: Buffer) -> RequestId {
        let &mut (envelope, ref message) = self.unexpected.get(slot);
        if let Message { body: None, send: RequestId::DONE, len, ref tiny, .. } = *message
            && try_copy(&buffer, &tiny[..len])
        {
            self.release(slot, OVERHEAD + len);
            return self.requests.insert_with(State::Complete, Status::whole(envelope, len));
        }
        let id = self.requests.insert(State::Posted(buffer), envelope);
        self.hand_over(slot, id.index());
        id
    }

    /// Gives a receive the withdrawn message in `slot`.
    #[inline(never)]
    pub(crate) fn hand_over(&mut self, slot: u32, index: u32) {
        let &mut (envelope, Message { from, len, send, tiny, .. }) = self.unexpected.get(slot);
        match self.discard(slot).map(|body| *body) {
            None => self.begin(index, from, envelope, len, send, &tiny[..len]),
            Some(Body::Eager(bytes)) => {
                self.begin(index, from, envelope, len, send, &bytes);
                self.spares.keep(bytes);
            }
            Some(Body::Offered(offer)) => self.accept(index, from, &offer, true),
        }
    }

    /// The messages that no receive has matched: sender, envelope and size.
    pub fn unmatched(&self) -> impl Iterator<Item = (Peer, Envelope, usize)> {
        self.unexpected.unmatched().map(|(_, (envelope, message))| (message.from, *envelope, message.len))
    }

    /// The memory that unexpected messages take.
    pub fn unexpected_bytes(&self) -> usize {
        self.unexpected_bytes
    }

    /// Keeps an eager message of `len` bytes, of which `bytes` have arrived.
    #[inline(always)]
    pub(crate) fn keep(&mut self, from: Peer, envelope: Envelope, len: usize, send: RequestId, bytes: &[u8]) {
        let (slot, message) = self.unexpected.push(envelope);
        (message.from, message.len, message.send) = (from, len, send);
        if len <= TINY && bytes.len() == len {
            copy(&mut message.tiny, bytes);
        } else {
            self.keep_long(slot, bytes);
        }
        self.charge(from, OVERHEAD + len);
    }

    #[inline(never)]
    fn keep_long(&mut self, slot: u32, bytes: &[u8]) {
        let message = &mut self.unexpected.get(slot).1;
        message.body = Some(Box::new(Body::Eager(self.spares.take(message.len))));
        message.extend(bytes);
        if bytes.len() < message.len {
            let arriving = Arriving { target: Target::Message(slot), at: bytes.len(), len: message.len };
            self.arriving.insert(message.from, arriving);
        }
    }

    pub(crate) fn keep_offer(&mut self, from: Peer, offer: Offer) {
        let (Start { header, len, send }, body) = (offer.start, Some(Box::new(Body::Offered(offer))));
        *self.unexpected.push(header.envelope()).1 =
            Message { from, len: len as usize, send, body, ..Message::default() };
        self.charge(from, OVERHEAD);
    }

    #[inline(always)]
    fn charge(&mut self, from: Peer, cost: usize) {
        self.unexpected_bytes += cost;
        if self.unexpected_bytes > self.budget && !self.held.contains(&from) {
            self.held.push(from);
            self.answer(from, Control::about(Kind::Hold, RequestId::DONE));
        }
    }

    /// Frees the slot of a withdrawn message, and returns its body.
    fn discard(&mut self, slot: u32) -> Option<Box<Body>> {
        let message = &mut self.unexpected.get(slot).1;
        let (cost, body) = (message.cost(), message.body.take());
        self.release(slot, cost);
        body
    }

    /// Frees the slot of a withdrawn message that has no body left, and that was charged `cost`.
    #[inline(always)]
    fn release(&mut self, slot: u32, cost: usize) {
        self.unexpected_bytes -= cost;
        self.unexpected.remove(slot);
        while !self.held.is_empty()
            && self.unexpected_bytes <= self.budget / 2
            && let Some(peer) = self.held.pop()
        {
            self.answer(peer, Control::about(Kind::Resume, RequestId::DONE));
        }
    }

    pub(crate) fn on_cancel(&mut self, from: Peer, send: RequestId) {
        let is_it = |message: &Message| message.from == from && message.send == send;
        let Some((slot, _)) = self.unexpected.unmatched().find(|(_, (_, message))| is_it(message)) else {
            return;
        };
        self.unexpected.withdraw(slot);
        self.discard(slot);
        if let Some(arriving) = self.arriving.get_mut(&from).filter(|a| a.target == Target::Message(slot)) {
            arriving.target = Target::Nowhere;
        }
        self.answer(from, Control::about(Kind::Cancelled, send));
    }
}
