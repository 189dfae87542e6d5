//! Copies between processes by the kernel, and the sharing of one between its two sides.
//!
//! A large get is cut into chunks. Its origin asks the target for help and claims chunks from the
//! front; a target that is polling claims them from the back and writes them. So both cores copy,
//! each keeps the same half from one transfer to the next, and the origin can always finish alone.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::{Pod, Zeroable};
use weft_transport::{Error, Piece, Result};

use crate::shared::Task;

/// Below this, asking for help takes longer than the help saves.
pub const WORTH_SHARING: usize = 16 << 10;
/// The most that one side has to wait for when the other began late.
const LARGEST_CHUNK: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// Copies between `pieces` and one range from `address` in process `pid`.
///
/// # Safety
/// The bytes that are written, on either side, may be written.
pub unsafe fn across(direction: Direction, pid: u64, pieces: &[Piece], address: u64) -> Result<()> {
    let len: usize = pieces.iter().map(|piece| piece.len).sum();
    let remote = libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), iov_len: len };
    let call = if direction == Direction::Read { libc::process_vm_readv } else { libc::process_vm_writev };
    // SAFETY: a `Piece` is laid out as an `iovec`, and the kernel checks every address.
    let moved = unsafe { call(pid as libc::pid_t, pieces.as_ptr().cast(), pieces.len() as _, &remote, 1, 0) };
    match usize::try_from(moved) {
        Ok(moved) if moved == len => Ok(()),
        Ok(moved) => {
            Err(Error::refused(format_args!("process {pid} has only {moved} of {len} bytes mapped")))
        }
        Err(_) => Err(Error::refused(format_args!(
            "cannot reach the memory of process {pid}: {}",
            std::io::Error::last_os_error()
        ))),
    }
}

/// The request for help, which also describes the work to the origin itself.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Help {
    /// Which of the ring's tasks holds the claims.
    pub task: u32,
    /// Tells this use of the task from earlier ones, whose requests may still be in the ring.
    pub serial: u32,
    /// The address in the target.
    pub source: u64,
    /// The address in the origin.
    pub destination: u64,
    pub len: u64,
}

/// [`Task::claims`]: the chunks `front..back` are unclaimed. It orders no data.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Claims {
    serial: u32,
    front: u16,
    back: u16,
}

/// In [`Task::helped`], beside the count of chunks that the helper is done with, whose release
/// publishes them: one of those could not be written.
const FAILED: u64 = 1 << 32;

impl Help {
    fn chunk_size(&self) -> usize {
        (self.len as usize).div_ceil(2).next_multiple_of(64).clamp(64, LARGEST_CHUNK)
    }

    fn chunks(&self) -> u16 {
        (self.len as usize).div_ceil(self.chunk_size()) as u16
    }

    /// Opens the task. The release of the request's record publishes it.
    pub fn open(&self, task: &Task) {
        task.helped.store(0, Relaxed);
        task.claims
            .store(bytemuck::cast(Claims { serial: self.serial, front: 0, back: self.chunks() }), Relaxed);
    }

    fn claim(&self, task: &Task, side: Direction) -> Option<Range<usize>> {
        let before = task.claims.fetch_update(Relaxed, Relaxed, |word| {
            let Claims { serial, front, back } = bytemuck::cast(word);
            (serial == self.serial && front < back).then(|| match side {
                Direction::Read => bytemuck::cast(Claims { serial, front: front + 1, back }),
                Direction::Write => bytemuck::cast(Claims { serial, front, back: back - 1 }),
            })
        });
        let Claims { front, back, .. } = bytemuck::cast(before.ok()?);
        let start = usize::from(if side == Direction::Read { front } else { back - 1 }) * self.chunk_size();
        Some(start..(start + self.chunk_size()).min(self.len as usize))
    }

    /// Copies `range` of the get, as the origin (`Read`) or as the target (`Write`).
    ///
    /// # Safety
    /// The get has not completed, and nobody else copies `range`.
    pub unsafe fn copy(&self, side: Direction, pid: u64, range: Range<usize>) -> Result<()> {
        let (here, there) = if side == Direction::Read {
            (self.destination, self.source)
        } else {
            (self.source, self.destination)
        };
        let ptr = std::ptr::with_exposed_provenance_mut((here as usize).wrapping_add(range.start));
        // SAFETY: the origin lent the destination for the get.
        unsafe {
            across(side, pid, &[Piece { ptr, len: range.len() }], there.wrapping_add(range.start as u64))
        }
    }

    /// The origin's part: copies until no chunk is unclaimed.
    pub fn lead(&self, task: &Task, pid: u64) -> Result<()> {
        let mut outcome = Ok(());
        while let Some(range) = self.claim(task, Direction::Read) {
            // SAFETY: the chunk is claimed, and the get completes only after this call.
            outcome = outcome.and_then(|()| unsafe { self.copy(Direction::Read, pid, range) });
        }
        outcome
    }

    /// The target's part.
    pub fn assist(&self, task: &Task, pid: u64) {
        while let Some(range) = self.claim(task, Direction::Write) {
            // SAFETY: the chunk is claimed, and the get does not complete before it is counted below.
            if unsafe { self.copy(Direction::Write, pid, range) }.is_err() {
                task.helped.fetch_or(FAILED, Relaxed);
            }
            task.helped.fetch_add(1, Release);
        }
    }

    /// After [`lead`](Self::lead): once the helper is done with its chunks, whether it wrote them all.
    pub fn helper_succeeded(&self, task: &Task) -> Option<bool> {
        let Claims { back, .. } = bytemuck::cast(task.claims.load(Relaxed));
        let helped = task.helped.load(Acquire);
        (helped & !FAILED == u64::from(self.chunks() - back)).then_some(helped & FAILED == 0)
    }
}
