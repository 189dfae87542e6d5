//! The table of requests.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use weft_datatype::Buffer;
use weft_datatype::reduce::Fold;

use crate::copy::try_store;
use crate::envelope::{Envelope, Fate, Pattern, Status};
use crate::id::{RequestId, Waker};
use crate::outgoing::Outgoing;
use crate::pipeline::Pipeline;
use crate::rget::Rget;

// With a tag of a whole word, the compiler writes a state in place, with aligned stores.
#[repr(u64)]
pub enum State {
    /// An unused slot, with the next in the list of those.
    Free(u32),
    /// A receive with no message yet. Its pattern is in `status.envelope`.
    Posted(Buffer),
    /// A receive that `More` frames are filling.
    Reassembling(Buffer),
    Pipeline(Box<Pipeline>),
    Rget(Box<Rget>),
    Sending(Box<Outgoing>),
    Complete,
}

/// What happens when a request completes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum OnCompletion {
    /// It keeps its status until its owner takes it.
    #[default]
    Keep,
    /// The same, and the waker is queued.
    Wake(Waker),
    /// Nobody will take it, so its slot is freed.
    Free,
}

pub struct Request {
    pub state: State,
    pub status: Status,
    generation: u32,
    on_completion: OnCompletion,
    /// Whether it has an entry in [`Requests::folds`].
    folds: bool,
}

impl Request {
    /// What a posted receive asks for.
    #[inline(always)]
    pub fn pattern(&self) -> Pattern {
        Pattern::of(&self.status.envelope, 0)
    }

    /// An unfinished send, and its envelope.
    pub fn outgoing(&mut self) -> (&mut Outgoing, &Envelope) {
        let State::Sending(send) = &mut self.state else { unreachable!("the request is not a send") };
        (send, &self.status.envelope)
    }

    pub fn rget(&mut self) -> &mut Rget {
        let State::Rget(rget) = &mut self.state else { unreachable!("the request is not in an RGET") };
        rget
    }

    pub fn is_detached(&self) -> bool {
        self.on_completion == OnCompletion::Free
    }

    pub fn set_on_completion(&mut self, on_completion: OnCompletion) {
        self.on_completion = on_completion;
    }

    /// Records that a posted receive has matched a message of `sent` bytes, and takes its buffer. The caller gives it
    /// its next state.
    #[inline(always)]
    pub fn set_matched(&mut self, envelope: Envelope, sent: usize) -> Buffer {
        let State::Posted(buffer) = std::mem::replace(&mut self.state, State::Complete) else {
            unreachable!("only posted receives are matched")
        };
        self.status = Status { envelope, len: sent.min(buffer.len()), sent, fate: Fate::Completed };
        buffer
    }

    /// Completes a posted receive with the whole of its message, if one copy is all that this takes.
    #[inline(always)]
    pub fn try_complete(&mut self, envelope: Envelope, payload: &[u8]) -> bool {
        let is_stored = matches!(&self.state, State::Posted(buffer)
            if self.on_completion == OnCompletion::Keep && !self.folds && try_store(buffer, payload));
        if is_stored {
            self.status = Status::whole(envelope, payload.len());
            // A contiguous buffer owns nothing, so the call to the state's destructor can be saved.
            std::mem::forget(std::mem::replace(&mut self.state, State::Complete));
        }
        is_stored
    }
}

#[derive(Default)]
pub struct Requests {
    slots: Vec<Request>,
    /// The first of a list of free slots, which ends at the number of slots.
    free: u32,
    /// By slot: how an unfinished receive reduces its message into another buffer.
    folds: FxHashMap<u32, Fold>,
    /// The wakers of the requests that have completed, oldest first.
    pub woken: VecDeque<Waker>,
    /// How often a request has been visited, to test how work grows.
    #[cfg(test)]
    pub visits: usize,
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
        RequestId::from_parts(index, request.generation)
    }

    #[cold]
    fn grow(slots: &mut Vec<Request>) -> &mut Request {
        let index = slots.len();
        slots.push(Request {
            state: State::Free(index as u32 + 1),
            status: Status::default(),
            generation: 0,
            on_completion: OnCompletion::Keep,
            folds: false,
        });
        &mut slots[index]
    }

    /// The name of the request in slot `index`, or of the next one if that is free.
    #[inline]
    pub fn id(&self, index: u32) -> RequestId {
        RequestId::from_parts(index, self.slots.get(index as usize).map_or(0, |request| request.generation))
    }

    /// The slot that `id` names, which may be free.
    #[inline(always)]
    pub fn get(&self, id: RequestId) -> Option<&Request> {
        self.slots.get(id.index() as usize).filter(|request| request.generation == id.generation())
    }

    /// The request that `id` names.
    #[inline]
    pub fn find(&mut self, id: RequestId) -> Option<&mut Request> {
        let request = self.slots.get_mut(id.index() as usize)?;
        (request.generation == id.generation() && !matches!(request.state, State::Free(_))).then_some(request)
    }

    /// All the requests, by slot.
    #[inline(always)]
    pub fn slots(&mut self) -> &mut [Request] {
        &mut self.slots
    }

    pub fn iter(&self) -> impl Iterator<Item = (RequestId, &Request)> {
        (0..)
            .zip(&self.slots)
            .map(|(index, request)| (RequestId::from_parts(index, request.generation), request))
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

    /// Gives a receive the `payload` that begins at byte `at` of its message. What `buffer` cannot hold is dropped.
    pub fn store(&self, index: u32, buffer: &Buffer, at: usize, payload: &[u8]) {
        let Some(capacity) = buffer.len().checked_sub(at) else { return };
        let payload = &payload[..payload.len().min(capacity)];
        match self.fold(index) {
            Some(fold) => fold.absorb(at, payload),
            None => buffer.unpack(at, payload),
        }
    }

    pub fn complete(&mut self, index: u32) {
        let request = &mut self.slots[index as usize];
        request.state = State::Complete;
        if std::mem::take(&mut request.folds) {
            self.folds.remove(&index);
        }
        match std::mem::take(&mut request.on_completion) {
            OnCompletion::Keep => {}
            OnCompletion::Wake(waker) => self.woken.push_back(waker),
            OnCompletion::Free => self.release(index),
        }
    }

    /// Frees the slot of a complete request.
    #[inline(always)]
    pub fn release(&mut self, index: u32) {
        let request = &mut self.slots[index as usize];
        let next = std::mem::replace(&mut self.free, index);
        // A complete request owns nothing, so there is nothing to drop.
        std::mem::forget(std::mem::replace(&mut request.state, State::Free(next)));
        request.generation = (request.generation + 1) % (1 << RequestId::GENERATION_BITS);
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
        #[cfg(test)]
        {
            self.visits += 1;
        }
        &mut self.slots[index as usize]
    }
}
