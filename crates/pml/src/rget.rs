//! One receive that reads its message from the send buffer with gets: the RGET protocol.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use weft_datatype::Buffer;
use weft_transport::{Btl, Error, Limits, Peer, Piece, Posted, Region, Remote, Result, Token};

use crate::wire::{Rts, Run};

pub struct Rget {
    pub buffer: Buffer,
    pub peer: Peer,
    pub rts: Rts,
    /// The registration of `buffer`. There is none before the first step, nor if it was refused.
    pub region: Option<Region>,
    /// Whether it is in its peer's [queue](crate::peers::Queues::rgets).
    pub is_queued: bool,
    /// A get was refused or would be slower, so the whole payload will come through a pipeline.
    pub falls_back: bool,
    /// The bytes of the message whose runs the sender has yet to list.
    unlisted: usize,
    /// The sender's runs that are listed, and for which no get has been posted.
    runs: VecDeque<Run>,
    /// The bytes for which gets have been posted.
    posted: usize,
    /// The gets that have not completed.
    outstanding: u32,
}

impl Rget {
    /// For the first `len` bytes of the message that `rts` announces.
    pub fn new(buffer: Buffer, peer: Peer, rts: Rts, len: usize) -> Self {
        Self {
            buffer,
            peer,
            rts,
            region: None,
            is_queued: false,
            falls_back: false,
            unlisted: len,
            runs: VecDeque::new(),
            posted: 0,
            outstanding: 0,
        }
    }

    /// Notes where the next part of the payload lies.
    pub fn add_run(&mut self, run: Run) -> Result<()> {
        let unlisted = self.unlisted.checked_sub(run.len as usize);
        self.unlisted = unlisted.ok_or_else(|| Error::malformed("list of runs", self.peer))?;
        self.runs.extend(Some(run).filter(|run| run.len > 0));
        Ok(())
    }

    /// Posts gets for the listed runs, until the BTL is busy or refuses one.
    pub fn post_gets(&mut self, btl: &mut impl Btl, token: Token, limits: &Limits) -> Result<Posted> {
        while let Some(region) = self.region.filter(|_| !self.falls_back)
            && let Some(run) = self.runs.front_mut()
        {
            let wanted = limits.transfer.min(run.len as usize);
            let (mut pieces, mut len) = (Vec::new(), 0);
            self.buffer.runs(self.posted, |ptr, available| {
                let piece = Piece { ptr, len: available.min(wanted - len) };
                pieces.push(piece);
                len += piece.len;
                let full = len == wanted || pieces.len() == limits.gather;
                if full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            let from = Remote { peer: self.peer, key: self.rts.key, offset: run.offset };
            // SAFETY: the pieces are runs of the buffer, which `region` spans and the request holds
            // until the gets complete. The sender listed the run as part of its own region.
            match unsafe { btl.get(&pieces, region.local, &from, token) } {
                Ok(Posted::Yes) => self.outstanding += 1,
                Err(error) if error.is_refusal() => {
                    self.falls_back = true;
                    break;
                }
                other => return other,
            }
            self.posted += len;
            *run = Run { offset: run.offset.wrapping_add(len as u64), len: run.len - len as u64 };
            if run.len == 0 {
                self.runs.pop_front();
            }
        }
        Ok(Posted::Yes)
    }

    /// Takes the outcome of one get, and says whether that was the last one in flight.
    pub fn on_get_completed(&mut self, outcome: Result<u64>) -> Result<bool> {
        self.outstanding -= 1;
        match outcome {
            Err(error) if error.is_refusal() => self.falls_back = true,
            outcome => drop(outcome?),
        }
        Ok(self.outstanding == 0)
    }

    /// The bytes for which gets have been posted.
    pub fn posted(&self) -> usize {
        self.posted
    }

    /// Whether nothing more is to come, once all its gets have been posted. Even one that falls back waits for the
    /// whole list of runs, since the sender takes no `Cts` while it is listing them.
    pub fn is_finished(&self) -> bool {
        self.outstanding == 0 && self.unlisted == 0
    }
}
