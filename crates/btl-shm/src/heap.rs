//! Memory in the host file: a rank's own segments, and its views of other ranks'.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use weft_transport::{Error, Mapping, Piece, RemoteKey, Result, Segment};

use crate::free_list::FreeList;

/// Views that nobody holds are kept up to this many, since a buffer is usually sent again.
const IDLE_VIEWS: usize = 64;

/// What a [`RemoteKey`] of this BTL holds.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    /// The region's address in its owner.
    pub address: u64,
    /// The place in the file of the segment that holds the region. Both are zero for private memory.
    pub segment_offset: u64,
    pub segment_len: u64,
    /// The region's offset in the segment.
    pub offset: u64,
}

impl Key {
    /// The key of memory that peers cannot map.
    pub fn private(memory: Piece) -> Self {
        Self { address: memory.ptr.expose_provenance() as u64, ..Self::zeroed() }
    }
}

impl From<&RemoteKey> for Key {
    fn from(key: &RemoteKey) -> Self {
        bytemuck::cast(*key)
    }
}

/// The ranges of the file whose segments have been dropped, by any thread, since the heap last looked.
#[derive(Clone, Default)]
struct Returned(Arc<Mutex<Vec<Range<u64>>>>);

impl Returned {
    fn lock(&self) -> MutexGuard<'_, Vec<Range<u64>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A segment's hold on its range of the file.
struct Lease {
    range: Range<u64>,
    returned: Returned,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.returned.lock().push(self.range.clone());
    }
}

/// A rank's slice of the host file, from which it allocates segments.
pub struct Heap {
    file: Arc<OwnedFd>,
    len: u64,
    /// The process that the slice belongs to.
    owner: u32,
    free: FreeList,
    returned: Returned,
    /// The range of the file behind each segment, by address.
    ranges: BTreeMap<usize, Range<u64>>,
    /// The address of each segment, by its offset in the file.
    addresses: FxHashMap<u64, usize>,
}

impl Heap {
    pub fn new(file: Arc<OwnedFd>, slice: Range<u64>) -> Self {
        let (len, mut free) = (slice.end - slice.start, FreeList::default());
        free.free(slice);
        Self {
            file,
            len,
            owner: std::process::id(),
            free,
            returned: Returned::default(),
            ranges: BTreeMap::new(),
            addresses: FxHashMap::default(),
        }
    }

    pub fn allocate(&mut self, len: usize) -> Result<Segment> {
        if std::process::id() != self.owner {
            // This is a forked child, whose parent goes on allocating from the slice.
            return Segment::private(len);
        }
        self.reclaim();
        let len = Segment::rounded(len)?;
        let range = self.free.allocate(len as u64).ok_or_else(|| {
            Error::refused(format_args!(
                "cannot reserve {len} bytes of shared memory: a rank has {} in all; check ulimit -f",
                self.len
            ))
        })?;
        let lease = Box::new(Lease { range: range.clone(), returned: self.returned.clone() });
        let segment = Segment::in_file(self.file.clone(), range.start, len, Some(lease))?;
        let address = segment.piece().ptr.addr();
        self.addresses.insert(range.start, address);
        self.ranges.insert(address, range);
        Ok(segment)
    }

    /// Forgets the segments that have been dropped, and frees their ranges.
    fn reclaim(&mut self) {
        for range in self.returned.lock().drain(..) {
            // The address may belong to a newer segment already, if another thread dropped this one.
            if let Some(address) = self.addresses.remove(&range.start)
                && self.ranges.get(&address) == Some(&range)
            {
                self.ranges.remove(&address);
            }
            self.free.free(range);
        }
    }

