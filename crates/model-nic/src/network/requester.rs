//! The sending side of a queue pair.
//!
//! A request moves twice, each time after a delay and in the order of its queue: to the responder, and then to its
//! completion. A read takes its bytes only at the second move. So a later request can change them, as the
//! specification allows unless that request is fenced.

use std::time::{Duration, Instant};

use super::memory::{self, Fault};
use super::responder::Response;
use super::states::after;
use super::{Datagram, End, Network, Send, Timer};
use crate::profile::mtu_bytes;
use crate::sys::*;
use crate::wire::{self, Frees, Handle, Object, SendWork};

/// The `rnr_retry` that means "for ever".
const ENDLESS: u8 = 7;

/// The least pause that `min_rnr_timer` asks for. The codes climb from 10 µs by halves of a doubling, and 0 is the longest.
fn not_ready_pause(code: u8) -> Duration {
    let code = if code == 0 { 32 } else { u32::from(code) };
    Duration::from_micros(if code == 1 { 10 } else { (20 + 10 * u64::from(code % 2)) << (code / 2 - 1) })
}

impl Send {
    fn is_inline(&self) -> bool {
        self.work.flags & IBV_SEND_INLINE != 0
    }

    fn len(&self) -> usize {
        if self.is_inline() { self.tail.len() } else { memory::total(&wire::entries(&self.tail)) }
    }
}

impl Network {
    pub(super) fn post_send(&mut self, qp: Handle, work: SendWork, tail: &[u8], at: Instant) {
        if work.opcode == IBV_WR_RDMA_READ {
            let bytes: u64 = wire::entries(tail).iter().map(|entry| u64::from(entry.length)).sum();
            *self.report.bytes_read.entry(self.end(qp).host).or_default() += bytes;
        }
        let (due, tail, status) = (at + self.delay(), tail.to_vec(), IBV_WC_SUCCESS);
        let send = Send {
            work,
            tail,
            due,
            status,
            fetched: 0,
            needs_responder: false,
            timeouts: 0,
            not_ready_replies: 0,
        };
        self.pair(qp).unsent.push_back(send);
        if self.end(qp).attr.qp_state == IBV_QPS_RTS {
            self.set_timer(due, Timer::Advance(qp));
        } else {
            self.flush_sends(qp);
        }
    }

    /// Moves every request of `qp` that is due.
    pub(super) fn advance(&mut self, qp: Handle) {
        let now = self.now;
        while let Some(pair) = self.pairs.get_mut(&qp) {
            let fetching = pair.unacknowledged.iter().filter(|send| send.work.fetches()).count();
            let has_failed = pair.unacknowledged.back().is_some_and(|send| send.status != IBV_WC_SUCCESS);
            let most_fetches = usize::from(pair.end.attr.max_rd_atomic).max(1);
            let may_leave = |send: &mut Send| {
                let is_fenced = send.work.flags & IBV_SEND_FENCE != 0 && fetching > 0;
                send.due <= now
                    && !has_failed
                    && !is_fenced
                    && (!send.work.fetches() || fetching < most_fetches)
            };
            if let Some(send) = pair.unsent.pop_front_if(may_leave) {
                self.transmit(qp, send, fetching);
            } else if let Some(send) = pair.unacknowledged.pop_front_if(|send| send.due <= now) {
                self.finish(qp, send);
            } else {
                return;
            }
        }
    }

    /// Checks what the requester's own NIC can, and reads the payload.
    fn payload(&self, end: &End, send: &Send) -> Result<Vec<u8>, (ibv_wc_status, &'static str)> {
        let (work, len) = (&send.work, send.len());
        let longest = if end.setup.kind == IBV_QPT_UD {
            mtu_bytes(self.profile.mtu)
        } else {
            self.profile.max_message as usize
        };
        if len > longest || work.is_atomic() && len != 8 {
            Err((IBV_WC_LOC_LEN_ERR, "a message has a length that the port or the operation does not allow"))
        } else if work.fetches() && end.attr.max_rd_atomic == 0 {
            Err((IBV_WC_LOC_QP_OP_ERR, "a read or an atomic is posted with max_rd_atomic at 0"))
        } else if send.tail.is_empty() && !self.profile.empty_sends {
            Err((IBV_WC_LOC_QP_OP_ERR, "a request has no gather entry"))
        } else if work.fetches() {
            Ok(Vec::new())
        } else if send.is_inline() {
            Ok(send.tail.clone())
        } else {
            let gathered = self.gather(end, &wire::entries(&send.tail));
            gathered.map_err(|fault| (IBV_WC_LOC_PROT_ERR, local_rule(fault)))
        }
    }

