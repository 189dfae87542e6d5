//! The words that each rank keeps beside its part of a window, in memory that its host can map.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// The most ranges that a rank can attach to a dynamic window. The table costs only what is used.
const ATTACHMENTS: usize = 1 << 20;

#[repr(C, align(64))]
struct Words {
    /// Nonzero while somebody updates the window or uses the table. Taken with acquire and given back with
    /// release, which orders all that it protects.
    guard: AtomicU64,
    /// The state of the passive-target lock.
    lock: AtomicU64,
    /// The ranges in the table, which follows these words: start and end, sorted and disjoint.
    attached: AtomicUsize,
}

/// Why memory cannot be attached to a dynamic window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttachError {
    /// Part of it is attached already.
    Overlaps,
    /// The window has this many ranges, and holds no more.
    Full(usize),
}

/// One rank's control words, at their address in this process.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Control {
    words: NonNull<Words>,
    capacity: usize,
}

impl Control {
    /// The bytes that must start as zeros.
    pub const HEAD: usize = size_of::<Words>();

    pub fn size(dynamic: bool) -> usize {
        Self::HEAD + usize::from(dynamic) * ATTACHMENTS * size_of::<[usize; 2]>()
    }

    /// # Safety
    /// `at` is aligned to 64, and holds [`size`](Self::size) bytes of control words while this is in use.
    pub unsafe fn new(at: NonNull<u8>, dynamic: bool) -> Self {
        Self { words: at.cast(), capacity: usize::from(dynamic) * ATTACHMENTS }
    }

    fn words(&self) -> &Words {
        // SAFETY: the contract of `new`.
        unsafe { self.words.as_ref() }
    }

    pub fn lock_word(&self) -> *mut u8 {
        self.words().lock.as_ptr().cast()
    }

    #[inline]
    pub fn try_guard(self) -> Option<Guard> {
        let guard = &self.words().guard;
        (guard.load(Relaxed) == 0 && guard.swap(1, Acquire) == 0).then(|| Guard(self))
    }
}

/// The right to update a rank's part of a window, and to use its table of attached ranges.
pub(crate) struct Guard(Control);

impl Guard {
    /// The attached ranges, and `spare` more places if there is room for them.
    fn table(&mut self, spare: usize) -> &mut [[usize; 2]] {
        let len = (self.0.words().attached.load(Relaxed) + spare).min(self.0.capacity);
        // SAFETY: the table follows the words and has this capacity, and the guard excludes other users.
        unsafe { std::slice::from_raw_parts_mut(self.0.words.add(1).as_ptr().cast(), len) }
    }

    /// Whether all of the `len` bytes from `start` are attached.
    pub fn covers(&mut self, mut start: usize, len: usize) -> bool {
        let Some(end) = start.checked_add(len) else { return false };
        let table = self.table(0);
        for &[from, to] in &table[table.partition_point(|range| range[1] <= start)..] {
            if from > start || start >= end {
                break;
            }
            start = to;
        }
        start >= end
    }

    pub fn attach(&mut self, start: usize, end: usize) -> Result<(), AttachError> {
        let table = self.table(0);
        let (count, at) = (table.len(), table.partition_point(|&range| range < [start, end]));
        if table[..at].last().is_some_and(|before| before[1] > start)
            || table.get(at).is_some_and(|after| after[0] < end)
        {
            return Err(AttachError::Overlaps);
        }
        if count == self.0.capacity {
            return Err(AttachError::Full(count));
        }
        let table = self.table(1);
        table.copy_within(at..count, at + 1);
        table[at] = [start, end];
        self.0.words().attached.store(count + 1, Relaxed);
        Ok(())
    }

    /// False if no range starts there.
    pub fn detach(&mut self, start: usize) -> bool {
        let table = self.table(0);
        let Ok(at) = table.binary_search_by_key(&start, |range| range[0]) else { return false };
        table.copy_within(at + 1.., at);
        self.0.words().attached.fetch_sub(1, Relaxed);
        true
    }
}

impl Drop for Guard {
    #[inline]
    fn drop(&mut self) {
        self.0.words().guard.store(0, Release);
    }
}
