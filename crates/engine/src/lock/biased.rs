//! A mutex that can be biased to one thread, which then takes it with plain loads and stores.
//!
//! Any other thread takes the mutex and revokes the bias. The lock is then *shared* until one thread has
//! made many calls in a row.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use parking_lot::RawMutex;
use parking_lot::lock_api::RawMutex as _;

use super::bias::Bias;
use super::owner::Owner;
use super::sys::thread_id;

pub struct BiasedLock {
    owner: Owner,
    mutex: RawMutex,
    /// How many threads are waiting for the lock. It is only a hint to the holder.
    contenders: AtomicUsize,
    /// The thread that holds the mutex, or 0. A thread only compares it with its own id.
    holder: AtomicUsize,
    /// How often signal handlers of the holder have taken the lock again. Only the holder uses it.
    nested: AtomicU32,
}

impl BiasedLock {
    pub const fn new() -> Self {
        Self {
            owner: Owner::new(),
            mutex: RawMutex::INIT,
            contenders: AtomicUsize::new(0),
            holder: AtomicUsize::new(0),
            nested: AtomicU32::new(0),
        }
    }

    /// Takes the lock if it is biased to this thread.
    #[inline(always)]
    pub fn try_lock_biased(&self) -> Option<&'static Bias> {
        self.owner.try_enter()
    }

    /// Takes the lock through the mutex, and revokes any bias.
    ///
    /// A signal handler may call `MPI_Abort` or `exit` in the middle of a call, and must not wait for its own
    /// thread. If that thread holds the lock through a bias, it goes on holding it so.
    #[cold]
    pub fn lock_shared(&self) {
        let me = thread_id();
        if self.owner.is_entered_here() {
            return;
        }
        if self.holder.load(Relaxed) == me {
            self.nested.fetch_add(1, Relaxed);
        } else {
            if !self.mutex.try_lock() {
                self.contend(|| self.mutex.lock());
            }
            self.holder.store(me, Relaxed);
        }
        // SAFETY: the mutex is held.
        unsafe {
            if !self.is_shared() {
                self.contend(|| self.owner.revoke());
            }
            self.owner.note_visit();
        }
    }

    /// Whether this thread holds the lock.
    pub fn is_held_here(&self) -> bool {
        self.owner.is_entered_here() || self.holder.load(Relaxed) == thread_id()
    }

    fn contend(&self, wait: impl FnOnce()) {
        self.contenders.fetch_add(1, Relaxed);
        wait();
        self.contenders.fetch_sub(1, Relaxed);
    }

    /// For the holder: whether it holds the lock through the mutex.
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.owner.bias().is_none()
    }

    /// Whether another thread is waiting for the lock.
    #[inline(always)]
    pub fn is_contended(&self) -> bool {
        self.contenders.load(Relaxed) > 0
    }

    /// Gives a contender a moment to take the lock that this thread has just released.
    pub fn let_contender_in(&self) {
        (0..64).take_while(|_| self.is_contended()).for_each(|_| std::hint::spin_loop());
    }

    /// Counts a call of this thread, and says whether it has earned a bias.
    ///
    /// # Safety
    /// This thread holds the lock, which is shared.
    pub unsafe fn count_call(&self) -> bool {
        // SAFETY: with no bias, the holder has the mutex.
        unsafe { self.owner.count_call() && !self.is_contended() }
    }

    /// Biases the lock to this thread, which goes on holding it.
    ///
    /// # Safety
    /// This thread holds the lock, which is shared.
    pub unsafe fn grant(&self) {
        if self.nested.load(Relaxed) == 0 {
            // SAFETY: with no bias, the holder has the mutex.
            unsafe {
                self.owner.grant();
                self.unlock_shared();
            }
        }
    }

    /// Releases the lock. If it is shared, `before` runs first.
    ///
    /// # Safety
    /// This thread holds the lock.
    #[inline(always)]
    pub unsafe fn unlock(&self, before: impl FnOnce()) {
        if let Some(bias) = self.owner.bias() {
            return bias.unlock();
        }
        before();
        // SAFETY: with no bias, the holder has the mutex.
        unsafe { self.unlock_shared() };
    }

    /// # Safety
    /// This thread holds the mutex.
    #[cold]
    unsafe fn unlock_shared(&self) {
        if let Some(nested) = self.nested.load(Relaxed).checked_sub(1) {
            return self.nested.store(nested, Relaxed);
        }
        self.holder.store(0, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.mutex.unlock() };
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Duration;

    use super::super::owner::STREAK;
    use super::*;

    /// Runs `work` as a call would, and says whether that needed the mutex.
    fn call(lock: &BiasedLock, work: impl FnOnce()) -> bool {
        let shared = lock.try_lock_biased().is_none();
        // SAFETY: the lock is taken first, through the mutex.
        unsafe {
            if shared {
                lock.lock_shared();
                if lock.is_shared() && lock.count_call() {
                    lock.grant();
                }
            }
            work();
            lock.unlock(|| ());
        }
        shared
    }

    #[test]
    fn the_bias_follows_the_calling_thread() {
        let lock = BiasedLock::new();
        let slow_calls = || (0..10 * STREAK).filter(|_| call(&lock, || ())).count();
        assert_eq!(slow_calls(), STREAK as usize);
        assert_eq!(slow_calls(), 0);
        assert_eq!(thread::scope(|scope| scope.spawn(slow_calls).join().unwrap()), STREAK as usize);
        assert_eq!(slow_calls(), STREAK as usize);
    }

    #[test]
    fn threads_that_take_the_bias_from_each_other_lose_no_update() {
        const CALLS: usize = 40 * STREAK as usize;
        let (lock, total) = (BiasedLock::new(), AtomicUsize::new(0));
        let calls = || {
            for nth in 0..CALLS {
                call(&lock, || total.store(total.load(Relaxed) + 1, Relaxed));
                if nth % (3 * STREAK as usize) == 0 {
                    thread::sleep(Duration::from_micros(300));
                }
            }
        };
        thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(calls))));
        assert_eq!(total.into_inner(), 3 * CALLS);
    }

    #[test]
    fn the_holder_can_take_the_lock_again() {
        let lock = BiasedLock::new();
        assert!(call(&lock, || assert!(call(&lock, || ()) && lock.mutex.is_locked())));
        assert!(!lock.mutex.is_locked());
    }

    #[test]
    fn the_owner_can_take_the_lock_again_while_another_thread_revokes_its_bias() {
        let lock = BiasedLock::new();
        (0..STREAK).for_each(|_| _ = call(&lock, || ()));
        let bias = lock.try_lock_biased().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| call(&lock, || ()));
            while bias.owner.load(Relaxed) != 0 {
                thread::yield_now();
            }
            assert!(call(&lock, || assert!(bias.in_call.load(Relaxed) && !lock.is_shared())));
        });
        assert!(lock.is_shared() && !lock.mutex.is_locked());
    }
}
