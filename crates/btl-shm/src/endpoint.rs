//! One endpoint: the [`Btl`] trait over its queues, its one-sided operations and its heap.

use std::os::fd::RawFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use weft_transport::{
    Access, Atomic, Atomics, Btl, Error, Limits, LocalKey, Peek, Peeked, Peer, Piece, Posted, Region, Remote,
    RemoteKey, Result, Segment, Sink, Token,
};

use crate::guest::Guest;
use crate::heap::{Heap, Key};
use crate::host::Host;
use crate::host_medium::HostMedium;
use crate::huge_pages::HugePages;
use crate::index::LocalIndex;
use crate::kind::Kind;
use crate::layout::MOST_RINGS;
use crate::medium::Medium;
use crate::queues::{Armed, Queues};
use crate::ring::LONGEST;
use crate::rma::Copies;
use crate::sender::RingPolicy;
use crate::single_copy::Direction;
use crate::sync::Fences;

/// Up to this size, a pipeline, whose copy in and copy out overlap, beats a single copy by the kernel.
const LARGEST_PIPELINED: usize = 4 << 20;
/// The kernel pins the pages of each run, which for a shorter run costs more than a second copy.
const DIRECT_RUN: usize = 16 << 10;
/// On a large host a peer gets a ring once it has had this many of the last [`INTERVAL`] records. That is a
/// thirty-second of the traffic, so an alltoall among many ranks opens no ring, and a halo exchange does.
const HOT: u32 = 16;
const INTERVAL: u32 = HOT * MOST_RINGS as u32;
/// The longest sleep while this endpoint waits for an event that comes with no wake-up.
const SHORT_SLEEP: Duration = Duration::from_micros(200);

/// How an endpoint should behave.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The host has more ranks than cores. Ranks then sleep often, and a peer that waits is seldom running.
    pub oversubscribed: bool,
    /// Whether to use `process_vm` calls where the kernel allows them.
    pub single_copy: bool,
    /// Whether to ask for huge pages under the buffers that those calls keep using.
    pub huge_pages: bool,
}

/// A shared-memory endpoint.
pub struct Shm {
    queues: Queues<HostMedium>,
    rma: Copies,
    /// A service endpoint has none, and a VCI has that of the main endpoint.
    heap: Option<Arc<Mutex<Heap>>>,
    huge_pages: Option<HugePages>,
    config: Config,
}

impl Shm {
    /// Opens the endpoint `me`. Every endpoint of the host must be open before any is used.
    pub fn open(host: Arc<Host>, me: Peer, config: Config) -> Result<Self> {
        let me = host.index_of(me);
        let heap = (!me.is_service()).then(|| Heap::new(host.file.clone(), host.layout().slice(me)));
        Self::open_at(host, me, config, heap.map(|heap| Arc::new(heap.into())))
    }

    /// Whether the host's file has room for [`VCIS`](crate::VCIS).
    pub fn has_vcis(&self) -> bool {
        self.queues.medium().host.layout().has_vcis()
    }

    /// Opens a *virtual communication interface*: a further endpoint of this rank, which another thread can use at
    /// the same time. It reaches the VCI of the same number in each rank of the job on this host, under the name of
    /// that rank's main endpoint. What it sends to one that is not open yet waits there.
    pub fn open_vci(&self, vci: usize) -> Result<Self> {
        let medium = self.queues.medium();
        Self::open_at(Arc::new(medium.host.of_vci(vci)?), medium.me(), self.config, self.heap.clone())
    }

