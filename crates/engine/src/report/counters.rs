//! What a rank counts, for `--stats` and for the tool interface.
//!
//! The bytes of messages are always counted. Waits and one-sided accesses are counted only by a rank that *measures*,
//! since that takes a clock or keeps an access from its fast path.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::{Duration, Instant};

use weft_pml::Traffic;
use weft_transport::Peer;

use crate::{Engine, Guarded, LockGuard};

/// A kind of one-sided access.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Access {
    Put,
    Get,
    Atomic,
}

/// How many accesses there were, and the bytes that they reached at their targets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        (self.count, self.bytes) = (self.count + other.count, self.bytes + other.bytes);
    }
}

/// What is told the length of each wait. It runs with the lock held, and must not release it.
type Observer = fn(&LockGuard, Duration);

/// A tool may ask for these before the engine exists.
static IS_WANTED: Guarded<Cell<bool>> = Guarded::new(Cell::new(false));
static OBSERVER: Guarded<Cell<Option<Observer>>> = Guarded::new(Cell::new(None));

#[derive(Default)]
pub(crate) struct Counters {
    is_measuring: Cell<bool>,
    /// By call, summed over threads.
    pub waited: RefCell<BTreeMap<&'static str, Duration>>,
    /// By the name of the target's BTL, and by [`Access`].
    accesses: RefCell<BTreeMap<&'static str, [Tally; 3]>>,
}

impl Counters {
    pub fn new(guard: &LockGuard, wants_stats: bool) -> Self {
        Self { is_measuring: (wants_stats || IS_WANTED.get(guard).get()).into(), ..Self::default() }
    }
}

impl LockGuard {
    /// Has this rank measure from now on.
    pub fn start_measuring(&self) {
        IS_WANTED.get(self).set(true);
        self.engine().inspect(|engine| engine.counters.is_measuring.set(true));
    }

    /// Has this rank measure, and tell `observer` of each wait that it counts.
    pub fn observe_waits(&self, observer: Observer) {
        OBSERVER.get(self).set(Some(observer));
        self.start_measuring();
    }
}

impl Engine {
    /// Whether waits and one-sided accesses are counted. A fast path that counts nothing must then decline.
    #[inline(always)]
    pub fn is_measuring(&self) -> bool {
        self.counters.is_measuring.get()
    }

    pub(crate) fn count_wait(&self, began: Instant) {
        let waited = began.elapsed();
        *self.counters.waited.borrow_mut().entry(self.guard.call()).or_default() += waited;
        OBSERVER.get(self.guard()).get().inspect(|observer| observer(self.guard(), waited));
    }

    /// Counts an access to `bytes` of a target, if this rank measures.
    #[inline(always)]
    pub(crate) fn count_access(&self, kind: Access, bytes: usize, target: impl FnOnce() -> Peer) {
        #[cold]
        fn count(engine: &Engine, kind: Access, bytes: usize, target: Peer) {
            let btl = engine.core().link.btl.name_for(target);
            engine.counters.accesses.borrow_mut().entry(btl).or_default()[kind as usize] +=
                Tally { count: 1, bytes: bytes as u64 };
        }
        if self.is_measuring() {
            count(self, kind, bytes, target());
        }
    }

    /// The time of the waits that have been counted.
    pub fn time_waited(&self) -> Duration {
        self.counters.waited.borrow().values().sum()
    }

    /// The payload that has been sent over each BTL, by its name.
    pub fn traffic(&self) -> BTreeMap<&'static str, Traffic> {
        let mut sums = BTreeMap::<_, Traffic>::new();
        for (btl, traffic) in self.each_core().flat_map(|core| core.pml.traffic_by_btl()) {
            *sums.entry(btl).or_default() += traffic;
        }
        sums
    }

    /// The accesses that have been counted, by the name of their targets' BTL and by [`Access`].
    pub fn accesses(&self) -> BTreeMap<&'static str, [Tally; 3]> {
        self.counters.accesses.borrow().clone()
    }
}
