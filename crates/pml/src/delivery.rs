//! Storing the payload of eager messages.

use weft_transport::{Error, Peer, Result};

use crate::envelope::Envelope;
use crate::id::RequestId;
use crate::message::{Reassembly, Target};
use crate::request::State;
use crate::state::Pml;
use crate::wire::{Control, Kind};

/// An eager message, of which at least the first frame has arrived.
#[derive(Clone, Copy)]
pub struct Eager<'a> {
    pub from: Peer,
    pub envelope: Envelope,
    /// The length of the whole message.
    pub len: usize,
    /// The synchronous send that awaits the match, or [`RequestId::DONE`].
    pub send: RequestId,
    /// The payload so far.
    pub payload: &'a [u8],
}

impl Pml {
    /// Matches the receive in slot `index` with an eager message. If that is not all here, the receive takes the
    /// sender's next frames.
    #[inline(never)]
    pub(crate) fn accept_eager(&mut self, index: u32, message: Eager) {
        let buffer = self.requests[index].set_matched(message.envelope, message.len);
        if message.send != RequestId::DONE {
            self.reply(message.from, Control::about(Kind::Fin, message.send));
        }
        let Eager { from, len, payload, .. } = message;
        self.requests.store(index, &buffer, 0, payload);
        if payload.len() == len {
            self.complete_receive(index);
        } else {
            self.requests[index].state = State::Reassembling(buffer);
            let reassembly = Reassembly { target: Target::Receive(index), arrived: payload.len(), len };
            self.reassembling.insert(from, reassembly);
        }
    }

    /// Handles a `More` frame.
    pub(crate) fn on_more(&mut self, from: Peer, payload: &[u8]) -> Result<()> {
        let message = self.reassembling.get_mut(&from).filter(|it| payload.len() <= it.len - it.arrived);
        let message = message.ok_or_else(|| Error::malformed("continuation of a message", from))?;
        match message.target {
            Target::Receive(index) => {
                if let State::Reassembling(buffer) = &self.requests[index].state {
                    self.requests.store(index, buffer, message.arrived, payload);
                }
            }
            Target::Unexpected(slot) => self.unexpected.get(slot).1.extend(payload),
            Target::Discard => {}
        }
        message.arrived += payload.len();
        if message.arrived == message.len
            && let Some(Reassembly { target: Target::Receive(index), .. }) = self.reassembling.remove(&from)
        {
            self.complete_receive(index);
        }
        Ok(())
    }

    pub(crate) fn complete_receive(&mut self, index: u32) {
        self.requests.complete(index);
        self.satisfied = self.posted.is_empty();
    }
}
