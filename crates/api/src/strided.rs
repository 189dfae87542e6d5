//! Views of every so many values of a slice.

use weft_datatype::Buffer;
use weft_engine::error;

use crate::data::sealed::Sealed;
use crate::datatype::layout_of;
use crate::{Data, DataMut, Datatype, Error, Result};

/// Blocks at regular distances in a slice, such as a column of a matrix. They are sent and received in
/// place, with no packing by the program. `S` is `&[T]`, or `&mut [T]` to receive.
///
/// ```
/// let matrix = [1, 2, 3, 4, 5, 6];
/// let second_column = weft::Strided::new(&matrix[1..], 2, 1, 3)?;
/// # Ok::<(), weft::Error>(())
/// ```
pub struct Strided<S> {
    slice: S,
    layout: weft_datatype::Datatype,
}

fn layout<T: Datatype>(
    len: usize,
    count: usize,
    block: usize,
    stride: usize,
) -> Result<weft_datatype::Datatype> {
    let end = count.checked_sub(1).map_or(Some(0), |gaps| gaps.checked_mul(stride)?.checked_add(block));
    if end.is_none_or(|end| end > len) || (count > 1 && stride < block) {
        let blocks = format_args!("{count} blocks of {block} values, {stride} apart");
        return Err(Error(error!(Arg, "{blocks}, overlap or do not fit a slice of {len}")));
    }
    let stride = if count > 1 { stride as isize } else { 0 };
    layout_of::<T>().vector(count, block, stride).map_err(|why| Error(why.into()))
}

impl<'a, T: Datatype> Strided<&'a [T]> {
    /// `count` blocks of `block` values, the first at the start of `slice` and each `stride` values
    /// after the one before.
    pub fn new(slice: &'a [T], count: usize, block: usize, stride: usize) -> Result<Self> {
        Ok(Self { layout: layout::<T>(slice.len(), count, block, stride)?, slice })
    }
}

impl<'a, T: Datatype> Strided<&'a mut [T]> {
    /// As [`new`](Strided::new), to receive into. The values between the blocks are left alone.
    pub fn new_mut(slice: &'a mut [T], count: usize, block: usize, stride: usize) -> Result<Self> {
        Ok(Self { layout: layout::<T>(slice.len(), count, block, stride)?, slice })
    }
}

impl<S> Strided<S> {
    /// # Safety
    /// `start` is that of the slice, which is borrowed for as long as the buffer is used.
    unsafe fn at<T>(&self, start: *const T) -> Buffer {
        // SAFETY: the caller's promise, and the layout was checked to lie in the slice.
        unsafe { Buffer::new(start.cast_mut().cast(), 1, &self.layout) }.expect("it lies in a slice")
    }
}

impl<S> Sealed for Strided<S> {}

macro_rules! data {
    ($($slice:ty),*) => {$(
        impl<T: Datatype> Data for Strided<$slice> {
            type Item = T;

            unsafe fn source(&self) -> Buffer {
                // SAFETY: the caller's promise.
                unsafe { self.at(self.slice.as_ptr()) }
            }
        }
    )*};
}
data!(&[T], &mut [T]);

impl<T: Datatype> DataMut for Strided<&mut [T]> {
    unsafe fn target(&mut self) -> Buffer {
        let start = self.slice.as_mut_ptr();
        // SAFETY: the caller's promise.
        unsafe { self.at(start) }
    }
}
