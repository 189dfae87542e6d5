//! The error of a BTL and of the protocols on it.

use std::fmt;

/// A result with the transport's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// What failed, why, and what to do. One pointer wide, so that results return in registers.
#[derive(Clone, Debug)]
pub struct Error(Box<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    refusal: bool,
    message: String,
}

impl Error {
    /// A fault that the job cannot outlive.
    #[cold]
    pub fn failed(message: impl fmt::Display) -> Self {
        Self(Box::new(Inner { refusal: false, message: message.to_string() }))
    }

    /// The system declined this request, and the endpoint still works.
    #[cold]
    pub fn refused(message: impl fmt::Display) -> Self {
        Self(Box::new(Inner { refusal: true, message: message.to_string() }))
    }

    /// Bytes from the wire that no Weft of this version sends.
    #[cold]
    pub fn malformed(what: &str, from: crate::Peer) -> Self {
        Self::failed(format_args!(
            "malformed {what} from endpoint {from}; check that every rank runs the same version of Weft"
        ))
    }

    /// Whether the caller may go on by another route.
    pub fn is_refusal(&self) -> bool {
        self.0.refusal
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}
