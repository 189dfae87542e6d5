//! Array sections with gaps, such as `a(1:n:2, 3:5)`, which `mpi_f08` passes by their descriptors.
//!
//! The standard has a call act as if the elements had been copied to consecutive memory. So an entry gets an address
//! that stands for such memory: that of the descriptor, with a tag that no real address has. The call applies its
//! counts, datatypes and displacements to it as usual, and [`Section::locate`] then says where those bytes really
//! are, as a datatype. No data is copied, and the descriptor is not needed once the call has returned.

use std::ffi::c_int;
use std::ops::{ControlFlow, Range};

use smallvec::SmallVec;
use weft_datatype::{Basic, Buffer, Constructor, Datatype};
use weft_engine::{Result, ensure, error};

use super::{Address, finish, sentinels, stop};
use crate::abi::Abi;
use crate::entry::run_unlocked;

/// The top byte of the address of a section. It makes the address negative, which keeps it off the fast paths.
const TAG: usize = 0xa5;
const TAG_SHIFT: u32 = 56;

const FOREIGN: &str = "Weft can read only the array descriptors of gfortran and flang; build the program again with Weft's mpifort";

/// The head of gfortran's own descriptor. A stride, a lower bound and an upper bound follow for each dimension.
#[repr(C)]
struct Gfortran {
    base: *mut u8,
    offset: isize,
    element_size: usize,
    version: c_int,
    rank: u8,
    kind: u8,
    attribute: u16,
    /// The unit of the strides, in bytes.
    span: isize,
}

/// The `kind` of a `CLASS(*)` array. Its `element_size` is that of a pointer, and its `span` is the real one.
const UNLIMITED_POLYMORPHIC: u8 = 10;

/// The head of a `CFI_cdesc_t`, which flang always passes, and gfortran to a procedure with `BIND(C)`. A lower bound, an
/// extent and a stride in bytes follow for each dimension.
#[repr(C)]
struct Cfi {
    base: *mut u8,
    element_size: usize,
    /// 1 for gfortran, and for flang a date such as 20180515.
    version: c_int,
    rank: u8,
    /// The type and the attribute, in an order of the compiler's. They are not all zero.
    codes: [u8; 3],
}

/// `extent` steps of `stride` bytes. The last extent of an assumed-size array is negative.
#[derive(Clone, Copy)]
struct Dimension {
    extent: isize,
    stride: isize,
}

/// The first element of an array, the size of one, and the dimensions from the innermost.
#[inline(always)]
unsafe fn read(descriptor: *const u8) -> (*mut u8, usize, impl Iterator<Item = Dimension>) {
    // SAFETY: the caller's promise. The CFI head is the shorter one, and any bits are valid in it.
    unsafe {
        let cfi = &*descriptor.cast::<Cfi>();
        // gfortran's own has the size of an element here. It would have to be over a terabyte to pass for this.
        let is_cfi = cfi.codes != [0; 3] && matches!(cfi.version, 1 | 20_000_000..30_000_000);
        let (base, size, rank, span, head) = if is_cfi {
            (cfi.base, cfi.element_size, cfi.rank, 1, size_of::<Cfi>())
        } else {
            let own = &*descriptor.cast::<Gfortran>();
            // Intel's compiler uses the same linker names, and has flags where gfortran has no version and a type.
            if own.kind == 0 && own.version != 0 && !own.base.is_null() {
                stop(&"mpi_f08", FOREIGN);
            }
            let size = if own.kind == UNLIMITED_POLYMORPHIC { own.span as usize } else { own.element_size };
            (own.base, size, own.rank, own.span, size_of::<Gfortran>())
        };
        let dimension = move |index| match descriptor.add(head).cast::<[isize; 3]>().add(index).read() {
            [_, extent, stride] if is_cfi => Dimension { extent, stride },
            [stride, lower, upper] => {
                Dimension { extent: upper - lower + 1, stride: stride.wrapping_mul(span) }
            }
        };
        (base, size, (0..rank.into()).map(dimension))
    }
}

/// What `mpif.h` would pass for the buffer that has this descriptor, if that has no gaps, and otherwise the address
/// that stands for the section.
#[inline]
pub unsafe fn described(descriptor: Address) -> Address {
    // SAFETY: the caller's promise.
    let (base, size, dimensions) = unsafe { read(descriptor.cast()) };
    let (mut run, mut has_gaps) = (size as isize, false);
    for Dimension { extent, stride } in dimensions {
        has_gaps = extent > 0 && (has_gaps || (extent > 1 && stride != run));
        run = run.wrapping_mul(extent);
        if extent <= 0 {
            break;
        }
    }
    match has_gaps && size > 0 && !base.is_null() {
        true => descriptor.map_addr(|address| address | TAG << TAG_SHIFT),
        false => sentinels::from_f08(base.cast()),
    }
}

