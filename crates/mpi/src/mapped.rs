//! Catches absurd counts, by asking the kernel whether the memory that they imply exists.
//!
//! Without that, a call that copies an array or a buffer would allocate gigabytes and then read past its end.
//! Only large ranges are checked, beside whose copy the system call costs little.

use std::ptr::NonNull;

use weft_datatype::Buffer;
use weft_engine::{Result, ensure};

use crate::convert::non_null;

/// The largest array that is not checked, in bytes.
const SMALL_ARRAY: usize = 256 << 10;
/// The largest buffer that is not checked. Buffers are copied faster than arrays are converted.
const SMALL_BUFFER: usize = 256 << 20;

/// False if some of the `len` bytes at `start` are certainly not mapped.
#[cold]
fn is_mapped(start: usize, len: usize) -> bool {
    let Some(end) = start.checked_add(len) else { return false };
    let (page, mut residency) = (rustix::param::page_size(), [0; 1024]);
    let step = page * residency.len();
    (start - start % page..end).step_by(step).all(|at| {
        // SAFETY: the call touches no memory but `residency`, which has a byte for each page of a step.
        let failed = unsafe { libc::mincore(at as *mut _, step.min(end - at), residency.as_mut_ptr()) } != 0;
        !failed || std::io::Error::last_os_error().raw_os_error() != Some(libc::ENOMEM)
    })
}

/// The start of the array `name`, if it can have `len` elements. An empty one may be null.
#[inline(always)]
pub fn array<T>(start: *const T, len: usize, name: &'static str) -> Result<NonNull<T>> {
    #[cold]
    fn check(start: usize, len: usize, size: usize, name: &str) -> Result {
        let exists = is_mapped(start, len.saturating_mul(size));
        ensure!(
            exists,
            Count,
            "{name} cannot have {len} elements: the memory that it is in ends before that"
        );
        Ok(())
    }
    let start = if len == 0 { NonNull::dangling() } else { non_null(start, name)? };
    if len > SMALL_ARRAY / size_of::<T>() {
        check(start.addr().get(), len, size_of::<T>(), name)?;
    }
    Ok(start)
}

/// Refuses the buffer `name` if its data cannot all exist.
#[inline(always)]
pub fn buffer(buffer: &Buffer, name: &'static str) -> Result {
    #[cold]
    fn check(buffer: Buffer, name: &str) -> Result {
        let (start, len) = (buffer.span().0.addr(), buffer.span().1);
        // The gaps of a datatype need not be mapped, so only its two ends are known to be.
        let exists = match buffer.as_contiguous() {
            Some(_) => is_mapped(start, len),
            None => is_mapped(start, 1) && is_mapped(start.wrapping_add(len - 1), 1),
        };
        ensure!(exists, Count, "{name} cannot span {len} bytes: the memory that it is in ends before that");
        Ok(())
    }
    // With a copy, the buffer itself need not be in memory.
    if buffer.len() > SMALL_BUFFER { check(buffer.clone(), name) } else { Ok(()) }
}
