//! What the head and a host's node say to each other.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::{Binding, Program};

/// One host's share of a job.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub(crate) size: u32,
    /// Each rank of this host, with its index into `programs`.
    pub(crate) ranks: Vec<(u32, u32)>,
    pub(crate) programs: Vec<Program>,
    pub(crate) binding: Binding,
    /// Variables to set on top of the node's own.
    pub(crate) environment: Vec<(OsString, OsString)>,
    /// The launcher's working directory. Empty on its own host, where ranks inherit it.
    pub(crate) directory: OsString,
}

/// From the head to a node.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// An agent's first order.
    Start(Assignment),
    /// A PMI line for a rank.
    Reply { rank: u32, line: String },
    /// Input for rank 0, or its end if empty. The next comes after [`Event::InputTaken`].
    Input(Vec<u8>),
    /// Pass a signal on to every rank.
    Signal(i32),
    /// The job is over: send every rank this signal, unless the terminal has already.
    End(Option<i32>),
    /// Stop reading the ranks' output, because its reader is behind, or start again.
    Hold(bool),
}

/// From a node to the head.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    /// Comes first, with the CPUs that the host's ranks have in all, and the list of each one's own.
    Placed {
        cores: usize,
        cpus: Vec<(u32, String)>,
    },
    Output {
        rank: u32,
        stream: Stream,
        bytes: Vec<u8>,
    },
    /// Bytes from a rank's PMI socket.
    Pmi {
        rank: u32,
        bytes: Vec<u8>,
    },
    InputTaken,
    /// A rank could not be started or served. `what` goes after its name.
    Trouble {
        rank: u32,
        status: u8,
        what: String,
    },
    /// It comes after all that the rank wrote. `prompted` means that it was alive at [`Order::End`].
    Exited {
        rank: u32,
        exit: Exit,
        prompted: bool,
    },
    /// An agent's last word.
    Done,
}

impl Event {
    /// The rank that it is about.
    pub(crate) fn rank(&self) -> Option<u32> {
        match *self {
            Self::Output { rank, .. }
            | Self::Pmi { rank, .. }
            | Self::Trouble { rank, .. }
            | Self::Exited { rank, .. } => Some(rank),
            Self::Placed { .. } | Self::InputTaken | Self::Done => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stream {
    Stdout,
    Stderr,
}

/// How a process ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Exit {
    Code(u8),
    Signal(i32),
}

impl Exit {
    /// The status as a shell would give it.
    pub(crate) fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 | signal as u8,
        }
    }
}
