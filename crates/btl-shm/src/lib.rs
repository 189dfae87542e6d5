//! The shared-memory BTL. Internal to Weft.
//!
//! The ranks of a host share one sparse memfd, the [`Host`] file. Everything has a fixed place in it, so any
//! rank can map any part with no help from its owner. A page exists only once it is touched. The file has no
//! name, and goes when the last rank does.
//!
//! **Frames.** Every endpoint has one *inbox*, a pool of cells that all its peers write to. A sender gives its few
//! busiest peers a *ring* each, which is faster, and long frames then go in the pair's *bounce buffers*. One word,
//! the *doorbell*, tells an endpoint of everything but the rings that it polls, and tells senders that it sleeps.
//! `queues` puts these together. It is generic over a `Medium`, so that loom checks the very code that ranks run.
//!
//! **Gets and puts** are plain copies where the other side's memory is in the file, and `process_vm` calls
//! elsewhere. The owner of the memory copies half of a long get, if it is polling. `rma` chooses.
//!
//! **Other jobs** have files of their own. `guest` lets their ranks write to the same inboxes.

mod ancestor;
mod assist;
mod bounce;
mod doorbell;
mod endpoint;
mod free_list;
mod guest;
mod heap;
mod host;
mod host_medium;
mod huge_pages;
mod inbox;
mod index;
mod kind;
mod layout;
mod mapped;
mod medium;
#[cfg(test)]
mod model;
mod queues;
mod receiver;
mod ring;
mod rma;
mod sender;
mod single_copy;
mod socket;
mod stores;
mod sync;
mod timings;

pub use endpoint::{Config, Shm};
pub use guest::{Guest, Seats};
pub use host::Host;
pub use layout::VCIS;
pub use socket::Listener;
