//! One endpoint: its rings, which of them it watches, and how it sleeps.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::net::{self, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::process::{PTracer, set_ptracer};
use weft_transport::{
    Access, Atomic, Btl, Error, Limits, LocalKey, Peer, Piece, Posted, Region, Remote, RemoteKey, Result,
    Segment, Sink, Token,
};

use crate::copy::{Direction, Help};
use crate::distance::Distance;
use crate::heap::Heap;
use crate::host::{Host, unix_socket};
use crate::ring::{Corrupt, Kind, Reader, Space, Writer, largest_payload};
use crate::rma::Shared;
use crate::shared::{RingMemory, Task};
use crate::sync::{Fences, Word};

/// A frame holds this much payload and its headers: small enough that the two sides soon overlap.
const FRAME: usize = (8 << 10) + 64;
/// Messages up to this size cross faster in the ring than by a rendezvous.
const EAGER: usize = 32 << 10;
/// The same, to a core that shares a cache.
const NEAR_EAGER: usize = 256 << 10;
/// The kernel pins each page of each run, which costs more than a second copy of a shorter one.
const DIRECT_RUN: usize = 16 << 10;
/// The most records that one poll takes from one ring.
const BURST: usize = 64;
/// Up to this many rings are watched however quiet they are.
const ALWAYS_WATCHED: usize = 8;
/// Beyond that, a ring that has been quiet for this many polls is left to its bell.
const SWEEP_POLLS: u32 = 8192;

/// How an endpoint should behave.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Each rank has a core, so ranks seldom sleep, and a peer that waits can help to copy.
    pub dedicated: bool,
    /// Whether to use `process_vm` calls where the kernel allows them.
    pub single_copy: bool,
}

pub(crate) struct Outbound {
    writer: Writer<RingMemory>,
    fences: Fences,
    seat: usize,
    /// Of the last request for help.
    pub serial: u32,
    /// Whether it is in [`Shm::starved`].
    starved: bool,
}

impl Outbound {
    pub fn task(&self, task: u32) -> &Task {
        &self.writer.space.controls().tasks[task as usize].0
    }
}

struct Inbound {
    reader: Reader<RingMemory>,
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
}

/// A shared-memory endpoint.
pub struct Shm {
    pub(crate) host: Arc<Host>,
    pub(crate) seat: usize,
    pub(crate) config: Config,
    fences: Fences,
    /// By peer.
    outbound: Vec<Option<Box<Outbound>>>,
    watched: Vec<Inbound>,
    /// By seat.
    unwatched: FxHashMap<usize, Inbound>,
    /// Where in `watched` the next poll starts, so that no ring starves another.
    turn: usize,
    polls: u32,
    /// The peers that have answered "busy" since the last sleep.
    starved: Vec<Peer>,
    /// By peer: whether `process_vm` works, once that has been tried.
    reachable: Vec<Option<bool>>,
    /// By peer.
    distances: Vec<Distance>,
    /// A datagram here ends a sleep.
    alarm: OwnedFd,
    pub(crate) heap: Heap,
    pub(crate) shared: Vec<Shared>,
    pub(crate) completions: Vec<(Token, Result<()>)>,
    /// Whether either of the two above holds anything.
    pub(crate) unfinished: bool,
}

impl Shm {
    /// Opens the endpoint `me`. Every endpoint of the host must be open before any is used.
    pub fn open(host: Arc<Host>, me: Peer, config: Config) -> Result<Self> {
        let seat = host.seat_of(me);
        let alarm = unix_socket(SocketType::DGRAM, SocketFlags::NONBLOCK)
            .and_then(|socket| net::bind(&socket, &host.alarm_address(seat)).map(|()| socket))
            .map_err(|why| {
                Error::failed(format_args!("cannot open a socket to sleep on: {why}; check ulimit -n"))
            })?;
        let has_neighbours = host.seats() > 2;
        if has_neighbours && config.single_copy {
            // Yama lets only ancestors reach a process, and ranks are siblings. This restores the
            // classic rule, which is the same user; without Yama it fails, and is not needed.
            let _ = set_ptracer(PTracer::Any);
        }
        // A service thread sleeps after every request, too often to interrupt other cores for.
        let seldom_sleeps = config.dedicated && has_neighbours && seat.is_multiple_of(2);
        let fences = if seldom_sleeps { Fences::register() } else { Fences::Both };
        let station = host.station(seat);
        station.pid.store(std::process::id().into(), Relaxed);
        station.own_address.store(station.own_address.as_ptr().addr() as u64, Relaxed);
        station.membarrier.store((fences == Fences::Rare).into(), Relaxed);
        Ok(Self {
            outbound: std::iter::repeat_with(|| None).take(host.endpoints()).collect(),
            reachable: vec![None; host.endpoints()],
            distances: vec![Distance::default(); host.endpoints()],
            host,
            seat,
            config,
            fences,
            watched: Vec::new(),
            unwatched: FxHashMap::default(),
            turn: 0,
            polls: 0,
            starved: Vec::new(),
            alarm,
            heap: Heap::default(),
            shared: Vec::new(),
            completions: Vec::new(),
            unfinished: false,
        })
    }

