//! What calls take as buffers.

use weft_datatype::Buffer;

use crate::Datatype;
use crate::datatype::layout_of;

/// Values that can be sent: one [`Datatype`](trait@Datatype), a slice or a `Vec` of one, a
/// [`Strided`](crate::Strided) view, or with the `ndarray` feature an array or a view of that crate.
///
/// The two sides of a message may lay out their values differently.
pub trait Data: sealed::Sealed {
    /// The type of the values.
    type Item: Datatype;

    /// # Safety
    /// The buffer is only read, and only while `self` is borrowed.
    #[doc(hidden)]
    unsafe fn source(&self) -> Buffer;
}

/// [`Data`] that can be received into.
pub trait DataMut: Data {
    /// # Safety
    /// The buffer is used only while `self` is borrowed.
    #[doc(hidden)]
    unsafe fn target(&mut self) -> Buffer;
}

pub(crate) mod sealed {
    pub trait Sealed {}
}

/// # Safety
/// As for [`Buffer::new`], for the `len` values at `start`.
#[inline(always)]
pub(crate) unsafe fn values<T: Datatype>(start: *const T, len: usize) -> Buffer {
    // SAFETY: the caller's promise; the layout covers no padding.
    unsafe {
        if T::DENSE {
            return Buffer::contiguous(start.cast_mut().cast(), len * size_of::<T>());
        }
        Buffer::new(start.cast_mut().cast(), len, &layout_of::<T>()).expect("a slice fits the address space")
    }
}

macro_rules! consecutive {
    ($($type:ty: |$this:ident| $slice:expr, $slice_mut:expr;)*) => {$(
        impl<T: Datatype> sealed::Sealed for $type {}

        impl<T: Datatype> Data for $type {
            type Item = T;

            #[inline(always)]
            unsafe fn source(&self) -> Buffer {
                let $this = self;
                let slice: &[T] = $slice;
                // SAFETY: the caller's promise.
                unsafe { values(slice.as_ptr(), slice.len()) }
            }
        }

        impl<T: Datatype> DataMut for $type {
            #[inline(always)]
            unsafe fn target(&mut self) -> Buffer {
                let $this = self;
                let slice: &mut [T] = $slice_mut;
                // SAFETY: the caller's promise, and any bytes are valid for the fields of a datatype.
                unsafe { values(slice.as_mut_ptr(), slice.len()) }
            }
        }
    )*};
}

consecutive! {
    T: |value| std::slice::from_ref(value), std::slice::from_mut(value);
    [T]: |slice| slice, slice;
    Vec<T>: |vector| vector, vector;
}

#[cfg(feature = "ndarray")]
mod arrays {
    use ndarray::{ArrayBase, Dimension};
    use weft_datatype::Constructor;

    use super::*;

    /// # Safety
    /// As for [`Buffer::new`], for the elements of the array.
    unsafe fn elements<T: Datatype>(first: *const T, shape: &[usize], strides: &[isize]) -> Buffer {
        let nest = |inner, (&count, &stride): (&usize, &isize)| {
            // The stride of an axis with one element is arbitrary.
            let stride = if count > 1 { stride * size_of::<T>() as isize } else { 0 };
            weft_datatype::Datatype::new(Constructor::Hvector { count, length: 1, stride, inner })
        };
        let layout = shape.iter().zip(strides).rev().try_fold(layout_of::<T>(), nest);
        // SAFETY: the caller's promise.
        let buffer = layout.and_then(|layout| unsafe { Buffer::new(first.cast_mut().cast(), 1, &layout) });
        buffer.expect("the array has more bytes than the address space")
    }

    impl<S: ndarray::Data, D> sealed::Sealed for ArrayBase<S, D> {}

    /// The elements, with the last axis changing fastest.
    impl<S: ndarray::Data<Elem: Datatype>, D: Dimension> Data for ArrayBase<S, D> {
        type Item = S::Elem;

        unsafe fn source(&self) -> Buffer {
            // SAFETY: the caller's promise.
            unsafe { elements(self.as_ptr(), self.shape(), self.strides()) }
        }
    }

    impl<S: ndarray::DataMut<Elem: Datatype>, D: Dimension> DataMut for ArrayBase<S, D> {
        unsafe fn target(&mut self) -> Buffer {
            // This may copy shared storage and change the strides, so it comes first.
            let first = self.as_mut_ptr();
            // SAFETY: the caller's promise.
            unsafe { elements(first, self.shape(), self.strides()) }
        }
    }
}
