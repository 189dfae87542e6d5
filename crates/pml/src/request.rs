//! Requests: their table, and how a caller learns that one is complete.

use std::ops::{Index, IndexMut};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use weft_datatype::Buffer;
use weft_datatype::reduce::Fold;
use weft_transport::Peer;

use crate::pull::Pull;
use crate::send::Sending;
use crate::short::try_copy;
use crate::{Envelope, Pattern, Pml, Status};

/// Names a request until it is taken or detached. A stale name is never mistaken for a new request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct RequestId {
    index: u32,
    generation: u32,
}

impl RequestId {
    /// Any send that completed at once. It takes no slot, and may be taken any number of times.
    pub const DONE: Self = Self { index: u32::MAX, generation: 0 };
    /// A generation has this many bits, which leaves a handle room for its kind.
    pub const GENERATION_BITS: u32 = 24;

    /// The name with these parts. It need not name a request.
    #[inline]
    pub fn from_parts(index: u32, generation: u32) -> Self {
        Self { index, generation }
    }

    /// Its slot.
    #[inline]
    pub fn index(self) -> u32 {
        self.index
    }

    /// Which use of the slot it is.
    #[inline]
    pub fn generation(self) -> u32 {
        self.generation
    }
}

// A tag of a whole word lets a state be built in place, by aligned stores.
#[repr(u64)]
pub enum State {
    /// With the next in the list of free slots.
    Free(u32),
    /// A receive with no message yet. Its pattern is in `status.envelope`.
    Posted(Buffer),
    /// A receive that has asked this peer for a stream.
    Asking(Buffer, Peer),
    /// A receive that `More` frames are filling.
    Filling(Buffer),
    Pulling(Box<Pull>),
    Sending(Box<Sending>),
    Complete,
}

pub struct Request {
    pub state: State,
    pub status: Status,
    generation: u32,
    /// Nobody will take it: completion frees it.
    detached: bool,
    /// It is in [`Requests::folds`].
    folds: bool,
}

impl Request {
    #[inline(always)]
    pub fn pattern(&self) -> Pattern {
        Pattern::of(&self.status.envelope, 0)
    }

    /// Completes a posted receive with the whole of its message, if a copy is all that this takes.
    #[inline(always)]
    pub fn complete_plainly(&mut self, envelope: Envelope, bytes: &[u8]) -> bool {
        let is_plain = matches!(&self.state, State::Posted(buffer)
            if !(self.detached | self.folds) && try_copy(buffer, bytes));
        if is_plain {
            self.status = Status::whole(envelope, bytes.len());
            // A contiguous buffer owns nothing, and the call that drops a state is dear beside a short message.
            std::mem::forget(std::mem::replace(&mut self.state, State::Complete));
        }
        is_plain
    }
}

#[derive(Default)]
pub struct Requests {
    slots: Vec<Request>,
    /// The first of a list of free slots, which ends at the number of slots.
    free: u32,
    /// The unfinished receives that reduce their message. The buffer of each is its fold's landing.
    folds: FxHashMap<u32, Fold>,
    /// The receives in [`State::Pulling`].
    pub pulls: usize,
}

impl Requests {
    #[inline(always)]
    pub fn insert(&mut self, state: State, envelope: Envelope) -> RequestId {
        self.insert_with(state, Status { envelope, ..Status::default() })
    }

    #[inline(always)]
    pub fn insert_with(&mut self, state: State, status: Status) -> RequestId {
        let index = self.free;
        let request = match self.slots.get_mut(index as usize) {
            Some(request) => request,
            None => Self::grow(&mut self.slots),
        };
        let State::Free(next) = request.state else { unreachable!("a slot in use is listed as free") };
        self.free = next;
        // A free slot owns nothing, so there is nothing to drop.
        std::mem::forget(std::mem::replace(&mut request.state, state));
        request.status = status;
        RequestId { index, generation: request.generation }
    }

    #[cold]
    fn grow(slots: &mut Vec<Request>) -> &mut Request {
        let index = slots.len();
        slots.push(Request {
            state: State::Free(index as u32 + 1),
            status: Status::default(),
            generation: 0,
            detached: false,
            folds: false,
        });
        &mut slots[index]
    }

    #[inline]
    pub fn id(&self, index: u32) -> RequestId {
        RequestId { index, generation: self[index].generation }
    }

    #[inline]
    pub fn find(&mut self, id: RequestId) -> Option<&mut Request> {
        let request = self.slots.get_mut(id.index as usize)?;
        (request.generation == id.generation && !matches!(request.state, State::Free(_))).then_some(request)
    }

    /// Completes a posted receive with the whole of its message.
    #[inline(always)]
    pub fn deliver(&mut self, index: u32, envelope: Envelope, bytes: &[u8]) {
        let request = &mut self[index];
        if !request.complete_plainly(envelope, bytes) {
            request.status = Status::whole(envelope, bytes.len());
            self.unpack(index, bytes);
        }
    }

    /// All the requests, by slot.
    #[inline(always)]
    pub fn slots(&mut self) -> &mut [Request] {
        &mut self.slots
    }

