//! Registrations of the program's memory, kept for the next transfer from the same buffer.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak};

use rustix::param::page_size;
use rustix::thread::{CapabilitySet, capabilities};
use slab::Slab;
use weft_transport::{Access, Piece, Segment};

use crate::cache::Cache;
use crate::maps::{self, Extent};
use crate::watch::Watch;

/// The most cached registrations: both buffers of an alltoall with 2,048 peers.
const ENTRIES: usize = 4096;
/// The most mappings whose kind is remembered.
const EXTENTS: usize = 256;
/// After this many misses every mapping is looked up again, since one that could not be watched may have been
/// replaced by one that can.
const REVIEW: usize = 4096;

/// A registration of a NIC. Dropping `handle` ends it.
pub struct Pinned<H> {
    /// The addresses that it covers, which may be more than were asked for.
    pub range: Range<usize>,
    /// The BTL's own part.
    pub handle: H,
    /// The life of its [`Segment`], if the memory is Weft's own and so needs no watching.
    segment: Option<Weak<usize>>,
}

impl<H> Pinned<H> {
    fn is_freed(&self) -> bool {
        self.segment.as_ref().is_some_and(|life| life.strong_count() == 0)
    }
}

/// The registrations of one endpoint: those in use, and a cache.
///
/// Of the program's memory only what is private and anonymous is cached, and only if the kernel
/// reports its unmapping.
pub struct Registry<H> {
    in_use: Slab<Arc<Pinned<H>>>,
    /// Those in use for [`Access::Shared`], by start and number. Each serves any transfer within it.
    windows: BTreeMap<(usize, usize), Arc<Pinned<H>>>,
    cache: Cache<Arc<Pinned<H>>>,
    /// Mappings already looked up. The anonymous ones are watched.
    extents: Vec<Extent>,
    /// Started by the first transfer.
    watch: Option<&'static Watch>,
    /// How many of the watch's changes have been applied.
    seen: usize,
    misses: usize,
    /// The bytes that the cache may keep pinned.
    budget: usize,
}

