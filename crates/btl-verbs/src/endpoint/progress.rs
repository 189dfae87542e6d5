//! An endpoint's progress: completions, the backlog, and keepalives.

use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use weft_transport::{Error, Peeked, Peer, Result, Sink};

use super::backlog::Deferred;
use super::{BATCH, Connection, Endpoint};
use crate::channel::{Pending, SENT, Traffic};
use crate::datagram::Reader;
use crate::fault;
use crate::ibv::Request;
use crate::sys::*;

/// A rank that only waits has nothing in flight that could fail, so it reads from each peer this often.
const KEEPALIVE: Duration = Duration::from_secs(15);
/// The empty polls between looks at the clock.
const POLLS_PER_LOOK: u32 = 1 << 12;
/// Set in the immediate data of a message that only returns credits. It cannot be told by being empty, since bnxt_re's
/// hardware may refuse a request with no gather entry.
const NO_FRAME: u32 = 1 << 31;

/// The immediate data of a receive that has succeeded.
#[inline(always)]
fn immediate(done: &ibv_wc) -> u32 {
    // SAFETY: every view of the union is an integer.
    u32::from_be(unsafe { done.__bindgen_anon_1.imm_data })
}

#[inline(always)]
fn has_frame(done: &ibv_wc) -> bool {
    immediate(done) & NO_FRAME == 0
}

impl Endpoint {
    #[inline(always)]
    pub(super) fn progress(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let had_news = self.wakes_endpoint.has_rung() && self.read_backlog(sink)?;
        if !self.refill()? {
            self.empty_polls = self.empty_polls.wrapping_add(1);
            if self.empty_polls.is_multiple_of(POLLS_PER_LOOK) {
                self.housekeep()?;
            }
            return Ok(self.has_chores && self.do_chores(sink)? || had_news);
        }
        self.read_batch(sink, Reader::Program)?;
        if self.has_chores {
            self.do_chores(sink)?;
        }
        Ok(true)
    }

    /// Does what [`Endpoint::has_chores`] stands for, and says whether the caller has news of it.
    #[inline(never)]
    fn do_chores(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let has_completions = !self.copied.is_empty();
        self.operations -= self.copied.len();
        self.copied.drain(..).try_for_each(|token| sink.completed(token, Ok(0)))?;
        self.send_what_is_owed().map(|has_left| has_left || has_completions)
    }

    /// Sends credits, datagrams and receipts. Says whether the endpoint has just been confirmed.
    fn send_what_is_owed(&mut self) -> Result<bool> {
        self.has_chores = false;
        self.return_owed_credits()?;
        // A full batch may have left acknowledgements in the queue, for which no timer should expire.
        if self.cold.as_ref().is_some_and(|cold| cold.protocol.has_output()) {
            if self.unread.end < BATCH {
                self.run_timers().map(drop)
            } else {
                self.transmit(Instant::now())
            }?;
        }
        let has_left = self.leaving.is_some() && self.advance_leaving()?;
        self.has_chores |= self.leaving.is_some() || !self.copied.is_empty();
        Ok(has_left)
    }

    /// Hands the unread completions to `sink`. Frames earn their credits only if the program reads them.
    #[inline(always)]
    pub(super) fn read_batch(&mut self, sink: &mut impl Sink, reader: Reader) -> Result<()> {
        while let Some(next) = self.unread.next() {
            let done = self.batch[next];
            let index = match self.indices.get(&done.qp_num) {
                Some(&index) if done.status == IBV_WC_SUCCESS => index as usize,
                None if self.cold.as_ref().is_some_and(|cold| cold.number == done.qp_num) => {
                    self.on_datagram(&done, sink, reader)?;
                    continue;
                }
                _ => match self.on_failure(&done)? {
                    Some(index) => index,
                    None => continue,
                },
            };
            if done.wr_id & SENT == 0 {
                self.deliver(index, &done, sink, reader)
            } else {
                self.retire(index, done.wr_id, sink)
            }?;
        }
        Ok(())
    }

    #[cold]
    fn read_backlog(&mut self, sink: &mut impl Sink) -> Result<bool> {
        while let Some(next) = self.backlog.pop() {
            match next {
                Deferred::Frame(from, bytes) => {
                    sink.frame(from, &bytes)?;
                    // Which path a frame took does not matter, so long as each gets as many credits as it is owed. With
                    // no connection, the next one starts with this credit.
                    if let Some(cold) = self.cold.as_mut().filter(|cold| cold.protocol.unread(from) > 0) {
                        cold.protocol.mark_read(from);
                    } else if let Some(&Connection::Open(first)) = self.connections.get(from) {
                        self.owe_credit(first as usize)?;
                    }
                }
                Deferred::Completed(token, outcome) => sink.completed(token, outcome)?,
                Deferred::Failed(why) => return Err(why),
            }
        }
        self.wakes_endpoint.reset();
        self.send_advice()?;
        self.has_chores = true;
        Ok(true)
    }