/// The address of the first element of the array that has this descriptor.
pub unsafe fn first_element(descriptor: Address) -> Address {
    // SAFETY: the caller's promise.
    sentinels::from_f08(unsafe { read(descriptor.cast()) }.0.cast())
}

/// Fails the call `name` if its argument `parameter`, which is memory that it keeps, is a section with gaps.
pub unsafe fn refuse_gaps<A: Abi>(
    name: &'static &'static str,
    parameter: &str,
    memory: Address,
    ierror: Address,
) -> bool {
    let refuse = || Err(error!(Buffer, "{parameter} is an array section with gaps; pass a contiguous array"));
    // SAFETY: the program is calling.
    is_section(memory.cast()).then(|| unsafe { finish(ierror, run_unlocked::<A>(name, refuse)) }).is_some()
}

/// Whether `address` stands for a section.
#[inline(always)]
pub fn is_section(address: *mut u8) -> bool {
    address.addr() >> TAG_SHIFT == TAG
}

/// Where the elements of an array are.
pub struct Section {
    /// The address that stands for it.
    origin: usize,
    base: *mut u8,
    len: usize,
    /// From the outermost. The last is the bytes of a run.
    levels: SmallVec<[Level; 4]>,
}

/// A dimension, as what one step in it covers.
struct Level {
    step: Datatype,
    stride: isize,
}

/// The members of a struct type.
#[derive(Default)]
struct Parts {
    displacements: Vec<isize>,
    types: Vec<Datatype>,
}

impl Level {
    fn steps(&self, count: usize) -> Result<Datatype> {
        let (stride, inner) = (self.stride, self.step.clone());
        Ok(Datatype::new(Constructor::Hvector { count, length: 1, stride, inner })?)
    }
}

impl Section {
    /// # Safety
    /// [`described`] gave `address` for a section, in the present call.
    pub unsafe fn at(address: *mut u8) -> Result<Self> {
        let descriptor = address.map_addr(|address| address & !(TAG << TAG_SHIFT));
        // SAFETY: the caller's promise.
        let (base, size, dimensions) = unsafe { read(descriptor) };
        let (mut levels, mut step) = (SmallVec::new(), Datatype::basic(Basic::Byte).clone());
        let bytes = Dimension { extent: size as isize, stride: 1 };
        for Dimension { extent, stride } in [bytes].into_iter().chain(dimensions) {
            let level = Level { step, stride };
            step = level.steps(extent as usize)?;
            levels.push(level);
        }
        levels.reverse();
        Ok(Self { origin: address.addr(), base, len: step.size(), levels })
    }

    /// The size of all its elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The real memory of `buffer`, which the argument `name` describes as if the section had no gaps.
    pub fn locate(&self, buffer: &Buffer, name: &str) -> Result<Buffer> {
        let (start, span) = buffer.span();
        let end = start.addr().checked_sub(self.origin).and_then(|start| start.checked_add(span));
        ensure!(
            end.is_some_and(|end| end <= self.len),
            Buffer,
            "{name} is an array section of {} bytes, and the call's data reaches outside it; check the count \
             and the datatype",
            self.len
        );
        let (mut parts, mut outcome) = (Parts::default(), Ok(()));
        buffer.runs(0, |run, len| {
            let start = run.addr() - self.origin;
            outcome = add(&self.levels, 0, start..start + len, &mut parts);
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        outcome?;
        let Parts { displacements, types } = parts;
        let whole =
            Datatype::new(Constructor::Struct { lengths: vec![1; types.len()], displacements, types })?;
        // SAFETY: the bytes are among the section's, which the program lends.
        Ok(unsafe { Buffer::new(self.base, 1, &whole) }?)
    }
}

/// Adds `bytes` of the array that `levels` describe and that starts at `place`: the end of one step of the outermost
/// level, then whole steps, then the start of one more. So a range makes at most two parts for each level.
fn add(levels: &[Level], place: isize, bytes: Range<usize>, parts: &mut Parts) -> Result {
    let [level, inner @ ..] = levels else { unreachable!("the steps of the last level are single bytes") };
    let (size, mut next) = (level.step.size(), bytes.start);
    while next < bytes.end {
        let (index, within, left) = (next / size, next % size, bytes.end - next);
        let place = place + index as isize * level.stride;
        if within == 0 && left >= size {
            parts.displacements.push(place);
            parts.types.push(level.steps(left / size)?);
            next += left - left % size;
        } else {
            let len = left.min(size - within);
            add(inner, place, within..within + len, parts)?;
            next += len;
        }
    }
    Ok(())
}
