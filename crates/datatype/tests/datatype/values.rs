//! What depends on the values in a buffer: reductions and external32.

use weft_datatype::reduce::{Op, kernel};
use weft_datatype::{Basic, Buffer, Class, Datatype, Error, external32};

fn buffer(memory: &mut [u8], count: usize, datatype: &Datatype) -> Buffer {
    // SAFETY: each caller passes memory for `count` instances, and leaves it alone while it uses the buffer.
    unsafe { Buffer::new(memory.as_mut_ptr(), count, datatype) }.unwrap()
}

fn bytes(memory: &mut [u8]) -> Buffer {
    buffer(memory, memory.len(), Datatype::basic(Basic::Byte))
}

/// A small integer, as the native bytes of a number.
fn number(basic: Basic, value: i32) -> Vec<u8> {
    let size = basic.size();
    if basic.class() != Class::Real {
        return i128::from(value).to_le_bytes()[..size].to_vec();
    }
    // An IEEE number in big-endian order is its external32 form.
    let exponent_bits = [5, 8, 11, 15][size.ilog2() as usize - 1];
    let bits = value.unsigned_abs().checked_ilog2().map_or(0, |log| {
        let fraction = u128::from(value.unsigned_abs() - (1 << log)) << (127 - exponent_bits - log);
        let exponent = u128::from((1 << (exponent_bits - 1)) - 1 + log) << (127 - exponent_bits);
        u128::from(value < 0) << 127 | exponent | fraction
    });
    let (mut native, datatype) = (vec![0; size], Datatype::basic(basic));
    external32::unpack(&bytes(&mut bits.to_be_bytes()[..size]), &buffer(&mut native, 1, datatype), datatype)
        .unwrap();
    native
}

/// Checks `left op right == result`, on enough unaligned copies to reach both the vector loop and its tail.
fn check(op: Op, basic: Basic, [left, right, result]: [[i32; 2]; 3]) {
    let Some(kernel) = kernel(op, basic) else {
        // Half precision is there only if the C compiler has it.
        return assert!(matches!(basic, Basic::Real2 | Basic::Complex4), "{op:?} on {basic:?}");
    };
    let elements = |[first, second]: [i32; 2]| {
        let element = match basic.class() {
            Class::Complex(part) => [number(part, first), number(part, second)].concat(),
            Class::Pair(value, index) => [number(value, first), number(index, second)].concat(),
            _ => number(basic, first),
        };
        [vec![0], element.repeat(67)].concat()
    };
    let mut inout = elements(right);
    kernel.apply(&elements(left)[1..], &mut inout[1..]);
    assert!(inout == elements(result), "{op:?} on {basic:?}");
}

#[test]
fn every_operation_works_on_every_type_that_has_it() {
    for &basic in Basic::ALL {
        let scalar = |cases: &[(Op, i32, i32, i32)]| {
            cases.iter().for_each(|&(op, a, b, c)| check(op, basic, [[a, 0], [b, 0], [c, 0]]));
        };
        let arithmetic =
            [(Op::Sum, 5, -7, -2), (Op::Prod, 5, -7, -35), (Op::Min, 5, 7, 5), (Op::Max, 5, 7, 7)];
        let bitwise = [(Op::Band, 6, 3, 2), (Op::Bor, 6, 3, 7), (Op::Bxor, 6, 3, 5)];
        let logical = [(Op::Land, 2, 1, 1), (Op::Land, 0, 1, 0), (Op::Lor, 2, 0, 1), (Op::Lxor, 2, 1, 0)];
        scalar(&[(Op::Replace, 1, 2, 1), (Op::NoOp, 1, 2, 2)]);
        match basic.class() {
            class @ (Class::Signed | Class::Unsigned) => {
                scalar(&[&arithmetic[..], &bitwise, &logical].concat());
                scalar(&[(Op::Min, -1, 1, if class == Class::Signed { -1 } else { 1 })]);
            }
            Class::Real => scalar(&arithmetic),
            Class::Logical => scalar(&logical),
            Class::Byte => scalar(&bitwise),
            Class::Complex(_) => {
                check(Op::Sum, basic, [[1, 2], [3, 4], [4, 6]]);
                check(Op::Prod, basic, [[1, 2], [3, 4], [-5, 10]]);
            }
            Class::Pair(..) => {
                check(Op::Minloc, basic, [[-1, 9], [3, 4], [-1, 9]]);
                check(Op::Maxloc, basic, [[-1, 9], [3, 4], [3, 4]]);
                check(Op::Maxloc, basic, [[3, 2], [3, 4], [3, 2]]);
                check(Op::Minloc, basic, [[3, 5], [3, 4], [3, 4]]);
            }
            Class::Opaque => assert!(kernel(Op::Sum, basic).is_none()),
        }
    }
    for (op, basic) in [(Op::Band, Basic::Double), (Op::Max, Basic::Byte), (Op::Min, Basic::FloatComplex)] {
        assert!(kernel(op, basic).is_none());
    }
}

#[test]
fn accumulating_leaves_gaps_alone() {
    let column = Datatype::basic(Basic::Uint8).vector(3000, 1, 2).unwrap();
    let mut memory = vec![1; 6000];
    kernel(Op::Sum, Basic::Uint8).unwrap().accumulate(&[4; 2999], &buffer(&mut memory, 1, &column), 1);
    assert_eq!(memory, [vec![1, 1], [5, 1].repeat(2999)].concat());
}

#[test]
fn external32_narrows_longs_and_refuses_those_that_do_not_fit() {
    let pair = Datatype::basic(Basic::LongInt);
    let mut native = [number(Basic::Long, -2), number(Basic::Int, 258), vec![0; 4]].concat().repeat(2);
    let (mut external, mut back) = (vec![0; external32::size(pair, 2).unwrap()], vec![0; 32]);
    external32::pack(&buffer(&mut native, 2, pair), pair, &bytes(&mut external)).unwrap();
    assert_eq!(external, [255, 255, 255, 254, 0, 0, 1, 2].repeat(2));
    external32::unpack(&bytes(&mut external), &buffer(&mut back, 2, pair), pair).unwrap();
    assert_eq!(back, native);

    native[..8].copy_from_slice(&(1i64 << 31).to_ne_bytes());
    let refused = external32::pack(&buffer(&mut native, 2, pair), pair, &bytes(&mut external));
    assert_eq!(refused, Err(Error::OutOfRange { basic: Basic::Long, value: 1 << 31 }));
}
