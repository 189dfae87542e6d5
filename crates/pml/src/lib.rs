//! Two-sided messages: matching, and the eager and rendezvous protocols. Internal to Weft.
//!
//! [`Pml`] is a state machine with no I/O of its own. Its owner polls a [`Link`] with the `Pml` as
//! the sink, then calls [`Pml::progress`], which sends the answers that the poll made due.
//!
//! | Message | Frames |
//! |---|---|
//! | Fits one frame | `Eager` |
//! | Up to the peer's eager limit | `First`, `More`...; a synchronous one is answered by `Done` |
//! | Larger, long runs | `Offer`; the receiver gets the data and answers `Done`. If the sender's buffer has gaps, the receiver asks `WantRuns` first |
//! | Larger, short runs, no get, or a stream is faster | `Offer`, `WantData`, `Data`, `More`... |
//!
//! A receiver that holds too much unexpected payload answers `Hold`, and the sender then offers even
//! its small messages, until `Resume`.

mod envelope;
mod kept;
mod lane;
mod matching;
mod pace;
mod pull;
mod receive;
mod request;
mod send;
mod short;
mod spares;
mod wire;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use weft_transport::{Btl, Link, Peer, Result};

pub use envelope::{Context, Envelope, Pattern, Status};
pub use kept::MessageId;
pub use lane::Traffic;
pub use request::{Pending, RequestId};
pub use send::Mode;
pub use short::TINY;

use kept::Message;
use lane::Lane;
use matching::{Posted, Unexpected};
use pace::Paces;
use receive::Arriving;
use request::Requests;
use spares::Spares;
use wire::Control;

/// The unexpected payload that a rank holds before it asks senders to wait for their receives.
pub const UNEXPECTED_BUDGET: usize = 32 << 20;

/// One rank's side of all its messages.
pub struct Pml {
    requests: Requests,
    posted: Posted,
    unexpected: Unexpected<Message>,
    spares: Spares,
    lanes: Vec<Lane>,
    /// Sends that wait for room, in order.
    outboxes: FxHashMap<Peer, VecDeque<u32>>,
    /// The message of each peer that `More` frames continue.
    arriving: FxHashMap<Peer, Arriving>,
    /// Receives with gets to post, or to wind up.
    pulling: VecDeque<u32>,
    paces: Paces,
    /// Sends whose peer has finished with them, and whose registration must end.
    acknowledged: Vec<u32>,
    answers: Vec<(Peer, Control)>,
    /// Whether any of the four collections above needs [`Self::progress`].
    due: bool,
    /// Whether this poll completed the last posted receive.
    satisfied: bool,
    unexpected_bytes: usize,
    budget: usize,
    /// The peers that were told to hold.
    held: Vec<Peer>,
}

impl Pml {
    /// The state of one rank in a job of `ranks`.
    pub fn new(ranks: u32) -> Self {
        Self::with_budget(ranks, UNEXPECTED_BUDGET)
    }

    /// As [`new`](Self::new), with another [`UNEXPECTED_BUDGET`].
    pub fn with_budget(ranks: u32, budget: usize) -> Self {
        Self {
            requests: Requests::default(),
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            spares: Spares::default(),
            lanes: vec![Lane::default(); ranks as usize],
            outboxes: FxHashMap::default(),
            arriving: FxHashMap::default(),
            pulling: VecDeque::new(),
            paces: Paces::default(),
            acknowledged: Vec::new(),
            answers: Vec::new(),
            due: false,
            satisfied: false,
            unexpected_bytes: 0,
            budget,
            held: Vec::new(),
        }
    }

    /// Does the work that a poll made due, and retries what met a full queue. It follows every
    /// poll, and says whether anything happened.
    #[inline(always)]
    pub fn progress<B: Btl>(&mut self, link: &mut Link<B>) -> Result<bool> {
        self.satisfied = false;
        if self.due { self.catch_up(link) } else { Ok(false) }
    }

    #[inline(never)]
    fn catch_up<B: Btl>(&mut self, link: &mut Link<B>) -> Result<bool> {
        let mut active = !self.acknowledged.is_empty();
        while let Some(index) = self.acknowledged.pop() {
            self.finish_send(link, index);
        }
        active |= self.post_gets(link)?;
        active |= !self.answers.is_empty();
        for (peer, answer) in self.answers.drain(..) {
            link.send_soon(peer, bytemuck::bytes_of(&answer))?;
        }
        active |= self.drain_outboxes(link)?;
        self.due = !self.outboxes.is_empty() || !self.pulling.is_empty();
        Ok(active)
    }

    /// Whether [`progress`](Self::progress) has work, even if no frame comes.
    #[inline(always)]
    pub fn is_due(&self) -> bool {
        self.due
    }

    /// Whether no frame waits to be sent and no transfer is under way that this rank drives.
    pub fn is_idle(&self) -> bool {
        !self.due && !self.requests.any_pulling()
    }

    /// Tries to cancel a request. Its [`Status`] tells, once it is complete, whether that worked.
    pub fn cancel<B: Btl>(&mut self, link: &mut Link<B>, id: RequestId) -> Result<()> {
        if self.requests.find(id).is_some() {
            self.cancel_receive(id.index());
            self.cancel_send(link, id)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn answer(&mut self, peer: Peer, answer: Control) {
        self.answers.push((peer, answer));
        self.due = true;
    }
}
