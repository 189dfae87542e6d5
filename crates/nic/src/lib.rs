//! What the network BTLs share. Internal to Weft: no stable interface.
//!
//! A NIC reaches only memory that is registered with it, and is reached by anyone on the network.
//! So both BTLs need [`Slots`] of pinned memory, a [`Registry`] that caches registrations without
//! ever using a stale one, and a [`Secret`] with which peers prove that they belong to the job.

mod address;
mod cache;
mod host;
mod maps;
mod nearest;
mod registry;
mod slots;
mod subnet;
mod watch;

use std::sync::Arc;
use std::time::Duration;

pub use address::{Directory, Secret, WIRE_VERSION, encode_address, lookup_address, version_mismatch};
pub use host::{blames_memlock, explain, load_library, shortage, start_thread, text};
pub use nearest::{LocalRank, Share, numa_node, sysfs};
pub use registry::{Pinned, Registry, pin_limit};
pub use slots::Slots;
pub use subnet::Subnet;
use weft_transport::{Peer, Peers, Role};

/// Whether the kernel reports unmapped memory, without which the program's buffers are registered for each message.
pub fn keeps_registrations() -> bool {
    watch::Watch::get().is_some()
}

/// What an endpoint is told as it opens.
#[derive(Clone)]
pub struct Setup {
    /// The endpoint itself.
    pub me: Peer,
    /// The process's table of peers.
    pub peers: Arc<Peers>,
    /// How many ranks of the job may connect to it.
    pub remote_ranks: usize,
    /// How many ranks of the job may share its NIC.
    pub host_ranks: usize,
    /// Where the addresses of its peers are.
    pub directory: Arc<dyn Directory>,
    /// How long a peer may take to answer a first connection.
    pub connect_timeout: Duration,
}

impl Setup {
    /// Whether this is a service thread's endpoint, which has little traffic and so few buffers.
    pub fn is_service(&self) -> bool {
        self.peers.name(self.me).role == Role::Service
    }

    /// The endpoints of the process's own job. Queues are sized for them, but take peers of other jobs too.
    pub fn expected_peers(&self) -> usize {
        2 * self.peers.ranks().len()
    }
}
