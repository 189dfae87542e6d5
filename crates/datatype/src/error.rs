//! What can be wrong with a datatype or its use.

use crate::{Basic, MAX_DEPTH};

/// Why a datatype could not be made or used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A size, bound or displacement does not fit an address.
    #[error(
        "the datatype's size or extent overflows an address; use smaller counts, strides or displacements"
    )]
    Overflow,
    /// More than [`MAX_DEPTH`] constructors are nested.
    #[error("datatypes nest at most {MAX_DEPTH} deep; describe the repetition with counts instead")]
    TooDeep,
    /// The arguments of a constructor contradict each other.
    #[error("{0}")]
    Argument(String),
    /// A value is too wide for its external32 form.
    #[error("the {} value {value} does not fit the {} bytes of external32; use a type of fixed width",
        .basic.name(), .basic.external32_size())]
    OutOfRange {
        /// The value's type.
        basic: Basic,
        /// The value.
        value: i128,
    },
}
