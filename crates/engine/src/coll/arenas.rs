//! Gives the arena of a communicator its memory at first use, and takes that back once all ranks have freed it.

use std::cell::{Cell, OnceCell, RefCell};
use std::ptr::NonNull;
use std::rc::{Rc, Weak};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use weft_coll::{Arena, Blocks, Boards, Collective, Kind, Place, Team, Unread};
use weft_datatype::Buffer;
use weft_os::topology::{Resource, Sysfs, affinity};
use weft_pml::Context;
use weft_runtime::Router;
use weft_transport::{Access, Btl, Peer, RemoteKey, Segment};

use crate::comm::Plane;
use crate::{Engine, Request, Result, Step, Task, Waker, error};

/// The most arenas that a rank uses at once. That bounds its memory, and the flags that one poll reads.
const MOST_ARENAS: usize = 64;

#[derive(Default)]
pub(super) struct Arenas {
    entries: RefCell<Vec<Entry>>,
    place: OnceCell<Place>,
    /// The first mismatch that was found in an arena as it was freed.
    unread: RefCell<Option<Result>>,
}

/// The longest sleep of a rank that may have missed a flag, since the kernel has refused a fence.
const UNSURE_SLEEP: Duration = Duration::from_micros(200);

struct Entry {
    arena: Weak<Arena>,
    context: Context,
    peers: Rc<[Peer]>,
    boards: Boards,
    memory: Memory,
}

enum Memory {
    /// The first rank allocates it.
    Own(#[expect(dead_code, reason = "it is freed on drop")] Segment),
    Mapped(RemoteKey),
}

/// What the ranks tell each other.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
    /// Of the first rank's memory.
    key: RemoteKey,
    place: Place,
    declines: u32,
    has_asymmetric_fences: u32,
}

/// The agreement on an arena. It is a task, since the first collective may be a nonblocking one.
struct Opening {
    arena: Rc<Arena>,
    /// It has a context of its own, so that ranks open the arena together even if their calls differ.
    team: Team,
    offers: Box<[Cell<Offer>]>,
    /// Whether this rank has failed to map the memory, and whether any has.
    failed: [Cell<u64>; 2],
    memory: Cell<Option<(NonNull<u8>, Memory)>>,
    /// The exchange of the offers, and then of the failures.
    request: RefCell<Request>,
    has_offers: Cell<bool>,
}

/// # Safety
/// The cell is not otherwise used, or dropped, while a collective uses the buffer.
unsafe fn buffer_in<T: Pod>(cell: &Cell<T>) -> Buffer {
    // SAFETY: the caller's promise, and any bytes are a `T`.
    unsafe { Buffer::contiguous(cell.as_ptr().cast(), size_of::<T>()) }
}

impl Opening {
    fn offer(&self, engine: &Engine) -> Result<Request> {
        let arenas = &engine.coll.arenas;
        let in_use = arenas.entries.borrow().iter().filter(|entry| entry.arena.strong_count() > 0).count();
        // Memcheck does not see another process write, so it would take what that has posted for undefined.
        let mut declines = in_use >= MOST_ARENAS || weft_os::valgrind::is_memcheck();
        let mut own = Offer::zeroed();
        if self.team.rank() == 0 && !declines {
            match self.allocate(engine) {
                Ok(key) => own.key = key,
                Err(_) => declines = true,
            }
        }
        if self.arena.has_groups() {
            own.place = *arenas.place.get_or_init(own_place);
        }
        own.has_asymmetric_fences = engine.core().link.btl.has_asymmetric_fences().into();
        self.offers[self.team.rank() as usize].set(Offer { declines: declines.into(), ..own });
        // SAFETY: there is an offer for each rank, and the task lasts until the request is complete.
        let receive = unsafe {
            Blocks::even(
                Buffer::contiguous(self.offers.as_ptr().cast_mut().cast(), size_of::<Offer>()),
                size_of::<Offer>() as isize,
            )
        };
        engine.start_internal(&self.team, Kind::Allgather, Collective::Allgather { send: None, receive })
    }

    fn allocate(&self, engine: &Engine) -> weft_transport::Result<RemoteKey> {
        let btl = &mut engine.core().link.btl;
        let segment = btl.allocate(Boards::bytes(self.team.size()))?;
        segment.share_with_children();
        // SAFETY: the segment is kept until every rank has closed its arena. Shared memory is domain 0, and its
        // registrations hold nothing.
        let key = unsafe { btl.register(0, segment.piece(), Access::Shared) }?.remote;
        self.memory.set(NonNull::new(segment.piece().ptr).map(|start| (start, Memory::Own(segment))));
        Ok(key)
    }

    fn boards(&self, start: NonNull<u8>) -> Boards {
        // SAFETY: the memory is a new segment of the right size, and its entry outlives the arena.
        unsafe { Boards::new(start, self.team.size()) }
    }

    fn map(&self, engine: &Engine) -> Result<Request> {
        let (first, key) = (self.team.peers()[0], self.offers[0].get().key);
        let memory = self
            .memory
            .take()
            .or_else(|| Some((engine.core().link.btl.map(first, &key)?, Memory::Mapped(key))));
        match &memory {
            Some((start, _)) => self.boards(*start).claim(self.team.rank()),
            None => self.failed[0].set(1),
        }
        self.memory.set(memory);
        // SAFETY: the task lasts until the request is complete.
        unsafe { engine.start_max(&self.team, buffer_in(&self.failed[0]), buffer_in(&self.failed[1])) }
    }

