//! Collectives among the ranks of one host, through memory that they share.
//!
//! A collective is a series of *rounds*. In a round a rank may *post*: it writes a payload to its own part of the
//! arena, and then sets a flag. Any number of ranks wait for that flag, and use the payload where it lies. Each rank
//! also says which rounds it has *released*, and a writer reuses the memory of a post once all have released it.
//!
//! A team's collectives take turns in its arena, in the order of their calls. Each is a future, which stops at a flag
//! that is not yet set, so there is no plan to make or to keep. What does not suit the arena is left to a
//! [`Schedule`](crate::Schedule), as the collective's [`Sequel`].
//!
//! A post has its writer's stamp, as a message has, and a mismatch is announced by the same notices.

mod audit;
mod boards;
mod copies;
mod dispatch;
mod flags;
#[cfg(test)]
mod model;
mod operator;
mod port;
mod reductions;
mod ring;
mod short;
mod tree;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic as sync;
use std::task::Poll;

pub use audit::Unread;
pub use boards::Boards;
pub use operator::Apply;
pub use short::{Short, ShortRun};
pub use tree::Place;
use weft_pml::{Context, Waker};
use weft_transport::Peer;

use self::boards::CHUNK;
use self::port::Port;
use self::tree::Tree;
use crate::call::{Call, Form, Kind};
use crate::collective::Collective;
use crate::mismatch::Misfit;
use crate::scratch::OutOfMemory;
use crate::team::{Placement, Team};

/// The most ranks in an arena. A post has room for a short block for each.
const MOST_RANKS: usize = 1024;
/// The most ranks in a group of the tree.
const WIDTH: usize = 8;
/// Where ranks take turns on the cores, a level of the tree costs a turn, which is worth many more reads.
const CROWDED_WIDTH: usize = 32;
/// The piece of a long block that a reader starts on while the next is written.
const PIECE: usize = 32 << 10;

/// One rank's view of the arena of a team.
pub struct Arena {
    context: Context,
    peers: Rc<[Peer]>,
    size: usize,
    /// Whether the ranks outnumber the cores.
    is_crowded: bool,
    width: usize,
    piece: usize,
    port: Port,
    /// By place, and by rank alone. Set when the arena opens.
    trees: OnceCell<[Tree; 2]>,
    is_refused: Cell<bool>,
    has_failed: Cell<bool>,
    /// The turn that the next ticket gets, and the one that is being served.
    issued: Cell<u64>,
    serving: Cell<u64>,
    /// The tasks that wait for their turns, in order.
    waiting: RefCell<VecDeque<(u64, Waker)>>,
}

/// A collective that has been admitted to an arena. It must be [advanced](Arena::advance) to its end.
#[derive(Clone, Copy)]
pub struct Ticket {
    turn: u64,
    pub(crate) number: u64,
    pub(crate) call: Call,
}

impl Ticket {
    /// The call that it was issued for.
    pub fn call(&self) -> Call {
        self.call
    }
}

/// What a collective leaves for a [schedule to do](crate::Schedule::plan_sequel).
pub enum Sequel {
    /// All of it.
    Whole,
    /// The long blocks between different ranks.
    Blocks(Box<LongBlocks>),
    /// To tell the other ranks of a mismatch.
    Failure(Box<Misfit>),
    /// To report that the operands of a user operation could not be laid out.
    OutOfMemory(OutOfMemory),
}

/// By rank, whether a block must still go `to` it, and come `from` it. This rank's own entries mean nothing.
pub struct LongBlocks {
    pub(crate) to: Vec<bool>,
    pub(crate) from: Vec<bool>,
}

/// How far [`Arena::advance`] got.
#[must_use]
pub enum Advance {
    /// Nowhere: the arena is not open yet, or the turn is an earlier collective's.
    Queued,
    /// To a flag that is not set, with nothing done that another rank can see.
    Stalled,
    /// To such a flag, after it has set one.
    Moved,
    /// To the end of its turn.
    Ended(Option<Sequel>),
}

impl Arena {
    /// An arena for `team`, if that is one group of several ranks on one host. It admits collectives at once, and
    /// runs them once it has been [opened](Self::open) or [refused](Self::refuse).
    pub fn new(team: &Team) -> Option<Self> {
        let (members, size) = (&team.local, team.size());
        let is_crowded = members.cores.is_some_and(|cores| size > cores);
        let is_local = team.remote.is_none() && matches!(members.placement, Placement::OneHost);
        (is_local && (2..=MOST_RANKS).contains(&size)).then(|| Self {
            context: team.context,
            peers: members.peers.clone(),
            size,
            is_crowded,
            width: if is_crowded { CROWDED_WIDTH } else { WIDTH },
            piece: if is_crowded { CHUNK } else { PIECE },
            port: Port::new(team.rank),
            trees: OnceCell::new(),
            is_refused: Cell::new(false),
            has_failed: Cell::new(false),
            issued: Cell::new(0),
            serving: Cell::new(0),
            waiting: RefCell::default(),
        })
    }

    /// Whether the [places](Place) of its ranks make any difference.
    #[inline(always)]
    pub fn has_groups(&self) -> bool {
        self.size > self.width
    }

