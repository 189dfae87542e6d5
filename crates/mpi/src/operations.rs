//! The objects behind operation handles, and reductions with a predefined operation or the program's own.

use std::ffi::c_void;

use weft_coll::Reduction;
use weft_datatype::Datatype;
use weft_datatype::reduce::{Op, kernel};
use weft_engine::coll::UserOperation;
use weft_engine::{LockGuard, Result, ensure, error};

use crate::handle::{MPI_Datatype, MPI_Op};
use crate::predefined;
use crate::table::{Object, object};
use crate::types::TypeObject;

/// The function of one of the program's operations, with a way to call it in its own ABI.
#[derive(Clone, Copy)]
pub struct UserFunction {
    pub address: *mut c_void,
    /// The largest count that it can be given.
    pub most: usize,
    pub call: unsafe fn(address: *mut c_void, input: *mut u8, inout: *mut u8, count: usize, MPI_Datatype),
}

pub struct OpObject {
    pub function: UserFunction,
    pub commutes: bool,
}
object!(OpObject, Op);

impl UserFunction {
    /// Calls it on `count` instances, in as many pieces as its type of count needs.
    ///
    /// # Safety
    /// Both addresses hold that many instances of the datatype, which has this extent.
    unsafe fn apply(self, input: *mut u8, inout: *mut u8, count: usize, extent: isize, handle: MPI_Datatype) {
        for first in (0..count).step_by(self.most) {
            let [input, inout] = [input, inout].map(|base| base.wrapping_offset(first as isize * extent));
            // SAFETY: the caller's promise, and `call` was chosen for this function.
            unsafe { (self.call)(self.address, input, inout, self.most.min(count - first), handle) }
        }
    }

    /// The program may free its operation and its datatype while the result is in use. The function then gets
    /// a temporary handle for the datatype.
    fn bind(self, handle: MPI_Datatype, datatype: Datatype) -> UserOperation {
        Box::new(move |engine, input, inout, count| {
            let (guard, extent) = (engine.guard(), datatype.extent());
            let table = TypeObject::table(guard);
            let freed = !handle.is_predefined() && table.get(handle).is_none();
            let temporary = freed.then(|| TypeObject::handle(guard, &datatype));
            // SAFETY: a user operation is given that many instances, and takes the lock itself for any call.
            unsafe {
                guard.unlocked(|| self.apply(input, inout, count, extent, temporary.unwrap_or(handle)))
            };
            temporary.map(|handle| table.remove(handle));
        })
    }
}

/// How `op` combines vectors of `count` instances of `datatype`, which the program knows by `handle`.
#[inline(always)]
pub fn reduction<'a>(
    guard: &LockGuard,
    op: MPI_Op,
    count: usize,
    handle: MPI_Datatype,
    datatype: &'a Datatype,
) -> Result<(Reduction<'a>, Option<UserOperation>)> {
    let Some(op) = predefined::op(op) else {
        let function = OpObject::find(guard, op, "op")?.function;
        return Ok((Reduction::User(count, datatype), Some(function.bind(handle, datatype.clone()))));
    };
    ensure!(!matches!(op, Op::Replace | Op::NoOp), Op, "{} is only for one-sided calls", op.name());
    let kernel = datatype.element().and_then(|element| kernel(op, element)).ok_or_else(|| {
        let element =
            datatype.element().map_or("a datatype that mixes predefined types", |element| element.name());
        error!(Op, "{} is not defined on {element}; use another datatype, or MPI_Op_create", op.name())
    })?;
    Ok((Reduction::Kernel(kernel), None))
}