    fn finish(&self, engine: &Engine, is_agreed: bool) {
        let entry = self.memory.take().map(|(start, memory)| Entry {
            arena: Rc::downgrade(&self.arena),
            context: self.arena.context(),
            peers: self.team.peers().clone(),
            boards: self.boards(start),
            memory,
        });
        match entry {
            Some(entry) if is_agreed => {
                let places: Vec<_> = self.offers.iter().map(|offer| offer.get().place).collect();
                if self.offers.iter().all(|offer| offer.get().has_asymmetric_fences != 0) {
                    self.arena.use_asymmetric_fences();
                }
                self.arena.open(entry.boards, &places);
                engine.coll.arenas.entries.borrow_mut().push(entry);
            }
            entry => {
                entry.into_iter().for_each(|entry| entry.free(engine));
                self.arena.refuse();
            }
        }
        self.arena.dequeue().into_iter().for_each(|waker| engine.wake(waker));
    }
}

impl Task for Opening {
    fn advance(&self, engine: &Engine, waker: Waker) -> Step {
        // The other ranks wait for this one, so there is nobody to return an error to.
        let or_abort = |why| engine.abort(1, why);
        while self.request.borrow().is_complete(engine) {
            self.request.replace(Request::DONE).finish(engine).result.unwrap_or_else(or_abort);
            if self.has_offers.replace(true) {
                self.finish(engine, self.failed[1].get() == 0);
                return Step::Done;
            }
            if self.offers.iter().any(|offer| offer.get().declines != 0) {
                self.finish(engine, false);
                return Step::Done;
            }
            self.map(engine).map_or_else(or_abort, |request| *self.request.borrow_mut() = request);
        }
        self.request.borrow().wake_on(engine, waker);
        Step::Waiting
    }
}

/// The node and the cache that this rank is bound to.
fn own_place() -> Place {
    let (sysfs, cpus) = (Sysfs::here(), affinity(None));
    let number = |resource| sysfs.instance(&cpus, resource).map_or(0, |cpu| cpu as u32 + 1);
    Place { node: number(Resource::Numa), cache: number(Resource::Cache(3)) }
}

impl Entry {
    fn free(self, engine: &Engine) {
        if let Memory::Mapped(key) = self.memory {
            engine.core().link.btl.unmap(self.peers[0], &key);
        }
    }

    /// Has the first rank report a mismatch that made no rank wait.
    fn check(&self, engine: &Engine) -> Result {
        let Some(unread) = matches!(self.memory, Memory::Own(_)).then(|| self.boards.unread()).flatten()
        else {
            return Ok(());
        };
        let in_job = |rank: u32| engine.peers().name(self.peers[rank as usize]).rank;
        let what = match unread {
            Unread::Post { rank, number, call, bytes } => format!(
                "rank {} of the job sent {bytes} bytes in {call}, collective number {} of its communicator, and \
                 another rank never received them",
                in_job(rank),
                number + 1
            ),
            Unread::History(rank) => format!(
                "ranks {} and {} of the job disagreed in a collective, whose data was never received",
                in_job(0),
                in_job(rank)
            ),
        };
        Err(error!(NotSame, "{what}; all ranks must call the same collectives, with the same root")
            .on(self.context))
    }
}

impl Engine {
    /// Starts to open the new `arena` of `team`.
    #[cold]
    pub(super) fn open_arena(&self, team: &Team, arena: &Rc<Arena>) {
        self.free_arenas();
        let opening = Rc::new(Opening {
            arena: arena.clone(),
            // Only an intercommunicator uses this plane otherwise.
            team: team.twin(Plane::LocalCollective.of(team.context())),
            offers: vec![Cell::new(Offer::zeroed()); team.size()].into(),
            failed: Default::default(),
            memory: Cell::new(None),
            request: RefCell::new(Request::DONE),
            has_offers: Cell::new(false),
        });
        *opening.request.borrow_mut() = opening.offer(self).unwrap_or_else(|why| self.abort(1, why));
        self.spawn(opening);
    }

    /// Gives back the memory of the arenas that are no longer in use.
    fn free_arenas(&self) {
        let arenas = &self.coll.arenas;
        let is_unused = |entry: &mut Entry| {
            entry.arena.strong_count() == 0
                && (matches!(entry.memory, Memory::Mapped(_)) || entry.boards.are_closed())
        };
        for entry in arenas.entries.borrow_mut().extract_if(.., is_unused) {
            if let found @ Err(_) = entry.check(self) {
                arenas.unread.borrow_mut().get_or_insert(found);
            }
            entry.free(self);
        }
    }

    /// Reports data in an arena that no rank received. All ranks must have made their last collective.
    pub(super) fn check_arenas(&self) -> Result {
        let arenas = &self.coll.arenas;
        arenas
            .unread
            .take()
            .unwrap_or_else(|| arenas.entries.borrow().iter().try_for_each(|entry| entry.check(self)))
    }

    /// The arenas in which a collective is under way.
    pub(crate) fn busy_arenas(&self) -> Vec<Rc<Arena>> {
        let entries = self.coll.arenas.entries.borrow();
        entries.iter().filter_map(|entry| entry.arena.upgrade()).filter(|arena| arena.is_busy()).collect()
    }

    /// Has the ranks at whose flags collectives have stopped wake this one. Returns for how long it may sleep, if at all.
    pub(crate) fn arm_arenas(&self) -> Option<Duration> {
        let needs_fence = self.busy_arenas().iter().fold(false, |any, arena| arena.ask_for_wake_up() | any);
        let longest = if needs_fence && !Router::fence_host() { UNSURE_SLEEP } else { Duration::MAX };
        (!self.notice_flags()).then_some(longest)
    }

    /// Notes an event if one of those flags has changed, since a poll does not, and says whether it has.
    pub(crate) fn notice_flags(&self) -> bool {
        let has_news = self.busy_arenas().iter().any(|arena| arena.has_news());
        if has_news {
            self.note_event();
        }
        has_news
    }
}
