//! What a caller can do with a request: ask about it, be woken by it, take its status, detach it or cancel it.

use weft_transport::{Btl, Link, Peer, Result};

use crate::envelope::{Envelope, Pattern, Status};
use crate::id::{RequestId, Waker};
use crate::request::{OnCompletion, State};
use crate::state::Pml;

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
        match self.requests.get(id).map(|request| &request.state) {
            Some(State::Complete) => Some(true),
            Some(State::Free(_)) => None,
            Some(_) => Some(false),
            None => (id == RequestId::DONE).then_some(true),
        }
    }

    /// The status of a request, if it is complete.
    #[inline(always)]
    pub fn status(&self, id: RequestId) -> Option<Status> {
        (self.is_complete(id)?)
            .then(|| self.requests.get(id).map(|request| request.status).unwrap_or_default())
    }

    /// Frees a request if it is complete, and returns its status.
    #[inline(always)]
    pub fn take(&mut self, id: RequestId) -> Option<Status> {
        let status = self.status(id)?;
        if id != RequestId::DONE {
            self.requests.release(id.index());
        }
        Some(status)
    }

    /// As [`take`](Self::take), unless the message was truncated or `id` is [`RequestId::DONE`].
    #[inline(always)]
    pub fn take_success(&mut self, id: RequestId) -> Option<Status> {
        let request = self.requests.get(id)?;
        let is_success = matches!(request.state, State::Complete) && !request.status.is_truncated();
        let status = is_success.then_some(request.status)?;
        self.requests.release(id.index());
        Some(status)
    }

    /// Has `waker` queued for [`next_woken`](Self::next_woken) when the request completes, in place of any earlier
    /// waker. Answers false, and queues nothing, if it is complete already or is not known.
    pub fn wake_on(&mut self, id: RequestId, waker: Waker) -> bool {
        self.set_on_completion(id, OnCompletion::Wake(waker))
    }

    /// Whether [`next_woken`](Self::next_woken) has a waker.
    #[inline(always)]
    pub fn any_woken(&self) -> bool {
        !self.requests.woken.is_empty()
    }

    /// Takes the waker of a request that has completed. Besides a poll, any call that starts or cancels a request may
    /// complete others.
    #[inline]
    pub fn next_woken(&mut self) -> Option<Waker> {
        self.requests.woken.pop_front()
    }

    /// Lets a request go on with nobody to take it. Its waker, if it has one, is forgotten.
    pub fn detach(&mut self, id: RequestId) {
        if !self.set_on_completion(id, OnCompletion::Free) {
            self.take(id);
        }
    }

    /// Whether an unfinished request has been [detached](Self::detach).
    pub fn is_detached(&self, id: RequestId) -> bool {
        self.requests.get(id).is_some_and(|request| request.is_detached())
    }

    fn set_on_completion(&mut self, id: RequestId, action: OnCompletion) -> bool {
        let unfinished = self.requests.find(id).filter(|request| !matches!(request.state, State::Complete));
        unfinished.map(|request| request.set_on_completion(action)).is_some()
    }

    /// Says whether the program is waiting for its requests, and so will keep polling until they are complete. It only
    /// guides the choice of a protocol.
    #[inline(always)]
    pub fn set_attended(&mut self, is_attended: bool) {
        self.is_attended = is_attended;
    }

    /// What [`set_attended`](Self::set_attended) has said.
    pub fn is_attended(&self) -> bool {
        self.is_attended
    }

    /// Tries to cancel a request. Its [`Status`] tells, once it is complete, whether that worked.
    pub fn cancel<B: Btl>(&mut self, link: &mut Link<B>, id: RequestId) -> Result<()> {
        match self.requests.get(id).map(|request| &request.state) {
            Some(State::Posted(_)) => self.cancel_receive(id.index()),
            Some(State::Sending(_)) => self.cancel_send(link, id)?,
            _ => {}
        }
        Ok(())
    }

    /// The name of the request in slot `index`, or of the next one if that is free.
    pub fn request_in(&self, index: u32) -> RequestId {
        self.requests.id(index)
    }

    /// Every unfinished request.
    pub fn pending(&self) -> impl Iterator<Item = (RequestId, Pending)> {
        self.requests.iter().filter_map(|(id, request)| {
            let Status { envelope, len, .. } = request.status;
            let pending = match &request.state {
                State::Free(_) | State::Complete => return None,
                State::Posted(buffer) => Pending::Receive(request.pattern(), buffer.len()),
                State::Sending(send) => Pending::Send(send.peer, envelope, send.buffer.len()),
                State::Pipeline(_) | State::Reassembling(_) | State::Rget(_) => {
                    Pending::Transfer(envelope, len)
                }
            };
            Some((id, pending))
        })
    }
}
