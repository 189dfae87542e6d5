//! The state of the matching layer. The modules above this one each add one part of its behaviour.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use weft_transport::{Peer, Throttle};

use crate::id::RequestId;
use crate::matching::{PostedQueue, Unexpected};
use crate::message::{Message, Reassembly};
use crate::peers::PeerStates;
use crate::pipeline::Check;
use crate::request::Requests;
use crate::spares::Spares;
use crate::wire::Control;

/// The unexpected payload that a rank holds before it asks senders to wait for their receives.
pub const UNEXPECTED_BUDGET: usize = 32 << 20;

/// One rank's side of all its messages.
pub struct Pml {
    pub(crate) requests: Requests,
    pub(crate) peers: PeerStates,
    pub(crate) posted: PostedQueue,
    pub(crate) unexpected: Unexpected<Message>,
    /// The slots of the unexpected messages that their senders can still cancel, by sender and send.
    pub(crate) cancellable: FxHashMap<(Peer, RequestId), u32>,
    pub(crate) spares: Spares,
    /// The message of each peer that its next `More` frame continues.
    pub(crate) reassembling: FxHashMap<Peer, Reassembly>,
    /// For the peers whose pipelines have been taken over: when to ask for one again.
    pub(crate) takeovers: FxHashMap<Peer, Throttle<256>>,
    /// See [`set_attended`](Self::set_attended).
    pub(crate) is_attended: bool,
    /// For the pipelines that could be taken over, earliest first.
    pub(crate) checks: VecDeque<Check>,
    /// How many receives are in an RGET.
    pub(crate) rgets: usize,
    /// The sends that have had their last reply, and are yet to be completed.
    pub(crate) acknowledged: Vec<u32>,
    /// The replies that are yet to be sent.
    pub(crate) replies: Vec<(Peer, Control)>,
    /// Whether either of the two above, the checks or a peer's queues have work for [`progress`](Self::progress).
    pub(crate) due: bool,
    /// Whether this poll completed the last posted receive, or began to store a long unexpected message. It then ends
    /// early: further frames would be unexpected, and cost a second copy.
    pub(crate) satisfied: bool,
    pub(crate) unexpected_bytes: usize,
    pub(crate) unexpected_budget: usize,
    /// The peers that have been sent `Pause`.
    pub(crate) paused: Vec<Peer>,
}

impl Default for Pml {
    fn default() -> Self {
        Self::with_budget(UNEXPECTED_BUDGET)
    }
}

impl Pml {
    /// As the default, with another [`UNEXPECTED_BUDGET`].
    pub fn with_budget(unexpected_budget: usize) -> Self {
        Self {
            requests: Requests::default(),
            peers: PeerStates::default(),
            posted: PostedQueue::default(),
            unexpected: Unexpected::default(),
            cancellable: FxHashMap::default(),
            spares: Spares::default(),
            reassembling: FxHashMap::default(),
            takeovers: FxHashMap::default(),
            is_attended: false,
            checks: VecDeque::new(),
            rgets: 0,
            acknowledged: Vec::new(),
            replies: Vec::new(),
            due: false,
            satisfied: false,
            unexpected_bytes: 0,
            unexpected_budget,
            paused: Vec::new(),
        }
    }

    /// Has the next [`progress`](Self::progress) send `reply`. A poll's sink cannot call the BTL itself.
    #[inline(never)]
    pub(crate) fn reply(&mut self, peer: Peer, reply: Control) {
        self.replies.push((peer, reply));
        self.due = true;
    }
}
