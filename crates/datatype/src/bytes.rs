//! Copies of whole runs, and hints to the cache.

/// As [`std::ptr::copy`].
///
/// # Safety
/// `from` is readable and `to` writable for `len` bytes.
#[inline(always)]
pub(crate) unsafe fn copy_run(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { copy::<false>(from, to, len) }
}

/// As [`std::ptr::copy`], for bytes that another core or a NIC has just written.
///
/// # Safety
/// `from` is readable and `to` writable for `len` bytes.
#[inline(always)]
pub unsafe fn copy_arrived(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { copy::<true>(from, to, len) }
}

/// # Safety
/// As for [`copy_run`].
#[inline(always)]
unsafe fn copy<const ARRIVED: bool>(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if from.addr().abs_diff(to.addr()) >= len && x86::loops_better(len) {
        // SAFETY: the caller's promise, and the conditions just checked.
        return unsafe { x86::copy::<ARRIVED>(from, to, len) };
    }
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy(from, to, len) }
}

/// Says that `len` bytes that have [arrived](copy_arrived) are about to be read from `start` on.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn expect(start: *const u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if x86::loops_better(len) {
        x86::summon_lead(start, len);
    }
}

/// Copies `count` runs of `len` bytes, `stride` apart from `memory` on, to consecutive bytes at `packed` if
/// `PACK`, and from them otherwise. The processor cannot foresee where each run starts, and is told.
///
/// # Safety
/// The runs and the packed bytes may be read or written as the direction requires.
pub(crate) unsafe fn copy_rows<const PACK: bool>(
    memory: *mut u8,
    stride: isize,
    packed: *mut u8,
    len: usize,
    count: usize,
) {
    let rows = (0..count).map(|index| {
        let row = memory.wrapping_offset(stride.wrapping_mul(index as isize));
        let (next, packed) = (row.wrapping_offset(stride), packed.wrapping_add(index * len));
        // This starts the walk of the page table.
        prefetch(next.wrapping_offset(stride));
        if PACK { [row, packed, next] } else { [packed, row, next] }
    });
    #[cfg(target_arch = "x86_64")]
    if x86::loops_better(len) {
        // SAFETY: the caller's promise, and the condition just checked.
        return unsafe { x86::copy_each(rows, len) };
    }
    // SAFETY: the caller's promise.
    rows.for_each(|[from, to, _]| unsafe { std::ptr::copy(from, to, len) });
}

