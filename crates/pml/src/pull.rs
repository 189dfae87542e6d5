//! Rendezvous at the receiver: gets from the sender's buffer, or a stream where they cannot be had.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use weft_datatype::Buffer;
use weft_transport::{
    Access, Btl, Class, Error, Limits, Link, Peer, Piece, Posted, Region, Remote, Result, Token,
};

use crate::pace::Way;
use crate::request::State;
use crate::send::{announce, expose};
use crate::wire::{Control, Kind, Offer, Run};
use crate::{Pml, RequestId};

/// A receive that has matched an offer of registered memory.
pub struct Pull {
    buffer: Buffer,
    peer: Peer,
    offer: Offer,
    /// Whether to stream it if that has lately been faster.
    may_stream: bool,
    /// The buffer's registration; none before the first turn.
    region: Option<Region>,
    /// The sender's runs that are known and not yet asked for.
    runs: VecDeque<Run>,
    /// The bytes in the runs that have been known so far.
    listed: usize,
    /// The bytes that gets have been posted for.
    posted: usize,
    outstanding: u32,
    /// A get was refused or is the slower way, so all of it will be streamed.
    refused: bool,
    /// Whether it is in [`Pml::pulling`].
    queued: bool,
}

impl Pull {
    /// Posts gets for the known runs. Says whether the BTL took them all.
    fn post(&mut self, btl: &mut impl Btl, region: Region, token: Token, limits: &Limits) -> Result<Posted> {
        while let Some(run) = self.runs.front_mut() {
            let wanted = limits.transfer.min(run.len as usize);
            let (mut pieces, mut len) = (Vec::new(), 0);
            self.buffer.runs(self.posted, |ptr, available| {
                let piece = Piece { ptr, len: available.min(wanted - len) };
                pieces.push(piece);
                len += piece.len;
                let full = len == wanted || pieces.len() == limits.gather;
                if full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            let from = Remote { peer: self.peer, key: self.offer.key, offset: run.offset };
            // SAFETY: the pieces are runs of the buffer, which `region` spans and the request holds
            // until the gets complete. The sender listed the run as part of its own region.
            match unsafe { btl.get(&pieces, region.local, &from, token) } {
                Ok(Posted::Yes) => self.outstanding += 1,
                Err(error) if error.is_refusal() => {
                    self.refused = true;
                    break;
                }
                other => return other,
            }
            self.posted += len;
            *run = Run { offset: run.offset.wrapping_add(len as u64), len: run.len - len as u64 };
            if run.len == 0 {
                self.runs.pop_front();
            }
        }
        Ok(Posted::Yes)
    }
}

impl Pml {
    /// Gives a receive a message whose payload is still with the sender. A receive that is `late` may
    /// be followed by no call for long, and a get then releases the sender where a stream would not.
    pub(crate) fn accept(&mut self, index: u32, peer: Peer, offer: &Offer, late: bool) {
        let buffer = self.matched(index, offer.start.header.envelope(), offer.start.len as usize);
        let len = self.requests[index].status.len;
        if len == 0 {
            self.answer(peer, Control::about(Kind::Done, offer.start.send));
            self.requests.complete(index);
        } else if offer.exposure == Offer::HIDDEN {
            self.ask_for_stream(index, peer, offer.start.send, buffer);
        } else {
            self.requests[index].state = State::Pulling(Box::new(Pull {
                buffer,
                peer,
                offer: *offer,
                may_stream: offer.exposure == Offer::EITHER && !late,
                region: None,
                runs: VecDeque::new(),
                listed: 0,
                posted: 0,
                outstanding: 0,
                refused: false,
                queued: false,
            }));
            self.requests.pulls += 1;
            self.schedule(index);
        }
    }

    fn ask_for_stream(&mut self, index: u32, peer: Peer, send: RequestId, buffer: Buffer) {
        let len = self.requests[index].status.len;
        self.requests[index].state = State::Asking(buffer, peer);
        self.answer(peer, Control::new(Kind::WantData, send, self.requests.id(index), len));
    }

    fn pull(&mut self, index: u32) -> &mut Pull {
        match &mut self.requests[index].state {
            State::Pulling(pull) => pull,
            _ => unreachable!("a receive pulls until its gets have completed"),
        }
    }

    fn schedule(&mut self, index: u32) {
        if !std::mem::replace(&mut self.pull(index).queued, true) {
            self.pulling.push_back(index);
            self.due = true;
        }
    }

    pub(crate) fn on_runs(&mut self, from: Peer, receive: RequestId, bytes: &[u8]) -> Result<()> {
        let malformed = || Error::malformed("list of runs", from);
        let request = self.requests.find(receive).ok_or_else(malformed)?;
        let pull = match &mut request.state {
            State::Pulling(pull) if pull.peer == from && pull.region.is_some() => pull,
            _ => return Err(malformed()),
        };
        for run in bytes.chunks_exact(size_of::<Run>()).map(bytemuck::pod_read_unaligned::<Run>) {
            if run.len > (request.status.len - pull.listed) as u64 {
                return Err(malformed());
            }
            pull.listed += run.len as usize;
            pull.runs.extend(Some(run).filter(|run| run.len > 0));
        }
        self.schedule(receive.index());
        Ok(())
    }

    pub(crate) fn on_got(&mut self, index: u32, outcome: Result<u64>) -> Result<()> {
        let pull = self.pull(index);
        pull.outstanding -= 1;
        match outcome {
            Err(error) if error.is_refusal() => pull.refused = true,
            outcome => drop(outcome?),
        }
        if pull.outstanding == 0 {
            self.schedule(index);
        }
        Ok(())
    }

    /// Gives each scheduled pull a turn. Says whether any got further.
    pub(crate) fn post_gets<B: Btl>(&mut self, link: &mut Link<B>) -> Result<bool> {
        let (mut active, mut busy) = (false, Vec::new());
        for _ in 0..self.pulling.len() {
            let Some(index) = self.pulling.pop_front() else { break };
            let Pull { peer, posted, .. } = *self.pull(index);
            if busy.contains(&peer) {
                self.pulling.push_back(index);
            } else if self.take_turn(link, index)? == Posted::Yes {
                active = true;
            } else {
                active |= self.pull(index).posted != posted;
                busy.push(peer);
                self.pulling.push_back(index);
            }
        }
        Ok(active)
    }

    fn take_turn<B: Btl>(&mut self, link: &mut Link<B>, index: u32) -> Result<Posted> {
        let btl = &mut link.btl;
        let (id, len) = (self.requests.id(index), self.requests[index].status.len);
        let pull = self.pull(index);
        let (peer, send, limits) = (pull.peer, pull.offer.start.send, btl.limits(pull.peer));
        if pull.region.is_none() {
            // Also for a stream, since a get may win once the buffer has been prepared.
            announce(btl, peer, &pull.buffer, len);
            let streams = pull.may_stream
                && self.paces.choose(index, peer, len, self.requests.fold(index).is_some()) == Way::Stream;
            let pull = self.pull(index);
            if !streams {
                pull.region = expose(btl, peer, &pull.buffer, Access::Write, &limits)?;
            }
            if pull.region.is_none() {
                (pull.refused, pull.listed) = (true, len);
            } else if pull.offer.exposure != Offer::IN_RUNS {
                pull.runs.push_back(Run { offset: 0, len: len as u64 });
                pull.listed = len;
            } else {
                self.answer(peer, Control::new(Kind::WantRuns, send, id, len));
            }
        }
        let pull = self.pull(index);
        if let Some(region) = pull.region.filter(|_| !pull.refused)
            && pull.post(btl, region, Token::new(Class::Matched, index.into()), &limits)? == Posted::Busy
        {
            return Ok(Posted::Busy);
        }
        pull.queued = false;
        // Even a refused pull waits for the whole list, so that the sender is ready for its answer.
        if pull.outstanding == 0
            && pull.listed == len
            && let State::Pulling(pull) = std::mem::replace(&mut self.requests[index].state, State::Complete)
        {
            self.requests.pulls -= 1;
            if let Some(region) = pull.region {
                btl.deregister(region.local);
            }
            if pull.refused {
                self.ask_for_stream(index, peer, send, pull.buffer);
            } else {
                // At once, so that the sender does not wait for a reduction.
                link.send_soon(peer, bytemuck::bytes_of(&Control::new(Kind::Done, send, id, len)))?;
                self.requests.fold(index).inspect(|fold| fold.absorb_landed(len));
                self.paces.finish(index);
                self.requests.complete(index);
            }
        }
        Ok(Posted::Yes)
    }
}
