//! Frames over datagrams, reliably and in order, for peers that have no connection. It does no I/O, and is told the time.
//!
//! A frame is cut into numbered *segments* that fit the MTU, and the sender keeps each until it is acknowledged. Every
//! packet has a [`Header`] that tells all that its sender has received, so a lost acknowledgement is made good by the next.
//!
//! - **Loss.** A header echoes the time stamp of the last packet that arrived. A segment is sent again once a packet that
//!   left well after it has arrived. After a silence of two round trips one packet probes, at pauses that double. So a
//!   receiver or a network that is merely slow gets no flood of repeats.
//! - **Congestion.** The window of segments in flight halves with a loss, and grows with each acknowledgement.
//! - **Flow control.** At most [`wire::UNREAD_FRAMES`] may wait for the receiving program. Once [`MOST_HELD`] bytes await
//!   acknowledgement, each peer gets one frame at a time.
//! - **A receiver that computes** reads no packets. So after a second silence, the sender wakes its thread.
//! - **A receiver that is stopped** looks like a broken link. So one that has answered before gets [`PATIENCE`] timeouts.
//! - **Leaving.** Nothing acknowledges an acknowledgement. So an endpoint that is about to end repeats its last ones, until
//!   each peer shows that it has them, or for [`LINGER`] at most.

mod inbound;
mod outbound;
mod wire;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::{Duration, Instant};

use inbound::Inbound;
use outbound::Outbound;
use rustc_hash::{FxHashMap, FxHashSet};
use weft_transport::{Error, Peer, Result};
pub use wire::{Flags, Header};

/// The bounds of the pause before a probe.
const PAUSES: [Duration; 2] = [Duration::from_millis(4), Duration::from_secs(1)];
/// How long a leaving endpoint repeats an acknowledgement for a peer that may have ended already.
const LINGER: Duration = Duration::from_millis(250);
/// How many timeouts a peer may be silent for, if it has answered before and may only be stopped, as by a debugger.
pub const PATIENCE: u32 = 20;
/// Several times what a fast network holds in a round trip.
const MOST_HELD: usize = 8 << 20;

/// What the protocol wants sent.
pub enum Packet<'a> {
    /// A header, with a segment or with nothing.
    Plain(Header, &'a [u8]),
    /// A header with our address, for a peer that may not know where to answer.
    Introduction(Header),
    /// A datagram to the peer's thread, which then reads the packets that wait there.
    WakeUp,
}

/// Where a frame has been put.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// The program has read it.
    Program,
    /// It waits for the program, and [`Datagrams::mark_read`] will follow.
    Backlog,
}

/// Both directions between this endpoint and one peer.
#[derive(Default)]
struct Flow {
    outbound: Outbound,
    inbound: Inbound,
    /// Whether any packet has come from the peer, which therefore has our address.
    has_answered: bool,
    /// Whether it has been silent for too long.
    is_given_up: bool,
    /// The flags of the next header, if one must go even with no segment.
    owed: Option<Flags>,
    owes_introduction: bool,
    owes_wake_up: bool,
    is_in_outbox: bool,
    /// When to probe, and when its entry among the timers expires, which is no later.
    probe_at: Option<Instant>,
    timer: Option<Instant>,
    /// The pause that ends with that probe.
    pause: Duration,
    /// The probes since the peer last made progress.
    probes: u32,
    /// The sum of the pauses since the peer was heard. Unlike a clock, it stands still while the job is stopped.
    silence: Duration,
}

impl Flow {
    fn owe(&mut self, flags: Flags) {
        self.owed = Some(self.owed.unwrap_or_default() | flags);
    }

    /// The header of a packet that leaves at `stamp`.
    fn header(&mut self, sequence: u32, flags: Flags, stamp: u32) -> Header {
        let flags = flags | self.owed.take().unwrap_or_default();
        Header { sequence, stamp, flags, ..self.inbound.acknowledgement() }
    }
}

pub struct Datagrams {
    flows: FxHashMap<Peer, Flow>,
    /// The peers that may have a packet to send. They take turns.
    outbox: VecDeque<Peer>,
    timers: BinaryHeap<Reverse<(Instant, Peer)>>,
    /// The peers that a [leaving](Self::leave) endpoint waits for.
    unsettled: FxHashSet<Peer>,
    /// The bytes of all segments that are not yet acknowledged.
    held: usize,
    /// The smoothed time of a round trip, SRTT in RFC 6298. All peers share it, since most have too little traffic for one
    /// of their own.
    round_trip: Duration,
    epoch: Instant,
    timeout: Duration,
    random: fastrand::Rng,
}

impl Datagrams {
    /// A peer that is silent for `timeout` is given up.
    pub fn new(now: Instant, timeout: Duration, seed: u64) -> Self {
        let (flows, outbox, timers, unsettled) = Default::default();
        let random = fastrand::Rng::with_seed(seed);
        Self {
            flows,
            outbox,
            timers,
            unsettled,
            held: 0,
            round_trip: Duration::ZERO,
            epoch: now,
            timeout,
            random,
        }
    }

