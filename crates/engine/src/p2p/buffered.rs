//! Buffered sends.
//!
//! An attached buffer is only a budget: the copies live on the heap, so that nothing fragments and no
//! overhead is charged, and the program's buffer is never touched.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use weft_datatype::Buffer;

use super::{Destination, Mode, buffer_of, packed};
use crate::{Comm, Completion, Engine, Operation, Request, Result, Step, Task, Waker, ensure, error};

/// The buffer that a program has attached.
#[derive(Clone, Copy, Debug)]
pub struct Attachment {
    /// Given back when it is detached.
    pub address: usize,
    /// `None` for as much as is needed.
    pub size: Option<usize>,
}

/// A place to attach a buffer: the process, a session or a communicator.
#[derive(Default)]
pub struct Pool {
    attached: Cell<Option<Attachment>>,
    /// The bytes of its copies.
    used: Cell<usize>,
    /// The number of the next copy, and those of the copies that are still being sent.
    next: Cell<u64>,
    unsent: RefCell<BTreeSet<u64>>,
}

/// The buffered sends of a process.
#[derive(Default)]
pub(crate) struct Buffered {
    pool: Rc<Pool>,
    /// The copies of all pools that are still being sent.
    unsent: Cell<usize>,
}

/// The task that keeps a copy of a message until it has been sent.
struct MessageCopy {
    send: Request,
    bytes: Vec<u8>,
    pool: Rc<Pool>,
    number: u64,
}

impl Task for MessageCopy {
    fn advance(&self, engine: &Engine, waker: Waker) -> Step {
        if !self.send.is_complete(engine) {
            self.send.wake_on(engine, waker);
            return Step::Waiting;
        }
        drop(self.send.clone().finish(engine));
        self.pool.used.update(|used| used - self.bytes.len());
        self.pool.unsent.borrow_mut().remove(&self.number);
        engine.buffered.unsent.update(|unsent| unsent - 1);
        Step::Done
    }
}

/// The wait for the copies of a pool whose numbers are below `end`.
struct Flush {
    pool: Rc<Pool>,
    end: u64,
}

impl Operation for Flush {
    fn is_complete(&self, _: &Engine) -> bool {
        self.pool.unsent.borrow().first().is_none_or(|&oldest| oldest >= self.end)
    }

    fn completion(&self, _: &Engine) -> Completion {
        Ok(()).into()
    }

    fn needs_retiring(&self) -> bool {
        false
    }
}

impl Pool {
    /// Attaches a buffer.
    pub fn attach(&self, attachment: Attachment) -> Result {
        ensure!(self.attached.get().is_none(), Buffer, "a buffer is attached already; detach it first");
        self.attached.set(Some(attachment));
        Ok(())
    }

    /// Starts to wait for the messages that are in the buffer now.
    pub fn flush(self: &Rc<Self>) -> Request {
        Request::new(Flush { pool: self.clone(), end: self.next.get() })
    }

    /// Waits for the messages in the buffer, and detaches it.
    pub fn detach(self: &Rc<Self>, engine: &Engine) -> Option<Attachment> {
        let attachment = self.attached.take();
        drop(self.flush().wait(engine));
        attachment
    }
}

impl Engine {
    /// The pool of the process.
    pub fn pool(&self) -> &Rc<Pool> {
        &self.buffered.pool
    }

    /// Sends a copy, and returns at once.
    pub fn bsend(&self, comm: &Comm, to: Destination, buffer: &Buffer) -> Result {
        let (Some((peer, envelope)), len) = (to, buffer.len()) else { return Ok(()) };
        let pools = [Some(comm.pool.clone()), comm.session_pool.borrow().clone(), Some(self.pool().clone())];
        let (size, pool) = (pools.into_iter().flatten())
            .find_map(|pool| Some((pool.attached.get()?.size.unwrap_or(usize::MAX), pool)))
            .ok_or_else(|| error!(Buffer, "no buffer is attached; call MPI_Buffer_attach first"))?;
        let free = || size.saturating_sub(pool.used.get());
        if len > free() {
            // Copies whose replies have arrived are not in the way, however many polls it takes to see them all.
            while self.poll_for_news() && len > free() {}
        }
        ensure!(
            len <= free(),
            Buffer,
            "the message has {len} bytes, and the attached buffer {} free; attach a larger one, or \
             MPI_BUFFER_AUTOMATIC",
            free()
        );
        if !self.try_send(peer, &envelope, buffer) {
            let mut bytes = packed(buffer)?;
            // SAFETY: the task keeps the copy until the send is complete.
            let send = self.start_send(peer, envelope, unsafe { buffer_of(&mut bytes) }, Mode::Standard);
            let number = pool.next.replace(pool.next.get() + 1);
            pool.used.update(|used| used + len);
            pool.unsent.borrow_mut().insert(number);
            self.buffered.unsent.update(|unsent| unsent + 1);
            self.spawn(Rc::new(MessageCopy { send, bytes, pool, number }));
            // A program that only makes buffered sends must still see its copies leave.
            self.tick();
        }
        Ok(())
    }

    /// Polls every endpoint, and says whether anything happened.
    fn poll_for_news(&self) -> bool {
        let had_event = self.polls.has_event.replace(false);
        self.vcis.recall_all(self.guard());
        self.quiesce_vcis();
        self.poll();
        let has_news = self.polls.has_event.get();
        self.polls.has_event.set(had_event || has_news);
        has_news
    }

    /// Waits until every buffered message has been sent.
    pub(crate) fn flush_buffered(&self) {
        self.wait_until(|| self.buffered.unsent.get() == 0);
    }
}