    pub(super) fn return_owed_credits(&mut self) -> Result<()> {
        std::mem::take(&mut self.owing_credits)
            .into_iter()
            .try_for_each(|index| self.return_credits(index as usize))
    }

    /// Whether there are completions to read.
    #[inline(always)]
    pub(super) fn refill(&mut self) -> Result<bool> {
        if self.unread.is_empty() {
            let count = self.resources.completions.poll(&mut self.batch);
            self.unread = 0..count.map_err(|why| self.resources.device.context.cannot("poll", &why))?;
        }
        Ok(!self.unread.is_empty())
    }

    /// Finds the channel of a completion that failed, if that is no fault. `None` if nothing more is to be done with it.
    #[cold]
    fn on_failure(&mut self, done: &ibv_wc) -> Result<Option<usize>> {
        let device = &self.resources.device;
        let Some(&index) = self.indices.get(&done.qp_num) else {
            return if self.expects_orphans {
                Ok(None)
            } else {
                Err(fault::broken(device, None, done.status))
            };
        };
        let channel = &mut self.channels[index as usize];
        let may_end = self.resources.setup.peers.may_depart() || channel.sealed;
        // A queue pair that stops flushes its own receive buffers. Those may come before the send that failed, which decides.
        let is_flushed = channel.closed.is_some() || may_end && done.status == IBV_WC_WR_FLUSH_ERR;
        if done.wr_id & SENT == 0 && is_flushed && self.resources.shared.is_none() {
            return Ok(None);
        }
        let peer_may_have_ended = may_end
            && done.wr_id & SENT != 0
            && channel.only_control_failed(done.wr_id)
            && (channel.closed.is_some() || done.status == IBV_WC_RETRY_EXC_ERR && device.is_up());
        if !peer_may_have_ended {
            return Err(fault::broken(device, Some(channel.peer), channel.closed.unwrap_or(done.status)));
        }
        channel.close(done.status);
        Ok(Some(index as usize))
    }

    /// As [`Btl::peek`](weft_transport::Btl::peek).
    #[inline(always)]
    pub(super) fn peek_at_completion<R>(
        &mut self,
        take: impl FnOnce(&[u8]) -> Option<R>,
    ) -> Result<Peeked<R>> {
        if self.wakes_endpoint.has_rung() || self.has_chores {
            return Ok(Peeked::Other);
        }
        while self.refill()? {
            let done = self.batch[self.unread.start];
            if self.recent.is_none_or(|(number, _)| number != done.qp_num) {
                self.recent = self.indices.get(&done.qp_num).map(|&index| (done.qp_num, index));
            }
            let index = match self.recent {
                Some((_, index)) if done.status == IBV_WC_SUCCESS => index as usize,
                _ => return Ok(Peeked::Other),
            };
            if done.wr_id & SENT == 0 && has_frame(&done) {
                let taken = self.receive(
                    index,
                    &done,
                    Reader::Program,
                    #[inline(always)]
                    |_, bytes| take(bytes),
                )?;
                let Some(taken) = taken else { return Ok(Peeked::Other) };
                self.unread.start += 1;
                return Ok(Peeked::Taken(taken));
            }
            if index % Traffic::ALL.len() != Traffic::Frames as usize {
                return Ok(Peeked::Other);
            }
            self.pass_over(index)?;
        }
        Ok(Peeked::Nothing)
    }

    /// Takes the next completion, which only frees room or brings credits for the frames at `index`.
    #[inline(never)]
    fn pass_over(&mut self, index: usize) -> Result<()> {
        let done = self.batch[self.unread.start];
        self.unread.start += 1;
        if done.wr_id & SENT == 0 {
            return self.receive(index, &done, Reader::Program, |_, _| Some(())).map(drop);
        }
        while self.channels[index].retire(&mut self.pool, done.wr_id).is_some() {}
        Ok(())
    }

    /// Shows `take` what a receive has brought. Unless that answers `None`, the NIC gets the buffer back, and the credits
    /// are settled.
    #[inline(always)]
    fn receive<R>(
        &mut self,
        index: usize,
        done: &ibv_wc,
        reader: Reader,
        take: impl FnOnce(Peer, &[u8]) -> Option<R>,
    ) -> Result<Option<R>> {
        let (channel, slot) = (&mut self.channels[index], done.wr_id as u32);
        let receives = self.shared_receives.as_mut().or(channel.receives.as_mut()).expect("one or the other");
        // SAFETY: the buffer has completed, and cannot be released while it is borrowed.
        let Some(taken) = take(channel.peer, unsafe { receives.bytes(slot, done.byte_len) }) else {
            return Ok(None);
        };
        receives.release(slot)?;
        channel.count_arrival(immediate(done) & !NO_FRAME);
        channel.owed += u32::from(reader == Reader::Program && has_frame(done));
        let is_due = channel.owed == self.resources.queues.window / 2;
        if !channel.ready {
            // The peer sends only once both ends are ready.
            self.set_ready(index);
        }
        if is_due && reader == Reader::Program && has_frame(done) {
            self.return_credits(index)?;
        }
        Ok(Some(taken))
    }

