//! The contract between Weft and a byte-transfer layer (BTL). Internal to Weft: no stable interface.
//!
//! # The life of a BTL
//!
//! **Opening.** A BTL is one *endpoint*. The runtime opens it while the job starts, and publishes its *address*,
//! a few bytes that say how to reach it. From then on it accepts connections, with no call from the program.
//!
//! **Peers.** Other endpoints are [`Peer`]s: indices into this process's table of [`Peers`], which grows as jobs
//! are added. A BTL looks a peer's address up when it is first used, connects, and keeps its state for it in a
//! [`PeerMap`]. An index means nothing in another process, so the wire carries [`Name`]s.
//!
//! **Moving data.** The protocols drive the endpoint from one thread at a time, and no call blocks. When a queue
//! is full or a connection is not yet made, the answer is [`Posted::Busy`]: poll, and try again.
//!
//! - *Frames* are reliable and ordered for each peer. [`Btl::send`] lends the caller the frame to fill, and
//!   [`Btl::poll`] lends it to the receiver's [`Sink`].
//! - *One-sided operations* work on memory that both ends have [registered](Btl::register). Each ends in one
//!   completion, which says only that the local buffer is free, or filled. Only [`Btl::flush`] orders them,
//!   against frames or, unless they are [ordered](Limits::ordered), among themselves.
//! - What can be done with a peer is in its [`Limits`]. No protocol asks which BTL it has: each sees one that
//!   [routes](Routes) to all.
//!
//! **Sleeping.** [`Btl::arm`], wait on the descriptors, and [`Btl::disarm`].
//!
//! **Errors.** After a [refusal](Error::is_refusal) the caller takes another way, such as frames in place of a
//! get. Any other error ends the job, and [names the peer](Error::about) that it concerns.
//!
//! **Ending.** A rank polls until it is [idle](Btl::is_idle). A NIC drops what is in flight when its process ends,
//! so the rank then meets all others through the launcher, or has its frames [confirmed](Btl::confirm).
//!
//! [`Link`] is the progress loop over a BTL, [`sim`] is a BTL that misbehaves in every way that the
//! contract allows, and [`conformance`] is the suite that every BTL passes.

mod backoff;
mod btl;
pub mod conformance;
mod error;
mod link;
mod memory;
mod peers;
mod piece;
mod segments;
pub mod sim;
mod token;

pub use backoff::{Backoff, SpinPolicy, Throttle, YieldCost, sleep_on};
pub use btl::{
    Access, Atomic, Atomics, Btl, Burst, Limits, LocalKey, Peek, Peeked, Posted, Region, Remote, RemoteKey,
    Routes, Sink,
};
pub use error::{Error, Result};
pub use link::{Dispatch, Link};
pub use memory::{Lease, Mapping, Segment};
pub use peers::{JobId, Name, Peer, PeerMap, Peers, Role};
pub use piece::Piece;
pub use token::{Class, Token};
