//! Kernels for the types that Rust has.

use std::ops::{Add, Mul, Sub};

use super::{Function, Op};

/// From this length on, a vector is swept in two halves at once. The processor then fetches ahead in both,
/// and so waits less for lines that another core holds.
const WORTH_HALVING: usize = 8 << 10;

/// An operation on two values.
trait Rule<T> {
    fn apply(a: T, b: T) -> T;
}

/// Applies a rule `LANES` elements at a time. Each step reads before it writes, so the compiler can use
/// vectors even though `out` may be one of the operands.
///
/// # Safety
/// That of [`Kernel::combine`](super::Kernel::combine).
#[inline(always)]
unsafe fn sweep<T: Copy, R: Rule<T>, const LANES: usize>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    bytes: usize,
) {
    let (left, right, out, count) =
        (left.cast::<T>(), right.cast::<T>(), out.cast::<T>(), bytes / size_of::<T>());
    // SAFETY: all three hold `count` elements, and no access assumes alignment.
    unsafe {
        let step = |at: usize| {
            let mut values = left.add(at).cast::<[T; LANES]>().read_unaligned();
            let others = right.add(at).cast::<[T; LANES]>().read_unaligned();
            let mut lane = 0;
            while lane < LANES {
                values[lane] = R::apply(values[lane], others[lane]);
                lane += 1;
            }
            out.add(at).cast::<[T; LANES]>().write_unaligned(values);
        };
        let mut done = 0;
        if LANES > 1 && bytes >= WORTH_HALVING {
            let half = count / (2 * LANES) * LANES;
            while done < half {
                step(done);
                step(done + half);
                done += LANES;
            }
            done += half;
        }
        while count - done >= LANES {
            step(done);
            done += LANES;
        }
        while done < count {
            out.add(done)
                .write_unaligned(R::apply(left.add(done).read_unaligned(), right.add(done).read_unaligned()));
            done += 1;
        }
    }
}

/// The kernel with the widest vectors that this processor has.
fn best<T: Copy, R: Rule<T>, const LANES: usize>() -> Option<Function> {
    macro_rules! compiled {
        ($(#[$features:meta])?) => {{
            $(#[$features])?
            unsafe extern "C" fn function<T: Copy, R: Rule<T>, const LANES: usize>(
                left: *const u8,
                right: *const u8,
                out: *mut u8,
                bytes: usize,
            ) {
                // SAFETY: the contract is the same.
                unsafe { sweep::<T, R, LANES>(left, right, out, bytes) }
            }
            Some(function::<T, R, LANES>)
        }};
    }
    #[cfg(target_arch = "x86_64")]
    if LANES > 1 && std::arch::is_x86_feature_detected!("avx2") {
        return compiled!(#[target_feature(enable = "avx2")]);
    }
    compiled!()
}

/// Selects among rules for `$type`, each an expression in `$a` and `$b`.
macro_rules! rules {
    ($op:expr, $type:ty, |$a:ident, $b:ident| $($name:ident => $result:expr),* $(,)?) => {
        match $op {
            $(Op::$name => {
                struct $name;
                impl Rule<$type> for $name {
                    #[inline(always)]
                    fn apply($a: $type, $b: $type) -> $type {
                        $result
                    }
                }
                best::<$type, $name, { 64 / size_of::<$type>() }>()
            })*
            _ => None,
        }
    };
}

/// Expands `$rules` for the one of `$types` that has `$size` bytes.
macro_rules! sized {
    ($size:expr, [$($type:ty),*], $alias:ident => $rules:expr) => {
        match $size {
            $(size if size == size_of::<$type>() => {
                type $alias = $type;
                $rules
            })*
            _ => None,
        }
    };
}

/// Only the order depends on the sign, so signed integers share the other kernels.
pub(super) fn integer(op: Op, size: usize, signed: bool) -> Option<Function> {
    if signed && matches!(op, Op::Min | Op::Max) {
        return sized!(size, [i8, i16, i32, i64, i128], T => rules!(op, T, |a, b| Min => a.min(b), Max => a.max(b)));
    }
    sized!(size, [u8, u16, u32, u64, u128], T => rules!(op, T, |a, b|
        Sum => a.wrapping_add(b),
        Prod => a.wrapping_mul(b),
        Min => a.min(b),
        Max => a.max(b),
        Band => a & b,
        Bor => a | b,
        Bxor => a ^ b,
        Land => T::from((a != 0) & (b != 0)),
        Lor => T::from(a | b != 0),
        Lxor => T::from((a != 0) ^ (b != 0)),
    ))
}

pub(super) fn real(op: Op, size: usize) -> Option<Function> {
    sized!(size, [f32, f64], T => rules!(op, T, |a, b|
        Sum => a + b,
        Prod => a * b,
        Min => if a < b { a } else { b },
        Max => if a > b { a } else { b },
    ))
}

/// `part` is the size of the real part.
pub(super) fn complex(op: Op, part: usize) -> Option<Function> {
    struct Product;
    impl<T: Copy + Add<Output = T> + Sub<Output = T> + Mul<Output = T>> Rule<[T; 2]> for Product {
        #[inline(always)]
        fn apply(a: [T; 2], b: [T; 2]) -> [T; 2] {
            [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]
        }
    }
    match op {
        Op::Sum => real(op, part),
        Op::Prod => sized!(part, [f32, f64], T => best::<[T; 2], Product, 4>()),
        _ => None,
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Pair<V, I>(V, I);

/// `MPI_MINLOC` or `MPI_MAXLOC`, on values of type `V` and indices of type `I`.
pub(super) fn locate<V: Copy + PartialOrd, I: Copy + PartialOrd>(op: Op) -> Option<Function> {
    struct Extreme<const MAX: bool>;
    impl<V: Copy + PartialOrd, I: Copy + PartialOrd, const MAX: bool> Rule<Pair<V, I>> for Extreme<MAX> {
        #[inline(always)]
        fn apply(a: Pair<V, I>, b: Pair<V, I>) -> Pair<V, I> {
            let (Pair(u, i), Pair(v, j)) = (a, b);
            let beats = if MAX { u > v } else { u < v };
            if beats || (u == v && i < j) { a } else { b }
        }
    }
    match op {
        Op::Minloc => best::<Pair<V, I>, Extreme<false>, 1>(),
        Op::Maxloc => best::<Pair<V, I>, Extreme<true>, 1>(),
        _ => None,
    }
}
