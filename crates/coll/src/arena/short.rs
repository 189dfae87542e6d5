//! The fast path: a collective of one round on contiguous buffers, in a tree of one level.
//!
//! It makes the same posts as the general algorithms, which other ranks may be running for the same call. Its
//! functions are inlined into a caller that knows the kind, so all the choices below fall away.

use weft_cpu::{copy_arrived, copy_run};
use weft_datatype::reduce::Kernel;

use super::operator::Operator;
use super::port::Claim;
use super::{Arena, Ticket};
use crate::call::{Call, Form, Kind, Operation};
use crate::scratch::Span;
use crate::team::Team;

/// A blocking barrier, bcast, gather, scatter, allgather, alltoall, reduce or allreduce.
#[derive(Clone, Copy)]
pub struct Short {
    /// Which of those.
    pub kind: Kind,
    /// Zero if there is none.
    pub root: u32,
    /// The operation of a reduction.
    pub kernel: Option<Kernel>,
    /// Only a reduction may be in place, and then has one address for both, as a bcast has.
    pub send: *mut u8,
    /// A buffer that this rank does not use is ignored.
    pub receive: *mut u8,
    /// The size of one rank's block or vector.
    pub len: usize,
}

impl Short {
    /// The most that the blocks of all ranks may come to.
    pub const LONGEST: usize = 16 << 10;
}

/// A short collective under way.
#[derive(Clone, Copy)]
pub struct ShortRun {
    short: Short,
    /// For [`Arena::advance`].
    pub ticket: Ticket,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    New,
    Claimed(Claim),
    /// This rank is the next to read from.
    Reading(u32),
}

impl Arena {
    /// As [`admit`](Self::admit), if the fast path applies.
    ///
    /// # Safety
    /// The root is a rank of `team`, and the buffers that this rank uses are valid until the collective has ended.
    #[inline(always)]
    pub unsafe fn admit_short(&self, team: &Team, short: Short) -> Option<ShortRun> {
        if !self.is_open() || self.has_groups() || short.len.saturating_mul(self.size) > Short::LONGEST {
            return None;
        }
        let operation = short.kernel.map(|kernel| Operation::Predefined(kernel.op()));
        let call = Call::new(short.kind, Form::Blocking, operation, short.root, short.len, self.size);
        Some(ShortRun { short, ticket: self.issue(team, call), stage: Stage::New })
    }
}

impl ShortRun {
    /// Goes as far as it can, and says whether that is the end. It takes the place of a future in
    /// [`Arena::advance`], and leaves no sequel.
    #[inline(always)]
    pub fn step(&mut self, arena: &Arena) -> bool {
        let (port, Short { kind, root, kernel, send, receive, len }) = (&arena.port, self.short);
        let (me, ranks) = (port.me, port.ranks());
        let (posts, sources) = match kind {
            Kind::Bcast | Kind::Scatter if me == root => (true, 0..0),
            Kind::Bcast | Kind::Scatter => (false, root..root + 1),
            Kind::Gather | Kind::Reduce if me == root => (false, 0..ranks),
            Kind::Gather | Kind::Reduce => (true, 0..0),
            _ => (true, 0..ranks),
        };
        let block = |start: *mut u8, rank: u32| start.wrapping_add(rank as usize * len);
        let is_divided = matches!(kind, Kind::Scatter | Kind::Alltoall);
        let landing =
            |rank| if matches!(kind, Kind::Bcast | Kind::Scatter) { receive } else { block(receive, rank) };
        let outgoing = match is_divided {
            true if ranks == 2 => Span { start: block(send, 1 - me), len },
            true => Span { start: send, len: len * ranks as usize },
            false => Span { start: send, len },
        };
        if let Stage::New = self.stage {
            port.begin(self.ticket.number, self.ticket.call.stamp);
            if kind.has_root() {
                port.prefetch_slot_after(self.ticket.number);
            }
            if posts {
                self.stage = Stage::Claimed(port.claim(0, outgoing.len, true));
            }
        }
        if let Stage::Claimed(claim) = self.stage {
            let Some(room) = port.room(claim) else { return false };
            // SAFETY: the promise made to `admit_short`, and the room has been claimed.
            unsafe { copy_run(outgoing.start, room, outgoing.len) };
            port.post(0, room, len);
            if !kind.has_root() {
                port.acquire_next_slot();
            }
        }
        let next = if let Stage::Reading(next) = self.stage { next } else { sources.start };
        let copies = !matches!(kind, Kind::Barrier | Kind::Reduce | Kind::Allreduce);
        if copies
            && kind != Kind::Bcast
            && !matches!(self.stage, Stage::Reading(_))
            && (me == root || !kind.has_root())
        {
            // SAFETY: the promise made to `admit_short`.
            unsafe { copy_run(if is_divided { block(send, me) } else { send }, landing(me), len) };
        }
        for rank in (next..sources.end).filter(|&rank| rank != me) {
            let Some(payload) = port.arrived(rank, 0, len) else {
                self.stage = Stage::Reading(rank);
                return false;
            };
            if copies {
                let part = if is_divided && ranks > 2 { block(payload, me) } else { payload };
                // SAFETY: the promise made to `admit_short`, and that rank has made the same call.
                unsafe { copy_arrived(part, landing(rank), len) };
            } else {
                weft_cpu::prefetch_arrived(payload, len);
            }
        }
        if let Some(operator) = kernel.filter(|_| !sources.is_empty()).map(Operator::Kernel) {
            let own =
                if send != receive || operator.works_in_place(arena.size) { send } else { port.stage(0) };
            let operand = |rank| if rank as u32 == me { own } else { port.payload(rank as u32, 0) };
            // SAFETY: as above, and `own` is apart from the result if need be.
            unsafe {
                if own != send {
                    copy_run(send, own, len);
                }
                operator.fold(arena.size, operand, Span { start: receive, len });
            }
        }
        if !kind.has_root() {
            port.all_have_begun();
        }
        true
    }
}