    fn open_at(
        host: Arc<Host>,
        me: LocalIndex,
        config: Config,
        heap: Option<Arc<Mutex<Heap>>>,
    ) -> Result<Self> {
        let (layout, has_own_core) = (*host.layout(), !config.oversubscribed);
        // `membarrier` interrupts other cores, so it suits only endpoints that seldom sleep. A service thread
        // sleeps after every request.
        let seldom_sleeps = has_own_core && layout.endpoints() > 2 && !me.is_service();
        let fences = if seldom_sleeps { Fences::register() } else { Fences::Symmetric };
        // Memcheck does not see another process write. It would take for undefined what a peer has written with
        // `process_vm`, or into a bounce buffer that last held this rank's padding. So under it a rank sends
        // only to inboxes, which it never reads through the same mapping.
        let is_checked = weft_os::valgrind::is_memcheck();
        let policy = RingPolicy {
            most_rings: if is_checked { 0 } else { MOST_RINGS },
            interval: INTERVAL,
            hot: if layout.has_rings_for_all() { 0 } else { HOT },
            may_bypass_caches: has_own_core,
        };
        let medium = HostMedium::open(host, me, fences, config.single_copy && !is_checked)?;
        Ok(Self {
            queues: Queues::new(medium, policy, MOST_RINGS)?,
            rma: Copies::new(has_own_core),
            heap,
            huge_pages: config.huge_pages.then(HugePages::new),
            config,
        })
    }

    /// Whether this process takes part in [`fence_host`](Self::fence_host), and sleeps seldom enough to call it.
    pub fn has_asymmetric_fences(&self) -> bool {
        let medium = self.queues.medium();
        medium.fences_of(medium.me()) == Fences::Asymmetric
    }

    /// Makes every running thread of such processes execute a fence. False if that failed.
    pub fn fence_host() -> bool {
        Fences::Asymmetric.heavy::<AtomicU64>()
    }

    fn heap(&self) -> Option<MutexGuard<'_, Heap>> {
        self.heap.as_ref().map(|heap| heap.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn key_for(&self, memory: Piece) -> Key {
        self.heap().map_or(Key::private(memory), |mut heap| heap.key_for(memory))
    }

    /// Makes the endpoints of `guest` peers of this one, until they are [forgotten](Btl::forget).
    pub fn admit(&mut self, guest: &Arc<Guest>) {
        self.queues.change_medium(|medium| medium.admit(guest));
    }
}

impl Btl for Shm {
    fn limits(&mut self, peer: Peer) -> Limits {
        let medium = self.queues.medium();
        let index = medium.index_of(peer);
        let (ours, theirs) = (medium.host.layout(), medium.home(index).0.layout());
        Limits {
            name: "shm",
            domain: 0,
            frame: ours.largest_frame().min(theirs.largest_frame()),
            eager: ours.ring_capacity().min(theirs.ring_capacity()) * 3 / 4,
            streamed: if self.config.oversubscribed { 0 } else { LARGEST_PIPELINED },
            direct_run: DIRECT_RUN,
            gather: libc::UIO_MAXIOV as usize,
            transfer: 1 << 30,
            rma: medium.shares_process_with(index) || medium.process(index).is_reachable(),
            passive: true,
            atomics: Atomics::Absent,
            ordered: false,
        }
    }

    #[inline(always)]
    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Posted> {
        self.queues.send(peer, Kind::Frame, len, fill)
    }

