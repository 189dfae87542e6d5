//! The BTLs that reach other hosts.

use std::sync::Arc;

use weft_btl_shm::Shm;
use weft_pmi::Job;
use weft_transport::{Error, Result};

use crate::Settings;

/// One endpoint's way to the ranks that shared memory does not reach.
pub type Network = Shm;

/// Network endpoints whose cards are published, and not yet visible to other ranks.
pub enum Opening {}

/// Opens this rank's network endpoints and publishes their cards.
pub fn open(_: &Arc<Job>, _: &Settings) -> Result<Opening> {
    Err(Error::failed(
        "this job needs a network BTL, and none is built; run it on one host with WEFT_BTL=shm",
    ))
}

impl Opening {
    /// After a fence: the rank's own endpoint and its service endpoint.
    pub fn finish(self) -> Result<[Network; 2]> {
        match self {}
    }
}