fn covers(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// The bytes that this process may pin, if those are limited. The kernel does not hold a process with `CAP_IPC_LOCK` to its
/// memlock limit, unless it has that only in a user namespace.
pub fn pin_limit() -> Option<usize> {
    let is_whole = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    let is_exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
        && std::fs::read_to_string("/proc/self/uid_map").is_ok_and(is_whole);
    weft_os::limits::memlock().filter(|_| !is_exempt)
}

impl<H> Default for Registry<H> {
    fn default() -> Self {
        Self {
            in_use: Slab::new(),
            windows: BTreeMap::new(),
            cache: Cache::default(),
            extents: Vec::new(),
            watch: None,
            seen: 0,
            misses: 0,
            // Most of a limit is left for buffers, windows and connections.
            budget: pin_limit().map_or(usize::MAX, |limit| limit / 4),
        }
    }
}

impl<H> Registry<H> {
    /// A registry with no cache, for a network on which registering costs nothing.
    pub fn uncached() -> Self {
        Self { budget: 0, ..Self::default() }
    }

    /// Finds a registration that covers `memory`, or has `pin` make one. Returns its number.
    /// One for [`Access::Write`] must also allow what [`Access::Read`] does.
    pub fn register(
        &mut self,
        memory: Piece,
        access: Access,
        mut pin: impl FnMut(Piece, Access) -> io::Result<H>,
    ) -> io::Result<usize> {
        let range = memory.ptr.addr()..memory.ptr.addr() + memory.len;
        let is_window = access == Access::Shared;
        // Weft's own memory and windows need no word from the kernel.
        if !is_window && let Some(pinned) = self.find(&range, false) {
            return Ok(self.in_use.insert(pinned));
        }
        self.watch = if is_window || self.budget == 0 { self.watch } else { Watch::get() };
        let is_current = !is_window && self.watch.is_some_and(Watch::is_current);
        self.forget_unmapped();
        if is_current && let Some(pinned) = self.find(&range, true) {
            return Ok(self.in_use.insert(pinned));
        }

        // The NIC pins whole pages anyway, and a cached registration of all of them serves more transfers.
        let pages = range.start / page_size() * page_size()..range.end.next_multiple_of(page_size());
        let segment = Segment::holding(memory);
        // Watching comes before pinning, so that no change falls between the two.
        let mut keep = !is_window
            && pages.len() <= self.budget
            && (segment.is_some() || is_current && self.is_watched(&pages));
        let mut attempt = |keep| {
            let (range, access) = if keep { (pages.clone(), Access::Write) } else { (range.clone(), access) };
            let handle = pin(Piece { ptr: memory.ptr.with_addr(range.start), len: range.len() }, access)?;
            io::Result::Ok(Arc::new(Pinned { range, handle, segment: segment.clone() }))
        };
        let pinned = match attempt(keep) {
            // The memory may have become read-only.
            Err(why) if why.raw_os_error() == Some(libc::EFAULT) && keep => {
                keep = false;
                attempt(keep)
            }
            // The cache may hold all that the memlock limit or the NIC allows.
            Err(why) if why.raw_os_error() != Some(libc::EFAULT) && !self.cache.is_empty() => {
                self.cache = Cache::default();
                attempt(keep)
            }
            outcome => outcome,
        }?;
        let id = self.in_use.insert(pinned.clone());
        if is_window {
            self.windows.insert((range.start, id), pinned);
        } else if keep {
            if segment.is_some() {
                // A program that allocates, sends and frees in a loop may never be idle enough to sweep.
                self.cache.remove_if(|old| old.is_freed());
            }
            self.cache.insert(pages, pinned);
            self.cache.shrink_to(ENTRIES, self.budget);
        }
        Ok(id)
    }

    /// A registration in use.
    pub fn get(&self, id: usize) -> &Pinned<H> {
        &self.in_use[id]
    }

    /// Ends one use of a registration.
    pub fn deregister(&mut self, id: usize) {
        if let Some(pinned) = self.in_use.try_remove(id) {
            self.windows.remove(&(pinned.range.start, id));
        }
    }

    /// Unpins the cached pages that the program has given back. It visits the whole cache, so call it when idle.
    pub fn sweep(&mut self) {
        self.cache.remove_if(|pinned| pinned.is_freed());
        self.forget_unmapped();
    }

    /// Leaves `bytes` more of the memlock limit to something else.
    pub fn reduce_budget(&mut self, bytes: usize) {
        self.budget = self.budget.saturating_sub(bytes);
        self.cache.shrink_to(ENTRIES, self.budget);
    }

    fn forget_unmapped(&mut self) {
        let Some(watch) = self.watch else { return };
        watch.changes(&mut self.seen, |lost| {
            self.cache.remove_overlapping(&lost);
            self.extents.retain(|extent| extent.range.end <= lost.start || lost.end <= extent.range.start);
        });
    }

    /// Unless the watch `is_current`, the program's memory may have been unmapped with no word yet.
    fn find(&mut self, range: &Range<usize>, is_current: bool) -> Option<Arc<Pinned<H>>> {
        let is_valid =
            |pinned: &&Arc<Pinned<H>>| !pinned.is_freed() && (is_current || pinned.segment.is_some());
        let window =
            || self.windows.range(..=(range.start, usize::MAX)).next_back().map(|(_, pinned)| pinned);
        let cached = self.cache.find(range).filter(is_valid);
        cached.or_else(|| window().filter(|pinned| covers(&pinned.range, range))).cloned()
    }

    fn is_watched(&mut self, range: &Range<usize>) -> bool {
        self.misses += 1;
        if self.extents.len() == EXTENTS || self.misses.is_multiple_of(REVIEW) {
            self.extents.clear();
        }
        if let Some(known) = self.extents.iter().find(|extent| covers(&extent.range, range)) {
            // Part of it may have been a hole when it was first watched, and been mapped since.
            return known.anonymous && self.watch.is_some_and(|watch| watch.add(&known.range));
        }
        let Some(mut extent) = maps::extent(range) else { return false };
        extent.anonymous = extent.anonymous && self.watch.is_some_and(|watch| watch.add(&extent.range));
        // Another thread may have changed the mappings meanwhile, and a hole is not watched.
        if extent.anonymous && maps::extent(&extent.range).is_none_or(|now| !now.anonymous) {
            return false;
        }
        let watched = extent.anonymous;
        self.extents.push(extent);
        watched
    }
}

#[cfg(test)]
mod tests;
