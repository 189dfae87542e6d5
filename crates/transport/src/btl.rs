//! The trait that a BTL implements, and the plain data that crosses it.

use std::os::fd::RawFd;
use std::ptr::NonNull;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use crate::{Peer, Peers, Piece, Result, Segment, Token};

/// A byte-transfer layer. The [crate documentation](crate) tells its life.
///
/// An `Err` that is not [a refusal](crate::Error::is_refusal) ends the job.
pub trait Btl {
    /// What can be done with `peer`.
    fn limits(&mut self, peer: Peer) -> Limits;

    /// Reserves a frame of `len` bytes, from 1 to [`Limits::frame`], has `fill` write all of it, and
    /// sends it. `fill` is not called if the answer is busy. The frame then arrives with no further
    /// call on this endpoint, unless the BTL is not [idle](Self::is_idle).
    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Posted>;

    /// The fast path of [`send`](Self::send), like Open MPI's `btl_sendi`. It sends a short frame if the queue is
    /// open and has room; otherwise nothing happens, and the caller uses `send`. It inlines `fill` and makes no call
    /// before it, so the caller's values stay in registers.
    #[inline(always)]
    fn send_inline(&mut self, _peer: Peer, _len: usize, _fill: impl FnOnce(&mut [u8])) -> Posted {
        Posted::Busy
    }

    /// The same for a peer on a network. It is apart so that the path of shared memory contains no call to a provider.
    /// If the NIC refuses the request, the next poll fails.
    #[inline(always)]
    fn send_remote(&mut self, _peer: Peer, _len: usize, _fill: impl FnOnce(&mut [u8])) -> Posted {
        Posted::Busy
    }

    /// As [`send`](Self::send), for a frame that `peer` does not wait for, such as one of flow control. If the peer
    /// [has departed](Peers::allow_departures), the frame is dropped, where any other would end the job.
    fn send_advisory(&mut self, peer: Peer, frame: &[u8]) -> Result<Posted> {
        self.send(peer, frame.len(), |to| to.copy_from_slice(frame))
    }

    /// A hint that several frames to `peer` follow, so a NIC's doorbell may wait for the last. Until
    /// [`uncork`](Self::uncork), the caller neither polls nor posts a one-sided operation.
    #[inline(always)]
    fn cork(&mut self, _peer: Peer) {}

    /// Follows every [`cork`](Self::cork).
    #[inline(always)]
    fn uncork(&mut self) -> Result<()> {
        Ok(())
    }

    /// Hands a bounded number of frames and completions to `sink`. Says whether anything happened.
    fn poll(&mut self, sink: &mut impl Sink) -> Result<bool>;

    /// A quicker poll for a caller that waits for one frame: shows `take` a frame that a poll could
    /// bring next. If `take` answers `None`, the frame is left for that poll.
    #[inline(always)]
    fn peek<R>(&mut self, _peek: Peek, _take: impl FnOnce(&[u8]) -> Option<R> + Copy) -> Result<Peeked<R>> {
        Ok(Peeked::Other)
    }

    /// Shows `see` the very frame that the next poll or peek will bring first, if the BTL can promise that of one that
    /// comes within so many `tries`. The frame stays where it is.
    #[inline(always)]
    fn preview<R>(&mut self, _tries: usize, _see: impl FnOnce(&[u8]) -> Option<R>) -> Option<R> {
        None
    }

    /// Allocates zeroed memory that peers on this host can [`map`](Self::map) once it is registered.
    fn allocate(&mut self, len: usize) -> Result<Segment> {
        Segment::private(len)
    }

    /// Opens `memory`, which is not empty, to one-sided operations with the peers of a
    /// [`domain`](Limits::domain). On a refusal the caller falls back to frames.
    ///
    /// # Safety
    /// Until it is deregistered, the bytes that operations name stay valid, and peers may read
    /// them and, unless `access` is [`Access::Read`], write them.
    unsafe fn register(&mut self, domain: u8, memory: Piece, access: Access) -> Result<Region>;

    /// Ends a registration that no operation uses any more.
    fn deregister(&mut self, key: LocalKey);

    /// A hint that all of `bytes` are about to go to `peer` or to come from it, in a message that a get could
    /// move. Shared memory asks for huge pages under a buffer that is used so again and again.
    fn expect_transfer(&mut self, _peer: Peer, _bytes: Piece) {}