/// Asks for the line of `address`, which may be any, to be brought near.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    // SAFETY: a prefetch is a hint, and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{
        __cpuid, __m256i, _MM_HINT_T1, _mm_prefetch, _mm256_loadu_si256, _mm256_storeu_si256,
    };
    use std::sync::LazyLock;

    const VECTOR: usize = size_of::<__m256i>();
    const LINE: usize = 64;
    const STEP: usize = 2 * LINE;
    /// How far ahead of a copy the lines of an arrival are asked for.
    const LEAD: usize = 6 << 10;

    /// The C library copies with `rep movsb`, which on AMD's processors takes up to eight times as long as
    /// a loop when the lines are in another core's cache. It is left the shortest runs and the longest.
    #[inline(always)]
    pub fn loops_better(len: usize) -> bool {
        static IS_AMD: LazyLock<bool> =
            LazyLock::new(|| is_x86_feature_detected!("avx2") && __cpuid(0).ebx.to_le_bytes() == *b"Auth");
        (2 * STEP..=1 << 20).contains(&len) && *IS_AMD
    }

    /// Asks for a line to be brought as far as the second cache. That one waits for many more lines at once
    /// than the first, through which a load goes.
    #[inline(always)]
    fn summon(address: *const u8) {
        // SAFETY: a prefetch is a hint, and never faults.
        unsafe { _mm_prefetch(address.cast(), _MM_HINT_T1) }
    }

    /// [Summons](summon) the first [`LEAD`] of `len` bytes.
    #[inline(always)]
    pub fn summon_lead(start: *const u8, len: usize) {
        (0..len.min(LEAD)).step_by(LINE).for_each(|at| summon(start.wrapping_add(at)));
    }

    /// # Safety
    /// The two ranges are valid and apart, and a [loop is better](loops_better) for them.
    #[target_feature(enable = "avx2")]
    pub unsafe fn copy<const ARRIVED: bool>(from: *const u8, to: *mut u8, len: usize) {
        if ARRIVED {
            summon_lead(from, len);
        }
        // Nothing past the end is asked for, since the other core may be writing it.
        let keep_lead = |at: usize| {
            let lines = [at + LEAD, at + LEAD + LINE].into_iter().filter(|&line| ARRIVED && line < len);
            lines.for_each(|line| summon(from.wrapping_add(line)));
        };
        // SAFETY: the caller's promise.
        unsafe { sweep(from, to, len, keep_lead) }
    }

    /// Copies from the first of each three addresses to the second, and fetches the third meanwhile.
    ///
    /// # Safety
    /// As for [`copy`].
    #[target_feature(enable = "avx2")]
    pub unsafe fn copy_each(rows: impl Iterator<Item = [*mut u8; 3]>, len: usize) {
        for [from, to, next] in rows {
            if from.addr().abs_diff(to.addr()) < len {
                // SAFETY: the caller's promise.
                unsafe { std::ptr::copy(from, to, len) };
                continue;
            }
            // SAFETY: the caller's promise.
            unsafe {
                sweep(from, to, len, |at| {
                    [0, LINE].into_iter().for_each(|line| super::prefetch(next.wrapping_add(at + line)))
                })
            }
        }
    }

    /// Copies from front to back with aligned stores, and tells `reached` the offset of each step.
    ///
    /// # Safety
    /// As for [`copy`].
    #[inline(always)]
    unsafe fn sweep(from: *const u8, to: *mut u8, len: usize, reached: impl Fn(usize)) {
        // SAFETY: the caller's promise, and every vector lies within `len`.
        unsafe {
            let mut at = first_vector(from, to);
            while at + STEP < len {
                reached(at);
                step(from.add(at), to.add(at));
                at += STEP;
            }
            last_vectors(from, to, at, len);
        }
    }

    /// Copies one vector, and returns an offset within it or at its end where `to` is aligned.
    ///
    /// # Safety
    /// Both addresses have a vector.
    #[inline(always)]
    unsafe fn first_vector(from: *const u8, to: *mut u8) -> usize {
        // SAFETY: the caller's promise.
        unsafe { _mm256_storeu_si256(to.cast(), _mm256_loadu_si256(from.cast())) };
        VECTOR - to.addr() % VECTOR
    }

    /// # Safety
    /// Both addresses have [`STEP`] bytes, and `to` is aligned.
    #[inline(always)]
    unsafe fn step(from: *const u8, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe {
            for (nth, vector) in from.cast::<[__m256i; 4]>().read_unaligned().into_iter().enumerate() {
                // Volatile, or the compiler would make a call of the loop.
                to.cast::<__m256i>().add(nth).write_volatile(vector);
            }
        }
    }

    /// Copies from `at`, where `to` is aligned, to `len`.
    ///
    /// # Safety
    /// As for [`copy`].
    #[inline(always)]
    unsafe fn last_vectors(from: *const u8, to: *mut u8, mut at: usize, len: usize) {
        // SAFETY: the caller's promise, and every vector lies within `len`.
        unsafe {
            while at + VECTOR < len {
                to.add(at).cast::<__m256i>().write_volatile(_mm256_loadu_si256(from.add(at).cast()));
                at += VECTOR;
            }
            _mm256_storeu_si256(
                to.add(len - VECTOR).cast(),
                _mm256_loadu_si256(from.add(len - VECTOR).cast()),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_run_is_copied_exactly_at_any_alignment_and_overlap() {
        let original: Vec<_> = (0..18_000u32).map(|i| (i * 7 + i / 256) as u8).collect();
        for (from, to) in (0..70).flat_map(|skew| [(3, 9000 + skew), (9000 + skew, 5), (100, 70 + skew)]) {
            for len in (250..390).chain(8190..8330) {
                let (mut bytes, mut expected) = (original.clone(), original.clone());
                expected.copy_within(from..from + len, to);
                let start = bytes.as_mut_ptr();
                let copy = if (from + to) % 2 == 0 { super::copy_run } else { super::copy_arrived };
                // SAFETY: both ranges lie in the vector.
                unsafe { copy(start.add(from), start.add(to), len) };
                assert!(bytes == expected, "{len} bytes from {from} to {to}");
            }
        }
    }
}
