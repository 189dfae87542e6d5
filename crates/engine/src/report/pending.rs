//! What a rank waits for, in the program's own terms.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use rustc_hash::FxHashMap;
use weft_coll::Arena;
use weft_pmi::report::{Kind, NearMiss, Operation, Wait};
use weft_pml::{Context, Pattern, Pending};
use weft_transport::Peer;

use crate::Engine;
use crate::comm::{Plane, Reserved};

/// Limits that keep a row short, and quick to make.
const MAX_OPERATIONS: usize = 4;
const MAX_NEAR_MISSES: usize = 2;
const MAX_SEARCHED: usize = 4096;

/// What a report says of a communicator.
pub(crate) struct Label {
    pub name: RefCell<String>,
    pub partners: Rc<[Peer]>,
}

/// The labels of all communicators, by context.
#[derive(Default)]
pub(crate) struct Labels(RefCell<FxHashMap<Context, Weak<Label>>>);

impl Labels {
    /// Returns false if a live communicator has `context` already.
    pub fn add(&self, context: Context, label: &Rc<Label>) -> bool {
        let mut labels = self.0.borrow_mut();
        // Those of freed communicators go whenever the table would grow.
        if labels.len() == labels.capacity() {
            labels.retain(|_, label| label.strong_count() > 0);
            let live = labels.len();
            labels.reserve(live);
        }
        labels.insert(context, Rc::downgrade(label)).is_none_or(|earlier| earlier.strong_count() == 0)
    }

    /// Whether the messages of any communicator go to `peer`.
    pub fn has_partner(&self, peer: Peer) -> bool {
        self.0.borrow().values().filter_map(Weak::upgrade).any(|label| label.partners.contains(&peer))
    }

    fn find(&self, context: Context) -> Option<Rc<Label>> {
        self.0.borrow().get(&context)?.upgrade()
    }

    fn name(&self, context: Context) -> String {
        let given = self.find(context).map(|label| label.name.borrow().chars().take(64).collect::<String>());
        given.filter(|name| !name.is_empty()).unwrap_or_else(|| match context {
            _ if context == Reserved::World.context() => "MPI_COMM_WORLD".to_owned(),
            _ if context == Reserved::Own.context() => "MPI_COMM_SELF".to_owned(),
            _ if context == Reserved::Shmem.context() => "SHMEM_TEAM_WORLD".to_owned(),
            _ if context == Reserved::Finalize.context() => "(all ranks)".to_owned(),
            // The same on every member, which tells two unnamed communicators apart.
            _ => format!("#{:x}", context.0),
        })
    }
}

impl Engine {
    /// Without a `peer`, the pattern's source says who the other side is.
    fn operation(&self, kind: Kind, pattern: Pattern, peer: Option<Peer>, bytes: usize) -> Operation {
        let context = Plane::Messages.of(pattern.context);
        let comm = self.labels.name(context);
        if !Plane::Messages.has(pattern.context) && !Plane::VciMessages.has(pattern.context) {
            return Operation {
                kind: Kind::Collective,
                comm,
                peer: None,
                is_foreign: false,
                tag: None,
                bytes: 0,
            };
        }
        let source = || self.labels.find(context)?.partners.get(pattern.source as usize).copied();
        let peer = peer.or_else(source);
        let tag = (pattern.tag != Pattern::ANY).then_some(pattern.tag as i32);
        Operation {
            kind,
            comm,
            peer: peer.map(|peer| self.peers().name(peer).rank),
            is_foreign: peer.is_some_and(|peer| !self.peers().is_own(peer)),
            tag,
            bytes: bytes as u64,
        }
    }

    pub(crate) fn describe_wait(&self, call: String) -> Wait {
        let cores: Vec<_> = self.each_core().collect();
        let exactly = |weft_pml::Envelope { context, source, tag, .. }| Pattern { context, source, tag };
        let probe = self.watchdog.probing.get().map(|pattern| Pending::Receive(pattern, 0));
        let mut all = probe
            .into_iter()
            .chain(cores.iter().flat_map(|core| core.pml.pending()).map(|(_, pending)| pending));

        let mut wait = Wait { call, ..Wait::default() };
        wait.pending.extend(self.watchdog.locking.borrow().iter().take(MAX_OPERATIONS - 1).map(
            |&(window, peer)| Operation {
                kind: Kind::Lock,
                comm: self.labels.name(window),
                peer: Some(self.peers().name(peer).rank),
                is_foreign: !self.peers().is_own(peer),
                tag: None,
                bytes: 0,
            },
        ));
        let in_arena = |arena: &Rc<Arena>| {
            self.operation(Kind::Receive, Pattern { context: arena.context(), ..Pattern::default() }, None, 0)
        };
        let room = MAX_OPERATIONS - 1 - wait.pending.len();
        wait.pending.extend(self.busy_arenas().iter().take(room).map(in_arena));
        for pending in all.by_ref().take(MAX_SEARCHED) {
            let operation = match pending {
                Pending::Receive(pattern, bytes) => self.operation(Kind::Receive, pattern, None, bytes),
                Pending::Transfer(from, bytes) => self.operation(Kind::Receive, exactly(from), None, bytes),
                Pending::Send(peer, to, bytes) => self.operation(Kind::Send, exactly(to), Some(peer), bytes),
            };
            if !wait.pending.contains(&operation) {
                wait.pending.push(operation);
            }
            if wait.pending.len() == MAX_OPERATIONS {
                break;
            }
        }
        wait.omitted = all.count() as u64;

        let messages = cores.iter().flat_map(|core| core.pml.unmatched()).take(MAX_SEARCHED).map(
            |(peer, envelope, bytes)| self.operation(Kind::Receive, exactly(envelope), Some(peer), bytes),
        );
        let near_miss = |message: Operation| {
            let differs = wait.pending.iter().find_map(|receive| sole_difference(receive, &message))?;
            Some(NearMiss { message, differs: differs.to_owned() })
        };
        wait.near_misses = messages.filter_map(near_miss).take(MAX_NEAR_MISSES).collect();
        wait
    }
}

fn sole_difference(receive: &Operation, message: &Operation) -> Option<&'static str> {
    let source =
        receive.peer.is_none_or(|_| (receive.peer, receive.is_foreign) == (message.peer, message.is_foreign));
    let tag = receive.tag.is_none_or(|_| receive.tag == message.tag);
    match (receive.kind, message.kind, receive.comm == message.comm, source, tag) {
        (Kind::Receive, Kind::Receive, false, true, true) => Some("communicator"),
        (Kind::Receive, Kind::Receive, true, false, true) => Some("source"),
        (Kind::Receive, Kind::Receive, true, true, false) => Some("tag"),
        _ => None,
    }
}
