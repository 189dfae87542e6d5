//! The receiver's side of the protocols: what each frame does.

use weft_datatype::Buffer;
use weft_datatype::reduce::Fold;
use weft_transport::{Btl, Burst, Error, Link, Peer, Result, Sink, Token};

use crate::request::State;
use crate::wire::{Control, Header, Kind, Lead, MAX_EAGER, Offer, Start, split};
use crate::{Envelope, Pattern, Pml, RequestId, Status};

/// A message whose frames are still coming.
pub struct Arriving {
    pub target: Target,
    pub at: usize,
    pub len: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Request(u32),
    Message(u32),
    /// It was cancelled.
    Nowhere,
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
        if self.unexpected.is_empty() {
            return Ok(self.post(pattern, buffer));
        }
        let id = self.match_or_post(pattern, buffer);
        self.progress(link).map(|_| id)
    }

    /// Starts a receive whose message is an operand of `fold`. Once it is complete, so is the reduction.
    pub fn irecv_folding<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        pattern: Pattern,
        fold: Fold,
    ) -> Result<RequestId> {
        let id = self.requests.insert(State::Posted(fold.landing()), pattern.as_envelope());
        self.requests.set_fold(id.index(), fold);
        match self.unexpected.take(&pattern) {
            Some(slot) => self.hand_over(slot, id.index()),
            None => self.posted.push(pattern, id.index()),
        }
        self.progress(link).map(|_| id)
    }

    /// Starts a receive that no kept message matches.
    #[inline(always)]
    pub(crate) fn post(&mut self, pattern: Pattern, buffer: Buffer) -> RequestId {
        let id = self.requests.insert(State::Posted(buffer), pattern.as_envelope());
        self.posted.push(pattern, id.index());
        id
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
    pub(crate) fn begin(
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
        self.requests.store(index, &buffer, 0, bytes);
        if bytes.len() == len {
            self.received(index);
        } else {
            self.requests[index].state = State::Filling(buffer);
            self.arriving.insert(from, Arriving { target: Target::Request(index), at: bytes.len(), len });
        }
    }

    fn received(&mut self, index: u32) {
        self.paces.finish(index);
        self.requests.complete(index);
        self.satisfied = self.posted.is_empty();
    }

    fn on_more(&mut self, from: Peer, bytes: &[u8]) -> Result<()> {
        let arriving =
            self.arriving.get_mut(&from).filter(|arriving| bytes.len() <= arriving.len - arriving.at);
        let arriving = arriving.ok_or_else(|| Error::malformed("continuation of a message", from))?;
        match arriving.target {
            Target::Request(index) => {
                if let State::Filling(buffer) = &self.requests[index].state {
                    self.requests.store(index, buffer, arriving.at, bytes);
                }
            }
            Target::Message(slot) => self.unexpected.get(slot).1.extend(bytes),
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

    /// Gives a posted receive the whole of its message.
    #[inline(always)]
    fn deliver(&mut self, index: u32, envelope: Envelope, bytes: &[u8]) {
        self.requests.deliver(index, envelope, bytes);
        self.satisfied = self.posted.is_empty();
    }

    /// Handles a frame that is not the message of the oldest receive.
    #[inline(never)]
    fn on_frame(&mut self, from: Peer, frame: &[u8]) -> Result<()> {
        let Some((envelope, bytes)) = Header::of_eager(frame) else {
            return self.on_other_frame(from, frame);
        };
        self.on_eager(from, envelope, bytes);
        Ok(())
    }

    #[inline(always)]
    fn on_eager(&mut self, from: Peer, envelope: Envelope, bytes: &[u8]) {
        match self.posted.take(&envelope) {
            Some(index) => self.deliver(index, envelope, bytes),
            None => self.keep(from, envelope, bytes.len(), RequestId::DONE, bytes),
        }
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
            Kind::Eager => return Err(Error::malformed("eager message", from)),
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
                let header = offer.start.header;
                if let Some(index) = self.posted.take(&header.envelope()) {
                    self.accept(index, from, &offer, false);
                } else {
                    self.keep_offer(from, offer);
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

/// As [`Burst::take_if`], for a whole message.
#[inline(always)]
fn take_eager(burst: &mut impl Burst, take: impl FnOnce(Envelope, &[u8]) -> bool) -> bool {
    burst.take_if(
        #[inline(always)]
        |frame| match Header::of_eager(frame) {
            Some((envelope, bytes)) => take(envelope, bytes),
            None => false,
        },
    )
}

impl Sink for Pml {
    #[inline(always)]
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Result<()> {
        if let Some((envelope, bytes)) = Header::of_eager(frame)
            && let Some(index) = self.posted.take_first(&envelope)
        {
            self.deliver(index, envelope, bytes);
            return Ok(());
        }
        self.on_frame(from, frame)
    }

    #[inline(always)]
    fn burst(&mut self, from: Peer, burst: &mut impl Burst) {
        let requests = self.requests.slots();
        let in_order = self.posted.take_while(
            #[inline(always)]
            |pattern, index| {
                take_eager(
                    burst,
                    #[inline(always)]
                    |envelope, bytes| {
                        pattern.matches(&envelope)
                            && requests[index as usize].complete_plainly(envelope, bytes)
                    },
                )
            },
        );
        if in_order {
            self.satisfied = self.posted.is_empty();
            return;
        }
        while take_eager(
            burst,
            #[inline(always)]
            |envelope, bytes| {
                self.on_eager(from, envelope, bytes);
                true
            },
        ) && !self.satisfied
        {}
    }

    fn completed(&mut self, token: Token, outcome: Result<u64>) -> Result<()> {
        self.on_got(token.id() as u32, outcome)
    }

    #[inline(always)]
    fn is_satisfied(&self) -> bool {
        self.satisfied
    }
}
