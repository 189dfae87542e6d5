//! The receiver's side of the protocols: what each frame does, and what each receive finds.

use weft_datatype::Buffer;
use weft_transport::{Btl, Error, Link, Peer, Result, Sink, Token};

use crate::request::State;
use crate::send::OVERHEAD;
use crate::wire::{Control, Header, Kind, Lead, MAX_EAGER, Offer, Start, split};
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
    body: Body,
}

enum Body {
    /// Kept in place, so that a flood of small messages allocates nothing.
    Short([u8; Body::SHORT]),
    /// What has arrived so far.
    Long(Vec<u8>),
    Offered(Box<Offer>),
}

impl Body {
    const SHORT: usize = 32;
}

impl Message {
    fn cost(&self) -> usize {
        OVERHEAD + if matches!(self.body, Body::Offered(_)) { 0 } else { self.len }
    }
}

/// A message whose frames are still coming.
pub struct Arriving {
    target: Target,
    at: usize,
    len: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    Request(u32),
    Message(u32),
    /// It was cancelled.
    Nowhere,
}

/// Stores the part of `bytes`, which begin at `at` in their message, that `buffer` has room for.
#[inline(always)]
fn store(buffer: &Buffer, at: usize, bytes: &[u8]) {
    if let Some(room) = buffer.len().checked_sub(at) {
        buffer.unpack(at, &bytes[..bytes.len().min(room)]);
    }
}

