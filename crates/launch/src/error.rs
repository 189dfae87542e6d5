//! Why a job could not be started. What goes wrong later is told through its output and status.

/// The result of preparing or starting a job.
pub type Result<T> = std::result::Result<T, Error>;

/// A job that cannot be started as asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command line, a hostfile or the plan makes no sense. The text says what would.
    #[error("{0}")]
    Usage(String),
    /// The system refused the launcher a process or a descriptor.
    #[error("cannot start the launcher: {0}; check the limits that `ulimit -a` shows")]
    System(#[from] std::io::Error),
}

/// Returns [`Error::Usage`] with a formatted message.
macro_rules! usage {
    ($($message:tt)*) => { return Err($crate::Error::Usage(format!($($message)*))) };
}
pub(crate) use usage;
