//! The frames of the protocols. Every rank of a job has the same byte order.

use bytemuck::{Pod, Zeroable};
use weft_transport::{Class, Error, Peer, RemoteKey, Result};

use crate::envelope::{Context, Envelope};
use crate::id::RequestId;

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
    /// [`KindHeader`] and more of the payload that the last `First` began.
    More,
    /// [`Rts`]: request to send.
    Rts,
    /// [`Control`]: clear to send `len` bytes of `send` to `receive`, through a pipeline.
    Cts,
    /// [`Control`]: list the runs that hold the first `len` bytes of `send`.
    ListRuns,
    /// [`Control`] and the payload for `receive` from byte `len` on.
    Data,
    /// [`Control`] and [`Run`]s for `receive`.
    Runs,
    /// [`Control`]: the receiver needs nothing more from `send`.
    Fin,
    /// [`Start`]: withdraw this message if it is unmatched.
    Cancel,
    /// [`Control`]: `send` was withdrawn.
    Cancelled,
    /// [`Control`]: send no payload before its receive is known.
    Pause,
    /// [`Control`]: undoes `Pause`.
    Resume,
}

impl Kind {
    pub fn from_byte(byte: u8) -> Option<Self> {
        use Kind::*;
        [Eager, First, More, Rts, Cts, ListRuns, Data, Runs, Fin, Cancel, Cancelled, Pause, Resume]
            .get(usize::from(byte))
            .copied()
    }

    #[inline]
    fn first_word(self) -> u32 {
        u32::from_ne_bytes([Class::Matched as u8, self as u8, 0, 0])
    }
}

/// The head of a frame that needs no more than its kind. It is padded so that the payload is aligned.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct KindHeader(u32, u32);

impl KindHeader {
    pub fn new(kind: Kind) -> Self {
        Self(kind.first_word(), 0)
    }
}

/// The head of a frame that is matched with a receive.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    first_word: u32,
    stamp: u32,
    context: Context,
    source: u32,
    tag: u32,
}

impl Header {
    #[inline]
    pub fn new(kind: Kind, &Envelope { context, source, tag, stamp }: &Envelope) -> Self {
        Self { first_word: kind.first_word(), stamp, context, source, tag }
    }

    /// The envelope and the payload of a frame, if it is `Eager`.
    #[inline(always)]
    pub fn of_eager(frame: &[u8]) -> Option<(Envelope, &[u8])> {
        let (head, payload) = frame.split_at_checked(size_of::<Self>())?;
        let header: Self = bytemuck::pod_read_unaligned(head);
        (header.first_word == Kind::Eager.first_word()).then(|| (header.envelope(), payload))
    }

    /// The envelope and the length of the message that a frame begins, if it begins one.
    #[inline(always)]
    pub fn of_any(frame: &[u8]) -> Option<(Envelope, usize)> {
        if let Some((envelope, payload)) = Self::of_eager(frame) {
            return Some((envelope, payload.len()));
        }
        let Start { header, len, .. } = bytemuck::pod_read_unaligned(frame.get(..size_of::<Start>())?);
        let begins = [Kind::First, Kind::Rts].map(Kind::first_word).contains(&header.first_word);
        begins.then(|| (header.envelope(), len as usize))
    }

    #[inline]
    pub fn envelope(&self) -> Envelope {
        Envelope { context: self.context, source: self.source, tag: self.tag, stamp: self.stamp }
    }
}

/// The head of a message that has several frames, or whose sender awaits a reply.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Start {
    pub header: Header,
    pub len: u64,
    /// The send that awaits a reply, or [`RequestId::DONE`].
    pub send: RequestId,
}

/// Announces a message whose payload stays with the sender.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Rts {
    pub start: Start,
    /// How the payload can be had: one of the constants below.
    pub protocols: u64,
    /// The registration of the send buffer.
    pub key: RemoteKey,
}

impl Rts {
    /// Only through a pipeline: the send buffer is not registered.
    pub const PIPELINE: u64 = 0;
    /// By gets: the payload is the region `key`.
    pub const RGET: u64 = 1;
    /// By gets: the payload is runs within the region `key`, which the sender lists when asked.
    pub const RGET_RUNS: u64 = 2;
    /// As `RGET`, and the sender keeps polling, so a pipeline may be faster.
    pub const RGET_OR_PIPELINE: u64 = 3;
    /// The same, but the sender may stop polling, so the receiver can [take a pipeline over](crate::pipeline).
    pub const RGET_OR_TAKEOVER: u64 = 4;
}

/// The head of a frame about a message that the receiver has seen, and of flow control.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Control {
    kind: KindHeader,
    pub send: RequestId,
    pub receive: RequestId,
    pub len: u64,
}

impl Control {
    pub fn new(kind: Kind, send: RequestId, receive: RequestId, len: usize) -> Self {
        Self { kind: KindHeader::new(kind), send, receive, len: len as u64 }
    }

    pub fn about(kind: Kind, send: RequestId) -> Self {
        Self::new(kind, send, RequestId::DONE, 0)
    }

    /// Whether it is a `Pause` or a `Resume`. No send waits for those, so their peer may have exited.
    pub fn is_flow_control(&self) -> bool {
        [Kind::Pause, Kind::Resume].map(Kind::first_word).contains(&self.kind.0)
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

/// Fills a frame with `head`, and the rest of it with `fill`.
#[inline(always)]
pub fn framed<H: Pod>(head: H, fill: impl FnOnce(&mut [u8])) -> impl FnOnce(&mut [u8]) {
    #[inline(always)]
    move |frame| {
        let (front, payload) = frame.split_at_mut(size_of::<H>());
        // The receiver polls the cache line of the head, and each of its reads takes that line from this core.
        // So the head is written last, just before the frame is published.
        fill(payload);
        // Copy a word at a time: a wider load of fields that were just stored could not be forwarded from the
        // store buffer, and would stall.
        for (to, word) in front.as_chunks_mut().0.iter_mut().zip(bytemuck::bytes_of(&head).as_chunks::<8>().0)
        {
            *to = u64::from_ne_bytes(*word).to_ne_bytes();
        }
    }
}
