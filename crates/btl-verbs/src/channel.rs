//! The sending side of one queue pair: its queue, its credits, and which requests are signalled.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use weft_transport::{Peer, Token};

use crate::budget::Queues;
use crate::ibv::{Buffers, QueuePair, Request, Target};
use crate::path::Address;
use crate::receives::Receives;
use crate::sys::*;

/// Set in the identifier of every request on a send queue. That of a receive is its slot.
pub const SENT: u64 = 1 << 63;

/// What a queue pair carries. A connection has one for each, in this order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    Frames,
    OneSided,
}

impl Traffic {
    pub const ALL: [Self; 2] = [Self::Frames, Self::OneSided];
}

/// A request in the send queue, with what is to be done when it completes.
#[derive(Clone, Copy, Default)]
pub struct Pending {
    /// A send buffer to free.
    pub slot: Option<u32>,
    /// An operation to report.
    pub token: Option<Token>,
    /// Whether the slot holds the operation's result.
    pub fetches: bool,
    /// Whether it carries nothing of the program's: it is advisory, returns credits, or checks on the peer.
    pub is_control: bool,
}

/// A request that is more than an inline frame or an inline put of the program's. Those are only counted.
struct Noted {
    /// What [`Channel::posted`] became with it.
    number: u32,
    /// Whether it is a SEND.
    is_message: bool,
    pending: Pending,
}

/// Whether a frame may simply be posted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    Open,
    /// It joins those that wait for one doorbell.
    Corked,
    /// Not before the peer has acknowledged the earlier frames, which went in datagrams.
    AfterDatagrams,
}

/// What the send queues of an endpoint share.
///
/// Unsignalled requests hold their share until a later one on the same connection completes, which
/// may be never. So once a quarter of anything is taken, every request is signalled.
///
/// Frames to a rank that computes may hold theirs until its next call. So they leave a part of each
/// share to the requests that need no call: one-sided operations, and frames to a service thread.
pub struct Pool {
    pub buffers: Buffers,
    pub free: Vec<u32>,
    /// The requests that the completion queue still has room for.
    room: u32,
    /// The room, and the free buffers, at which a quarter is taken.
    low_room: u32,
    low_slots: usize,
    /// At least one request in this many is signalled.
    signal_every: u32,
    queues: Queues,
}

impl Pool {
    pub fn new(buffers: Buffers, queues: Queues, signals_all: bool) -> Self {
        Self {
            buffers,
            free: (0..queues.send_slots).collect(),
            room: queues.send_budget,
            low_room: queues.send_budget / 4 * 3,
            low_slots: queues.send_slots as usize / 4 * 3,
            signal_every: if signals_all { 1 } else { (queues.depth / 2).min(16) },
            queues,
        }
    }

    /// Has `fill` write `len` bytes to a free buffer. If it `keeps` that, the slot is out of the pool.
    #[inline(always)]
    pub fn fill(&mut self, len: usize, keeps: bool, fill: impl FnOnce(&mut [u8])) -> (ibv_sge, Option<u32>) {
        let slot = *self.free.last().expect("there is room");
        // SAFETY: the slot is free.
        fill(unsafe { self.buffers.slots.bytes(slot as usize, len) });
        (self.buffers.entry(slot, len), if keeps { self.free.pop() } else { None })
    }

    #[inline(always)]
    fn is_low(&self) -> bool {
        self.room <= self.low_room || self.free.len() <= self.low_slots
    }
}

pub struct Channel {
    pub pair: Arc<QueuePair>,
    /// Its receive buffers, unless they are shared.
    pub receives: Option<Receives>,
    pub peer: Peer,
    pub flush_byte: Target,
    /// Whether the caller's requests may be posted.
    pub ready: bool,
    pub gate: Gate,
    /// Whether its connection is being retired. It is then never ready again.
    pub sealed: bool,
    /// Whether it must post a read before it has drained.
    pub needs_read: bool,
    /// The frames and the messages of credits, which the two ends compare before they close.
    pub messages_sent: u64,
    pub messages_received: u64,
    /// The counts in the latest receipts: the one sent to the peer, and the one from it.
    pub receipted: u64,
    pub receipt: u64,
    /// The frames that its long messages would have taken.
    transferred: u32,
    /// Why the queue pair stopped, if a control request failed. The peer may simply have ended, so that is an
    /// error only once something must be sent to it.
    pub closed: Option<ibv_wc_status>,
    /// The frames that may still be sent.
    pub credits: u32,
    /// The frames received for which no credit has gone back.
    pub owed: u32,
    traffic: Traffic,
    /// The count of requests, which wraps, and how many of the latest are still in the send queue.
    pub posted: u32,
    queued: u32,
    /// The oldest is first.
    noted: VecDeque<Noted>,
    unsignalled: u32,
    /// The send buffers that its requests hold.
    slots: u32,
    /// The requests and the send buffers of the pool that it leaves to other channels.
    reserve: (u32, usize),
}

