//! Receiving: which rings are watched, and what their records do.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use weft_transport::{Error, Peek, Peeked, Peer, Result, Sink};

use crate::Shm;
use crate::copy::Help;
use crate::endpoint::wake;
use crate::host::Host;
use crate::parcels::Parcels;
use crate::ring::{Kind, LONGEST, ONE_LINE, Reader};
use crate::shared::RingMemory;
use crate::sync::Fences;

/// The most records that one poll takes from one ring. What the sink takes as a burst counts as one. A
/// one-line frame that fills a batch of credits ends the poll of its ring.
const BURST: usize = 64;
/// Up to this many rings are watched however quiet they are.
const ALWAYS_WATCHED: usize = 8;
/// Beyond that, a ring that has been quiet for this many polls is left to its bell.
const SWEEP_POLLS: u32 = 8192;

/// The ring from one peer.
pub struct Inbound {
    pub reader: Reader<RingMemory>,
    peer: Peer,
    seat: usize,
    fences: Fences,
    /// Its position at the last sweep.
    swept_at: u64,
}

impl Inbound {
    fn set_watched(&self, watched: bool) {
        self.reader.space.controls().watched.0.store(watched.into(), Relaxed);
    }

    /// Offers `sink` the frames of one line that come next. Says whether it took any.
    #[inline(never)]
    fn take_lines(&mut self, sink: &mut impl Sink) -> bool {
        self.reader.take_lines(
            #[inline(always)]
            |lines| sink.burst(self.peer, lines),
        )
    }

    /// Takes the next record.
    #[inline(never)]
    fn take_one(
        &mut self,
        host: &Host,
        own_seat: usize,
        parcels: &mut Option<Box<Parcels>>,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let corrupt = || Error::malformed("record in shared memory", self.peer);
        let record = self.reader.front().ok_or_else(corrupt)?;
        let (kind, mut help) = (record.kind(), None);
        let outcome = record.take(|bytes| match kind {
            Kind::Frame => sink.frame(self.peer, bytes),
            Kind::Parcel => {
                let parcels = host.parcels_in(parcels, own_seat, self.seat)?;
                let (label, frame) = parcels.open(bytes).ok_or_else(corrupt)?;
                sink.frame(self.peer, frame).map(|()| parcels.keep(label))
            }
            Kind::Help => {
                help = bytemuck::try_pod_read_unaligned::<Help>(bytes).ok();
                Ok(())
            }
            Kind::Skip => Ok(()),
        });
        if let Some(help) = help
            && let Some(task) = self.reader.space.controls().tasks.get(help.task as usize)
        {
            help.assist(&task.0, host.station(self.seat).pid.load(Relaxed));
        }
        outcome.ok_or_else(corrupt)?
    }
}

impl Shm {
    /// The place in `watched` whose turn comes after `turn`.
    #[inline(always)]
    fn after(&self, turn: usize) -> usize {
        if turn + 1 < self.watched.len() { turn + 1 } else { 0 }
    }

    /// Takes records from the rings in turn. Says whether there were any.
    #[inline(always)]
    pub(crate) fn read_rings(&mut self, sink: &mut impl Sink) -> Result<bool> {
        if self.bell().has_rung() {
            self.answer_bell()?;
        }
        let mut active = false;
        for _ in 0..self.watched.len() {
            self.turn = self.after(self.turn);
            if self.watched[self.turn].reader.is_empty() {
                continue;
            }
            active = true;
            self.drain(sink)?;
            if sink.is_satisfied() {
                break;
            }
        }
        if self.watched.len() > ALWAYS_WATCHED {
            self.sweep();
        }
        Ok(active)
    }

