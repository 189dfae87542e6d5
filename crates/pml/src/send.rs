//! The sender's side of the protocols.

use std::ops::{ControlFlow, Range};

use bytemuck::{Pod, bytes_of};
use weft_datatype::Buffer;
use weft_transport::{Access, Btl, Error, Limits, Link, Peer, Piece, Posted, Region, RemoteKey, Result};

use crate::request::State;
use crate::wire::{Control, Header, Kind, Lead, MAX_EAGER, Offer, Run, Start, framed};
use crate::{Envelope, Pml, RequestId};

/// The payload of the first frame of a long message with gaps.
const FIRST_PACKED: usize = 4 << 10;

/// When a send is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Once its buffer is free.
    Standard,
    /// The same, and the sender polls until then, so the message may travel in a way that needs it.
    Blocking,
    /// Once it has also been matched.
    Synchronous,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// In the outbox; nothing has been sent.
    Queued,
    /// Offered, or sent synchronously: the receiver has the next word.
    Waiting,
    /// In the outbox, to begin a stream for this receive.
    Data(RequestId),
    /// In the outbox, in the middle of a stream.
    More,
    /// In the outbox, listing its runs for this receive.
    Runs(RequestId),
}

pub struct Sending {
    pub peer: Peer,
    pub buffer: Buffer,
    step: Step,
    /// Whether the end of the stream leaves it waiting for `Done`.
    awaits_answer: bool,
    /// The payload that is yet to be streamed or listed.
    rest: Range<usize>,
    region: Option<Region>,
    offered: bool,
    /// Whether the sender polls until it is complete.
    attended: bool,
}

/// How much of the `rest` of a message goes in the next frame, which has so much `room`. The receiver is idle
/// until the first frame, so the last two are about equal. Packing a message with gaps is slow, so its frames start
/// small and double.
fn frame_len(rest: &Range<usize>, room: usize, has_gaps: bool) -> usize {
    if rest.len() <= room {
        rest.len()
    } else if has_gaps {
        room.min(rest.start.max(FIRST_PACKED))
    } else {
        room.min(rest.len().div_ceil(2).next_multiple_of(64))
    }
}

impl Sending {
    /// Sends `head` and as much of the rest as fits.
    fn stream<B: Btl>(&mut self, link: &mut Link<B>, head: impl Pod, limits: &Limits) -> Result<Posted> {
        let room = limits.frame - size_of_val(&head);
        let len = frame_len(&self.rest, room, self.buffer.as_contiguous().is_none());
        let posted = send_with(link, self.peer, head, len, |to| self.buffer.pack(self.rest.start, to))?;
        if posted == Posted::Yes {
            self.rest.start += len;
            self.step = if self.rest.is_empty() { Step::Waiting } else { Step::More };
        }
        Ok(posted)
    }

    fn offer<B: Btl>(&mut self, link: &mut Link<B>, start: Start, limits: &Limits) -> Result<Posted> {
        if self.region.is_none() {
            self.region = expose(&mut link.btl, self.peer, &self.buffer, Access::Read, limits)?;
            if self.region.is_some() {
                announce(&mut link.btl, self.peer, &self.buffer, self.buffer.len());
            }
        }
        let (exposure, key) = match self.region {
            None => (Offer::HIDDEN, RemoteKey::default()),
            Some(region) if self.buffer.as_contiguous().is_none() => (Offer::IN_RUNS, region.remote),
            Some(region) if self.attended && self.buffer.len() <= limits.streamed => {
                (Offer::EITHER, region.remote)
            }
            Some(region) => (Offer::WHOLE, region.remote),
        };
        let posted = send_with(link, self.peer, Offer { start, exposure, key }, 0, |_| {})?;
        if posted == Posted::Yes {
            (self.step, self.awaits_answer, self.offered) = (Step::Waiting, true, true);
        }
        Ok(posted)
    }