    #[inline(always)]
    fn send_inline(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Posted {
        self.queues.send_inline(peer, len, fill)
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let finished = self.rma.is_unfinished() && self.rma.finish(self.queues.medium(), sink)?;
        Ok(self.queues.poll(sink)? | finished)
    }

    #[inline(always)]
    fn peek<R>(&mut self, peek: Peek, take: impl FnOnce(&[u8]) -> Option<R> + Copy) -> Result<Peeked<R>> {
        Ok(if self.rma.is_unfinished() { Peeked::Other } else { self.queues.peek(peek, take) })
    }

    #[inline(always)]
    fn preview<R>(&mut self, tries: usize, see: impl FnOnce(&[u8]) -> Option<R>) -> Option<R> {
        let mut seen = None;
        if !self.rma.is_unfinished() {
            _ = self.queues.peek(Peek { longest: LONGEST, tries }, |frame| {
                seen = see(frame);
                None::<()>
            });
        }
        seen
    }

    fn allocate(&mut self, len: usize) -> Result<Segment> {
        self.heap().map_or_else(|| Segment::private(len), |mut heap| heap.allocate(len))
    }

    unsafe fn register(&mut self, _: u8, memory: Piece, _: Access) -> Result<Region> {
        Ok(Region { local: LocalKey::default(), remote: bytemuck::cast(self.key_for(memory)) })
    }

    fn deregister(&mut self, _: LocalKey) {}

    fn expect_transfer(&mut self, peer: Peer, bytes: Piece) {
        let medium = self.queues.medium();
        // The kernel pins nothing for a copy within a process, or for memory that peers map.
        if !medium.shares_process_with(medium.index_of(peer))
            && self.key_for(bytes).segment_len == 0
            && let Some(huge_pages) = &mut self.huge_pages
        {
            huge_pages.count(bytes);
        }
    }

    fn is_mappable(&mut self, peer: Peer, key: &RemoteKey) -> bool {
        let medium = self.queues.medium();
        Key::from(key).segment_len > 0 || medium.shares_process_with(medium.index_of(peer))
    }

    unsafe fn get(&mut self, pieces: &[Piece], _: LocalKey, from: &Remote, token: Token) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.rma.transfer(&mut self.queues, Direction::Read, pieces, from, token) }?;
        Ok(Posted::Yes)
    }

    unsafe fn put(&mut self, pieces: &[Piece], _: LocalKey, to: &Remote, token: Token) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.rma.transfer(&mut self.queues, Direction::Write, pieces, to, token) }?;
        Ok(Posted::Yes)
    }

    unsafe fn atomic(&mut self, _: Atomic, _: &Remote, _: Token) -> Result<Posted> {
        Err(Error::refused("shared memory has atomics only where it is mapped"))
    }

    fn flush(&mut self, _: Peer, token: Token) -> Result<Posted> {
        fence(Ordering::SeqCst);
        self.rma.complete(token);
        Ok(Posted::Yes)
    }

    fn map(&mut self, peer: Peer, key: &RemoteKey) -> Option<NonNull<u8>> {
        let view = self.rma.view(self.queues.medium(), peer, key.into())?;
        self.rma.views(self.queues.medium(), peer).hold(key.into());
        NonNull::new(view.ptr)
    }

    fn unmap(&mut self, peer: Peer, key: &RemoteKey) {
        self.rma.views(self.queues.medium(), peer).release(key.into());
    }

    fn wake(&mut self, peer: Peer) {
        let medium = self.queues.medium();
        let index = medium.index_of(peer);
        medium.wake_if_asleep(index, medium.signals(index).doorbell.ring());
    }

    fn arm(&mut self, fds: &mut Vec<RawFd>) -> Result<Duration> {
        fds.push(self.queues.medium().socket.descriptor());
        Ok(match self.queues.arm() {
            Armed::HasWork => Duration::ZERO,
            _ if self.rma.has_completions() => Duration::ZERO,
            // A target that finishes its share of a get wakes nobody.
            Armed::MaySleep if self.rma.is_unfinished() => SHORT_SLEEP,
            Armed::MaySleep => Duration::MAX,
            Armed::Unsure => SHORT_SLEEP,
        })
    }

    fn disarm(&mut self) {
        self.queues.disarm();
        self.queues.medium().socket.drain();
    }

    fn forget(&mut self, peer: Peer) -> bool {
        if !self.queues.medium().is_guest(peer) {
            return true;
        }
        // A receive outlasts its communicator, and may be waiting for what the peer sent before it ended.
        if self.queues.may_have_records_from(peer) || self.rma.is_unfinished() {
            return false;
        }
        self.queues.forget(peer);
        self.rma.forget(peer);
        self.queues.change_medium(|medium| medium.dismiss(peer));
        true
    }

    fn is_idle(&self) -> bool {
        !self.rma.is_unfinished()
    }
}
