//! The receiver's side of a pipeline, and taking one over.
//!
//! A pipeline moves only while its sender polls, and the sender of a nonblocking send may be computing. Such a sender
//! keeps its buffer registered until it has a `Fin`. If its frames stop coming, the receiver *takes over*: it gets the
//! whole message itself, and drops the frames that come later. So a receive never waits long for a sender that is away.
//! The more often that happens, the more of the sender's next messages go straight to RGET.

use std::time::{Duration, Instant};

use weft_datatype::Buffer;
use weft_transport::{Error, Peer, Result, Throttle};

use crate::id::RequestId;
use crate::request::State;
use crate::state::Pml;
use crate::wire::{Control, Kind, Rts};

/// How long a sender may be silent. One that is busy with other messages is back sooner.
const SILENCE: Duration = Duration::from_micros(400);

/// A receive that has sent its CTS.
pub struct Pipeline {
    buffer: Buffer,
    peer: Peer,
    rts: Rts,
    /// The bytes that have arrived.
    arrived: usize,
}

/// When to see whether a pipeline's sender has been silent.
pub struct Check {
    receive: RequestId,
    at: Instant,
    /// The sender's [frames](crate::peers::PeerState::data_frames) when the check was set.
    frames: u32,
}

impl Pml {
    /// Asks for the payload of the receive in slot `index`.
    pub(crate) fn send_cts(&mut self, index: u32, peer: Peer, rts: Rts, buffer: Buffer) {
        let len = self.requests[index].status.len;
        self.requests[index].state = State::Pipeline(Box::new(Pipeline { buffer, peer, rts, arrived: 0 }));
        self.reply(peer, Control::new(Kind::Cts, rts.start.send, self.requests.id(index), len));
    }

    /// Handles a frame of a pipeline.
    pub(crate) fn on_data(&mut self, from: Peer, head: &Control, payload: &[u8]) -> Result<()> {
        let frames = &mut self.peers.entry(from).data_frames;
        *frames = frames.wrapping_add(1);
        let Some(request) = self.requests.find(head.receive) else { return Ok(()) };
        let (index, len) = (head.receive.index(), request.status.len);
        // Any other frame was sent before a takeover. If the get was refused, the sender has started again.
        let pipeline = match &mut request.state {
            State::Pipeline(it)
                if (it.peer, it.rts.start.send, it.arrived as u64) == (from, head.send, head.len) =>
            {
                it
            }
            _ => return Ok(()),
        };
        let at = pipeline.arrived;
        if payload.len() > len - at {
            return Err(Error::malformed("payload for a receive", from));
        }
        pipeline.arrived += payload.len();
        let awaits_fin = pipeline.rts.protocols == Rts::RGET_OR_TAKEOVER;
        if let State::Pipeline(pipeline) = &self.requests[index].state {
            self.requests.store(index, &pipeline.buffer, at, payload);
        }
        if at + payload.len() == len {
            if awaits_fin {
                self.reply(from, Control::about(Kind::Fin, head.send));
                self.takeovers.get(&from).inspect(|throttle| throttle.succeed());
            }
            self.complete_receive(index);
        }
        Ok(())
    }

    /// Whether the receive in slot `index` should ask for a pipeline that it might have to take over. A reduction must
    /// not, since it would be applied twice to what had arrived.
    pub(crate) fn may_risk_takeover(&self, index: u32, peer: Peer) -> bool {
        self.requests.fold(index).is_none() && self.takeovers.get(&peer).is_none_or(Throttle::allows)
    }

    /// Has the pipeline of `receive` taken over if `peer` sends no frame for a while.
    pub(crate) fn watch_pipeline(&mut self, receive: RequestId, peer: Peer) {
        let frames = self.peers.entry(peer).data_frames;
        self.checks.push_back(Check { receive, at: Instant::now() + SILENCE, frames });
    }

    /// Takes over the pipelines whose senders have been silent, and says whether any check was due. It stops at the first
    /// whose sender is at work, so that a poll does not visit them all.
    pub(crate) fn check_pipelines(&mut self) -> bool {
        let mut was_due = false;
        while let Some(&Check { receive, at, frames }) = self.checks.front() {
            let state = self.requests.find(receive).map(|request| &request.state);
            let Some(State::Pipeline(pipeline)) = state else {
                self.checks.pop_front();
                continue;
            };
            if Instant::now() < at {
                break;
            }
            let (peer, rts, buffer) = (pipeline.peer, pipeline.rts, pipeline.buffer.clone());
            self.checks.pop_front();
            was_due = true;
            if self.peers.entry(peer).data_frames != frames {
                self.watch_pipeline(receive, peer);
                break;
            }
            self.takeovers.entry(peer).or_default().fail();
            self.start_rget(receive.index(), peer, rts, buffer);
        }
        was_due
    }
}