    /// Takes a request to the responder. `fetching` reads and atomics are there already.
    fn transmit(&mut self, qp: Handle, mut send: Send, fetching: usize) {
        let (end, len) = (self.end(qp), send.len());
        let response = match self.payload(&end, &send) {
            Err((status, rule)) => Response::Refused(status, rule),
            Ok(payload) if end.setup.kind == IBV_QPT_UD => self.send_datagram(&end, send.work, payload),
            Ok(payload) => match self.destination(&end, &end.attr.ah_attr, end.attr.dest_qp_num) {
                Ok(to) => self.respond(&end, &to, &send.work, payload, len, fetching),
                Err(rule) => Response::Silence(rule),
            },
        };
        let retry = match response {
            Response::Done(fetched) => {
                let attr = &mut self.pair(qp).end.attr;
                attr.sq_psn = after(attr.sq_psn, len.div_ceil(mtu_bytes(attr.path_mtu)).max(1));
                let is_lost = end.setup.kind == IBV_QPT_RC && self.happens(self.profile.ack_loss);
                (send.fetched, send.needs_responder) =
                    (fetched, is_lost || send.work.opcode == IBV_WR_RDMA_READ);
                // The wait for a lost acknowledgement is cut short, or a run with loss would take minutes.
                send.due = self.now + self.delay() * if is_lost { 20 } else { 1 };
                None
            }
            Response::Refused(status, rule) => self.fail(&mut send, status, rule),
            Response::Silence(rule) => self.time_out(&end, &mut send, rule),
            Response::NotReady(_)
                if end.attr.rnr_retry != ENDLESS && send.not_ready_replies >= end.attr.rnr_retry.into() =>
            {
                self.fail(&mut send, IBV_WC_RNR_RETRY_EXC_ERR, "a receiver was never ready")
            }
            Response::NotReady(code) => {
                self.note("a message finds no receive buffer, and is sent again");
                send.not_ready_replies += 1;
                // The pause is a minimum. It grows, so that stalled pairs leave the processor to the programs.
                Some(not_ready_pause(code) * send.not_ready_replies.min(16))
            }
        };
        send.due = retry.map_or(send.due, |pause| self.now + pause);
        self.set_timer(send.due, Timer::Advance(qp));
        match (retry, self.pair(qp)) {
            (Some(_), pair) => pair.unsent.push_front(send),
            // A pair that is connected to itself has just failed as the responder.
            (None, pair) if pair.end.attr.qp_state == IBV_QPS_ERR => self.finish(qp, send),
            (None, pair) => pair.unacknowledged.push_back(send),
        }
    }

    fn send_datagram(&mut self, from: &End, work: SendWork, payload: Vec<u8>) -> Response {
        let route = match self.objects.get(&work.destination.0).map(|entry| entry.object) {
            Some(Object::Address { pd, route }) if pd == from.setup.pd => route,
            _ => {
                return Response::Refused(
                    IBV_WC_LOC_QP_OP_ERR,
                    "an address handle is destroyed, or of another domain",
                );
            }
        };
        if self.happens(self.profile.send_errors) {
            return Response::Refused(IBV_WC_LOC_QP_OP_ERR, "the send of a datagram is made to fail");
        }
        if !self.happens(self.profile.loss) {
            let at = self.now + self.delay();
            self.set_timer(at, Timer::Deliver(Box::new(Datagram { from: *from, route, work, payload })));
        }
        Response::Done(0)
    }