    /// The key by which peers reach `memory`.
    pub fn key_for(&mut self, memory: Piece) -> Key {
        let (address, private) = (memory.ptr.addr(), Key::private(memory));
        let find = |ranges: &BTreeMap<usize, Range<u64>>| {
            let (start, range) = ranges.range(..=address).next_back()?;
            let (offset, segment_len) = ((address - start) as u64, range.end - range.start);
            let key = Key { segment_offset: range.start, segment_len, offset, ..private };
            (offset + memory.len as u64 <= segment_len).then_some(key)
        };
        // Most buffers are private, and need no look at the segments that were dropped.
        if find(&self.ranges).is_none() {
            return private;
        }
        self.reclaim();
        find(&self.ranges).unwrap_or(private)
    }
}

/// The offset and the length of a segment in the file.
type Place = (u64, u64);

/// This endpoint's mappings of other ranks' segments. A view shows the file and not a segment, so it cannot
/// go stale when its range is freed and used again.
#[derive(Default)]
pub struct Views {
    /// Each with its number of holders.
    held: FxHashMap<Place, (Mapping, usize)>,
    idle: FxHashMap<Place, Mapping>,
}

impl Views {
    /// The bytes from the start of `key`'s region to the end of its segment, if that lies in `slice` of `file`.
    /// They stay mapped until the next call.
    pub fn view(&mut self, file: &OwnedFd, slice: Range<u64>, key: Key) -> Option<Piece> {
        let place @ (offset, len) = (key.segment_offset, key.segment_len);
        if !slice.contains(&offset) || len > slice.end - offset || key.offset > len {
            return None;
        }
        let mapped = self.held.get(&place).map(|(mapping, _)| mapping).or_else(|| self.idle.get(&place));
        let Piece { ptr, len } = match mapped {
            Some(mapping) => mapping.piece(),
            None => {
                if self.idle.len() >= IDLE_VIEWS {
                    self.idle.clear();
                }
                let mapping = Mapping::new(file.as_fd(), offset, len as usize).ok()?;
                self.idle.entry(place).or_insert(mapping).piece()
            }
        };
        Some(Piece { ptr: ptr.wrapping_add(key.offset as usize), len: len - key.offset as usize })
    }

    /// Keeps the [view](Self::view) just made for `key` until it is [released](Self::release).
    pub fn hold(&mut self, key: Key) {
        let place = (key.segment_offset, key.segment_len);
        if let Some(mapping) = self.idle.remove(&place) {
            self.held.insert(place, (mapping, 0));
        }
        self.held.entry(place).and_modify(|(_, holders)| *holders += 1);
    }

    pub fn release(&mut self, key: Key) {
        let place = (key.segment_offset, key.segment_len);
        if let Some((_, holders)) = self.held.get_mut(&place) {
            *holders -= 1;
            if *holders == 0 {
                self.held.remove(&place);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_segment_gives_back_its_range_and_its_key() {
        let page = Segment::rounded(1).unwrap();
        let file = Arc::new(Segment::sparse_file(4 * page as u64).unwrap());
        let mut heap = Heap::new(file, page as u64..3 * page as u64);
        let [first, second] = [(); 2].map(|()| heap.allocate(1).unwrap());
        assert!(heap.allocate(1).unwrap_err().is_refusal());
        let memory = first.piece();
        assert_eq!(heap.key_for(memory).segment_offset, page as u64);
        drop(first);
        assert_eq!(heap.key_for(memory).segment_len, 0);
        drop(second);
        assert_eq!(heap.allocate(2 * page).unwrap().backing().1, page as u64);
    }

    #[test]
    fn idle_views_are_bounded_however_many_are_held() {
        let page = Segment::rounded(1).unwrap() as u64;
        let (file, mut views) = (Segment::sparse_file(1001 * page).unwrap(), Views::default());
        let key = |nth: u64| Key { segment_offset: nth * page, segment_len: page, ..Key::zeroed() };
        for nth in 1..=1000 {
            views.view(&file, page..1001 * page, key(nth)).unwrap();
            if nth % 2 == 0 {
                views.hold(key(nth));
            }
            assert!(views.idle.len() <= IDLE_VIEWS);
        }
        assert_eq!(views.held.len(), 500);
        (1..=1000).for_each(|nth| views.release(key(nth)));
        assert!(views.held.is_empty());
    }
}
