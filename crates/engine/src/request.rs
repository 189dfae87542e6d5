//! Operations that have been started and will be waited for.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use weft_pml::{Fate, RequestId};

use crate::{Core, Engine, Error, Result, Step, Task, Waker, ensure, error};

/// The source of a receive, or of a status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceRank {
    /// This rank of the communicator.
    Rank(i32),
    /// Any rank. A status has this if no message was received.
    Any,
    /// The null process, from which a receive succeeds at once and moves nothing.
    ProcNull,
}

impl From<i32> for SourceRank {
    #[inline(always)]
    fn from(rank: i32) -> Self {
        Self::Rank(rank)
    }
}

/// What a receive or a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The sender's rank.
    pub source: SourceRank,
    /// The message's tag, if one was received.
    pub tag: Option<i32>,
    /// The bytes that were received.
    pub bytes: usize,
    /// Whether the operation was cancelled.
    pub cancelled: bool,
}

impl Status {
    /// Of an operation that received nothing.
    pub const EMPTY: Self = Self { source: SourceRank::Any, tag: None, bytes: 0, cancelled: false };
    /// Of a receive from the null process.
    pub const NOBODY: Self = Self { source: SourceRank::ProcNull, ..Self::EMPTY };
}

impl From<weft_pml::Status> for Status {
    #[inline(always)]
    fn from(weft_pml::Status { envelope, len, fate, .. }: weft_pml::Status) -> Self {
        let cancelled = fate == Fate::Cancelled;
        if cancelled {
            return Self { cancelled, ..Self::EMPTY };
        }
        Self {
            source: SourceRank::Rank(envelope.source as i32),
            tag: Some(envelope.tag as i32),
            bytes: len,
            cancelled,
        }
    }
}

/// How an operation ended. One that failed still has a status.
#[derive(Clone, Debug)]
pub struct Completion {
    /// What it received.
    pub status: Status,
    /// Whether it succeeded.
    pub result: Result,
}

impl From<Result> for Completion {
    fn from(result: Result) -> Self {
        Self { status: Status::EMPTY, result }
    }
}

impl From<weft_pml::Status> for Completion {
    #[inline(always)]
    fn from(status: weft_pml::Status) -> Self {
        #[cold]
        fn truncated(weft_pml::Status { envelope, len, sent, .. }: weft_pml::Status) -> Error {
            let (source, tag) = (envelope.source, envelope.tag);
            error!(
                Truncate,
                "the message from rank {source} with tag {tag} has {sent} bytes, and the receive buffer \
                 {len}; receive with a larger count"
            )
            .on(envelope.context)
        }
        Self {
            status: status.into(),
            result: if status.is_truncated() { Err(truncated(status)) } else { Ok(()) },
        }
    }
}

/// Anything that can be waited for, other than a plain send or receive.
///
/// One that needs work to get anywhere is also a [`Task`].
pub trait Operation: Any {
    /// Whether it has ended. It is asked in every turn of a wait.
    fn is_complete(&self, engine: &Engine) -> bool;

    /// How it ended. It may be asked many times.
    fn completion(&self, engine: &Engine) -> Completion;

    /// Has `waker` woken when this unfinished operation may have ended. The default looks again at every poll.
    fn wake_on(&self, engine: &Engine, waker: Waker) {
        engine.wake(waker);
    }

    /// False if it holds nothing that must last until its end, so that a freed request can simply be dropped.
    fn needs_retiring(&self) -> bool {
        true
    }

    /// Frees what a complete operation holds.
    fn retire(&self, _engine: &Engine) -> Result {
        Ok(())
    }

    /// Tries to end it early.
    fn cancel(&self, _engine: &Engine) -> Result {
        Err(error!(Request, "a request of this kind cannot be cancelled; wait for it"))
    }
}

/// An operation that ended as it began.
impl Operation for Completion {
    fn is_complete(&self, _: &Engine) -> bool {
        true
    }

    fn completion(&self, _: &Engine) -> Completion {
        self.clone()
    }

    fn cancel(&self, _: &Engine) -> Result {
        Ok(())
    }
}

/// An operation under way. It must be [finished](Self::finish) or [abandoned](Self::abandon), once.
#[derive(Clone)]
#[must_use]
pub enum Request {
    /// A send or a receive.
    Message(RequestId),
    /// Anything else.
    Other(Rc<dyn Operation>),
}

impl Request {
    /// A request that is complete, with an empty status.
    pub const DONE: Self = Self::Message(RequestId::DONE);

    /// A request for `operation`.
    pub fn new(operation: impl Operation) -> Self {
        Self::Other(Rc::new(operation))
    }

    /// The operation, if it is a `T`.
    pub fn downcast<T: Operation>(&self) -> Option<Rc<T>> {
        let Self::Other(operation) = self else { return None };
        (operation.clone() as Rc<dyn Any>).downcast().ok()
    }