    /// Marks a request as failed. There is no pause before another try, since there is no other try.
    fn fail(&mut self, send: &mut Send, status: ibv_wc_status, rule: &'static str) -> Option<Duration> {
        self.note(rule);
        (send.status, send.needs_responder, send.due) = (status, false, self.now + self.delay());
        None
    }

    /// Counts a try that had no answer. Returns the pause before the next, or fails the request.
    fn time_out(&mut self, end: &End, send: &mut Send, rule: &'static str) -> Option<Duration> {
        // A timeout of 0 is infinite, for which a day will do.
        let timeout = match end.attr.timeout {
            0 => Duration::from_hours(24),
            code => Duration::from_nanos(4096 << code) / self.profile.haste,
        };
        send.timeouts += 1;
        if send.timeouts <= end.attr.retry_cnt {
            self.note(rule);
            return Some(timeout);
        }
        self.fail(send, IBV_WC_RETRY_EXC_ERR, rule);
        send.due += timeout;
        None
    }

    /// Takes the response to a request, and completes it.
    fn finish(&mut self, qp: Handle, mut send: Send) {
        let (end, work) = (self.end(qp), send.work);
        let mut fetched = send.fetched.to_ne_bytes().to_vec();
        if send.needs_responder {
            let response = match self.destination(&end, &end.attr.ah_attr, end.attr.dest_qp_num) {
                Ok(to) if work.opcode == IBV_WR_RDMA_READ => {
                    self.read(&to, &work, send.len()).map(|bytes| fetched = bytes)
                }
                Ok(_) => Ok(()),
                Err(rule) => Err(Response::Silence(rule)),
            };
            if let Err(response) = response {
                let retry = match response {
                    Response::Refused(status, rule) => self.fail(&mut send, status, rule),
                    _ => self.time_out(&end, &mut send, "a responder went away before its response arrived"),
                };
                if self.end(qp).attr.qp_state != IBV_QPS_ERR {
                    send.due = retry.map_or(send.due, |pause| self.now + pause);
                    self.set_timer(send.due, Timer::Advance(qp));
                    return self.pair(qp).unacknowledged.push_front(send);
                }
            }
        }
        if send.status == IBV_WC_SUCCESS
            && work.fetches()
            && let Err(fault) = self.scatter(&end, &wire::entries(&send.tail), &fetched)
        {
            self.fail(&mut send, IBV_WC_LOC_PROT_ERR, local_rule(fault));
        }
        let oldest = self.pair(qp).oldest_unreported.take().unwrap_or(work.id);
        if send.status != IBV_WC_SUCCESS {
            let id = if self.profile.blames_oldest { oldest } else { work.id };
            self.complete_in_error(&end, id, send.status, Frees::Sends(work.sequence));
            // After a failed send, a datagram pair still receives.
            if end.setup.kind == IBV_QPT_UD && self.profile.resets {
                self.pair(qp).end.attr.qp_state = IBV_QPS_SQE;
                self.flush_sends(qp);
            } else {
                self.enter_error(qp);
            }
        } else if work.flags & IBV_SEND_SIGNALED != 0 {
            let opcode = match work.opcode {
                IBV_WR_RDMA_WRITE | IBV_WR_RDMA_WRITE_WITH_IMM => IBV_WC_RDMA_WRITE,
                IBV_WR_RDMA_READ => IBV_WC_RDMA_READ,
                IBV_WR_ATOMIC_CMP_AND_SWP => IBV_WC_COMP_SWAP,
                IBV_WR_ATOMIC_FETCH_AND_ADD => IBV_WC_FETCH_ADD,
                _ => IBV_WC_SEND,
            };
            let byte_len = if work.fetches() { send.len() as u32 } else { 0 };
            // SAFETY: it is a C structure.
            let wc = ibv_wc { wr_id: work.id, opcode, byte_len, ..unsafe { wire::zeroed() } };
            self.complete(&end, wc, Frees::Sends(work.sequence), false);
        } else {
            self.pair(qp).oldest_unreported = Some(oldest);
        }
    }
}

fn local_rule(fault: Fault) -> &'static str {
    match fault {
        Fault::Protection => "a local key does not allow the access, or its memory is unmapped",
        Fault::Gone => "a process ended with requests in flight",
    }
}
