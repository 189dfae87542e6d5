//! The standard's portable representation: big-endian, with fixed sizes and IEEE quadruple `long double`.

use crate::reduce::floats::{weft_long_double_to_quad, weft_quad_to_long_double};
use crate::{Basic, Buffer, Class, Datatype, Error};

/// The external32 size of `count` instances.
pub fn size(datatype: &Datatype, count: usize) -> Result<usize, Error> {
    datatype.packed_size(count)?;
    Ok(count * datatype.typemap().totals.external32_size)
}

/// Converts `buffer`, which holds instances of `datatype`, into `out`, which has their [`size`].
pub fn pack(buffer: &Buffer, datatype: &Datatype, mut out: &mut [u8]) -> Result<(), Error> {
    for_each_piece(buffer, datatype, |basic, offset, native| {
        buffer.pack(offset, native);
        for value in native.chunks_exact(basic.size()) {
            let external =
                out.split_off_mut(..basic.external32_size()).expect("the caller measured the room");
            encode(basic, value, external)?;
        }
        Ok(())
    })
}

/// The reverse of [`pack`].
pub fn unpack(mut from: &[u8], buffer: &Buffer, datatype: &Datatype) -> Result<(), Error> {
    for_each_piece(buffer, datatype, |basic, offset, native| {
        for value in native.chunks_exact_mut(basic.size()) {
            decode(
                basic,
                from.split_off(..basic.external32_size()).expect("the caller measured the data"),
                value,
            );
        }
        buffer.unpack(offset, native);
        Ok(())
    })
}

/// Calls `each` for consecutive scalars of one type, with their packed offset and room to hold them.
fn for_each_piece(
    buffer: &Buffer,
    datatype: &Datatype,
    mut each: impl FnMut(Basic, usize, &mut [u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let (mut stage, mut offset) = ([0; 4096], 0);
    for_each_scalar(datatype, buffer.len() / datatype.size().max(1), &mut |basic, mut bytes| {
        while bytes > 0 {
            let len = bytes.min(stage.len());
            each(basic, offset, &mut stage[..len])?;
            (offset, bytes) = (offset + len, bytes - len);
        }
        Ok(())
    })
}

/// Calls `each` with the type and packed size of every stretch of the signature.
fn for_each_scalar(
    datatype: &Datatype,
    count: usize,
    each: &mut dyn FnMut(Basic, usize) -> Result<(), Error>,
) -> Result<(), Error> {
    let bytes = count * datatype.size();
    match datatype.element().map(|basic| (basic, basic.class())) {
        _ if bytes == 0 => Ok(()),
        Some((_, Class::Complex(part))) => each(part, bytes),
        None | Some((_, Class::Pair(..))) => {
            for _ in 0..count {
                for (count, part) in datatype.signature() {
                    for_each_scalar(part, count, each)?;
                }
            }
            Ok(())
        }
        Some((basic, _)) => each(basic, bytes),
    }
}

const _: () = assert!(cfg!(target_endian = "little"), "native values are read as little-endian");

/// Extends a scalar's bytes to 128 bits.
fn widen(basic: Basic, little_endian: impl ExactSizeIterator<Item = u8> + DoubleEndedIterator) -> i128 {
    let spare = 128 - 8 * little_endian.len();
    let bits = little_endian.rev().fold(0, |bits, byte| bits << 8 | i128::from(byte));
    if basic.class() == Class::Signed { bits << spare >> spare } else { bits }
}

fn encode(basic: Basic, native: &[u8], external: &mut [u8]) -> Result<(), Error> {
    let mut value = widen(basic, native.iter().copied());
    if basic == Basic::LongDouble {
        weft_long_double_to_quad(&mut value);
    }
    external.copy_from_slice(&value.to_be_bytes()[16 - external.len()..]);
    if widen(basic, external.iter().rev().copied()) == value {
        Ok(())
    } else {
        Err(Error::OutOfRange { basic, value })
    }
}

fn decode(basic: Basic, external: &[u8], native: &mut [u8]) {
    let mut value = widen(basic, external.iter().rev().copied());
    if basic == Basic::LongDouble {
        weft_quad_to_long_double(&mut value);
    }
    native.copy_from_slice(&value.to_le_bytes()[..native.len()]);
}