    /// Whether `peer` can [map](Self::map) this endpoint's region of `key`, so that its gets are plain copies.
    fn is_mappable(&mut self, _peer: Peer, _key: &RemoteKey) -> bool {
        false
    }

    /// Whether a message of `len` bytes to or from `peer` should go by get now. It should not if that needs a connection
    /// which would cost more than the frames. Gets work whatever the answer.
    #[inline(always)]
    fn prefers_get(&mut self, _peer: Peer, _len: usize) -> bool {
        true
    }

    /// Reads one remote range into `pieces`, within [`Limits::gather`] and [`Limits::transfer`].
    ///
    /// # Safety
    /// `pieces` lie in the region `local` and are the BTL's until completion. The remote range lies
    /// in its region.
    unsafe fn get(
        &mut self,
        pieces: &[Piece],
        local: LocalKey,
        from: &Remote,
        token: Token,
    ) -> Result<Posted>;

    /// Writes `pieces` to one remote range.
    ///
    /// # Safety
    /// As for [`get`](Self::get).
    unsafe fn put(&mut self, pieces: &[Piece], local: LocalKey, to: &Remote, token: Token) -> Result<Posted>;

    /// Updates an aligned remote `u64`; the completion carries its old value. The target's [`Limits::atomics`] says
    /// what it is atomic against.
    ///
    /// # Safety
    /// The word lies in its region.
    unsafe fn atomic(&mut self, op: Atomic, at: &Remote, token: Token) -> Result<Posted>;

    /// Completes once every earlier put and atomic to `peer` is visible there.
    fn flush(&mut self, peer: Peer, token: Token) -> Result<Posted>;

    /// The address of a peer's region in this process, if it can be mapped. It stays valid until
    /// [`unmap`](Self::unmap).
    fn map(&mut self, _peer: Peer, _key: &RemoteKey) -> Option<NonNull<u8>> {
        None
    }

    /// Undoes one successful [`map`](Self::map).
    fn unmap(&mut self, _peer: Peer, _key: &RemoteKey) {}

    /// Ends the sleep of a `peer` on this host, or keeps it from the next before it has polled. It is for a peer that
    /// waits for a store to memory that both have [mapped](Self::map).
    fn wake(&mut self, _peer: Peer) {}

    /// Prepares to sleep: adds descriptors that become readable when a poll has work or a busy
    /// answer may have changed. Returns the longest safe sleep, which is zero if there is work now.
    /// Other calls stay legal while armed.
    fn arm(&mut self, fds: &mut Vec<RawFd>) -> Result<Duration>;

    /// Follows every [`arm`](Self::arm).
    fn disarm(&mut self);

    /// Asks for remote completion of every frame sent so far. Once the endpoint [is idle](Self::is_idle)
    /// again, the process may end without them being lost. See also [`Peers::allow_departures`].
    fn confirm(&mut self) {}

    /// Drops all state for `peer`, whose process has ended, so that its index can stand for another. It answers
    /// false if it cannot yet, and is then called again later.
    fn forget(&mut self, _peer: Peer) -> bool {
        false
    }

    /// Whether all that was sent or posted will reach its peer with no more polling here.
    fn is_idle(&self) -> bool;
}

/// All of an endpoint's BTLs as one, which is what the protocols see. None of these calls looks up an address.
pub trait Routes: Btl {
    /// The process's table of peers.
    fn peers(&self) -> &Peers;

    /// Whether `peer` is reached through shared memory, so that [`Btl::map`] may work.
    fn is_local(&self, peer: Peer) -> bool;

    /// What this endpoint can do in `domain`, if it has a BTL there. A peer's [`Btl::limits`] may be lower.
    fn domain_limits(&mut self, domain: u8) -> Option<Limits>;

    /// What this endpoint can do in its one network, if it has exactly one. [`Btl::atomic`] goes through that network
    /// even to a peer on this host, so that the target's NIC sees every atomic.
    fn sole_network(&mut self) -> Option<Limits> {
        let mut networks = (1..Limits::DOMAINS as u8).filter_map(|domain| self.domain_limits(domain));
        networks.next().filter(|_| networks.next().is_none())
    }
}

/// Receives what a poll finds. It cannot send, so it queues its answers.
pub trait Sink {
    /// A frame, of any alignment. Its content is unchecked.
    fn frame(&mut self, from: Peer, bytes: &[u8]) -> Result<()>;

