//! Buffered sends.
//!
//! An attached buffer is only a budget: the copies live on the heap, so that nothing fragments and no
//! overhead is charged, and the program's buffer is never touched.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use weft_datatype::Buffer;

use super::{Destination, Mode, buffer_of, packed};
use crate::{Comm, Completion, Engine, Operation, Request, Result, ensure, error};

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
    used: Cell<usize>,
}

struct Copy {
    send: Request,
    bytes: Vec<u8>,
    pool: Rc<Pool>,
    serial: u64,
}

/// The buffered sends of a process that are under way.
#[derive(Default)]
pub(crate) struct Buffered {
    pool: Rc<Pool>,
    /// From the oldest.
    copies: RefCell<VecDeque<Copy>>,
    serial: Cell<u64>,
    /// The number of copies at which the finished ones are next looked for.
    reap_at: Cell<usize>,
}

/// The wait for the sends that a pool had at some time.
struct Flush {
    pool: Rc<Pool>,
    serial: u64,
}

impl Operation for Flush {
    fn is_complete(&self, engine: &Engine) -> bool {
        engine.reap();
        let is_awaited = |copy: &Copy| copy.serial <= self.serial && Rc::ptr_eq(&copy.pool, &self.pool);
        !engine.buffered.copies.borrow().iter().any(is_awaited)
    }

    fn completion(&self, _: &Engine) -> Completion {
        Ok(()).into()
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
    pub fn flush(self: &Rc<Self>, engine: &Engine) -> Request {
        Request::new(Flush { pool: self.clone(), serial: engine.buffered.serial.get() })
    }

    /// Waits for the messages in the buffer, and detaches it.
    pub fn detach(self: &Rc<Self>, engine: &Engine) -> Option<Attachment> {
        let attachment = self.attached.take();
        drop(self.flush(engine).wait(engine));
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
        let room = || size.saturating_sub(pool.used.get());
        if len > room() || self.buffered.copies.borrow().len() >= self.buffered.reap_at.get() {
            self.poll();
            self.reap();
        }
        ensure!(
            len <= room(),
            Buffer,
            "the message has {len} bytes, and the attached buffer {} free; attach a larger one, or \
             MPI_BUFFER_AUTOMATIC",
            room()
        );
        if !self.try_send(peer, &envelope, buffer) {
            let mut bytes = packed(buffer)?;
            pool.used.update(|used| used + len);
            // SAFETY: the copy is kept until the send is complete.
            let send = self.start_send(peer, envelope, unsafe { buffer_of(&mut bytes) }, Mode::Standard);
            self.buffered.serial.update(|serial| serial + 1);
            let serial = self.buffered.serial.get();
            self.buffered.copies.borrow_mut().push_back(Copy { send, bytes, pool, serial });
        }
        Ok(())
    }

    /// Frees the copies whose sends are complete.
    fn reap(&self) {
        let mut copies = self.buffered.copies.borrow_mut();
        copies.retain(|copy| {
            let sent = copy.send.is_complete(self) && copy.send.retire(self).is_ok();
            copy.pool.used.update(|used| if sent { used - copy.bytes.len() } else { used });
            !sent
        });
        self.buffered.reap_at.set(2 * copies.len() + 1);
    }

    pub(crate) fn flush_buffered(&self) {
        self.wait_until(|| {
            self.reap();
            self.buffered.copies.borrow().is_empty()
        });
    }
}
