//! The origin's side of the route by frames.

use std::ops::ControlFlow;

use weft_transport::{Btl, Peer, Posted, Result};

use crate::origin::{Issuer, Operation};
use crate::wire::{Action, Header, LONGEST, Run};

/// The most replies that one operation may be owed, which bounds what a service has to hold.
const REPLIES: usize = 32;

/// The longest request that `service` takes.
fn longest(btl: &mut impl Btl, service: Peer) -> usize {
    btl.limits(service).frame.min(LONGEST)
}

impl<B: Btl> Issuer<'_, B> {
    /// Sends requests for the rest of `operation`. False if some must wait.
    pub fn request(&mut self, operation: &mut Operation) -> Result<bool> {
        let room = longest(&mut self.link.btl, self.service) - Header::SIZE;
        while operation.awaited < REPLIES {
            let len = self.choose_runs(operation, room);
            if self.send(operation, len, !operation.result.is_empty())? == Posted::Busy {
                break;
            }
            operation.cursor += len;
            if operation.cursor == operation.len {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Asks for an answer behind the requests that had none. False if that must wait.
    pub fn flush_frames(&mut self, flush: &mut Operation) -> Result<bool> {
        self.runs.clear();
        Ok(!self.unflushed.frames || self.send(flush, 0, true)? == Posted::Yes)
    }

    /// Lists the next runs that fit in `room` bytes with their data, and returns their length, which is a
    /// whole number of elements.
    fn choose_runs(&mut self, operation: &Operation, mut room: usize) -> usize {
        let (runs, left, mut total) = (&mut *self.runs, operation.len - operation.cursor, 0);
        runs.clear();
        operation.remote.runs(operation.skip + operation.cursor, |start, len| {
            let len = len.min(left - total).min(room.saturating_sub(size_of::<Run>()));
            if len == 0 {
                return ControlFlow::Break(());
            }
            runs.push(Run { address: start.addr(), len });
            total += len;
            room -= size_of::<Run>() + len;
            ControlFlow::Continue(())
        });
        let Action::Update(update) = operation.action else { return total };
        let mut excess = total % update.grain(operation.len);
        total -= excess;
        while let Some(last) = runs.pop_if(|last| last.len <= excess) {
            excess -= last.len;
        }
        if let Some(last) = runs.last_mut() {
            last.len -= excess;
        }
        total
    }

    fn send(&mut self, operation: &mut Operation, len: usize, wants_reply: bool) -> Result<Posted> {
        let mut header = Header::request(operation.action);
        header.runs = self.runs.len() as u16;
        header.wants_reply = wants_reply.into();
        (header.window, header.serial, header.offset) =
            (operation.window, self.serial, operation.cursor as u64);
        let runs: &[u8] = bytemuck::cast_slice(self.runs);
        let input = if operation.action.has_input() { len } else { 0 };
        let size = Header::SIZE + runs.len() + input;
        let fill = |frame: &mut [u8]| {
            let (head, rest) = frame.split_at_mut(Header::SIZE);
            head.copy_from_slice(bytemuck::bytes_of(&header));
            rest[..runs.len()].copy_from_slice(runs);
            if input > 0 {
                operation.source.pack(operation.cursor, &mut rest[runs.len()..]);
            }
        };
        let mut posted =
            if self.bundle.is_empty() { self.link.send(self.service, size, fill)? } else { Posted::Busy };
        if posted == Posted::Busy
            && let longest = longest(&mut self.link.btl, self.service)
            && let Some(part) = self.bundle.add(size, longest)
        {
            fill(part);
            posted = Posted::Yes;
        }
        if posted == Posted::Yes {
            operation.awaited += usize::from(wants_reply);
            // Requests are served in order, so a reply vouches for all before it.
            self.unflushed.frames = !wants_reply;
        }
        Ok(posted)
    }
}
