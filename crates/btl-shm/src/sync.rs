//! The atomics that the lock-free code is written against, so that loom can stand in for them.

use std::sync::atomic::{self, AtomicU64, Ordering};

use rustix::thread::{MembarrierCommand, membarrier};

/// An atomic 64-bit word.
pub trait Word {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    fn swap(&self, value: u64, order: Ordering) -> u64;
    fn fetch_or(&self, bits: u64, order: Ordering) -> u64;
    /// A sequentially consistent fence.
    fn fence();
}

macro_rules! implement_word {
    ($word:ty, $fence:path) => {
        impl $crate::sync::Word for $word {
            #[inline(always)]
            fn load(&self, order: Ordering) -> u64 {
                self.load(order)
            }
            #[inline(always)]
            fn store(&self, value: u64, order: Ordering) {
                self.store(value, order);
            }
            fn swap(&self, value: u64, order: Ordering) -> u64 {
                self.swap(value, order)
            }
            fn fetch_or(&self, bits: u64, order: Ordering) -> u64 {
                self.fetch_or(bits, order)
            }
            #[inline(always)]
            fn fence() {
                $fence(Ordering::SeqCst);
            }
        }
    };
}
#[cfg(test)]
pub(crate) use implement_word;

implement_word!(AtomicU64, atomic::fence);

/// How two sides that each store and then load make sure that one sees the other.
///
/// One side does so for every frame and the other only before it sleeps, so where the kernel allows,
/// the sleeper pays for both: `membarrier` runs a full fence on every core that runs a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fences {
    /// Both sides fence.
    Both,
    /// The rare side calls `membarrier`.
    Rare,
}

impl Fences {
    /// [`Self::Rare`] if this process can take either part in it.
    pub fn register() -> Self {
        match membarrier(MembarrierCommand::RegisterGlobalExpedited) {
            Ok(()) => Self::Rare,
            Err(_) => Self::Both,
        }
    }

    #[inline(always)]
    pub fn often<W: Word>(self) {
        match self {
            Self::Both => {
                std::hint::cold_path();
                W::fence();
            }
            Self::Rare => atomic::compiler_fence(Ordering::SeqCst),
        }
    }

    /// False if the other side may have been missed, so that the caller must go on looking.
    #[must_use]
    pub fn rarely<W: Word>(self) -> bool {
        W::fence();
        self == Self::Both || membarrier(MembarrierCommand::GlobalExpedited).is_ok()
    }
}
