//! The two kinds of word by which the ranks of an arena order their accesses. Loom checks this file.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;

use super::sync::{AtomicU64, fence};

/// A word that one rank writes, and any may await.
#[derive(Default)]
#[repr(transparent)]
pub(super) struct Flag(AtomicU64);

impl Flag {
    /// Whoever [sees](Self::get) `value` comes after all that this rank has read and written so far.
    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Release);
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Acquire)
    }
}

/// The ranks that sleep until one rank sets a flag. Ranks that are [`Self::BITS`] apart share a bit, and wake together.
///
/// A sleeper adds itself, fences, and reads the flag. The owner sets the flag, fences, and reads this word. So at
/// least one of them sees what the other wrote. With *asymmetric* fences the owner's is free, since a sleeper has the
/// kernel fence every core.
#[derive(Default)]
#[repr(transparent)]
pub(super) struct Sleepers(AtomicU64);

impl Sleepers {
    pub const BITS: u32 = u64::BITS;

    /// The rank must then read its flag once more before it sleeps.
    pub fn add(&self, rank: u32) {
        self.0.fetch_or(1 << (rank % Self::BITS), Relaxed);
        fence(SeqCst);
    }

    /// The bits of the ranks that the owner must wake, for the flags that it has set.
    #[inline(always)]
    pub fn take(&self, is_asymmetric: bool) -> u64 {
        if is_asymmetric {
            compiler_fence(SeqCst)
        } else {
            fence(SeqCst)
        }
        if self.0.load(Relaxed) == 0 { 0 } else { self.0.swap(0, Relaxed) }
    }
}
