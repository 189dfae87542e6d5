//! How an endpoint learns which rings have news, and how it is woken.
//!
//! An endpoint polls only the rings that it *watches*. A writer that finds its ring unwatched rings
//! the reader's bell, and wakes it if it is asleep. Before it sleeps, an endpoint stops watching.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::Word;

/// The bell of one endpoint, for up to `64 * WORDS` callers.
#[repr(C)]
pub struct Bell<W, const WORDS: usize> {
    /// Bit `i % 64` says that `callers[i]` may have a bit. Set by callers, cleared by the owner.
    pub summary: W,
    /// Set by the owner before it sleeps, and cleared by whoever takes on waking it. Each side
    /// fences between its store and its load, so the owner sees the summary or a caller sees this.
    pub asleep: W,
    /// A bit for each caller. Its release follows the caller's record.
    pub callers: [W; WORDS],
}

impl<W: Word, const WORDS: usize> Bell<W, WORDS> {
    /// Says that `caller` has news. True if the caller must wake the owner.
    pub fn ring(&self, caller: usize) -> bool {
        self.callers[caller / 64].fetch_or(1 << (caller % 64), Release);
        self.summary.fetch_or(1 << (caller / 64 % 64), Release);
        W::fence();
        self.asleep.load(Relaxed) != 0 && self.asleep.swap(0, Relaxed) != 0
    }

    #[inline(always)]
    pub fn has_rung(&self) -> bool {
        self.summary.load(Relaxed) != 0
    }

    /// Takes the callers that have rung.
    pub fn answer(&self) -> impl Iterator<Item = usize> {
        let words = bits(self.summary.swap(0, Acquire)).flat_map(|first| (first..WORDS).step_by(64));
        words.flat_map(|word| bits(self.callers[word].swap(0, Acquire)).map(move |bit| word * 64 + bit))
    }

    /// The owner must then fence, and check [`has_rung`](Self::has_rung), before it sleeps.
    pub fn set_asleep(&self, asleep: bool) {
        self.asleep.store(asleep.into(), Relaxed);
    }
}

fn bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}
