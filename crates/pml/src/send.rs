//! The general path of a send: a request, and a place in its peer's outbox for as long as the BTL is busy.

use weft_datatype::Buffer;
use weft_transport::{Btl, Error, Link, Peer, Posted, Result};

use crate::envelope::{Envelope, Fate};
use crate::id::RequestId;
use crate::outgoing::{AfterReply, Mode, Outgoing};
use crate::peers::{PeerState, Traffic};
use crate::request::State;
use crate::state::Pml;
use crate::wire::{Control, Header, Kind, Start};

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
        self.start_send(link, peer, envelope, buffer, mode)
    }

    /// Starts any send, with a request. The caller must poll before long, even if that is complete at once: only a
    /// poll reads the `Pause` of a receiver that holds too much unexpected payload.
    #[inline(never)]
    pub fn start_send<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        peer: Peer,
        envelope: Envelope,
        buffer: Buffer,
        mode: Mode,
    ) -> Result<RequestId> {
        let id = self.requests.insert(State::Sending(Box::new(Outgoing::new(peer, buffer, mode))), envelope);
        let peer_state = self.peers.entry_to_send(peer, || link.btl.limits(peer).name);
        peer_state.renew_allowance();
        if !peer_state.has_queued_sends() && self.advance_send(link, id.index())? == Posted::Yes {
            self.peers.entry(peer).allow_one_frame(&link.btl.limits(peer));
        } else {
            self.enqueue_send(id.index());
        }
        Ok(id)
    }

    /// Whether the caller should poll before it sends more to `peer`, in case a `Pause` has come. It is true once
    /// for each MiB that is sent eagerly.
    pub fn should_poll(&mut self, peer: Peer) -> bool {
        self.peers.entry(peer).renew_allowance()
    }

    /// Whether a send to `peer` has frames that the BTL has yet to take.
    pub fn has_queued_sends(&self, peer: Peer) -> bool {
        self.peers.get(peer).is_some_and(PeerState::has_queued_sends)
    }

    /// What has been sent to `peer`.
    pub fn traffic(&self, peer: Peer) -> Traffic {
        self.peers.get(peer).map(|state| state.traffic).unwrap_or_default()
    }

    /// What has been sent over each BTL that has carried any payload, by its name. Forgotten peers count too.
    pub fn traffic_by_btl(&self) -> impl Iterator<Item = (&'static str, Traffic)> + use<> {
        self.peers.traffic().into_iter().filter(|it| it.1 != Traffic::default())
    }

    /// The peer of a request, if it is an unfinished send.
    pub fn destination(&mut self, id: RequestId) -> Option<Peer> {
        if let State::Sending(send) = &self.requests.find(id)?.state { Some(send.peer) } else { None }
    }

    fn enqueue_send(&mut self, index: u32) {
        let (send, _) = self.requests[index].outgoing();
        send.position = self.peers.activate(send.peer).sends.push(index);
        self.peers.entry(send.peer).forbid_one_frame();
        self.due = true;
    }

    /// Advances the sends in the outbox of `peer`, in order, until none is left or the BTL is busy.
    pub(crate) fn drain_outbox<B: Btl>(&mut self, link: &mut Link<B>, peer: Peer) -> Result<Posted> {
        link.btl.cork(peer);
        let posted = self.advance_outbox(link, peer);
        link.btl.uncork().and(posted)
    }

    fn advance_outbox<B: Btl>(&mut self, link: &mut Link<B>, peer: Peer) -> Result<Posted> {
        while let Some(index) = self.peers.entry(peer).queues().sends.front() {
            if self.advance_send(link, index)? == Posted::Busy {
                return Ok(Posted::Busy);
            }
            let peer_state = self.peers.entry(peer);
            peer_state.queues().sends.pop();
            if !peer_state.has_queued_sends() {
                peer_state.allow_one_frame(&link.btl.limits(peer));
            }
        }
        Ok(Posted::Yes)
    }

    /// Sends all the frames that a request has to send now, and completes it unless it awaits a reply.
    fn advance_send<B: Btl>(&mut self, link: &mut Link<B>, index: u32) -> Result<Posted> {
        let id = self.requests.id(index);
        let (send, envelope) = self.requests[index].outgoing();
        let posted = send.send_frames(link, self.peers.entry(send.peer), id, envelope)?;
        if posted == Posted::Yes && !send.awaits_reply() {
            self.complete_send(link, index);
        }
        Ok(posted)
    }

    pub(crate) fn complete_send<B: Btl>(&mut self, link: &mut Link<B>, index: u32) {
        if let Some(region) = self.requests[index].outgoing().0.region {
            link.btl.deregister(region.local);
        }
        self.requests.complete(index);
    }

    /// Handles a receiver's reply to one of this rank's sends.
    pub(crate) fn on_reply(&mut self, from: Peer, kind: Kind, reply: &Control) -> Result<()> {
        let request = self.requests.find(reply.send).filter(|found| matches!(found.state, State::Sending(_)));
        let request = request.ok_or_else(|| Error::malformed("reply to a send", from))?;
        let after = request.outgoing().0.on_reply(from, kind, reply, &mut self.peers.entry(from).traffic)?;
        request.status.fate = if kind == Kind::Cancelled { Fate::Cancelled } else { Fate::Completed };
        match after {
            // Completing it deregisters its buffer, and a poll's sink cannot call the BTL. So `progress` does it.
            AfterReply::Complete => {
                self.acknowledged.push(reply.send.index());
                self.due = true;
            }
            AfterReply::Enqueue => self.enqueue_send(reply.send.index()),
            AfterReply::Nothing => {}
        }
        Ok(())
    }

    /// Handles `Pause` or `Resume`.
    pub(crate) fn on_pause(&mut self, from: Peer, is_paused: bool) {
        let peer_state = self.peers.entry(from);
        peer_state.pauses_us = is_paused;
        // This routes the next send through `start_send`, which allows sends with no request again unless paused.
        peer_state.forbid_one_frame();
    }

    /// Withdraws a send that has not started, and asks the receiver to drop one that awaits its reply.
    pub(crate) fn cancel_send<B: Btl>(&mut self, link: &mut Link<B>, id: RequestId) -> Result<()> {
        let request = &mut self.requests[id.index()];
        let (send, envelope) = request.outgoing();
        if !send.has_started() {
            self.peers.entry(send.peer).queues().sends.withdraw(send.position);
            request.status.fate = Fate::Cancelled;
            self.complete_send(link, id.index());
        } else if send.awaits_reply() {
            let cancel = Start { header: Header::new(Kind::Cancel, envelope), len: 0, send: id };
            link.send_soon(send.peer, bytemuck::bytes_of(&cancel))?;
        }
        Ok(())
    }
}
