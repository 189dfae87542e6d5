//! Sending: where a frame is written, and how its reader learns of it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use weft_transport::{Peer, Posted, Result};

use crate::Shm;
use crate::endpoint::wake;
use crate::parcels::Label;
use crate::ring::{Kind, ONE_LINE, Writer};
use crate::shared::{RingMemory, Task};
use crate::stores::{CAN_BYPASS, Costs, Way};
use crate::sync::Fences;

/// A shorter frame is gone before bypassing the caches could pay, or be timed.
const WORTH_BYPASSING: usize = 2 << 10;

/// The ring to one peer.
pub struct Outbound {
    pub writer: Writer<RingMemory>,
    fences: Fences,
    seat: usize,
    /// Of the last request for help.
    pub serial: u32,
    /// Whether it is in [`Shm::starved`].
    pub starved: bool,
    costs: Costs,
    /// [`Shm::arrivals`] when lines were last taken ahead.
    arrivals: u32,
}

impl Outbound {
    pub fn task(&self, task: u32) -> &Task {
        &self.writer.space.controls().tasks[task as usize].0
    }

    /// Follows each record. False if the reader's bell must be rung.
    #[inline(always)]
    fn is_watched(&self) -> bool {
        self.fences.often::<AtomicU64>();
        self.writer.space.controls().watched.0.load(Relaxed) != 0
    }
}

impl Shm {
    pub(crate) fn outbound(&mut self, peer: Peer) -> Result<&mut Outbound> {
        match &mut self.outbound[peer.index()] {
            Some(outbound) => Ok(outbound),
            unused => {
                let seat = self.host.seat_of(peer);
                Ok(unused.insert(Box::new(Outbound {
                    writer: Writer::new(self.host.map_ring(self.seat, seat)?),
                    fences: self.host.fences_between(self.seat, seat),
                    seat,
                    serial: 0,
                    starved: false,
                    costs: Costs::default(),
                    arrivals: 0,
                })))
            }
        }
    }

    /// Writes a record, if the ring exists and is known to have room.
    #[inline(always)]
    pub(crate) fn write_at_once(
        &mut self,
        peer: Peer,
        kind: Kind,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Posted {
        let Some(outbound) = self.ring_with_room(peer, len) else { return Posted::Busy };
        outbound.writer.push(kind, len, fill);
        if !outbound.is_watched() || outbound.writer.should_take_ahead(len) {
            self.after_record(peer, len);
        }
        Posted::Yes
    }

    #[inline(never)]
    fn after_record(&mut self, peer: Peer, len: usize) {
        let Some(outbound) = self.outbound[peer.index()].as_deref_mut() else { return };
        if outbound.writer.should_take_ahead(len) {
            let arrived =
                self.arrivals.wrapping_sub(std::mem::replace(&mut outbound.arrivals, self.arrivals));
            // Lines are taken after several records of one line, among which one answer makes no exchange.
            outbound.writer.take_ahead(len, arrived <= u32::from(len <= ONE_LINE));
        }
        if !outbound.is_watched() {
            self.ring_bell(peer);
        }
    }

    #[inline(always)]
    fn ring_with_room(&mut self, peer: Peer, len: usize) -> Option<&mut Outbound> {
        let outbound = self.outbound.get_mut(peer.index())?.as_deref_mut()?;
        if outbound.writer.has_room(len) { Some(outbound) } else { None }
    }

    /// Writes a record into the ring.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        peer: Peer,
        kind: Kind,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Posted> {
        let has_room = self.ring_with_room(peer, len).is_some() || self.make_room(peer, len)?;
        Ok(if has_room { self.write_at_once(peer, kind, len, fill) } else { Posted::Busy })
    }

    #[inline(never)]
    fn make_room(&mut self, peer: Peer, len: usize) -> Result<bool> {
        let outbound = self.outbound(peer)?;
        let has_room = outbound.writer.make_room(len);
        if !has_room && !std::mem::replace(&mut outbound.starved, true) {
            self.starved.push(peer);
        }
        Ok(has_room)
    }

    /// Writes a frame of many lines: into a parcel if one is held, and otherwise into the ring.
    #[inline(never)]
    pub(crate) fn write_long(
        &mut self,
        peer: Peer,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Posted> {
        let seat = self.outbound(peer)?.seat;
        let has_parcel = self.parcels(seat)?.any_held();
        if !self.make_room(peer, if has_parcel { size_of::<Label>() } else { len })? {
            return Ok(Posted::Busy);
        }
        let outbound = self.outbound[peer.index()].as_mut().expect("just used");
        let Outbound { writer, costs, .. } = &mut **outbound;
        if let Some(parcels) = self.parcels[seat].as_mut().filter(|_| has_parcel) {
            let label = parcels.fill(len, fill);
            writer
                .push(Kind::Parcel, size_of::<Label>(), |to| to.copy_from_slice(bytemuck::bytes_of(&label)));
        } else {
            let may_bypass = CAN_BYPASS && self.config.dedicated && len >= WORTH_BYPASSING;
            let trial = may_bypass.then(|| costs.next_trial()).flatten();
            let is_staged = trial.is_some() || (may_bypass && costs.best() == Way::Bypass);
            writer.push(Kind::Frame, len, |to| {
                if !is_staged {
                    return fill(to);
                }
                self.stage.resize(len.max(self.stage.len()), 0);
                fill(&mut self.stage[..len]);
                match trial {
                    Some(way) => costs.time(way, to, &self.stage[..len]),
                    None => Way::Bypass.copy(to, &self.stage[..len]),
                }
            });
            if len < WORTH_BYPASSING {
                writer.take_ahead(len, true);
            }
        }
        if !outbound.is_watched() {
            self.ring_bell(peer);
        }
        Ok(Posted::Yes)
    }

    #[cold]
    #[inline(never)]
    fn ring_bell(&self, peer: Peer) {
        let seat = self.host.seat_of(peer);
        if self.host.station(seat).bell.0.ring(self.seat) {
            wake(&self.host, &self.alarm, seat);
        }
    }
}