    #[inline(never)]
    fn unpack(&mut self, index: u32, bytes: &[u8]) {
        let State::Posted(buffer) = &self[index].state else {
            unreachable!("only posted receives are matched")
        };
        self.store(index, buffer, 0, bytes);
        self[index].status.len = bytes.len().min(buffer.len());
        self.complete(index);
    }

    /// Makes a new receive reduce its message.
    pub fn set_fold(&mut self, index: u32, fold: Fold) {
        self[index].folds = true;
        self.folds.insert(index, fold);
    }

    #[inline]
    pub fn fold(&self, index: u32) -> Option<&Fold> {
        if self[index].folds { self.folds.get(&index) } else { None }
    }

    /// Gives a receive the part of `bytes`, which begin at `at` in its message, that its `buffer` has room for.
    pub fn store(&self, index: u32, buffer: &Buffer, at: usize, bytes: &[u8]) {
        let Some(room) = buffer.len().checked_sub(at) else { return };
        let bytes = &bytes[..bytes.len().min(room)];
        match self.fold(index) {
            Some(fold) => fold.absorb(at, bytes),
            None => buffer.unpack(at, bytes),
        }
    }

    pub fn complete(&mut self, index: u32) {
        let request = &mut self.slots[index as usize];
        request.state = State::Complete;
        if std::mem::take(&mut request.folds) {
            self.folds.remove(&index);
        }
        if request.detached {
            request.detached = false;
            self.release(index);
        }
    }

    /// Frees a complete request.
    #[inline(always)]
    fn release(&mut self, index: u32) {
        let request = &mut self.slots[index as usize];
        let next = std::mem::replace(&mut self.free, index);
        std::mem::forget(std::mem::replace(&mut request.state, State::Free(next)));
        request.generation = (request.generation + 1) % (1 << RequestId::GENERATION_BITS);
    }

    pub fn any_pulling(&self) -> bool {
        self.pulls > 0
    }
}

impl Index<u32> for Requests {
    type Output = Request;

    #[inline]
    fn index(&self, index: u32) -> &Request {
        &self.slots[index as usize]
    }
}

impl IndexMut<u32> for Requests {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut Request {
        &mut self.slots[index as usize]
    }
}

/// What an unfinished request waits for, to explain a hang.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pending {
    /// A message, of up to this many bytes.
    Receive(Pattern, usize),
    /// A receive at this peer, for this many bytes.
    Send(Peer, Envelope, usize),
    /// The rest of a message that it has matched.
    Transfer(Envelope, usize),
}

impl Pml {
    /// Whether `id` names a request, and if so whether that is complete.
    #[inline(always)]
    pub fn is_complete(&self, id: RequestId) -> Option<bool> {
        match self.requests.slots.get(id.index as usize) {
            Some(request) if request.generation == id.generation => match request.state {
                State::Complete => Some(true),
                State::Free(_) => None,
                _ => Some(false),
            },
            _ => (id == RequestId::DONE).then_some(true),
        }
    }

    /// The status of a request, if it is complete.
    #[inline(always)]
    pub fn status(&self, id: RequestId) -> Option<Status> {
        let status = |request: &Request| request.status;
        (self.is_complete(id)?)
            .then(|| self.requests.slots.get(id.index as usize).map(status).unwrap_or_default())
    }

    /// Frees a request if it is complete, and returns its status.
    #[inline(always)]
    pub fn take(&mut self, id: RequestId) -> Option<Status> {
        let status = self.status(id)?;
        if id != RequestId::DONE {
            self.requests.release(id.index);
        }
        Some(status)
    }

    /// As [`take`](Self::take), for a request in a slot, and only if it was not truncated.
    #[inline(always)]
    pub fn take_success(&mut self, id: RequestId) -> Option<Status> {
        let request = self.requests.slots.get(id.index as usize)?;
        let is_success = request.generation == id.generation
            && matches!(request.state, State::Complete)
            && !request.status.is_truncated();
        let status = is_success.then_some(request.status)?;
        self.requests.release(id.index);
        Some(status)
    }

    /// Lets a request go on with nobody to take it.
    pub fn detach(&mut self, id: RequestId) {
        if self.take(id).is_none()
            && let Some(request) = self.requests.find(id)
        {
            request.detached = true;
        }
    }

    /// The present name of the request in slot `index`, or of its last one.
    pub fn request_in(&self, index: u32) -> RequestId {
        let generation = self.requests.slots.get(index as usize).map_or(0, |request| request.generation);
        RequestId { index, generation }
    }

    /// Every unfinished request.
    pub fn pending(&self) -> impl Iterator<Item = (RequestId, Pending)> {
        (0..).zip(&self.requests.slots).filter_map(|(index, request)| {
            let Status { envelope, len, .. } = request.status;
            let pending = match &request.state {
                State::Free(_) | State::Complete => return None,
                State::Posted(buffer) => Pending::Receive(request.pattern(), buffer.len()),
                State::Sending(send) => Pending::Send(send.peer, envelope, send.buffer.len()),
                State::Asking(..) | State::Filling(_) | State::Pulling(_) => Pending::Transfer(envelope, len),
            };
            Some((self.requests.id(index), pending))
        })
    }
}
