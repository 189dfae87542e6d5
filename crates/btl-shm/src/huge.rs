//! Huge pages under the buffers that long messages keep using.
//!
//! A `process_vm` call pins each page that it copies, which on small pages takes as long as the copy. A
//! kernel that gives huge pages only on request leaves `malloc` with small ones. So once a block of memory has
//! cost about as much in pinning as moving it to a huge page would, the kernel is asked to move it. Addresses
//! and content stay as they are, and nothing here goes stale in a way that matters: the worst is a request
//! that was not worth making.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use weft_transport::Piece;

/// The size of a huge page. Systems with another keep their small pages.
const BLOCK: usize = 2 << 20;
/// The traffic through a block that pays for its move.
const BREAK_EVEN: u64 = 16 * BLOCK as u64;
/// A move can fail, or be undone by `munmap`. It is asked for again once the traffic has grown so many times.
const PATIENCE: u64 = 8;
/// Moves can be slow, so they get one part in this many of the time.
const SHARE: u32 = 16;
/// Only so much past time counts, or one call could spend the savings of an hour.
const HORIZON: Duration = Duration::from_secs(1);
/// The most blocks that are remembered.
const MOST_BLOCKS: usize = 1 << 16;
/// Linux has it since 6.1, and not every C library names it.
const MADV_COLLAPSE: libc::c_int = 25;

/// Whether the system has huge pages of [`BLOCK`] bytes, and allows them. The request itself ignores `never`.
static IS_ALLOWED: LazyLock<bool> = LazyLock::new(|| {
    let read = |name| std::fs::read_to_string(format!("/sys/kernel/mm/transparent_hugepage/{name}"));
    read("hpage_pmd_size").is_ok_and(|size| size.trim().parse() == Ok(BLOCK))
        && read("enabled").is_ok_and(|modes| !modes.contains("[never]"))
});

struct Block {
    traffic: u64,
    /// The traffic at which it is to be moved.
    due: u64,
}

/// The traffic through memory that is not this rank's own allocation, which peers would map.
pub struct HugePages {
    /// By address.
    blocks: FxHashMap<usize, Block>,
    /// Until then, the moves so far have had more than their share of the time.
    paid_off: Instant,
}

impl HugePages {
    pub fn new() -> Self {
        Self { blocks: FxHashMap::default(), paid_off: Instant::now() }
    }

    /// Counts a message that fills `bytes`, and moves the blocks that are due.
    pub fn count(&mut self, bytes: Piece) {
        self.count_with(bytes.ptr.addr(), bytes.len, collapse);
    }

    fn count_with(&mut self, start: usize, len: usize, mut collapse: impl FnMut(usize) -> Duration) {
        if self.blocks.len() > MOST_BLOCKS {
            self.blocks.clear();
        }
        let end = start.saturating_add(len);
        for address in (start - start % BLOCK..end).step_by(BLOCK) {
            let block = self.blocks.entry(address).or_insert(Block { traffic: 0, due: BREAK_EVEN });
            block.traffic += ((end - address).min(BLOCK) - start.saturating_sub(address)) as u64;
            if block.traffic >= block.due
                && let Some(saved) = Instant::now().checked_duration_since(self.paid_off)
            {
                block.due = block.traffic * PATIENCE;
                self.paid_off += saved.saturating_sub(HORIZON) + collapse(address) * SHARE;
            }
        }
    }
}

/// Asks for a huge page at `address`, and says how long that took.
#[cold]
fn collapse(address: usize) -> Duration {
    let start = Instant::now();
    if *IS_ALLOWED {
        // SAFETY: it changes no content and no mapping. The kernel declines a block that is not all one
        // mapping, is pinned, or has been refused huge pages by the program.
        unsafe { libc::madvise(std::ptr::without_provenance_mut(address), BLOCK, MADV_COLLAPSE) };
    }
    start.elapsed()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each move of so many `messages`, as the number of the message and that of the block.
    fn moves(messages: u64, start: usize, len: usize, took: Duration) -> Vec<(u64, usize)> {
        let (mut pages, mut moves) = (HugePages::new(), Vec::new());
        for message in 1..=messages {
            pages.count_with(start, len, |address| {
                moves.push((message, address / BLOCK));
                took
            });
        }
        moves
    }

    #[test]
    fn a_block_moves_by_its_own_traffic_and_then_ever_more_seldom() {
        let moves = moves(200, 7 * BLOCK + BLOCK / 2, BLOCK * 7 / 4, Duration::ZERO);
        assert_eq!(moves, [(16, 8), (32, 7), (64, 9), (128, 8)]);
    }

    #[test]
    fn a_slow_move_holds_up_the_others() {
        assert_eq!(moves(200, 0, 5 * BLOCK, Duration::from_secs(3600)), [(16, 0)]);
    }

    #[test]
    fn a_long_quiet_time_buys_no_long_stall() {
        let (mut pages, mut moves) = (HugePages::new(), 0);
        pages.paid_off -= 10 * HORIZON;
        for _ in 0..BREAK_EVEN / BLOCK as u64 {
            pages.count_with(0, 5 * BLOCK, |_| {
                moves += 1;
                9 * HORIZON / SHARE
            });
        }
        assert_eq!(moves, 1);
    }
}
