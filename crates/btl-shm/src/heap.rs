//! Memory in the host file: a rank's own segments, and its views of other ranks'.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use weft_transport::{Error, Mapping, Piece, RemoteKey, Result, Segment};

use crate::Host;

/// Views that nobody holds are kept up to this many, since a buffer is usually sent again.
const IDLE_VIEWS: usize = 64;

/// What a [`RemoteKey`] of this BTL holds.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    /// Of the region, in its owner.
    pub address: u64,
    /// Of the segment that holds the region, in the file; zero for private memory.
    pub segment_offset: u64,
    pub segment_len: u64,
    /// Of the region, in the segment.
    pub offset: u64,
}

impl From<&RemoteKey> for Key {
    fn from(key: &RemoteKey) -> Self {
        bytemuck::cast(*key)
    }
}

struct Allocation {
    range: Range<u64>,
    lease: Weak<()>,
}

#[derive(Default)]
pub struct Heap {
    /// This rank's segments by address, and some that have been dropped.
    own: BTreeMap<usize, Allocation>,
    /// By offset and length, with the number of holders. A view shows the file, not a segment, so it
    /// cannot go stale when its range is freed and used again.
    views: FxHashMap<(u64, u64), (Mapping, usize)>,
}

impl Heap {
    pub fn allocate(&mut self, host: &Host, slice: Range<u64>, len: usize) -> Result<Segment> {
        let len = Segment::rounded(len)?;
        self.own.retain(|_, allocation| allocation.lease.strong_count() > 0);
        let mut taken: Vec<_> = self.own.values().map(|allocation| allocation.range.clone()).collect();
        taken.sort_unstable_by_key(|range| range.start);
        let starts = std::iter::once(slice.start).chain(taken.iter().map(|range| range.end));
        let ends = taken.iter().map(|range| range.start).chain([slice.end]);
        let (offset, _) =
            starts.zip(ends).find(|(start, end)| end - start >= len as u64).ok_or_else(|| {
                Error::refused(format_args!(
                    "cannot reserve {len} bytes of shared memory: a rank has {} in all; check ulimit -f",
                    slice.end - slice.start
                ))
            })?;
        let lease = Arc::new(());
        let allocation = Allocation { range: offset..offset + len as u64, lease: Arc::downgrade(&lease) };
        let segment = Segment::in_file(host.file.clone(), offset, len, Some(lease))?;
        self.own.insert(segment.piece().ptr.addr(), allocation);
        Ok(segment)
    }

    pub fn key_for(&self, memory: Piece) -> RemoteKey {
        let mut key = Key { address: memory.ptr.addr() as u64, ..Key::zeroed() };
        if let Some((&start, Allocation { range, lease })) = self.own.range(..=memory.ptr.addr()).next_back()
            && let (offset, len) = ((memory.ptr.addr() - start) as u64, range.end - range.start)
            && offset + memory.len as u64 <= len
            && lease.strong_count() > 0
        {
            (key.segment_offset, key.segment_len, key.offset) = (range.start, len, offset);
        }
        bytemuck::cast(key)
    }

    /// From the start of `key`'s region to the end of its segment, if that lies in `slice`.
    pub fn view(&mut self, host: &Host, slice: Range<u64>, key: Key, hold: bool) -> Option<Piece> {
        let name = (key.segment_offset, key.segment_len);
        if !slice.contains(&name.0) || name.1 > slice.end - name.0 || key.offset > name.1 {
            return None;
        }
        if !self.views.contains_key(&name) {
            if self.views.values().filter(|view| view.1 == 0).count() >= IDLE_VIEWS {
                self.views.retain(|_, view| view.1 > 0);
            }
            self.views.insert(name, (Mapping::new(host.file.as_fd(), name.0, name.1 as usize).ok()?, 0));
        }
        let (mapping, holders) = self.views.get_mut(&name)?;
        *holders += usize::from(hold);
        let Piece { ptr, len } = mapping.piece();
        Some(Piece { ptr: ptr.wrapping_add(key.offset as usize), len: len - key.offset as usize })
    }

    pub fn release(&mut self, key: Key) {
        let name = (key.segment_offset, key.segment_len);
        if let Some((_, holders)) = self.views.get_mut(&name) {
            *holders = holders.saturating_sub(1);
            if *holders == 0 {
                self.views.remove(&name);
            }
        }
    }
}
