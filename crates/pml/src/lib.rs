//! Two-sided messages: matching, and the eager and rendezvous protocols. Internal to Weft.
//!
//! [`Pml`] is a state machine with no I/O of its own. Its owner polls a [`Link`](weft_transport::Link) with the
//! `Pml` as the sink, then calls [`Pml::progress`], which sends the replies that the poll made due.
//!
//! | Message | Protocol | Frames |
//! |---|---|---|
//! | Fits one frame | Eager | `Eager` |
//! | Up to the peer's eager limit | Eager | `First`, `More`...; a synchronous one is acknowledged by `Fin` |
//! | Longer, in long runs | Rendezvous by RGET | `Rts`; the receiver reads the payload with gets, and replies `Fin`. If the send buffer has gaps, the receiver first asks where its runs are, with `ListRuns` |
//! | Longer, in short runs, or where a get is impossible or slower | Rendezvous by pipeline | `Rts`, `Cts`, `Data`...; and `Fin`, if the receiver could have taken it over |
//!
//! A *run* is a contiguous part of a buffer. RTS is "request to send", and CTS "clear to send".
//!
//! A receiver that holds too much unexpected payload replies `Pause`. Until `Resume`, the sender then waits for
//! the match of every message: the shortest go as synchronous ones, and the others by rendezvous.
//!
//! A send starts in `eager.rs` and, unless it ends there, goes on in `send.rs`. A receive starts in `receive.rs`.
//! Every frame that a poll finds enters through `incoming.rs`.

mod completion;
mod copy;
mod delivery;
mod eager;
mod envelope;
mod id;
mod incoming;
mod matching;
mod message;
mod outbox;
mod outgoing;
mod peers;
mod pipeline;
mod progress;
mod receive;
mod registration;
mod rendezvous;
mod request;
mod rget;
mod send;
mod spares;
mod state;
mod unexpected;
mod wire;

pub use completion::Pending;
pub use envelope::{Context, Envelope, Fate, Pattern, Status};
pub use id::{MessageId, RequestId, Waker};
pub use outgoing::Mode;
pub use peers::Traffic;
pub use state::{Pml, UNEXPECTED_BUDGET};