    /// Gives it its memory, which every rank has mapped, and the place of each rank.
    pub fn open(&self, boards: Boards, places: &[Place]) {
        assert!(boards.ranks as usize == self.size && places.len() == self.size);
        let tree = |places| Tree::new(self.port.me, places, self.width);
        let nowhere = vec![Place::default(); self.size];
        self.trees.get_or_init(|| [tree(places), tree(&nowhere)]);
        self.port.open(boards);
        if self.has_failed.get() {
            self.note_failure();
        }
    }

    /// Spares the ranks a fence for each flag that they set. All must call this as they open the arena, or none.
    pub fn use_asymmetric_fences(&self) {
        self.port.is_asymmetric.set(true);
    }

    /// Has every collective go by messages, as all ranks must if one of them has no access to the memory.
    pub fn refuse(&self) {
        self.is_refused.set(true);
    }

    #[inline(always)]
    fn is_open(&self) -> bool {
        self.trees.get().is_some()
    }

    #[inline(always)]
    fn has_turn(&self, ticket: &Ticket) -> bool {
        self.serving.get() == ticket.turn
    }

    /// Gives a collective its turn and the team's next number, unless it should go by messages. A persistent one
    /// must, since ranks may start those in different orders.
    #[inline(always)]
    pub fn admit(&self, team: &Team, kind: Kind, form: Form, collective: &Collective) -> Option<Ticket> {
        debug_assert!(form != Form::Persistent);
        let bytes = collective.agreed_size(team);
        if self.is_refused.get() || !self.suits(collective, kind, bytes) {
            return None;
        }
        Some(self.issue(team, collective.call(team, kind, form, bytes)))
    }

    #[inline(always)]
    fn issue(&self, team: &Team, call: Call) -> Ticket {
        Ticket { turn: self.issued.replace(self.issued.get() + 1), number: team.next_number(), call }
    }

    /// Runs `future`, which [`run`](Self::run) made for `ticket`, until it has read a flag `tries` more times in vain.
    /// It calls `wake` for the ranks that may be asleep at a flag that it has set.
    #[inline(always)]
    pub fn advance(
        &self,
        ticket: &Ticket,
        future: Pin<&mut (impl Future<Output = Option<Sequel>> + ?Sized)>,
        tries: usize,
        mut wake: impl FnMut(Peer),
    ) -> Advance {
        let port = &self.port;
        if !self.has_turn(ticket) {
            return Advance::Queued;
        }
        let sequel = if let Some(misfit) = port.misfit.take() {
            Poll::Ready(Some(Sequel::Failure(misfit)))
        } else if self.is_open() {
            port.tries.set(tries);
            port.resume();
            match future.poll(&mut std::task::Context::from_waker(std::task::Waker::noop())) {
                Poll::Pending => {
                    port.misfit.take().map_or(Poll::Pending, |it| Poll::Ready(Some(Sequel::Failure(it))))
                }
                ended => ended,
            }
        } else if self.is_refused.get() {
            Poll::Ready(Some(Sequel::Whole))
        } else {
            return Advance::Queued;
        };
        if let Poll::Ready(sequel) = &sequel {
            if let Some(Sequel::Failure(_)) = sequel {
                port.ring.abandon_section();
            }
            self.serving.set(ticket.turn + 1);
            if self.is_open() {
                port.end(ticket.number, ticket.call.stamp);
            }
        }
        let has_signalled = port.wake_sleepers(|rank| wake(self.peers[rank as usize]));
        match (sequel, has_signalled) {
            (Poll::Ready(sequel), _) => Advance::Ended(sequel),
            (Poll::Pending, true) => Advance::Moved,
            (Poll::Pending, false) => Advance::Stalled,
        }
    }

    /// Keeps the `waker` of a task whose collective is [queued](Advance::Queued).
    pub fn enqueue(&self, ticket: &Ticket, waker: Waker) {
        let mut waiting = self.waiting.borrow_mut();
        if let Err(index) = waiting.binary_search_by_key(&ticket.turn, |&(turn, _)| turn) {
            waiting.insert(index, (ticket.turn, waker));
        }
    }

    /// The task whose turn has come, after the arena has opened or a collective has ended.
    #[inline(always)]
    pub fn dequeue(&self) -> Option<Waker> {
        let (mut waiting, serving) = (self.waiting.borrow_mut(), self.serving.get());
        // A task that was woken for another reason may have had its turn.
        while waiting.pop_front_if(|&mut (turn, _)| turn < serving).is_some() {}
        waiting.pop_front_if(|&mut (turn, _)| turn == serving).map(|(_, waker)| waker)
    }

    /// Prepares for a sleep: the rank at whose flag a collective has stopped will wake this one, unless there
    /// [is news](Self::has_news) already. Says whether every rank's core must fence before the look for news.
    pub fn ask_for_wake_up(&self) -> bool {
        self.port.ask_for_wake_up();
        self.port.is_asymmetric.get()
    }

    /// Whether a collective has stopped at a flag that has changed since.
    pub fn has_news(&self) -> bool {
        self.port.has_news()
    }

    /// Whether a collective has been admitted and has not ended.
    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        self.issued.get() != self.serving.get()
    }

    /// The context of its team.
    pub fn context(&self) -> Context {
        self.context
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        if self.is_open() {
            self.port.boards.get().of(self.port.me).status.closed.set(1);
        }
    }
}
