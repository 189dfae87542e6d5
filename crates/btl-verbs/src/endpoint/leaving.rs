//! Making sure, before the process ends, that its frames have arrived and that its peers know of theirs.

use std::time::Instant;

use weft_transport::{Peer, Result};

use super::{Connection, Endpoint};
use crate::channel::Traffic;
use crate::ibv::Request;

/// A NIC repeats a lost acknowledgement only while its process lives, so a *receipt* tells the sender the same. Nothing
/// answers a receipt, and it is needed only after a loss, so it is simply sent several times.
const RECEIPTS: usize = 4;

/// What must be done before the endpoint is [confirmed](weft_transport::Btl::confirm).
#[derive(Default)]
pub struct Leaving {
    /// The channels on which frames or puts may still be in flight.
    unconfirmed: Vec<(Peer, Traffic)>,
    /// The receipts to send, each with the count of the peer's messages.
    receipts: Vec<(Peer, u64)>,
}

impl Leaving {
    pub fn forget(&mut self, peer: Peer) {
        self.receipts.retain(|&(to, _)| to != peer);
    }
}

impl Endpoint {
    pub(super) fn begin_leaving(&mut self) {
        let mut leaving = self.leaving.take().unwrap_or_default();
        for (channel, traffic) in self.channels.iter_mut().zip(Traffic::ALL.into_iter().cycle()) {
            // A service sends only replies, which their origins have waited for.
            let is_unconfirmed = channel.has_frames_in_flight() && !self.resources.setup.is_service();
            leaving.unconfirmed.extend(is_unconfirmed.then_some((channel.peer, traffic)));
            let received = channel.messages_received;
            if std::mem::replace(&mut channel.receipted, received) != received && channel.closed.is_none() {
                leaving.receipts.extend([(channel.peer, received); RECEIPTS]);
            }
        }
        if let Some(cold) = &mut self.cold {
            cold.protocol.leave(Instant::now());
        }
        (self.leaving, self.has_chores) = (Some(leaving), true);
    }

    /// Moves that along, and says whether it has just ended.
    #[cold]
    pub(super) fn advance_leaving(&mut self) -> Result<bool> {
        let Some(mut leaving) = self.leaving.take() else { return Ok(false) };
        for (peer, traffic) in std::mem::take(&mut leaving.unconfirmed) {
            // A connection that was retired has been drained.
            let Some(&Connection::Open(first)) = self.connections.get(peer) else { continue };
            let index = first as usize + traffic as usize;
            let channel = &self.channels[index];
            if channel.has_frames_in_flight() {
                leaving.unconfirmed.push((peer, traffic));
                // Most are sent with no completion of their own. That of a read covers all before it.
                if channel.has_room(&self.pool) && !channel.expects_completion() {
                    let _ = self.fetch(index, Request::Read(channel.flush_byte), None)?;
                }
            }
        }
        let has_left = self.resources.sender.with(|queue| {
            while queue.has_room()
                && let Some((peer, messages)) = leaving.receipts.pop()
            {
                let theirs = &self.addresses[&peer];
                if let Ok(route) = queue.route(&theirs.port) {
                    let envelope = self.resources.envelope_for(theirs);
                    queue.send(route, theirs.listener, envelope, [bytemuck::bytes_of(&messages), &[]])?;
                }
            }
            Ok(queue.is_empty())
        })?;
        let is_done = has_left
            && leaving.unconfirmed.is_empty()
            && leaving.receipts.is_empty()
            && self.cold.as_ref().is_none_or(|cold| cold.protocol.is_settled());
        self.leaving = (!is_done).then_some(leaving);
        Ok(is_done)
    }

    /// `peer` may be about to end, and has received so many `messages` on its connection.
    pub fn note_receipt(&mut self, peer: Peer, messages: u64) {
        if let Some(&Connection::Open(first)) = self.connections.get(peer) {
            let receipt = &mut self.channels[first as usize].receipt;
            *receipt = messages.max(*receipt);
        }
    }
}