impl Pml {
    /// Starts a receive.
    #[inline(always)]
    pub fn irecv<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        pattern: Pattern,
        buffer: Buffer,
    ) -> Result<RequestId> {
        if let Some(slot) = self.unexpected.find(&pattern) {
            self.unexpected.withdraw(slot);
            return self.imrecv(link, MessageId(slot), buffer);
        }
        let Pattern { context, source, tag } = pattern;
        let id = self.requests.insert(State::Posted(buffer), Envelope { context, source, tag, stamp: 0 });
        self.posted.push(pattern, id.index());
        Ok(id)
    }

    /// The message that a receive with `pattern` would get now.
    pub fn probe(&mut self, pattern: &Pattern) -> Option<Status> {
        let slot = self.unexpected.find(pattern)?;
        let &mut (envelope, Message { len, .. }) = self.unexpected.get(slot)?;
        Some(Status { envelope, len, sent: len, cancelled: false })
    }

    /// As [`probe`](Self::probe), and keeps the message for [`imrecv`](Self::imrecv).
    pub fn mprobe(&mut self, pattern: &Pattern) -> Option<(MessageId, Status)> {
        let (status, slot) = (self.probe(pattern)?, self.unexpected.find(pattern)?);
        self.unexpected.withdraw(slot);
        Some((MessageId(slot), status))
    }

    /// Starts to receive a message that has been taken out of matching.
    #[inline(never)]
    pub fn imrecv<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        message: MessageId,
        buffer: Buffer,
    ) -> Result<RequestId> {
        let (envelope, message) = self.discard(message.0);
        let id = self.requests.insert(State::Posted(buffer), envelope);
        let Message { from, len, send, ref body } = message;
        match body {
            Body::Short(bytes) => self.begin(id.index(), from, envelope, len, send, &bytes[..len]),
            Body::Long(bytes) => self.begin(id.index(), from, envelope, len, send, bytes),
            Body::Offered(offer) => self.accept(id.index(), from, offer),
        }
        self.progress(link)?;
        Ok(id)
    }

    /// The messages that no receive has matched: sender, envelope and size.
    pub fn unmatched(&self) -> impl Iterator<Item = (Peer, Envelope, usize)> {
        self.unexpected.unmatched().map(|(_, (envelope, message))| (message.from, *envelope, message.len))
    }

    /// The memory that unexpected messages take.
    pub fn unexpected_bytes(&self) -> usize {
        self.unexpected_bytes
    }

    pub(crate) fn cancel_receive(&mut self, index: u32) {
        let request = &mut self.requests[index];
        if matches!(request.state, State::Posted(_)) {
            self.posted.remove(&request.pattern(), index);
            request.status.cancelled = true;
            self.requests.complete(index);
        }
    }

    /// Records the match of a posted receive with a message of `sent` bytes, and takes its buffer.
    #[inline(always)]
    pub(crate) fn matched(&mut self, index: u32, envelope: Envelope, sent: usize) -> Buffer {
        let request = &mut self.requests[index];
        let State::Posted(buffer) = std::mem::replace(&mut request.state, State::Complete) else {
            unreachable!("only posted receives are matched")
        };
        request.status = Status { envelope, len: sent.min(buffer.len()), sent, cancelled: false };
        buffer
    }

    /// Gives a receive an eager message of `len` bytes, of which `bytes` have arrived.
    fn begin(
        &mut self,
        index: u32,
        from: Peer,
        envelope: Envelope,
        len: usize,
        send: RequestId,
        bytes: &[u8],
    ) {
        let buffer = self.matched(index, envelope, len);
        if send != RequestId::DONE {
            self.answer(from, Control::about(Kind::Done, send));
        }
        self.fill(index, from, buffer, len, bytes);
    }

    fn fill(&mut self, index: u32, from: Peer, buffer: Buffer, len: usize, bytes: &[u8]) {
        store(&buffer, 0, bytes);
        if bytes.len() == len {
            self.received(index);
        } else {
            self.requests[index].state = State::Filling(buffer);
            self.arriving.insert(from, Arriving { target: Target::Request(index), at: bytes.len(), len });
        }
    }

    #[inline(always)]
    fn received(&mut self, index: u32) {
        self.requests.complete(index);
        self.satisfied = self.posted.is_empty();
    }

    #[inline(never)]
    fn keep(&mut self, from: Peer, envelope: Envelope, len: usize, send: RequestId, bytes: &[u8]) {
        let body = if len <= Body::SHORT && bytes.len() == len {
            let mut short = [0; Body::SHORT];
            short[..len].copy_from_slice(bytes);
            Body::Short(short)
        } else {
            let mut long = Vec::with_capacity(len);
            long.extend_from_slice(bytes);
            Body::Long(long)
        };
        let slot = self.admit(envelope, Message { from, len, send, body });
        if bytes.len() < len {
            self.arriving.insert(from, Arriving { target: Target::Message(slot), at: bytes.len(), len });
        }
    }

    fn admit(&mut self, envelope: Envelope, message: Message) -> u32 {
        self.unexpected_bytes += message.cost();
        if self.unexpected_bytes > self.budget && !self.held.contains(&message.from) {
            self.held.push(message.from);
            self.answer(message.from, Control::about(Kind::Hold, RequestId::DONE));
        }
        self.unexpected.push(envelope, message)
    }

    fn discard(&mut self, slot: u32) -> (Envelope, Message) {
        let (envelope, message) = self.unexpected.remove(slot);
        self.unexpected_bytes -= message.cost();
        while self.unexpected_bytes <= self.budget / 2
            && let Some(peer) = self.held.pop()
        {
            self.answer(peer, Control::about(Kind::Resume, RequestId::DONE));
        }
        (envelope, message)
    }

    fn on_more(&mut self, from: Peer, bytes: &[u8]) -> Result<()> {
        let arriving =
            self.arriving.get_mut(&from).filter(|arriving| bytes.len() <= arriving.len - arriving.at);
        let arriving = arriving.ok_or_else(|| Error::malformed("continuation of a message", from))?;
        match arriving.target {
            Target::Request(index) => {
                if let State::Filling(buffer) = &self.requests[index].state {
                    store(buffer, arriving.at, bytes);
                }
            }
            Target::Message(slot) => {
                if let Some((_, Message { body: Body::Long(kept), .. })) = self.unexpected.get(slot) {
                    kept.extend_from_slice(bytes);
                }
            }
            Target::Nowhere => {}
        }
        arriving.at += bytes.len();
        if arriving.at == arriving.len
            && let Some(Arriving { target: Target::Request(index), .. }) = self.arriving.remove(&from)
        {
            self.received(index);
        }
        Ok(())
    }

    fn on_data(&mut self, from: Peer, receive: RequestId, bytes: &[u8]) -> Result<()> {
        if let Some(request) = self.requests.find(receive)
            && matches!(request.state, State::Asking(_, peer) if peer == from)
            && bytes.len() <= request.status.len
            && let State::Asking(buffer, _) = std::mem::replace(&mut request.state, State::Complete)
        {
            let len = request.status.len;
            self.fill(receive.index(), from, buffer, len, bytes);
            return Ok(());
        }
        Err(Error::malformed("payload for a receive", from))
    }

    fn on_cancel(&mut self, from: Peer, send: RequestId) {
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

    #[inline(never)]
    fn on_other_frame(&mut self, from: Peer, frame: &[u8]) -> Result<()> {
        let kind =
            frame.get(1).copied().and_then(Kind::from_byte).filter(|_| from.index() < self.lanes.len());
        let kind = kind.ok_or_else(|| Error::malformed("kind of message frame", from))?;
        if matches!(kind, Kind::First | Kind::Data) && self.arriving.contains_key(&from) {
            return Err(Error::malformed("message inside a message", from));
        }
        match kind {
            Kind::Eager => unreachable!("the sink has taken it"),
            Kind::First => {
                let (Start { header, len, send }, bytes) = split(frame, from)?;
                if !(bytes.len() as u64..=MAX_EAGER as u64).contains(&len) {
                    return Err(Error::malformed("length of an eager message", from));
                }
                match self.posted.take(&header.envelope()) {
                    Some(index) => self.begin(index, from, header.envelope(), len as usize, send, bytes),
                    None => self.keep(from, header.envelope(), len as usize, send, bytes),
                }
            }
            Kind::More => self.on_more(from, split::<Lead>(frame, from)?.1)?,
            Kind::Offer => {
                let offer: Offer = split(frame, from)?.0;
                let Start { header, len, send } = offer.start;
                if let Some(index) = self.posted.take(&header.envelope()) {
                    self.accept(index, from, &offer);
                } else {
                    let body = Body::Offered(Box::new(offer));
                    self.admit(header.envelope(), Message { from, len: len as usize, send, body });
                }
            }
            Kind::Data => {
                split(frame, from).and_then(|(c, rest): (Control, _)| self.on_data(from, c.receive, rest))?
            }
            Kind::Runs => {
                split(frame, from).and_then(|(c, rest): (Control, _)| self.on_runs(from, c.receive, rest))?
            }
            Kind::WantData | Kind::WantRuns | Kind::Done | Kind::Cancelled => {
                self.on_answer(from, kind, &split(frame, from)?.0)?;
            }
            Kind::Cancel => self.on_cancel(from, split::<Start>(frame, from)?.0.send),
            Kind::Hold | Kind::Resume => self.on_hold(from, kind == Kind::Hold),
        }
        Ok(())
    }
}

impl Sink for Pml {
    #[inline(always)]
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Result<()> {
        if frame.get(1) != Some(&(Kind::Eager as u8)) {
            return self.on_other_frame(from, frame);
        }
        let (header, bytes) = split::<Header>(frame, from)?;
        let envelope = header.envelope();
        match self.posted.take(&envelope) {
            Some(index) => {
                let request = &mut self.requests[index];
                let State::Posted(buffer) = &request.state else { unreachable!("it was posted") };
                let (len, sent) = (bytes.len().min(buffer.len()), bytes.len());
                buffer.unpack(0, &bytes[..len]);
                request.status = Status { envelope, len, sent, cancelled: false };
                self.received(index);
            }
            None => self.keep(from, envelope, bytes.len(), RequestId::DONE, bytes),
        }
        Ok(())
    }

    fn completed(&mut self, token: Token, outcome: Result<u64>) -> Result<()> {
        self.on_got(token.id() as u32, outcome)
    }

    #[inline(always)]
    fn is_satisfied(&self) -> bool {
        self.satisfied
    }
}
