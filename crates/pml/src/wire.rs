//! The frames of the protocols. Every rank of a job has the same byte order.

use bytemuck::{Pod, Zeroable};
use weft_transport::{Class, Error, Peer, RemoteKey, Result};

use crate::{Context, Envelope, RequestId};

/// No peer's eager limit is above this, which bounds what one frame can make a rank allocate.
pub const MAX_EAGER: usize = 1 << 20;

/// The second byte of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// [`Header`] and the whole payload.
    Eager,
    /// [`Start`] and the first of the payload.
    First,
    /// [`Lead`] and more of the payload that the last `First` or `Data` began.
    More,
    /// [`Offer`].
    Offer,
    /// [`Control`]: stream `len` bytes of `send` to `receive`.
    WantData,
    /// [`Control`]: list the runs that hold the first `len` bytes of `send`.
    WantRuns,
    /// [`Control`] and the first of the payload for `receive`.
    Data,
    /// [`Control`] and [`Run`]s for `receive`.
    Runs,
    /// [`Control`]: the receiver needs nothing more from `send`.
    Done,
    /// [`Start`]: withdraw this message if it is unmatched.
    Cancel,
    /// [`Control`]: `send` was withdrawn.
    Cancelled,
    /// [`Control`]: send no payload before its receive is known.
    Hold,
    /// [`Control`]: undoes `Hold`.
    Resume,
}

impl Kind {
    pub fn from_byte(byte: u8) -> Option<Self> {
        use Kind::*;
        [Eager, First, More, Offer, WantData, WantRuns, Data, Runs, Done, Cancel, Cancelled, Hold, Resume]
            .get(usize::from(byte))
            .copied()
    }

    #[inline]
    fn lead(self) -> u32 {
        u32::from_ne_bytes([Class::Matched as u8, self as u8, 0, 0])
    }
}

/// Begins a frame that needs no more than its kind. Its size keeps the payload aligned.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Lead(u32, u32);

impl Lead {
    pub fn new(kind: Kind) -> Self {
        Self(kind.lead(), 0)
    }
}

/// Begins a frame that is matched.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    lead: u32,
    stamp: u32,
    context: Context,
    source: u32,
    tag: u32,
}

impl Header {
    #[inline]
    pub fn new(kind: Kind, &Envelope { context, source, tag, stamp }: &Envelope) -> Self {
        Self { lead: kind.lead(), stamp, context, source, tag }
    }

    #[inline]
    pub fn envelope(&self) -> Envelope {
        Envelope { context: self.context, source: self.source, tag: self.tag, stamp: self.stamp }
    }
}

/// Begins a message of several frames.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Start {
    pub header: Header,
    pub len: u64,
    /// The send that waits for an answer, or [`RequestId::DONE`].
    pub send: RequestId,
}

/// Announces a message whose payload stays with the sender.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Offer {
    pub start: Start,
    /// One of the constants below.
    pub exposure: u64,
    pub key: RemoteKey,
}

impl Offer {
    /// The payload can only be streamed.
    pub const HIDDEN: u64 = 0;
    /// The payload is the region `key`.
    pub const WHOLE: u64 = 1;
    /// The payload is runs within the region `key`.
    pub const IN_RUNS: u64 = 2;
}

/// A step of a transfer that has been matched.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Control {
    lead: Lead,
    pub send: RequestId,
    pub receive: RequestId,
    pub len: u64,
}

impl Control {
    pub fn new(kind: Kind, send: RequestId, receive: RequestId, len: usize) -> Self {
        Self { lead: Lead::new(kind), send, receive, len: len as u64 }
    }

    pub fn about(kind: Kind, send: RequestId) -> Self {
        Self::new(kind, send, RequestId::DONE, 0)
    }
}

/// A part of the payload, within the sender's region.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Run {
    pub offset: u64,
    pub len: u64,
}

/// Splits a frame into its head and the rest.
#[inline(always)]
pub fn split<T: Pod>(frame: &[u8], from: Peer) -> Result<(T, &[u8])> {
    match frame.split_at_checked(size_of::<T>()) {
        Some((head, rest)) => Ok((bytemuck::pod_read_unaligned(head), rest)),
        None => Err(Error::malformed("message frame (too short)", from)),
    }
}
