//! A send and a receive as one operation.

use weft_datatype::Buffer;
use weft_pml::Context;

use super::{Destination, Mode, Source, buffer_of, packed};
use crate::{Completion, Engine, Operation, Request, Result, Waker};

struct Exchange {
    send: Request,
    receive: Request,
    /// What is sent, if the receive overwrites the original.
    _copy: Vec<u8>,
}

impl Operation for Exchange {
    fn is_complete(&self, engine: &Engine) -> bool {
        self.receive.is_complete(engine) && self.send.is_complete(engine)
    }

    fn completion(&self, engine: &Engine) -> Completion {
        self.receive.completion(engine)
    }

    fn wake_on(&self, engine: &Engine, waker: Waker) {
        if self.receive.is_complete(engine) { &self.send } else { &self.receive }.wake_on(engine, waker);
    }

    fn retire(&self, engine: &Engine) -> Result {
        self.send.retire(engine).and(self.receive.retire(engine))
    }

    fn cancel(&self, engine: &Engine) -> Result {
        self.receive.cancel(engine)
    }
}

impl Engine {
    /// Sends and receives, in a way that cannot deadlock.
    #[inline(always)]
    pub fn sendrecv(&self, to: Destination, data: Buffer, from: Source, buffer: Buffer) -> Completion {
        #[inline(never)]
        fn with_requests(
            engine: &Engine,
            to: Destination,
            data: Buffer,
            from: Source,
            buffer: Buffer,
        ) -> Completion {
            // A long send may poll, and what it finds then should go straight to the receive buffer.
            let context = from.map_or(Context::default(), |pattern| pattern.context);
            let receive = engine.attending(context, || engine.irecv(from, buffer));
            engine.send(to, data, Mode::Blocking);
            receive.wait(engine)
        }
        match to {
            Some((peer, envelope)) if !self.try_send(peer, &envelope, &data) => {
                with_requests(self, to, data, from, buffer)
            }
            _ => self.receive(from, buffer),
        }
    }

    /// Starts a send and a receive. The request has the status of the receive.
    pub fn isendrecv(&self, to: Destination, data: Buffer, from: Source, buffer: Buffer) -> Request {
        let send = self.isend(to, data, Mode::Standard);
        Request::new(Exchange { send, receive: self.irecv(from, buffer), _copy: Vec::new() })
    }

    /// Starts to send a buffer and to receive into it.
    pub fn isendrecv_replace(&self, to: Destination, from: Source, buffer: Buffer) -> Result<Request> {
        let mut copy = if to.is_some() { packed(&buffer)? } else { Vec::new() };
        // SAFETY: the operation keeps the copy until the send is complete.
        let send = self.isend(to, unsafe { buffer_of(&mut copy) }, Mode::Standard);
        Ok(Request::new(Exchange { send, receive: self.irecv(from, buffer), _copy: copy }))
    }
}