    /// Whether it has ended. This makes no progress.
    #[inline(always)]
    pub fn is_complete(&self, engine: &Engine) -> bool {
        match self {
            Self::Message(id) => engine.with_request(*id, |core, id| core.pml.is_complete(id)) != Some(false),
            Self::Other(operation) => operation.is_complete(engine),
        }
    }

    /// Has `waker` woken when it may have ended, which is at once if it has.
    pub fn wake_on(&self, engine: &Engine, waker: Waker) {
        match self {
            Self::Message(id) if engine.with_request(*id, |core, id| core.pml.wake_on(id, waker)) => {}
            Self::Other(operation) if !operation.is_complete(engine) => operation.wake_on(engine, waker),
            _ => engine.wake(waker),
        }
    }

    /// How a complete request ended.
    pub fn completion(&self, engine: &Engine) -> Completion {
        match self {
            Self::Message(id) => engine.with_request(*id, |core, id| ended(id, core.pml.status(id))),
            Self::Other(operation) => operation.completion(engine),
        }
    }

    /// Frees a complete request, and tells how it ended.
    #[inline(always)]
    pub fn finish(self, engine: &Engine) -> Completion {
        match self {
            Self::Message(id) => engine.with_request(id, |core, id| ended(id, core.pml.take(id))),
            Self::Other(operation) => {
                let Completion { status, result } = operation.completion(engine);
                Completion { status, result: operation.retire(engine).and(result) }
            }
        }
    }

    /// Waits for the request, and finishes it.
    #[inline(always)]
    pub fn wait(self, engine: &Engine) -> Completion {
        engine.wait_for_requests(
            #[inline(always)]
            || self.is_complete(engine),
        );
        self.finish(engine)
    }

    /// Frees a complete request without asking how it ended.
    pub fn retire(&self, engine: &Engine) -> Result {
        match self {
            Self::Message(id) => engine.with_request(*id, |core, id| core.pml.detach(id)),
            Self::Other(operation) => operation.retire(engine)?,
        }
        Ok(())
    }

    /// Tries to end it early. It must still be waited for.
    pub fn cancel(&self, engine: &Engine) -> Result {
        match self {
            Self::Message(id) => {
                engine.or_abort(engine.with_request(*id, |Core { link, pml, .. }, id| pml.cancel(link, id)));
                // A rank can decide about a send to itself at once, and programs rely on that.
                while engine.with_request(*id, |core, id| core.pml.destination(id)) == Some(engine.me()) {
                    engine.polls.has_event.set(false);
                    engine.poll();
                    if !engine.polls.has_event.get() {
                        break;
                    }
                }
                engine.note_event();
                Ok(())
            }
            Self::Other(operation) => operation.cancel(engine),
        }
    }

    /// Lets it go on with nobody to wait for it.
    pub fn abandon(self, engine: &Engine) -> Result {
        match &self {
            Self::Other(operation) if !operation.is_complete(engine) => {
                if operation.needs_retiring() {
                    engine.spawn(Rc::new(Orphan(self)));
                }
            }
            _ => self.retire(engine)?,
        }
        Ok(())
    }
}

/// How the send or the receive `id` ended, given the status that the PML has for it.
#[inline(always)]
fn ended(id: RequestId, status: Option<weft_pml::Status>) -> Completion {
    if id == RequestId::DONE { Ok(()).into() } else { status.map_or_else(gone, Completion::from) }
}

#[cold]
fn gone() -> Completion {
    Err(error!(Request, "the request has been completed already; wait for each request once")).into()
}

/// A request that was freed before its end, and is retired then.
struct Orphan(Request);

impl Task for Orphan {
    fn advance(&self, engine: &Engine, waker: Waker) -> Step {
        if !self.0.is_complete(engine) {
            self.0.wake_on(engine, waker);
            return Step::Waiting;
        }
        // The standard leaves no way to report an error of a request that was freed.
        let _ = self.0.retire(engine);
        Step::Done
    }
}

type Starter = dyn Fn(&Engine) -> Result<Request>;

/// An operation that can be started again and again.
pub struct Persistent {
    starter: Box<Starter>,
    active: RefCell<Option<Request>>,
}

impl Persistent {
    /// An inactive request that `starter` starts.
    pub fn new(starter: impl Fn(&Engine) -> Result<Request> + 'static) -> Self {
        Self { starter: Box::new(starter), active: RefCell::new(None) }
    }

    /// Starts it.
    pub fn start(&self, engine: &Engine) -> Result {
        ensure!(
            self.active().is_none(),
            Request,
            "the request is active; wait for it before starting it again"
        );
        let request = (self.starter)(engine)?;
        self.active.replace(Some(request));
        Ok(())
    }

    /// The operation under way, if any.
    pub fn active(&self) -> Option<Request> {
        self.active.borrow().clone()
    }

    /// Makes it inactive, and hands over the operation to be finished or abandoned.
    pub fn deactivate(&self) -> Option<Request> {
        self.active.take()
    }
}