    /// As [`Btl::peek`](weft_transport::Btl::peek). The record after which credits are due is left to a
    /// poll, so that a caller whose every peek succeeds still polls now and then.
    #[inline(always)]
    pub(crate) fn peek_rings<R>(
        &mut self,
        Peek { longest, tries }: Peek,
        take: impl FnOnce(&[u8]) -> Option<R>,
    ) -> Peeked<R> {
        let (mut turn, mut looks) = (self.turn, tries * self.watched.len());
        let Inbound { reader, seat, .. } = loop {
            if self.unfinished || self.bell().has_rung() {
                return Peeked::Other;
            }
            turn = self.after(turn);
            match self.watched.get(turn) {
                Some(inbound) if !inbound.reader.is_empty() => break &mut self.watched[turn],
                Some(inbound) if looks > 1 => inbound.reader.expect(longest),
                _ => return Peeked::Nothing,
            }
            looks -= 1;
        };
        let taken = match reader.front() {
            Some(record) if record.is_frame_within(longest.min(LONGEST)) => record.take_if(take),
            Some(record) if longest > ONE_LINE && record.kind() == Kind::Parcel => record.take_if(|bytes| {
                let parcels = self.parcels[*seat].as_mut()?;
                let (label, frame) = parcels.open(bytes)?;
                take(frame).inspect(|_| parcels.keep(label))
            }),
            _ => None,
        };
        let Some(taken) = taken else { return Peeked::Other };
        self.turn = turn;
        self.arrivals = self.arrivals.wrapping_add(1);
        Peeked::Taken(taken)
    }

    /// Takes records from the ring whose turn it is.
    #[inline(always)]
    fn drain(&mut self, sink: &mut impl Sink) -> Result<()> {
        self.arrivals = self.arrivals.wrapping_add(1);
        let inbound = &mut self.watched[self.turn];
        for _ in 0..BURST {
            let Some(record) = inbound.reader.front() else { break };
            let is_line = record.is_frame_within(ONE_LINE);
            if !(is_line && inbound.take_lines(sink)) {
                inbound.take_one(&self.host, self.seat, &mut self.parcels[inbound.seat], sink)?;
            }
            let Inbound { reader, seat, fences, .. } = inbound;
            if reader.report() {
                fences.often::<AtomicU64>();
                let starved = &reader.space.controls().starved.0;
                if starved.load(Relaxed) != 0 && starved.swap(0, Relaxed) != 0 {
                    wake(&self.host, &self.alarm, *seat);
                }
                if is_line {
                    break;
                }
            }
            if sink.is_satisfied() {
                break;
            }
        }
        Ok(())
    }

    #[cold]
    fn answer_bell(&mut self) -> Result<()> {
        for seat in self.host.station(self.seat).bell.0.answer().filter(|&seat| seat < self.host.seats()) {
            let inbound = match self.unwatched.remove(&seat) {
                Some(inbound) => inbound,
                None if self.watched.iter().any(|inbound| inbound.seat == seat) => continue,
                None => Inbound {
                    reader: Reader::new(self.host.map_ring(seat, self.seat)?),
                    peer: self.host.peer_at(seat),
                    seat,
                    fences: self.host.fences_between(self.seat, seat),
                    swept_at: u64::MAX,
                },
            };
            inbound.set_watched(true);
            self.watched.push(inbound);
        }
        Ok(())
    }

    /// Stops watching the rings that are `quiet`, unless a record has slipped in. False if the fence
    /// failed, and nothing changed.
    pub(crate) fn unwatch(&mut self, mut quiet: impl FnMut(&mut Inbound) -> bool) -> bool {
        let leaving: Vec<_> = self.watched.extract_if(.., |inbound| quiet(inbound)).collect();
        leaving.iter().for_each(|inbound| inbound.set_watched(false));
        let nobody_relies = leaving.is_empty() && self.starved.is_empty();
        let fenced = if nobody_relies { Fences::Both } else { self.fences }.rarely::<AtomicU64>();
        for inbound in leaving {
            if fenced && inbound.reader.is_empty() {
                self.unwatched.insert(inbound.seat, inbound);
            } else {
                inbound.set_watched(true);
                self.watched.push(inbound);
            }
        }
        fenced
    }

    #[cold]
    fn sweep(&mut self) {
        self.polls += 1;
        if self.polls.is_multiple_of(SWEEP_POLLS) {
            self.polls = 0;
            let position = |inbound: &Inbound| inbound.reader.position();
            if self.watched.iter().any(|inbound| inbound.swept_at == position(inbound)) {
                self.unwatch(|inbound| inbound.swept_at == position(inbound));
            }
            self.watched.iter_mut().for_each(|inbound| inbound.swept_at = position(inbound));
        }
    }
}
