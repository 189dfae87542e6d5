//! Which thread a lock is biased to, and how a thread earns that.
//!
//! An [`Owner`] lies under an ordinary lock, its *mutex*. What it guards belongs to the holder of the mutex while there
//! is no bias, and otherwise to the one thread that has the bias.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::Duration;

use super::bias::Bias;
use super::sys::{heavy_fence_is_cheap, thread_id};

/// The calls in a row that earn a bias. The mutex has by then cost about as much as a revocation does.
pub const STREAK: u32 = 1024;

/// Stands in for the bias while there is none. No thread is its owner.
static NOBODY: Bias = unowned();

const fn unowned() -> Bias {
    Bias { owner: AtomicUsize::new(0), in_call: AtomicBool::new(false) }
}

pub struct Owner {
    /// The bias, or [`NOBODY`]. It is written with the mutex held, and never while its owner is in a call.
    bias: AtomicPtr<Bias>,
    /// The thread that was last given a bias. Unlike the bias's `owner`, it stays during a revocation.
    grantee: AtomicUsize,
    /// The last thread to come through the mutex, and its calls since another did.
    streak: Cell<(usize, u32)>,
    /// The bias of each thread that has had one. Ids are reused, so there are no more than threads at once.
    biases: RefCell<Vec<(usize, &'static Bias)>>,
}

// SAFETY: only the `unsafe` methods touch the cells, and their callers hold the mutex.
unsafe impl Sync for Owner {}

impl Owner {
    pub const fn new() -> Self {
        Self {
            bias: AtomicPtr::new(std::ptr::from_ref(&NOBODY).cast_mut()),
            grantee: AtomicUsize::new(0),
            streak: Cell::new((0, 0)),
            biases: RefCell::new(Vec::new()),
        }
    }

    #[inline(always)]
    fn any_bias(&self) -> &'static Bias {
        // SAFETY: it only ever holds a `&'static Bias`, which `grant` released.
        unsafe { &*self.bias.load(Acquire) }
    }

    /// The bias, if there is one.
    #[inline(always)]
    pub fn bias(&self) -> Option<&'static Bias> {
        Some(self.any_bias()).filter(|&bias| !std::ptr::eq(bias, &NOBODY))
    }

    /// Begins a call, if this thread has the bias.
    #[inline(always)]
    pub fn try_enter(&self) -> Option<&'static Bias> {
        let bias = self.any_bias();
        bias.try_lock(thread_id()).then_some(bias)
    }

    /// Whether this thread is in a call through its bias, even one that is being revoked.
    pub fn is_entered_here(&self) -> bool {
        // The bias is acquired first, so the grantee is no older than it.
        self.any_bias().in_call.load(Acquire) && self.grantee.load(Relaxed) == thread_id()
    }

    /// For the holder of the mutex: whether another thread has the bias.
    pub fn is_elsewhere(&self) -> bool {
        self.bias().is_some() && self.grantee.load(Relaxed) != thread_id()
    }

    /// Ends any bias, once its owner has left its call.
    ///
    /// # Safety
    /// This thread holds the mutex.
    pub unsafe fn revoke(&self) {
        let Some(bias) = self.bias() else { return };
        if self.is_elsewhere() {
            // The owner's release is a plain store, and wakes nobody. It usually comes within one poll.
            let mut tries = 0;
            bias.revoke(|| {
                tries += 1;
                match tries {
                    ..1000 => std::hint::spin_loop(),
                    _ => std::thread::sleep(Duration::from_micros(tries - 999).min(Duration::from_millis(1))),
                }
            });
            self.streak.set((0, 0));
        } else {
            bias.owner.store(0, Relaxed);
        }
        self.bias.store(std::ptr::from_ref(&NOBODY).cast_mut(), Release);
    }

    /// Notes that this thread has come through the mutex, which ends any other's streak.
    ///
    /// # Safety
    /// This thread holds the mutex.
    pub unsafe fn note_visit(&self) {
        let me = thread_id();
        self.streak.update(|(last, calls)| (me, if last == me { calls } else { 0 }));
    }

    /// Counts a call of this thread, after its visit, and says whether it has earned a bias.
    ///
    /// # Safety
    /// This thread holds the mutex.
    pub unsafe fn count_call(&self) -> bool {
        self.streak.update(|(me, calls)| (me, calls.saturating_add(1)));
        self.streak.get().1 >= STREAK && heavy_fence_is_cheap()
    }

    /// Gives this thread the bias, and begins a call with it.
    ///
    /// # Safety
    /// This thread holds the mutex, and no other has the bias.
    pub unsafe fn grant(&self) -> &'static Bias {
        let (me, mut biases) = (thread_id(), self.biases.borrow_mut());
        let at = biases.binary_search_by_key(&me, |&(thread, _)| thread).unwrap_or_else(|at| {
            biases.insert(at, (me, Box::leak(Box::new(unowned()))));
            at
        });
        let bias = biases[at].1;
        bias.grant(me);
        self.grantee.store(me, Relaxed);
        self.bias.store(std::ptr::from_ref(bias).cast_mut(), Release);
        bias
    }
}