    #[inline(always)]
    fn deliver(&mut self, index: usize, done: &ibv_wc, sink: &mut impl Sink, reader: Reader) -> Result<()> {
        let take = |from, bytes: &[u8]| Some(if has_frame(done) { sink.frame(from, bytes) } else { Ok(()) });
        self.receive(index, done, reader, take)?.unwrap_or(Ok(()))
    }

    fn owe_credit(&mut self, index: usize) -> Result<()> {
        let owed = &mut self.channels[index].owed;
        *owed += 1;
        if *owed == self.resources.queues.window / 2 { self.return_credits(index) } else { Ok(()) }
    }

    /// Sends a message with only the credits, unless a frame has carried them meanwhile.
    fn return_credits(&mut self, index: usize) -> Result<()> {
        let channel = &mut self.channels[index];
        if channel.owed < self.resources.queues.window / 2 || channel.closed.is_some() || channel.sealed {
            return Ok(());
        }
        if !channel.has_room(&self.pool) {
            self.owing_credits.push(index as u32);
            self.has_chores = true;
            return Ok(());
        }
        let request = Request::Send { immediate: NO_FRAME | std::mem::take(&mut channel.owed) };
        let (filler, pending) =
            ([self.flush_byte.entry(0, 1)], Pending { is_control: true, ..Pending::default() });
        // SAFETY: the byte outlives the queue pair, and its value means nothing.
        unsafe { channel.post(&mut self.pool, request, &filler, 0, pending) }
            .map_err(|why| self.cannot_post(index, &why))
    }

    #[inline(always)]
    fn retire(&mut self, index: usize, wr_id: u64, sink: &mut impl Sink) -> Result<()> {
        while let Some(request) = self.channels[index].retire(&mut self.pool, wr_id) {
            let Some(token) = request.token else { continue };
            let old = request.slot.filter(|_| request.fetches).map_or(0, |slot| {
                // SAFETY: the atomic has completed.
                bytemuck::pod_read_unaligned::<u64>(unsafe {
                    self.pool.buffers.slots.bytes(slot as usize, 8)
                })
            });
            self.operations -= 1;
            sink.completed(
                token,
                Ok(if self.resources.device.reverses_atomics { old.swap_bytes() } else { old }),
            )?;
        }
        Ok(())
    }

    /// Lets requests go on the connection whose first channel is at `index`.
    #[cold]
    pub(super) fn set_ready(&mut self, index: usize) {
        self.channels[index..][..Traffic::ALL.len()]
            .iter_mut()
            .for_each(|channel| channel.ready = channel.closed.is_none() && !channel.sealed);
    }

    /// Unpins freed memory, and sends probes and keepalives, when there is nothing else to do. Returns the time until the next.
    #[cold]
    fn housekeep(&mut self) -> Result<Duration> {
        self.registry.sweep();
        self.send_advice()?;
        let (due, now) = (self.run_timers()?, Instant::now());
        let until_due = due.map_or(KEEPALIVE, |due| due - now);
        if let Some(left) = KEEPALIVE.checked_sub(now - self.last_keepalive) {
            return Ok(left.min(until_due));
        }
        self.last_keepalive = Instant::now();
        // Each round starts somewhere else, since the send queues may not have room for every peer.
        let (count, first) = (self.channels.len(), fastrand::usize(..=self.channels.len()));
        let is_one_sided = |index: &usize| index % Traffic::ALL.len() == Traffic::OneSided as usize;
        for index in (first..count).chain(0..first).filter(is_one_sided) {
            let channel = &self.channels[index];
            if channel.has_room(&self.pool) && !channel.expects_completion() {
                let _ = self.fetch(index, Request::Read(channel.flush_byte), None)?;
            }
        }
        Ok(until_due)
    }

    pub(super) fn prepare_to_sleep(&mut self, fds: &mut Vec<RawFd>) -> Result<Duration> {
        if self.has_chores && (self.send_what_is_owed()? || !self.copied.is_empty()) || self.refill()? {
            return Ok(Duration::ZERO);
        }
        let mut longest = self.housekeep()?.min(KEEPALIVE);
        if self.leaving.is_some() {
            // Nothing wakes the caller when the last datagram has left.
            let now = Instant::now();
            longest = longest.min(self.resources.sender.retry_at(now) - now);
        }
        let fault = |why| -> Error { self.resources.device.context.cannot("wait for completions", &why) };
        fds.extend([self.resources.completions.arm().map_err(fault)?, self.wakes_endpoint.fd()]);
        Ok(if self.refill()? || self.wakes_endpoint.has_rung() { Duration::ZERO } else { longest })
    }
}