    /// Whether `peer` has room for a frame. If not, it is asked until it has.
    pub fn has_room(&mut self, peer: Peer, now: Instant) -> bool {
        let outbound = &mut self.flows.entry(peer).or_default().outbound;
        // Peers that do not answer must not keep a frame from one that does.
        let has_room = outbound.has_room() && (self.held < MOST_HELD || outbound.is_delivered());
        if !has_room {
            self.keep_timer(peer, now);
        }
        has_room
    }

    /// Takes a frame for which there [is room](Self::has_room), to send it in segments of at most `segment` bytes.
    /// Nobody waits for one that `is_advisory`.
    pub fn send(&mut self, peer: Peer, frame: Box<[u8]>, segment: usize, is_advisory: bool, now: Instant) {
        let flow = self.flows.entry(peer).or_default();
        flow.owes_introduction |= !flow.has_answered && flow.outbound.is_delivered();
        self.held += frame.len();
        flow.outbound.push(frame, segment, is_advisory);
        self.keep_timer(peer, now);
        self.enqueue(peer);
    }

    /// Tells `peer` that it may connect. This is said once, and may be lost.
    pub fn invite(&mut self, peer: Peer) {
        self.flows.entry(peer).or_default().owe(Flags::INVITES);
        self.enqueue(peer);
    }

    /// Takes a packet, and gives `deliver` the frames that are now whole and in order.
    pub fn receive(
        &mut self,
        peer: Peer,
        (header, segment): (&Header, &[u8]),
        reader: Reader,
        now: Instant,
        deliver: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (stamp, flow) = (self.stamp(now), self.flows.entry(peer).or_default());
        (flow.has_answered, flow.is_given_up, flow.silence) = (true, false, Duration::ZERO);
        let oldest = flow.outbound.oldest();
        let has_advanced = flow.outbound.on_acknowledgement(header, &mut self.held);
        if has_advanced {
            (flow.probes, flow.probe_at) = (0, None);
        }
        // Only a header that acknowledges something new is sure to have left soon after the packet that it echoes.
        if flow.outbound.oldest() != oldest {
            let sample = Duration::from_micros(stamp.wrapping_sub(header.echo).into());
            // One rank that was computing must not put off the probes of all.
            let sample = sample.min(4 * pause(self.round_trip, 0));
            self.round_trip = (7 * self.round_trip + sample) / 8;
        }
        let delivered = flow.inbound.receive(header, segment, reader, deliver);
        // A leaving endpoint says that it has the last acknowledgement, so that the peer need not linger.
        let is_last = has_advanced && flow.outbound.is_delivered() && self.unsettled.contains(&peer);
        if !segment.is_empty() || header.flags.has(Flags::ASKS) || is_last {
            flow.owe(Flags::NONE);
        }
        if flow.inbound.is_settled() && !flow.outbound.has_program_frames() {
            self.unsettled.remove(&peer);
        }
        self.keep_timer(peer, now);
        self.enqueue(peer);
        delivered?.then_some(()).ok_or_else(|| Error::malformed("datagram", peer))
    }

    /// The frames of `peer` that went to the backlog and have yet to be read.
    pub fn unread(&self, peer: Peer) -> u32 {
        self.flows.get(&peer).map_or(0, |flow| flow.inbound.unread())
    }

    /// The program has read one of the [unread](Self::unread) frames.
    pub fn mark_read(&mut self, peer: Peer) {
        let flow = self.flows.entry(peer).or_default();
        flow.inbound.mark_read();
        flow.owe(Flags::NONE);
        self.enqueue(peer);
    }

    /// Whether `peer` has every frame that was sent to it, so that one on a connection cannot overtake them.
    pub fn is_delivered(&self, peer: Peer) -> bool {
        self.flows.get(&peer).is_none_or(|flow| flow.outbound.is_delivered())
    }

    pub fn has_answered(&self, peer: Peer) -> bool {
        self.flows.get(&peer).is_some_and(|flow| flow.has_answered)
    }

    /// Whether `peer` has ever answered, if it has been given up.
    pub fn given_up(&self, peer: Peer) -> Option<bool> {
        self.flows.get(&peer).filter(|flow| flow.is_given_up).map(|flow| flow.has_answered)
    }

    /// Drops the flow of a peer that has ended.
    pub fn forget(&mut self, peer: Peer) {
        let Some(flow) = self.flows.remove(&peer) else { return };
        self.held -= flow.outbound.held();
        self.unsettled.remove(&peer);
        self.outbox.retain(|&other| other != peer);
        self.timers.retain(|timer| timer.0.1 != peer);
    }

    /// Prepares for the end of the process, which may come once the endpoint [is settled](Self::is_settled).
    pub fn leave(&mut self, now: Instant) {
        for peer in self.flows.keys().copied().collect::<Vec<_>>() {
            let flow = self.flows.entry(peer).or_default();
            if !flow.is_given_up && (!flow.inbound.is_settled() || flow.outbound.has_program_frames()) {
                flow.owe(Flags::ASKS);
                self.unsettled.insert(peer);
                self.keep_timer(peer, now);
            } else if flow.outbound.take_untold() {
                flow.owe(Flags::NONE);
            }
            self.enqueue(peer);
        }
    }

