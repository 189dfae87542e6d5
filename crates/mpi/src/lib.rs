//! MPI's C interface, for any ABI. Internal to Weft.
//!
//! A library names its [`Abi`](abi::Abi), and exports the [`entries`] for it. An entry takes the global lock,
//! converts the arguments to the types of `args`, runs the function of the same name in `calls`, and gives an
//! error to its handler. The crate `mpi-gen` writes the entries from the signatures of those functions.
//!
//! Only the conversions, and the few calls that work in place on the program's requests and statuses, are
//! generic. The rest is compiled once, whatever the number of ABIs.

pub mod abi;
mod args;
mod attributes;
mod calls;
mod codes;
mod constants;
mod convert;
mod entry;
mod environment;
mod errors;
pub mod extensions;
mod fast;
mod fast_collectives;
mod fast_vci;
mod files;
pub mod fortran;
pub mod handle;
mod handlers;
mod lookup;
mod mapped;
mod objects;
mod operations;
mod predefined;
mod prelude;
mod requests;
mod status;
mod symbols;
mod table;
pub mod tools;
mod types;

/// The entry of each call, with the parameters that the call has in C.
///
/// # Safety
/// The arguments are what the standard asks of the call, in the ABI `A`. A pointer may also be null.
#[allow(non_snake_case, unused_unsafe, clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod entries {
    use std::ffi::{c_char, c_int, c_void};

    use crate::entry::{Owner, run_for_value, run_unlocked};
    use crate::prelude::*;
    use crate::{calls, fast, fast_vci};

    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}