    fn fences_with(&self, seat: usize) -> Fences {
        if self.host.station(seat).membarrier.load(Relaxed) != 0 { self.fences } else { Fences::Both }
    }

    #[inline(always)]
    pub(crate) fn outbound(&mut self, peer: Peer) -> Result<&mut Outbound> {
        if self.outbound[peer.index()].is_none() {
            self.connect(peer)?;
        }
        Ok(self.outbound[peer.index()].as_mut().expect("just connected"))
    }

    #[cold]
    fn connect(&mut self, peer: Peer) -> Result<()> {
        let seat = self.host.seat_of(peer);
        let (writer, fences) = (Writer::new(self.host.map_ring(self.seat, seat)?), self.fences_with(seat));
        self.outbound[peer.index()] =
            Some(Box::new(Outbound { writer, fences, seat, serial: 0, starved: false }));
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        peer: Peer,
        kind: Kind,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Posted> {
        let outbound = self.outbound(peer)?;
        if !outbound.writer.push(kind, len, fill) {
            if !std::mem::replace(&mut outbound.starved, true) {
                self.starved.push(peer);
            }
            return Ok(Posted::Busy);
        }
        outbound.fences.often::<AtomicU64>();
        if outbound.writer.space.controls().watched.0.load(Relaxed) == 0 {
            let seat = outbound.seat;
            self.ring_bell(seat);
        }
        Ok(Posted::Yes)
    }

    #[cold]
    fn observe(&mut self, peer: Peer) {
        if let Some(outbound) = &self.outbound[peer.index()] {
            self.distances[peer.index()].observe(outbound.writer.space.consumed());
        }
    }

    #[cold]
    fn ring_bell(&self, seat: usize) {
        if self.host.station(seat).bell.0.ring(self.seat) {
            wake(&self.host, &self.alarm, seat);
        }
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
                    fences: self.fences_with(seat),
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
    fn unwatch(&mut self, mut quiet: impl FnMut(&mut Inbound) -> bool) -> bool {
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

    /// Takes records from the ring at `place` in `watched`.
    #[inline(always)]
    fn drain(&mut self, place: usize, sink: &mut impl Sink) -> Result<()> {
        let Inbound { reader, peer, seat, fences, .. } = &mut self.watched[place];
        for _ in 0..BURST {
            let mut help = None;
            let taken = reader.pop(
                #[inline(always)]
                |kind, bytes| match kind {
                    Kind::Frame => sink.frame(*peer, bytes),
                    Kind::Help => {
                        help = bytemuck::try_pod_read_unaligned::<Help>(bytes).ok();
                        Ok(())
                    }
                    Kind::Skip => Ok(()),
                },
            );
            match taken {
                Ok(Some(outcome)) => outcome?,
                Ok(None) => break,
                Err(Corrupt) => return Err(Error::malformed("record in shared memory", *peer)),
            }
            if let Some(help) = help
                && let Some(task) = reader.space.controls().tasks.get(help.task as usize)
            {
                self.distances[peer.index()].observe(&task.0.claims);
                help.assist(&task.0, self.host.station(*seat).pid.load(Relaxed));
            }
            if reader.report() {
                fences.often::<AtomicU64>();
                let starved = &reader.space.controls().starved.0;
                if starved.load(Relaxed) != 0 && starved.swap(0, Relaxed) != 0 {
                    wake(&self.host, &self.alarm, *seat);
                }
            }
            if sink.is_satisfied() {
                break;
            }
        }
        Ok(())
    }
}

#[cold]
fn wake(host: &Host, socket: &OwnedFd, seat: usize) {
    let send = |socket: &OwnedFd| net::sendto(socket, &[0], SendFlags::NOSIGNAL, &host.alarm_address(seat));
    // A socket has a budget for datagrams not yet read, which waking hundreds of ranks can spend. If a
    // new one fails too, the sleeper has an alarm waiting already, or is gone.
    if send(socket).is_err() {
        let _ = unix_socket(SocketType::DGRAM, SocketFlags::NONBLOCK).and_then(|socket| send(&socket));
    }
}

impl Btl for Shm {
    fn limits(&mut self, peer: Peer) -> Limits {
        let rma = self.reachable[peer.index()].unwrap_or_else(|| {
            let seat = self.host.seat_of(peer);
            seat / 2 == self.seat / 2 || (self.config.single_copy && self.can_reach(seat))
        });
        self.reachable[peer.index()] = Some(rma);
        let capacity = self.host.ring_capacity();
        Limits {
            name: "shm",
            domain: 0,
            frame: FRAME.min(largest_payload(capacity)),
            eager: if self.distances[peer.index()].is_near() { NEAR_EAGER } else { EAGER }
                .min(capacity * 3 / 4),
            direct_run: DIRECT_RUN,
            gather: libc::UIO_MAXIOV as usize,
            transfer: 1 << 30,
            rma,
            passive: true,
            atomics: false,
        }
    }

    #[inline(always)]
    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Posted> {
        let posted = self.write(peer, Kind::Frame, len, fill)?;
        if len == FRAME && posted == Posted::Yes && self.config.dedicated {
            self.observe(peer);
        }
        Ok(posted)
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let mut active = self.unfinished && self.finish(sink)?;
        if self.host.station(self.seat).bell.0.has_rung() {
            self.answer_bell()?;
        }
        let rings = self.watched.len();
        for _ in 0..rings {
            self.turn = if self.turn + 1 < rings { self.turn + 1 } else { 0 };
            if !self.watched[self.turn].reader.is_empty() {
                active = true;
                self.drain(self.turn, sink)?;
                if sink.is_satisfied() {
                    break;
                }
            }
        }
        if rings > ALWAYS_WATCHED {
            self.sweep();
        }
        Ok(active)
    }

    fn allocate(&mut self, len: usize) -> Result<Segment> {
        if !self.seat.is_multiple_of(2) {
            return Segment::private(len);
        }
        self.heap.allocate(&self.host, self.host.slice(self.seat), len)
    }

    unsafe fn register(&mut self, _: Peer, memory: Piece, _: Access) -> Result<Region> {
        memory.ptr.expose_provenance();
        Ok(Region { local: LocalKey::default(), remote: self.heap.key_for(memory) })
    }

    fn deregister(&mut self, _: LocalKey) {}

    unsafe fn get(&mut self, pieces: &[Piece], _: LocalKey, from: &Remote, token: Token) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(Direction::Read, pieces, from, token) }
    }

    unsafe fn put(&mut self, pieces: &[Piece], _: LocalKey, to: &Remote, token: Token) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(Direction::Write, pieces, to, token) }
    }

    unsafe fn atomic(&mut self, _: Atomic, _: &Remote, _: Token) -> Result<Posted> {
        Err(Error::refused("shared memory has atomics only where it is mapped"))
    }

    fn flush(&mut self, _: Peer, token: Token) -> Result<Posted> {
        <AtomicU64 as Word>::fence();
        self.complete(token, Ok(()));
        Ok(Posted::Yes)
    }

    fn map(&mut self, peer: Peer, key: &RemoteKey) -> Option<NonNull<u8>> {
        let slice = self.host.slice(self.host.seat_of(peer));
        NonNull::new(self.heap.view(&self.host, slice, key.into(), true)?.ptr)
    }

    fn unmap(&mut self, _: Peer, key: &RemoteKey) {
        self.heap.release(key.into());
    }

    fn arm(&mut self, fds: &mut Vec<RawFd>) -> Result<Duration> {
        fds.push(self.alarm.as_raw_fd());
        for outbound in self.starved.iter().filter_map(|peer| self.outbound[peer.index()].as_ref()) {
            outbound.writer.space.controls().starved.0.store(1, Relaxed);
        }
        self.host.station(self.seat).bell.0.set_asleep(true);
        let fenced = self.unwatch(|_| true);
        let mut work = self.host.station(self.seat).bell.0.has_rung() || !self.completions.is_empty();
        work |= self.watched.iter().any(|inbound| !inbound.reader.is_empty());
        for peer in self.starved.drain(..) {
            if let Some(outbound) = &mut self.outbound[peer.index()] {
                outbound.starved = false;
                work |= outbound.writer.refresh();
            }
        }
        Ok(match () {
            () if work => Duration::ZERO,
            // A helper that finishes its chunk wakes nobody.
            () if !fenced || self.unfinished => Duration::from_micros(200),
            () => Duration::MAX,
        })
    }

    fn disarm(&mut self) {
        self.host.station(self.seat).bell.0.set_asleep(false);
        for _ in 0..BURST {
            if net::recv(&self.alarm, &mut [0], RecvFlags::empty()).is_err() {
                break;
            }
        }
    }

    fn is_idle(&self) -> bool {
        !self.unfinished
    }
}