    fn list_runs<B: Btl>(&mut self, link: &mut Link<B>, head: Control, limits: &Limits) -> Result<Posted> {
        let (most, base) = ((limits.frame - size_of::<Control>()) / size_of::<Run>(), self.buffer.span().0);
        let (mut runs, mut at) = (Vec::new(), self.rest.start);
        self.buffer.runs(at, |ptr, len| {
            let len = len.min(self.rest.end - at);
            runs.push(Run { offset: (ptr.addr() - base.addr()) as u64, len: len as u64 });
            at += len;
            if runs.len() == most || at == self.rest.end {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        let bytes: &[u8] = bytemuck::cast_slice(&runs);
        let posted = send_with(link, self.peer, head, bytes.len(), |to| to.copy_from_slice(bytes))?;
        if posted == Posted::Yes {
            self.rest.start = at;
            if self.rest.is_empty() {
                self.step = Step::Waiting;
            }
        }
        Ok(posted)
    }
}

/// Registers `buffer` if gets would move it faster than frames, and the BTL agrees.
pub fn expose(
    btl: &mut impl Btl,
    peer: Peer,
    buffer: &Buffer,
    access: Access,
    limits: &Limits,
) -> Result<Option<Region>> {
    if !limits.rma || buffer.mean_run() < limits.direct_run.max(1) {
        return Ok(None);
    }
    let (ptr, len) = buffer.span();
    // SAFETY: a buffer's bytes are valid until its request completes, which ends the registration.
    match unsafe { btl.register(peer, Piece { ptr, len }, access) } {
        Err(error) if error.is_refusal() => Ok(None),
        region => region.map(Some),
    }
}

/// Tells the BTL that the first `len` bytes of `buffer` are about to move, if they are one run.
pub fn announce(btl: &mut impl Btl, peer: Peer, buffer: &Buffer, len: usize) {
    if let Some(ptr) = buffer.as_contiguous() {
        btl.expect_transfer(peer, Piece { ptr, len });
    }
}

/// Sends `head`, followed by `len` bytes that `fill` writes.
#[inline(always)]
fn send_with<B: Btl, H: Pod>(
    link: &mut Link<B>,
    peer: Peer,
    head: H,
    len: usize,
    fill: impl FnOnce(&mut [u8]),
) -> Result<Posted> {
    link.send(peer, size_of::<H>() + len, framed(head, fill))
}

impl Pml {
    /// Starts a send. The request is [`RequestId::DONE`] if it completed at once.
    #[inline(always)]
    pub fn isend<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        peer: Peer,
        envelope: Envelope,
        buffer: Buffer,
        mode: Mode,
    ) -> Result<RequestId> {
        if mode != Mode::Synchronous && self.try_send(link, peer, &envelope, &buffer)? {
            return Ok(RequestId::DONE);
        }
        self.enqueue(link, peer, envelope, buffer, mode)
    }

    #[inline(never)]
    fn enqueue<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        peer: Peer,
        envelope: Envelope,
        buffer: Buffer,
        mode: Mode,
    ) -> Result<RequestId> {
        let (rest, awaits_answer) = (0..buffer.len(), mode == Mode::Synchronous);
        let send = Sending {
            peer,
            buffer,
            step: Step::Queued,
            awaits_answer,
            rest,
            region: None,
            offered: false,
            attended: mode == Mode::Blocking,
        };
        let id = self.requests.insert(State::Sending(Box::new(send)), envelope);
        // Whoever comes here is about to wait, or to poll for a request.
        self.should_poll(peer);
        if !self.outboxes.contains_key(&peer) && self.push(link, id.index())?.is_continue() {
            self.reopen(link, peer);
        } else {
            self.queue(peer, id.index());
        }
        Ok(id)
    }

    fn queue(&mut self, peer: Peer, index: u32) {
        self.outboxes.entry(peer).or_default().push_back(index);
        self.lanes[peer.index()].close();
        self.due = true;
    }

    pub(crate) fn drain_outboxes<B: Btl>(&mut self, link: &mut Link<B>) -> Result<bool> {
        let (before, mut outboxes) = (link.frames().0, std::mem::take(&mut self.outboxes));
        for (&peer, outbox) in &mut outboxes {
            while let Some(&index) = outbox.front()
                && self.push(link, index)?.is_continue()
            {
                outbox.pop_front();
            }
            if outbox.is_empty() {
                self.reopen(link, peer);
            }
        }
        outboxes.retain(|_, outbox| !outbox.is_empty());
        self.outboxes = outboxes;
        Ok(link.frames().0 != before)
    }

    /// Sends all that a request has to send. Breaks if the BTL is busy.
    fn push<B: Btl>(&mut self, link: &mut Link<B>, index: u32) -> Result<ControlFlow<()>> {
        let id = self.requests.id(index);
        let request = &mut self.requests[index];
        let State::Sending(send) = &mut request.state else { unreachable!("outboxes hold sends") };
        let (limits, lane) = (link.btl.limits(send.peer), &mut self.lanes[send.peer.index()]);
        let header = |kind| Header::new(kind, &request.status.envelope);
        let len = send.buffer.len();
        let start = |kind, send| Start { header: header(kind), len: len as u64, send };
        while send.step != Step::Waiting {
            let posted = match send.step {
                Step::Queued if lane.held || len > limits.eager.min(MAX_EAGER) => {
                    send.offer(link, start(Kind::Offer, id), &limits)?
                }
                Step::Queued => {
                    let posted = if send.awaits_answer {
                        send.stream(link, start(Kind::First, id), &limits)?
                    } else if size_of::<Header>() + len <= limits.frame {
                        send.stream(link, header(Kind::Eager), &limits)?
                    } else {
                        send.stream(link, start(Kind::First, RequestId::DONE), &limits)?
                    };
                    if posted == Posted::Yes {
                        lane.charge(len);
                    }
                    posted
                }
                Step::Data(receive) => {
                    send.stream(link, Control::new(Kind::Data, id, receive, 0), &limits)?
                }
                Step::More => send.stream(link, Lead::new(Kind::More), &limits)?,
                Step::Runs(receive) => {
                    send.list_runs(link, Control::new(Kind::Runs, id, receive, 0), &limits)?
                }
                Step::Waiting => unreachable!("the loop has ended"),
            };
            if posted == Posted::Busy {
                return Ok(ControlFlow::Break(()));
            }
        }
        if !send.awaits_answer {
            self.finish_send(link, index);
        }
        Ok(ControlFlow::Continue(()))
    }

    pub(crate) fn finish_send<B: Btl>(&mut self, link: &mut Link<B>, index: u32) {
        if let State::Sending(send) = &self.requests[index].state
            && let Some(region) = send.region
        {
            link.btl.deregister(region.local);
        }
        self.requests.complete(index);
    }

    /// Handles a receiver's word about one of this rank's sends.
    pub(crate) fn on_answer(&mut self, from: Peer, kind: Kind, control: &Control) -> Result<()> {
        let malformed = || Error::malformed("answer to a send", from);
        let request = self.requests.find(control.send).ok_or_else(malformed)?;
        let send = match &mut request.state {
            State::Sending(send) if send.peer == from && send.awaits_answer && send.step != Step::Queued => {
                send
            }
            _ => return Err(malformed()),
        };
        let (index, traffic) = (control.send.index(), &mut self.lanes[from.index()].traffic);
        match kind {
            Kind::Done | Kind::Cancelled => {
                request.status.cancelled = kind == Kind::Cancelled;
                traffic.direct += control.len;
                send.awaits_answer = false;
                // A synchronous stream can be matched before its end; `push` then finishes it.
                if send.step == Step::Waiting {
                    self.acknowledged.push(index);
                    self.due = true;
                }
            }
            _ if !send.offered || send.step != Step::Waiting || control.len > send.buffer.len() as u64 => {
                return Err(malformed());
            }
            _ => {
                send.rest = 0..control.len as usize;
                if kind == Kind::WantData {
                    traffic.streamed += control.len;
                    (send.step, send.awaits_answer) = (Step::Data(control.receive), false);
                } else {
                    send.step = Step::Runs(control.receive);
                }
                self.queue(from, index);
            }
        }
        Ok(())
    }

    pub(crate) fn cancel_send<B: Btl>(&mut self, link: &mut Link<B>, id: RequestId) -> Result<()> {
        let request = &mut self.requests[id.index()];
        let State::Sending(send) = &request.state else { return Ok(()) };
        if send.step == Step::Queued {
            request.status.cancelled = true;
            self.outboxes.entry(send.peer).or_default().retain(|&index| index != id.index());
            self.finish_send(link, id.index());
        } else if send.awaits_answer {
            let header = Header::new(Kind::Cancel, &request.status.envelope);
            link.send_soon(send.peer, bytes_of(&Start { header, len: 0, send: id }))?;
        }
        Ok(())
    }

    /// The peer of a request, if it is an unfinished send.
    pub fn destination(&mut self, id: RequestId) -> Option<Peer> {
        if let State::Sending(send) = &self.requests.find(id)?.state { Some(send.peer) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_end_evenly_and_start_small_if_they_are_packed() {
        let frames = |len, has_gaps| {
            let mut rest = 0..len;
            let next = || {
                let len = frame_len(&rest, 16_400, has_gaps);
                rest.start += len;
                (len > 0).then_some(len)
            };
            std::iter::from_fn(next).collect::<Vec<_>>()
        };
        assert_eq!(frames(16_400, false), [16_400]);
        assert_eq!(frames(16_401, false), [8256, 8145]);
        assert_eq!(frames(40_000, false), [16_400, 11_840, 11_760]);
        assert_eq!(frames(40_000, true), [4096, 4096, 8192, 16_384, 7232]);
    }
}
