//! Errors that a program can handle, in the classes of the MPI standard.

use std::fmt;

use weft_pml::Context;

/// A result with the engine's [`Error`].
pub type Result<T = ()> = std::result::Result<T, Error>;

macro_rules! classes {
    ($($name:ident = $value:literal: $meaning:literal,)*) => {
        /// An error class, with its value in the standard ABI.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Class {
            $(#[doc = $meaning] $name = $value,)*
        }

        impl Class {
            /// The class with this value.
            pub fn from_code(code: i32) -> Option<Self> {
                match code {
                    $($value => Some(Self::$name),)*
                    _ => None,
                }
            }

            /// What it stands for.
            pub fn meaning(self) -> &'static str {
                match self {
                    $(Self::$name => $meaning,)*
                }
            }
        }
    };
}

classes! {
    Buffer = 1: "a buffer is not valid",
    Count = 2: "a count is not valid",
    Type = 3: "a datatype is not valid",
    Tag = 4: "a tag is not valid",
    Comm = 5: "a communicator is not valid",
    Rank = 6: "a rank is not valid",
    Request = 7: "a request is not valid",
    Root = 8: "a root is not valid",
    Group = 9: "a group is not valid",
    Op = 10: "an operation is not valid",
    Topology = 11: "a topology is not valid",
    Dims = 12: "a dimension is not valid",
    Arg = 13: "an argument is not valid",
    Unknown = 14: "the cause is not known",
    Truncate = 15: "a message was longer than its receive buffer",
    Other = 16: "an error of no other class",
    Intern = 17: "a fault inside the library",
    Pending = 18: "a request has not completed",
    InStatus = 19: "the statuses hold the errors",
    Access = 20: "permission is denied",
    Amode = 21: "a file's access mode is not valid",
    Assert = 22: "an assertion is not valid",
    BadFile = 23: "a file name is not valid",
    Base = 24: "a base address is not valid",
    Conversion = 25: "a data conversion failed",
    Disp = 26: "a displacement is not valid",
    DupDatarep = 27: "the data representation is defined already",
    FileExists = 28: "the file exists",
    FileInUse = 29: "the file is in use",
    File = 30: "a file handle is not valid",
    InfoKey = 31: "an info key is not valid",
    InfoNokey = 32: "the info object has no such key",
    InfoValue = 33: "an info value is not valid",
    Info = 34: "an info object is not valid",
    Io = 35: "input or output failed",
    Keyval = 36: "an attribute key is not valid",
    Locktype = 37: "a lock type is not valid",
    Name = 38: "the service name is not published",
    NoMem = 39: "there is not enough memory",
    NotSame = 40: "the ranks disagree in a collective call",
    NoSpace = 41: "there is not enough space",
    NoSuchFile = 42: "the file does not exist",
    Port = 43: "a port name is not valid",
    Quota = 44: "a quota is used up",
    ReadOnly = 45: "the file is read-only",
    RmaAttach = 46: "the memory cannot be attached",
    RmaConflict = 47: "accesses to a window conflict",
    RmaRange = 48: "an access lies outside its window",
    RmaShared = 49: "the memory cannot be shared",
    RmaSync = 50: "a window is wrongly synchronised",
    Service = 51: "a service name is not valid",
    Size = 52: "a size is not valid",
    Spawn = 53: "processes could not be started",
    UnsupportedDatarep = 54: "the data representation is not supported",
    UnsupportedOperation = 55: "the operation is not supported",
    Win = 56: "a window is not valid",
    RmaFlavor = 57: "the window is of the wrong flavor",
    ProcAborted = 58: "a process has aborted",
    ValueTooLarge = 59: "a value is too large for its result",
    Session = 60: "a session is not valid",
    Errhandler = 61: "an error handler is not valid",
    Abi = 62: "the ABI is not set up for this",
}

impl Class {
    /// Its name in C: `MPI_ERR_RMA_SYNC`.
    pub fn name(self) -> String {
        let spell = |c: char| c.is_uppercase().then_some('_').into_iter().chain([c.to_ascii_uppercase()]);
        "MPI_ERR".chars().chain(format!("{self:?}").chars().flat_map(spell)).collect()
    }
}

/// Returns an [`Error`] of a [`Class`] from the function, unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($holds:expr, $class:ident, $($message:tt)+) => {
        match $holds {
            true => {}
            false => return Err($crate::error!($class, $($message)+)),
        }
    };
}

/// Makes an [`Error`] of a [`Class`], with a message as `format!` takes it.
#[macro_export]
macro_rules! error {
    ($class:ident, $($message:tt)+) => {
        $crate::Error::new($crate::Class::$class, format_args!($($message)+))
    };
}

/// What was wrong, and what to do. The interface that reports it adds the name of the call.
#[derive(Clone, Debug)]
pub struct Error(Box<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    code: i32,
    message: String,
    context: Option<Context>,
}

impl Error {
    /// An error of `class`.
    #[cold]
    #[inline(never)]
    pub fn new(class: Class, message: impl fmt::Display) -> Self {
        Self::with_code(class as i32, message)
    }

    /// An error whose code came from the program, and may be one of its own.
    #[cold]
    pub fn with_code(code: i32, message: impl fmt::Display) -> Self {
        Self(Box::new(Inner { code, message: message.to_string(), context: None }))
    }

    /// Says which communicator the error belongs to, for calls that name none.
    #[must_use]
    pub fn on(mut self, context: Context) -> Self {
        self.0.context = Some(context);
        self
    }

    /// Its class, or the program's own code.
    pub fn code(&self) -> i32 {
        self.0.code
    }

    /// What [`on`](Self::on) was given.
    pub fn context(&self) -> Option<Context> {
        self.0.context
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<weft_datatype::Error> for Error {
    #[cold]
    fn from(error: weft_datatype::Error) -> Self {
        let class = match error {
            weft_datatype::Error::Overflow => Class::Count,
            weft_datatype::Error::TooDeep => Class::Type,
            weft_datatype::Error::OutOfRange { .. } => Class::Conversion,
            _ => Class::Arg,
        };
        Self::new(class, error)
    }
}
