//! The protocol by which one thread holds the lock with no atomic read-modify-write and no fence.
//!
//! It is Dekker's algorithm with all the cost on one side. The owner sets `in_call` and then reads `owner`;
//! a revoker clears `owner` and then reads `in_call`. With a full fence between each store and load, at
//! least one sees the other's store. The revoker's [`heavy_fence`] supplies both fences.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sys::{AtomicBool, AtomicUsize, heavy_fence, light_fence};

/// One thread's claim to the lock.
///
/// Each thread has its own, for good. A former owner may be preempted between its first check and its store
/// to `in_call`, and must not then overwrite the flag of the next owner. It has cache lines to itself, as threads
/// that hold different locks write theirs at once.
#[repr(align(128))]
pub struct Bias {
    /// The thread's id while the lock is biased to it, and otherwise 0. Written with the mutex held.
    pub owner: AtomicUsize,
    /// Whether the thread holds the lock through this bias. Only that thread writes it.
    pub in_call: AtomicBool,
}

impl Bias {
    /// Takes the lock, if it is biased to the thread `me`.
    ///
    /// Nothing has to be acquired: if the bias stands, `me` was also the last to hold the lock.
    #[inline(always)]
    pub fn try_lock(&self, me: usize) -> bool {
        if self.owner.load(Relaxed) != me {
            return false;
        }
        self.in_call.store(true, Relaxed);
        light_fence();
        if self.owner.load(Relaxed) != me {
            std::hint::cold_path();
            self.unlock();
            return false;
        }
        true
    }

    /// Releases the lock, and publishes the call's writes to a revoker.
    #[inline(always)]
    pub fn unlock(&self) {
        self.in_call.store(false, Release);
    }

    /// Biases the lock to `me`, who holds the mutex, and from here on holds the lock through the bias.
    pub fn grant(&self, me: usize) {
        self.in_call.store(true, Relaxed);
        self.owner.store(me, Relaxed);
    }

    /// Ends the bias, and waits with `pause` until its owner has released the lock. The caller holds the mutex.
    pub fn revoke(&self, mut pause: impl FnMut()) {
        self.owner.store(0, Relaxed);
        heavy_fence();
        while self.in_call.load(Acquire) {
            pause();
        }
    }
}
