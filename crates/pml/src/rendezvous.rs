//! The receiver's side of a rendezvous: it answers an RTS with gets, or with a CTS that starts a pipeline.

use weft_datatype::Buffer;
use weft_transport::{Access, Btl, Class, Error, Limits, Link, Peer, Posted, Result, Token};

use crate::id::RequestId;
use crate::registration::{expect_transfer, register};
use crate::request::State;
use crate::rget::Rget;
use crate::state::Pml;
use crate::wire::{Control, Kind, Rts, Run};

impl Pml {
    /// Matches the receive in slot `index` with an RTS.
    ///
    /// Where the sender offers both, a pipeline is faster than RGET, but holds the sender up whenever the receiver computes.
    /// So it is chosen only if the program is waiting for its requests.
    pub(crate) fn accept_rts(&mut self, index: u32, peer: Peer, rts: &Rts) {
        let buffer = self.requests[index].set_matched(rts.start.header.envelope(), rts.start.len as usize);
        if self.requests[index].status.len == 0 {
            self.reply(peer, Control::about(Kind::Fin, rts.start.send));
            self.requests.complete(index);
            return;
        }
        match rts.protocols {
            Rts::PIPELINE => self.send_cts(index, peer, *rts, buffer),
            Rts::RGET_OR_PIPELINE if self.is_attended => self.send_cts(index, peer, *rts, buffer),
            Rts::RGET_OR_TAKEOVER if self.is_attended && self.may_risk_takeover(index, peer) => {
                self.watch_pipeline(self.requests.id(index), peer);
                self.send_cts(index, peer, *rts, buffer);
            }
            _ => self.start_rget(index, peer, *rts, buffer),
        }
    }

    pub(crate) fn start_rget(&mut self, index: u32, peer: Peer, rts: Rts, buffer: Buffer) {
        let request = &mut self.requests[index];
        request.state = State::Rget(Box::new(Rget::new(buffer, peer, rts, request.status.len)));
        self.rgets += 1;
        self.enqueue_rget(index);
    }

    /// Handles a part of the list of the send buffer's runs.
    pub(crate) fn on_runs(&mut self, from: Peer, receive: RequestId, runs: &[u8]) -> Result<()> {
        let rget = match self.requests.find(receive).map(|request| &mut request.state) {
            Some(State::Rget(rget)) if rget.peer == from && rget.region.is_some() => rget,
            _ => return Err(Error::malformed("list of runs", from)),
        };
        for run in runs.chunks_exact(size_of::<Run>()) {
            rget.add_run(bytemuck::pod_read_unaligned(run))?;
        }
        self.enqueue_rget(receive.index());
        Ok(())
    }

    pub(crate) fn on_get_completed(&mut self, index: u32, outcome: Result<u64>) -> Result<()> {
        if self.requests[index].rget().on_get_completed(outcome)? {
            self.enqueue_rget(index);
        }
        Ok(())
    }

    /// Has the next [`progress`](Self::progress) advance an RGET. A poll's sink cannot call the BTL itself.
    fn enqueue_rget(&mut self, index: u32) {
        let rget = self.requests[index].rget();
        if !std::mem::replace(&mut rget.is_queued, true) {
            let queue = &mut self.peers.activate(rget.peer).rgets;
            // One that has begun goes first, so that a sender is not kept waiting for a `Fin` by later messages.
            if rget.region.is_some() {
                queue.push_front(index)
            } else {
                queue.push_back(index)
            }
            self.due = true;
        }
    }

    /// Advances the queued RGETs from `peer` until none is left or the BTL is busy. Sets `moved` on any progress.
    pub(crate) fn drain_rgets<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        peer: Peer,
        moved: &mut bool,
    ) -> Result<Posted> {
        while let Some(&index) = self.peers.entry(peer).queues().rgets.front() {
            let limits = link.btl.limits(peer);
            if self.requests[index].rget().region.is_none() {
                self.begin_rget(&mut link.btl, index, &limits)?;
            }
            let rget = self.requests[index].rget();
            let before = rget.posted();
            if rget.post_gets(&mut link.btl, Token::new(Class::Matched, index.into()), &limits)?
                == Posted::Busy
            {
                *moved |= rget.posted() != before;
                return Ok(Posted::Busy);
            }
            (rget.is_queued, *moved) = (false, true);
            self.peers.entry(peer).queues().rgets.pop_front();
            if rget.is_finished() {
                self.end_rget(link, index)?;
            }
        }
        Ok(Posted::Yes)
    }

    /// Registers the receive buffer, and finds out where the payload lies.
    fn begin_rget(&mut self, btl: &mut impl Btl, index: u32, limits: &Limits) -> Result<()> {
        let (id, len) = (self.requests.id(index), self.requests[index].status.len);
        let rget = self.requests[index].rget();
        let (peer, rts) = (rget.peer, rget.rts);
        expect_transfer(btl, peer, &rget.buffer, len);
        rget.region = register(btl, peer, &rget.buffer, Access::Write, limits)?;
        rget.falls_back = rget.region.is_none();
        if rts.protocols == Rts::RGET_RUNS && !rget.falls_back {
            self.reply(peer, Control::new(Kind::ListRuns, rts.start.send, id, len));
            return Ok(());
        }
        rget.add_run(Run { offset: 0, len: len as u64 })
    }

    /// Completes the receive, or hands it over to a pipeline.
    fn end_rget<B: Btl>(&mut self, link: &mut Link<B>, index: u32) -> Result<()> {
        let (id, len) = (self.requests.id(index), self.requests[index].status.len);
        let State::Rget(rget) = std::mem::replace(&mut self.requests[index].state, State::Complete) else {
            unreachable!("only an RGET is queued as one")
        };
        let (peer, send) = (rget.peer, rget.rts.start.send);
        self.rgets -= 1;
        if let Some(region) = rget.region {
            link.btl.deregister(region.local);
        }
        if rget.falls_back {
            self.send_cts(index, peer, rget.rts, rget.buffer);
            return Ok(());
        }
        // A collective's receive may have a reduction to apply to its message. The sender need not wait for that.
        link.send_soon(peer, bytemuck::bytes_of(&Control::new(Kind::Fin, send, id, len)))?;
        self.requests.fold(index).inspect(|fold| fold.absorb_landed(len));
        self.requests.complete(index);
        Ok(())
    }
}