    pub fn is_settled(&self) -> bool {
        self.unsettled.is_empty() && self.outbox.is_empty()
    }

    /// Probes the peers that are due. Returns one that has been silent for too long while a frame of the program's waits
    /// for it; call again then. `is_patient` is asked only once a peer that has answered is past the timeout.
    pub fn advance(&mut self, now: Instant, is_patient: impl Fn() -> bool) -> Option<Peer> {
        while let Some(&Reverse((at, peer))) = self.timers.peek().filter(|first| first.0.0 <= now) {
            self.timers.pop();
            let flow = self.flows.entry(peer).or_default();
            if flow.timer.take_if(|timer| *timer == at).is_none() {
                continue;
            }
            if flow.probe_at.take_if(|due| *due <= now).is_some() && !self.probe(peer, &is_patient) {
                return Some(peer);
            }
            self.keep_timer(peer, now);
        }
        None
    }

    /// When to [advance](Self::advance) next.
    pub fn due(&self) -> Option<Instant> {
        self.timers.peek().map(|first| first.0.0)
    }

    /// Whether there may be a [next packet](Self::next_packet).
    #[inline(always)]
    pub fn has_output(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// A stamp wraps after 71 minutes, which can cost one needless repeat.
    fn stamp(&self, now: Instant) -> u32 {
        (now - self.epoch).as_micros() as u32
    }

    pub fn next_packet(&mut self, now: Instant) -> Option<(Peer, Packet<'_>)> {
        let stamp = self.stamp(now);
        let peer = loop {
            let peer = self.outbox.pop_front()?;
            let flow = self.flows.entry(peer).or_default();
            flow.is_in_outbox = flow.owes_introduction
                || flow.outbound.may_send()
                || flow.owed.is_some()
                || flow.owes_wake_up;
            if flow.is_in_outbox {
                break peer;
            }
        };
        self.outbox.push_back(peer);
        let flow = self.flows.entry(peer).or_default();
        let packet = if std::mem::take(&mut flow.owes_introduction) {
            Packet::Introduction(flow.header(flow.outbound.oldest(), Flags::INTRODUCES | Flags::ASKS, stamp))
        } else if let Some((sequence, flags)) = flow.outbound.send_next(stamp) {
            Packet::Plain(flow.header(sequence, flags, stamp), flow.outbound.bytes(sequence))
        } else if flow.owed.is_some() {
            Packet::Plain(flow.header(flow.outbound.oldest(), Flags::NONE, stamp), &[])
        } else {
            flow.owes_wake_up = false;
            Packet::WakeUp
        };
        Some((peer, packet))
    }

    fn enqueue(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.flows.entry(peer).or_default().is_in_outbox, true) {
            self.outbox.push_back(peer);
        }
    }

    /// Sees that `peer` will be probed if something is awaited of it, and not otherwise.
    fn keep_timer(&mut self, peer: Peer, now: Instant) {
        let flow = self.flows.entry(peer).or_default();
        if flow.is_given_up || !flow.outbound.awaits_peer() && !self.unsettled.contains(&peer) {
            (flow.probe_at, flow.probes, flow.silence) = (None, 0, Duration::ZERO);
            return;
        }
        // The random part keeps senders that overran a receiver together from probing it together.
        let due = *flow.probe_at.get_or_insert_with(|| {
            flow.pause = pause(self.round_trip, flow.probes);
            now + flow.pause.mul_f32(0.5 + self.random.f32())
        });
        if flow.timer.is_none_or(|timer| due < timer) {
            flow.timer = Some(due);
            self.timers.push(Reverse((due, peer)));
        }
    }

    /// Acts on a silence. False if the peer is given up, and that is a fault.
    fn probe(&mut self, peer: Peer, is_patient: impl Fn() -> bool) -> bool {
        let flow = self.flows.entry(peer).or_default();
        flow.silence += flow.pause;
        flow.probes += 1;
        let is_needed = flow.outbound.has_program_frames();
        // A peer that answers every probe is silent for one pause at a time, which a short timeout must allow.
        let is_overdue = flow.silence >= self.timeout.max(3 * pause(self.round_trip, flow.probes));
        let may_be_stopped = flow.has_answered && flow.silence / PATIENCE < self.timeout;
        flow.is_given_up = is_overdue && !(may_be_stopped && is_patient());
        if flow.is_given_up || !is_needed && flow.silence >= LINGER {
            self.unsettled.remove(&peer);
        }
        if flow.is_given_up {
            return !is_needed;
        }
        flow.outbound.repeat_oldest();
        flow.owe(Flags::ASKS);
        (flow.owes_introduction, flow.owes_wake_up) = (!flow.has_answered, flow.probes > 1);
        self.enqueue(peer);
        true
    }
}

/// The pause after so many `probes`.
fn pause(round_trip: Duration, probes: u32) -> Duration {
    (PAUSES[0].max(2 * round_trip) * (1 << probes.min(16))).min(PAUSES[1])
}

#[cfg(test)]
mod tests;