impl Channel {
    /// Frames may stall if they go `between_programs`, with no service thread at either end.
    pub fn new(
        peer: Peer,
        address: &Address,
        (traffic, pair): (Traffic, Arc<QueuePair>),
        pool: &Pool,
        between_programs: bool,
    ) -> Self {
        let Queues { send_budget, send_slots, .. } = pool.queues;
        let flush_byte = Target { address: address.flush_byte, key: address.flush_key };
        let may_stall = traffic == Traffic::Frames && between_programs;
        Self {
            pair,
            receives: None,
            gate: Gate::Open,
            peer,
            flush_byte,
            ready: false,
            sealed: false,
            needs_read: false,
            messages_sent: 0,
            messages_received: 0,
            receipted: 0,
            receipt: 0,
            transferred: 0,
            closed: None,
            credits: 0,
            owed: 0,
            traffic,
            posted: 0,
            queued: 0,
            noted: VecDeque::new(),
            unsignalled: 0,
            slots: 0,
            reserve: if may_stall { (send_budget / 4, send_slots as usize / 4) } else { (0, 0) },
        }
    }

    /// Whether a request can be posted, with a send buffer if it wants one. A peer that does not
    /// receive holds half of the buffers at most, so that the others are still served.
    #[inline(always)]
    pub fn has_room(&self, pool: &Pool) -> bool {
        self.ready
            && self.queued < pool.queues.depth
            && pool.room > self.reserve.0
            && pool.free.len() > self.reserve.1
            && self.slots < pool.queues.send_slots / 2
    }

    /// Whether a frame of `len` bytes can go inline now, while the pool is far from empty.
    #[inline(always)]
    pub fn takes_inline_frame(&self, pool: &Pool, len: usize) -> bool {
        self.ready
            && self.gate == Gate::Open
            && self.credits > 0
            && len <= self.pair.inline as usize
            && self.queued < pool.queues.depth
            && pool.room > pool.low_room
    }

    /// Posts a frame that it [takes](Self::takes_inline_frame).
    #[inline(always)]
    pub fn post_inline_frame(&mut self, pool: &mut Pool, frame: &[u8]) -> io::Result<()> {
        let request = self.spend_credit();
        let (id, flags) = self.count(pool, true, IBV_SEND_INLINE);
        let local = ibv_sge { addr: frame.as_ptr() as u64, length: frame.len() as u32, lkey: 0 };
        // SAFETY: the bytes are copied in the call, which checks no key for them.
        unsafe { self.pair.post(id, request, &[local], flags) }
    }

    /// Whether a control request that needs no send buffer can be posted, even if the channel is sealed.
    pub fn has_entry(&self, pool: &Pool) -> bool {
        self.closed.is_none() && self.queued < pool.queues.depth && pool.room > 0
    }

    pub fn is_empty(&self) -> bool {
        self.queued == 0
    }

    pub fn is_connecting(&self) -> bool {
        !self.ready && !self.sealed && self.closed.is_none()
    }

    /// A count of the frames and requests in both directions. It wraps.
    pub fn traffic(&self) -> u32 {
        self.posted.wrapping_add(self.messages_received as u32).wrapping_add(self.transferred)
    }

    pub fn count_transfer(&mut self, frames: u32) {
        self.transferred = self.transferred.wrapping_add(frames);
    }