    /// A quicker way for short frames: takes the frames of `burst` that are whole eager messages. If it takes none,
    /// the first must go to [`frame`](Self::frame).
    #[inline(always)]
    fn burst(&mut self, _from: Peer, _burst: &mut impl Burst) {}

    /// The end of a one-sided operation, with the old value if it was an atomic.
    fn completed(&mut self, token: Token, outcome: Result<u64>) -> Result<()>;

    /// Whether the caller has what it waits for, so that the poll may return early.
    fn is_satisfied(&self) -> bool {
        false
    }
}

/// The next frames of one peer. The sink drives the loop over them, and so keeps its own state in registers.
pub trait Burst {
    /// Shows `take` the next frame, if there is one, and moves past it if that answers true. Says whether it did.
    fn take_if(&mut self, take: impl FnOnce(&[u8]) -> bool) -> bool;

    /// How many frames have been taken.
    fn taken(&self) -> usize;
}

/// What a BTL can do with one peer. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The BTL's name, for reports alone.
    pub name: &'static str,
    /// Peers of one domain take the same keys, and share atomics. Below [`Self::DOMAINS`]; shared memory has 0.
    pub domain: u8,
    /// The largest frame; at least [`Self::MIN_FRAME`].
    pub frame: usize,
    /// The largest message that is sent, in several frames if need be, before its receive is known.
    pub eager: usize,
    /// The largest message for which a pipelined rendezvous beats RGET, if both sides keep polling.
    pub streamed: usize,
    /// The shortest contiguous run for which a get beats frames.
    pub direct_run: usize,
    /// The most local pieces in a get or a put.
    pub gather: usize,
    /// The most bytes in a get or a put.
    pub transfer: usize,
    /// Whether get, put and flush exist.
    pub rma: bool,
    /// Whether they finish while the peer makes no calls.
    pub passive: bool,
    /// Whether [`Btl::atomic`] exists, and what it is atomic against.
    pub atomics: Atomics,
    /// Whether a put or an atomic on [`Access::Shared`] memory takes effect before any put, atomic or get that is
    /// posted to the same peer after it.
    pub ordered: bool,
}

/// What a BTL's atomics on this endpoint's memory are atomic against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomics {
    /// It has none.
    Absent,
    /// Only each other, as with `IBV_ATOMIC_HCA`. The NIC reads the word and writes it back, so a store in between is lost.
    Nic,
    /// The processor's atomic instructions too, as with `IBV_ATOMIC_GLOB`.
    Coherent,
}

impl Limits {
    /// Every BTL carries frames of this size.
    pub const MIN_FRAME: usize = 256;
    /// The most domains in one job.
    pub const DOMAINS: usize = 3;
}

/// Whether a BTL took a frame or an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Posted {
    /// It did.
    Yes,
    /// Nothing happened: poll, and try again.
    Busy,
}

/// How [`Btl::peek`] may save work.
#[derive(Clone, Copy, Debug)]
pub struct Peek {
    /// A longer frame would be declined, and need not be shown.
    pub longest: usize,
    /// How often it may look before it answers that there is nothing.
    pub tries: usize,
}

/// What [`Btl::peek`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Peeked<R> {
    /// A frame, which was taken.
    Taken(R),
    /// Nothing yet.
    Nothing,
    /// Something that needs a poll.
    Other,
}

/// What a registration is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The source of one transfer, local or remote. It may be read-only memory.
    Read,
    /// The target of one transfer.
    Write,
    /// A window or a heap: it lasts, and takes gets, puts and atomics.
    Shared,
}

/// A registration.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    /// Names it in this endpoint's calls.
    pub local: LocalKey,
    /// Names it in a peer's calls.
    pub remote: RemoteKey,
}

/// A registration as its own endpoint knows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LocalKey {
    /// The [`Limits::domain`] that it belongs to.
    pub domain: u8,
    /// The BTL's own number for it.
    pub id: u64,
}

/// A registration as peers know it. Only the BTL that made it can read it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct RemoteKey(pub [u64; 4]);

/// A place in a peer's registered memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    /// The endpoint that registered it.
    pub peer: Peer,
    /// Its region.
    pub key: RemoteKey,
    /// Bytes from the start of the memory that was registered.
    pub offset: u64,
}

/// The atomic operations that NICs have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Adds, with wrapping.
    FetchAdd(u64),
    /// Stores `new` if the word is `expected`.
    CompareSwap {
        /// The value to look for.
        expected: u64,
        /// The value to store.
        new: u64,
    },
}
