//! How a long frame is stored into a ring, whose lines are in the reader's cache.
//!
//! On most processors a plain store first loads its line. That is quick from a cache that the two cores share, and
//! otherwise takes as long as the reader's own load. A non-temporal store bypasses the caches and loads nothing, but
//! the reader must then go to memory. Which is better depends on where the two ranks run, and they move, so a
//! writer keeps timing both.

use std::time::Instant;

use crate::timings::Timings;

/// Whether this processor has stores that bypass the caches.
const CAN_BYPASS: bool = cfg!(target_arch = "x86_64");

/// How a frame is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Method {
    Plain,
    Bypass,
}

impl Method {
    /// Copies between slices of one length. A release that follows publishes all of it.
    fn copy(self, to: &mut [u8], from: &[u8]) {
        assert_eq!(to.len(), from.len());
        match self {
            // SAFETY: both slices have this length. The layers above fill a frame with the same call.
            Self::Plain => unsafe { weft_cpu::copy_run(from.as_ptr(), to.as_mut_ptr(), to.len()) },
            Self::Bypass => bypass(to, from),
        }
    }
}

fn bypass(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: any bytes are a vector, and each access is to one within its slice. The fence comes
    // before anything else touches the target.
    let (to, from) = unsafe {
        use std::arch::x86_64::*;
        let (head, lines, tail) = to.align_to_mut::<[__m128i; 4]>();
        let (first, rest) = from.split_at(head.len());
        head.copy_from_slice(first);
        let (sources, last) = rest.as_chunks::<64>();
        for (line, source) in lines.iter_mut().zip(sources) {
            for (to, from) in line.iter_mut().zip(source.as_chunks::<16>().0) {
                _mm_stream_si128(to, _mm_loadu_si128(from.as_ptr().cast()));
            }
        }
        _mm_sfence();
        (tail, last)
    };
    to.copy_from_slice(from);
}

/// Each method is timed once in this many frames, and more often at the start.
const PERIOD: u32 = 128;
const FIRST_PERIOD: u32 = 8;

/// The choice of stores for one ring.
pub struct Stores {
    may_bypass: bool,
    frames: u32,
    /// What each method has lately cost.
    timings: [Timings; 2],
    /// Where a frame is filled if it is then to be copied by a chosen method.
    staging: Vec<u8>,
}

impl Stores {
    /// A shorter frame gains nothing from bypassing the caches, and is too quick to time.
    pub const WORTH_BYPASSING: usize = 2 << 10;

    pub fn new(may_bypass: bool) -> Self {
        Self {
            may_bypass: may_bypass && CAN_BYPASS,
            frames: 0,
            timings: Default::default(),
            staging: Vec::new(),
        }
    }

    /// Has `fill` write a frame that ends up in `to`.
    #[inline(always)]
    pub fn fill(&mut self, to: &mut [u8], fill: impl FnOnce(&mut [u8])) {
        let may_bypass = self.may_bypass && to.len() >= Self::WORTH_BYPASSING;
        let trial = may_bypass.then(|| self.next_trial()).flatten();
        if trial.is_none() && !(may_bypass && self.best() == Method::Bypass) {
            return fill(to);
        }
        self.staging.resize(to.len().max(self.staging.len()), 0);
        let staged = &mut self.staging[..to.len()];
        fill(staged);
        let Some(method) = trial else { return Method::Bypass.copy(to, staged) };
        let start = Instant::now();
        method.copy(to, staged);
        self.timings[method as usize].record(Timings::cost(start, to.len()));
    }

    fn best(&self) -> Method {
        let [plain, bypass] = self.timings.map(Timings::best);
        // Bypassing also slows the reader, so it must win clearly.
        if bypass > 0 && plain > 2 * bypass { Method::Bypass } else { Method::Plain }
    }

    /// The method that the next frame should time, if any.
    fn next_trial(&mut self) -> Option<Method> {
        self.frames = self.frames.wrapping_add(1);
        match self.frames % if self.frames < PERIOD { FIRST_PERIOD } else { PERIOD } {
            0 => Some(Method::Plain),
            4 => Some(Method::Bypass),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_methods_copy_any_length_at_any_alignment() {
        let from: Vec<_> = (1..=255).collect();
        for method in [Method::Plain, Method::Bypass] {
            for (skip, len) in (0..17).flat_map(|skip| (0..200).map(move |len| (skip, len))) {
                let mut to = [0; 256];
                method.copy(&mut to[skip..][..len], &from[3..][..len]);
                assert_eq!(to[..], [&vec![0; skip], &from[3..][..len], &vec![0; 256 - skip - len]].concat());
            }
        }
    }

    #[test]
    fn one_slow_timing_changes_nothing_and_two_do() {
        let mut stores = Stores::new(true);
        let choices = [50, 50, 900, 50, 280, 280, 50].map(|plain| {
            stores.timings[Method::Plain as usize].record(plain);
            stores.timings[Method::Bypass as usize].record(60);
            stores.best() == Method::Bypass
        });
        assert_eq!(choices, [false, false, false, false, false, true, false]);
    }
}