    /// The request for a frame, which takes a credit and returns those that are owed.
    #[inline(always)]
    pub fn spend_credit(&mut self) -> Request<'static> {
        self.credits -= 1;
        Request::Send { immediate: std::mem::take(&mut self.owed) }
    }

    /// Counts a message that has arrived with so many `credits`.
    #[inline(always)]
    pub fn count_arrival(&mut self, credits: u32) {
        self.credits = self.credits.saturating_add(credits);
        self.messages_received += 1;
    }

    pub fn seal(&mut self) {
        (self.ready, self.sealed) = (false, true);
    }

    /// Whether nothing of the program's is lost with the request `wr_id`, which has failed, and those after it. A message
    /// that the peer's receipt covers has lost only its acknowledgement.
    pub fn only_control_failed(&self, wr_id: u64) -> bool {
        let (unfinished, mut number) =
            (self.posted.wrapping_sub(wr_id as u32) as usize + 1, self.messages_sent);
        let mut noted = self.noted.iter().rev().peekable();
        (0..self.queued).take(unfinished).all(|age| {
            let (is_message, is_control) =
                match noted.next_if(|noted| noted.number == self.posted.wrapping_sub(age)) {
                    Some(noted) => (noted.is_message, noted.pending.is_control),
                    None => (self.traffic == Traffic::Frames, false),
                };
            let has_arrived = is_message && number <= self.receipt;
            number -= u64::from(is_message);
            is_control || has_arrived
        })
    }

    /// Whether a frame, or another request of the caller's, may not have reached the peer yet.
    pub fn has_frames_in_flight(&self) -> bool {
        self.noted.iter().filter(|noted| noted.pending.is_control).count() < self.queued as usize
    }

    /// Whether a completion is sure to come.
    pub fn expects_completion(&self) -> bool {
        self.queued > self.unsignalled
    }

    /// Posts a request, for which there [is room](Self::has_room).
    ///
    /// # Safety
    /// As for [`QueuePair::post`].
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        pool: &mut Pool,
        request: Request,
        local: &[ibv_sge],
        flags: ibv_send_flags,
        pending: Pending,
    ) -> io::Result<()> {
        let (id, flags) = self.record(pool, request, flags, pending);
        // SAFETY: the caller's promise.
        unsafe { self.pair.post(id, request, local, flags) }
    }

    /// Accounts for a request that is the next to be posted. Returns its identifier, and the flags that it must have.
    #[inline(always)]
    pub fn record(
        &mut self,
        pool: &mut Pool,
        request: Request,
        mut flags: ibv_send_flags,
        pending: Pending,
    ) -> (u64, ibv_send_flags) {
        self.slots += u32::from(pending.slot.is_some());
        if self.slots > pool.queues.send_slots / 4 || pool.is_low() {
            flags |= IBV_SEND_SIGNALED;
        }
        let is_message = matches!(request, Request::Send { .. });
        if pending.slot.is_some() || pending.token.is_some() || pending.is_control {
            self.noted.push_back(Noted { number: self.posted.wrapping_add(1), is_message, pending });
        }
        self.count(pool, is_message, flags)
    }

    /// The part of [`record`](Self::record) that every request needs.
    #[inline(always)]
    fn count(
        &mut self,
        pool: &mut Pool,
        is_message: bool,
        mut flags: ibv_send_flags,
    ) -> (u64, ibv_send_flags) {
        self.unsignalled += 1;
        self.messages_sent += u64::from(is_message);
        if self.unsignalled >= pool.signal_every || flags & IBV_SEND_SIGNALED != 0 {
            (flags, self.unsignalled) = (flags | IBV_SEND_SIGNALED, 0);
        }
        self.posted = self.posted.wrapping_add(1);
        self.queued += 1;
        pool.room -= 1;
        (SENT | u64::from(self.posted), flags)
    }

    /// Takes no more requests. The NIC flushes those that are queued, each with a completion.
    pub fn close(&mut self, status: ibv_wc_status) {
        self.ready = false;
        self.closed.get_or_insert(status);
    }

    /// Frees the room of the requests that the completion of `wr_id` has ended. Returns the oldest of them that was
    /// noted, so call it until there is none.
    #[inline(always)]
    pub fn retire(&mut self, pool: &mut Pool, wr_id: u64) -> Option<Pending> {
        let later = self.posted.wrapping_sub(wr_id as u32).min(self.queued);
        pool.room += std::mem::replace(&mut self.queued, later) - later;
        let request =
            self.noted.pop_front_if(|noted| self.posted.wrapping_sub(noted.number) >= later)?.pending;
        self.slots -= u32::from(request.slot.is_some());
        pool.free.extend(request.slot);
        Some(request)
    }
}
