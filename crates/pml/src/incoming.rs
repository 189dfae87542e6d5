//! The way in for everything that a poll finds: each frame is matched, or passed to the step that it belongs to.

use weft_transport::{Burst, Error, Peer, Result, Sink, Token};

use crate::delivery::Eager;
use crate::envelope::Envelope;
use crate::id::RequestId;
use crate::state::Pml;
use crate::wire::{Control, Header, Kind, KindHeader, MAX_EAGER, Rts, Start, split};

impl Sink for Pml {
    #[inline(always)]
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Result<()> {
        let mut single = Single(Some(frame));
        self.burst(from, &mut single);
        single.0.map_or(Ok(()), |frame| self.on_protocol_frame(from, frame))
    }

    /// Delivers messages of one frame.
    #[inline(always)]
    fn burst(&mut self, from: Peer, burst: &mut impl Burst) {
        // Most messages are for the oldest posted receive, so frames and receives are first paired in order, with no
        // search.
        let requests = self.requests.slots();
        let any_in_order = self.posted.take_while(
            #[inline(always)]
            |pattern, index| {
                take_eager(
                    burst,
                    #[inline(always)]
                    |envelope, payload| {
                        pattern.matches(&envelope) && requests[index as usize].try_complete(envelope, payload)
                    },
                )
            },
        );
        if any_in_order {
            self.satisfied = self.posted.is_empty();
            return;
        }
        while take_eager(
            burst,
            #[inline(always)]
            |envelope, payload| {
                self.on_eager(Eager { from, envelope, len: payload.len(), send: RequestId::DONE, payload });
                true
            },
        ) && !self.satisfied
        {}
    }

    fn completed(&mut self, token: Token, outcome: Result<u64>) -> Result<()> {
        self.on_get_completed(token.id() as u32, outcome)
    }

    #[inline(always)]
    fn is_satisfied(&self) -> bool {
        self.satisfied
    }
}

impl Pml {
    /// Matches the first frame of an eager message.
    #[inline(always)]
    fn on_eager(&mut self, message: Eager) {
        let Some(index) = self.posted.take(&message.envelope) else { return self.store_eager(message) };
        let is_whole = message.payload.len() == message.len && message.send == RequestId::DONE;
        if is_whole && self.requests[index].try_complete(message.envelope, message.payload) {
            self.satisfied = self.posted.is_empty();
        } else {
            // A copy, made only here, lets the branches above keep the message in registers.
            let Eager { from, envelope, len, send, payload } = message;
            self.accept_eager(index, Eager { from, envelope, len, send, payload });
        }
    }

    /// Handles a frame of any kind but `Eager`.
    #[inline(never)]
    fn on_protocol_frame(&mut self, from: Peer, frame: &[u8]) -> Result<()> {
        let kind = frame.get(1).copied().and_then(Kind::from_byte);
        let kind = kind.ok_or_else(|| Error::malformed("kind of message frame", from))?;
        if kind == Kind::First && self.reassembling.contains_key(&from) {
            return Err(Error::malformed("message inside a message", from));
        }
        match kind {
            Kind::Eager => return Err(Error::malformed("eager message", from)),
            Kind::First => {
                let (Start { header, len, send }, payload) = split(frame, from)?;
                if !(payload.len() as u64..=MAX_EAGER as u64).contains(&len) {
                    return Err(Error::malformed("length of an eager message", from));
                }
                self.on_eager(Eager { from, envelope: header.envelope(), len: len as usize, send, payload });
            }
            Kind::More => self.on_more(from, split::<KindHeader>(frame, from)?.1)?,
            Kind::Rts => {
                let rts: Rts = split(frame, from)?.0;
                match self.posted.take(&rts.start.header.envelope()) {
                    Some(index) => self.accept_rts(index, from, &rts),
                    None => self.store_rts(from, rts),
                }
            }
            Kind::Data => {
                let (control, payload): (Control, _) = split(frame, from)?;
                self.on_data(from, &control, payload)?;
            }
            Kind::Runs => {
                let (control, runs): (Control, _) = split(frame, from)?;
                self.on_runs(from, control.receive, runs)?;
            }
            Kind::Cts | Kind::ListRuns | Kind::Fin | Kind::Cancelled => {
                self.on_reply(from, kind, &split(frame, from)?.0)?;
            }
            Kind::Cancel => self.on_cancel(from, split::<Start>(frame, from)?.0.send),
            Kind::Pause | Kind::Resume => self.on_pause(from, kind == Kind::Pause),
        }
        Ok(())
    }
}

/// As [`Burst::take_if`], if the next frame is a whole message.
#[inline(always)]
fn take_eager(burst: &mut impl Burst, take: impl FnOnce(Envelope, &[u8]) -> bool) -> bool {
    burst.take_if(
        #[inline(always)]
        |frame| match Header::of_eager(frame) {
            Some((envelope, payload)) => take(envelope, payload),
            None => false,
        },
    )
}

/// A burst of one frame, until that is taken.
struct Single<'a>(Option<&'a [u8]>);

impl Burst for Single<'_> {
    #[inline(always)]
    fn take_if(&mut self, take: impl FnOnce(&[u8]) -> bool) -> bool {
        self.0.take_if(|frame| take(frame)).is_some()
    }

    #[inline(always)]
    fn taken(&self) -> usize {
        self.0.is_none().into()
    }
}
