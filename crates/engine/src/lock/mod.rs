//! The global lock, which every call holds. It is biased, so a program with one calling thread pays a few
//! plain loads and stores for it, whatever thread level it asked for.

mod bias;
mod biased;
mod lendable;
#[cfg(test)]
mod model;
mod owner;
mod sleepers;
mod sys;

use std::cell::Cell;
use std::marker::PhantomData;
use std::os::fd::RawFd;
use std::time::Duration;

use weft_transport::sleep_on;

use bias::Bias;
use biased::BiasedLock;
pub(crate) use lendable::{Borrowed, Lendable};
use sleepers::Sleepers;
pub(crate) use sys::thread_id;

static LOCK: BiasedLock = BiasedLock::new();
static STATE: Guarded<State> = Guarded::new(State {
    call: Cell::new(&""),
    may_bias: Cell::new(false),
    has_threads: Cell::new(false),
    sleepers: Sleepers::new(),
});

struct State {
    /// The name of the holder's call.
    call: Cell<&'static &'static str>,
    /// Set once the engine exists, so that a fast path need not check that it does.
    may_bias: Cell<bool>,
    /// Whether the program has said that several threads may call at once.
    has_threads: Cell<bool>,
    sleepers: Sleepers,
}

/// Proof that this thread holds the global lock. Dropping it releases the lock.
pub struct LockGuard(PhantomData<*const ()>);

/// Takes the global lock for the call `name`.
///
/// # Safety
/// This thread does not hold it already, unless it is about to end the process. No `Rc` that is reachable
/// from guarded state is cloned or dropped without the lock.
#[inline(always)]
pub unsafe fn lock(name: &'static &'static str) -> LockGuard {
    if LOCK.try_lock_biased().is_none() {
        lock_for_call();
    }
    let guard = LockGuard(PhantomData);
    guard.state().call.set(name);
    guard
}

/// Whether this thread holds the global lock.
pub(crate) fn holds_lock() -> bool {
    LOCK.is_held_here()
}

#[cold]
#[inline(never)]
fn lock_for_call() {
    LOCK.lock_shared();
    let state = &STATE.0;
    // SAFETY: the lock is held, and is found to be shared. An owner wakes nobody as it releases, so nobody may be asleep.
    unsafe {
        if LOCK.is_shared() && LOCK.count_call() && state.may_bias.get() && state.sleepers.is_empty() {
            LOCK.grant();
        }
    }
}

/// The global lock, held through its bias. Dropping it releases the lock with one store.
pub(crate) struct BiasGuard(&'static Bias, PhantomData<*const ()>);

impl BiasGuard {
    /// Takes the lock if it is biased to this thread.
    ///
    /// # Safety
    /// As for [`lock`], and [`LockGuard::unlocked`] is not called while the guard lives.
    #[inline(always)]
    pub unsafe fn try_new() -> Option<Self> {
        LOCK.try_lock_biased().map(|bias| Self(bias, PhantomData))
    }

    #[inline(always)]
    pub fn guard(&self) -> &LockGuard {
        const { &LockGuard(PhantomData) }
    }
}

impl Drop for BiasGuard {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.unlock();
    }
}

impl Drop for LockGuard {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this value proves that the lock is held. What the call did may be what a sleeper waits for.
        unsafe { LOCK.unlock(|| self.wake_sleepers()) };
    }
}

impl LockGuard {
    /// The proof for code that can be reached only with the lock held.
    ///
    /// # Safety
    /// It is used only with the lock held, and never dropped.
    pub const unsafe fn assume() -> Self {
        Self(PhantomData)
    }

    #[inline(always)]
    fn state(&self) -> &State {
        STATE.get(self)
    }

    /// Whether the lock has no bias, since several threads have called lately.
    #[inline(always)]
    pub(crate) fn is_shared(&self) -> bool {
        LOCK.is_shared()
    }

    /// Allows a bias from here on, and gives this thread the first. The engine calls it once it exists.
    pub(crate) fn start_bias(&self) {
        if !self.state().may_bias.replace(true) {
            // SAFETY: the lock is held, and has never been biased.
            unsafe { LOCK.grant() };
        }
    }

    /// Takes note of an interface's thread level. The lock is right at any level, but the watchdog must
    /// know whether a thread that is not waiting could still make a call.
    pub fn declare_threads(&self, multiple: bool) {
        self.state().has_threads.update(|has| has || multiple);
    }

    /// Whether the program has declared that several threads may call at once.
    pub(crate) fn has_threads(&self) -> bool {
        self.state().has_threads.get()
    }

    /// The name of the call that this thread is in.
    pub fn call(&self) -> &'static str {
        self.state().call.get()
    }

    /// Runs `work`, the program's code or a pause, with the lock released.
    ///
    /// # Safety
    /// `work` touches no guarded state without taking the lock again.
    pub unsafe fn unlocked<R>(&self, work: impl FnOnce() -> R) -> R {
        struct Relock(&'static &'static str);
        impl Drop for Relock {
            fn drop(&mut self) {
                if LOCK.try_lock_biased().is_none() {
                    LOCK.lock_shared();
                }
                STATE.0.call.set(self.0);
            }
        }
        let _relock = Relock(self.state().call.get());
        // SAFETY: this value proves that the lock is held.
        unsafe { LOCK.unlock(|| ()) };
        work()
    }

    /// Releases the lock for a moment, if another thread is waiting for it. A wait calls this between polls.
    #[inline(always)]
    pub(crate) fn let_others_in(&self) {
        #[cold]
        fn hand_over(guard: &LockGuard) {
            // SAFETY: it only reads an atomic.
            unsafe { guard.unlocked(|| LOCK.let_contender_in()) };
        }
        if LOCK.is_contended() {
            hand_over(self);
        }
    }

    /// Makes every sleeping thread check its condition again.
    #[cold]
    pub(crate) fn wake_sleepers(&self) {
        self.state().sleepers.wake_all();
    }

    /// If another thread already sleeps on the BTLs, parks until something happens, and returns true.
    pub(crate) fn try_park(&self, longest: Duration) -> bool {
        let sleepers = &self.state().sleepers;
        let parks = sleepers.has_poller();
        if parks {
            // SAFETY: the sleep touches only an atomic.
            sleepers.park(longest, |sleep| unsafe { self.unlocked(sleep) });
        }
        parks
    }

    /// Sleeps until one of `fds` is readable, or another thread has done something.
    pub(crate) fn sleep(&self, mut fds: Vec<RawFd>, longest: Duration) {
        self.state().sleepers.while_polling(|wakeup| {
            fds.extend(wakeup);
            let longest = if wakeup.is_some() { longest } else { longest.min(Duration::from_millis(1)) };
            // SAFETY: the descriptors are copies.
            unsafe { self.unlocked(|| sleep_on(&fds, longest)) };
        });
    }
}

/// Process-wide state that only the holder of the global lock can reach.
pub struct Guarded<T>(T);

// SAFETY: the value is lent only with a `LockGuard`, which one thread at a time has.
unsafe impl<T> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    /// Wraps the first value of a static.
    pub const fn new(value: T) -> Self {
        Self(value)
    }

    /// The value, for as long as the lock is held.
    #[inline(always)]
    pub fn get<'a>(&'a self, _: &'a LockGuard) -> &'a T {
        &self.0
    }
}
