//! What `floats.c` defines.

use super::{Function, Op};

/// The kernels of one floating-point format. All are absent if the C compiler lacks the format.
#[repr(C)]
pub(super) struct Arithmetic {
    sum: Option<Function>,
    prod: Option<Function>,
    min: Option<Function>,
    max: Option<Function>,
    complex_prod: Option<Function>,
}

impl Arithmetic {
    pub fn get(&self, op: Op, complex: bool) -> Option<Function> {
        match (op, complex) {
            (Op::Sum, _) => self.sum,
            (Op::Prod, false) => self.prod,
            (Op::Prod, true) => self.complex_prod,
            (Op::Min, false) => self.min,
            (Op::Max, false) => self.max,
            _ => None,
        }
    }
}

unsafe extern "C" {
    pub(super) safe static weft_half: Arithmetic;
    pub(super) safe static weft_long_double: Arithmetic;
    pub(super) safe static weft_quad: Arithmetic;
    pub(super) safe static weft_long_double_minloc: Function;
    pub(super) safe static weft_long_double_maxloc: Function;
    pub(crate) safe fn weft_long_double_to_quad(bits: &mut i128);
    pub(crate) safe fn weft_quad_to_long_double(bits: &mut i128);
}
