//! Reductions, which read their operands straight from the other ranks' posts.
//!
//! A vector goes through in pieces.

use std::ops::Range;

use weft_datatype::Buffer;

use super::boards::CHUNK;
use super::operator::{Apply, Operator};
use super::port::{pack, unpack};
use super::tree::Tree;
use super::{Arena, Sequel, Short};
use crate::collective::Reduction;
use crate::scratch::Span;

/// While the others' vectors come to no more than this, reading them all takes less than a second round.
const READ_WHOLE: usize = Short::LONGEST;
/// A shorter share is not worth the flags that go with it.
pub(super) const LEAST_SHARE: usize = 512;

/// Who gets what of a reduction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    All,
    Root(u32),
    /// This rank gets the result of so many ranks from the first on.
    Prefix(usize),
}

/// One rank's part in a reduction.
pub(super) struct Vectors<'a> {
    pub input: &'a Buffer,
    /// Ignored on a rank that gets no result. It may be the same memory as the input.
    pub output: &'a Buffer,
    pub reduction: Reduction<'a>,
    pub apply: Apply<'a>,
}

fn least_common_multiple(a: usize, b: usize) -> usize {
    let (mut divisor, mut rest) = (a, b);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (a / divisor).saturating_mul(b)
}

/// The most bytes up to `limit` that are whole units, and whole cache lines too if possible. Zero if no unit fits.
fn whole_units(limit: usize, unit: usize) -> usize {
    let lines = least_common_multiple(unit, 64);
    limit - limit % if lines <= limit { lines } else { unit }
}

impl Arena {
    /// The size of the parts between which every rank can cut its vector.
    ///
    /// With a user operation, ranks may describe one vector as different numbers of different datatypes. So each
    /// posts the size of its own, and all take the least common multiple.
    async fn unit(&self, vectors: &Vectors<'_>) -> usize {
        let (port, size) = (&self.port, vectors.input.len());
        let mut unit = match vectors.reduction {
            Reduction::Kernel(kernel) => return kernel.basic().size(),
            Reduction::User(_, datatype) => datatype.size(),
        };
        let start = port.reserve(0, size_of::<usize>()).await;
        // SAFETY: the bytes have been reserved, and a payload is aligned.
        unsafe { start.cast::<usize>().write(unit) };
        port.post(0, start, size);
        for rank in (0..port.ranks()).filter(|&rank| rank != port.me) {
            // SAFETY: that rank has made the same call, and so the same post.
            unit = least_common_multiple(unit, unsafe {
                port.arrival(rank, 0, size).await.cast::<usize>().read()
            });
        }
        port.skip_round();
        unit
    }

    /// The address of some packed `bytes` of the input, which stay as they are while the result is written.
    #[inline(always)]
    fn own_operand(&self, vectors: &Vectors, bytes: Range<usize>, may_be_overwritten: bool) -> *mut u8 {
        match vectors.input.as_contiguous() {
            Some(start) if may_be_overwritten || vectors.output.as_contiguous() != Some(start) => {
                start.wrapping_add(bytes.start)
            }
            _ => {
                pack(vectors.input, bytes.start, Span { start: self.port.stage(0), len: bytes.len() });
                self.port.stage(0)
            }
        }
    }

    /// Folds into some `bytes` of `output`, or only into a stage. Returns where the packed result is.
    ///
    /// # Safety
    /// As for [`Operator::fold`].
    #[inline(always)]
    unsafe fn fold_into(
        &self,
        output: Option<&Buffer>,
        bytes: Range<usize>,
        operator: &Operator,
        count: usize,
        operand: impl Fn(usize) -> *mut u8,
    ) -> Span {
        let direct = output.and_then(Buffer::as_contiguous).map(|start| start.wrapping_add(bytes.start));
        let result = Span { start: direct.unwrap_or(self.port.stage(1)), len: bytes.len() };
        // SAFETY: the caller's promise.
        unsafe { operator.fold(count, operand, result) };
        if let (Some(output), None) = (output, direct) {
            unpack(output, bytes.start, result);
        }
        result
    }

    /// A reduction of nothing.
    #[inline(always)]
    pub(super) async fn barrier(&self, tree: &Tree) {
        let port = &self.port;
        for &child in &tree.children {
            port.arrival(child, 0, 0).await;
        }
        port.post(0, port.reserve(0, 0).await, 0);
        if let Some(parent) = tree.parent {
            port.arrival(parent, 1, 0).await;
        } else {
            for &rank in tree.top.iter().filter(|&&rank| rank != port.me) {
                port.arrival(rank, 0, 0).await;
            }
        }
        if !tree.children.is_empty() {
            port.post(1, port.reserve(1, 0).await, 0);
        }
        port.all_have_begun();
    }

    /// An allreduce, a reduce or a scan.
    #[inline(always)]
    pub(super) async fn reduce(&self, tree: &Tree, vectors: Vectors<'_>, goal: Goal) -> Option<Sequel> {
        let size = vectors.input.len();
        // Where ranks take turns on the cores, a second round costs each a turn.
        let read_whole = if self.is_crowded { CHUNK } else { READ_WHOLE };
        let in_shares = match goal {
            Goal::Prefix(_) => false,
            // One rank that streams its vector to the other keeps both as busy as shares would.
            Goal::Root(_) if self.size == 2 => false,
            _ => size * (self.size - 1) > read_whole && size.min(CHUNK) >= LEAST_SHARE * self.size,
        };
        let (mut piece, mut unit) = (size, 0);
        if in_shares || size > self.piece {
            unit = self.unit(&vectors).await;
            piece =
                whole_units(if in_shares || unit > self.piece { CHUNK } else { self.piece }, unit).min(size);
            if piece == 0 {
                return Some(Sequel::Whole);
            }
        }
        let operator = match Operator::new(vectors.reduction, vectors.apply, piece) {
            Ok(operator) => operator,
            Err(why) => return Some(Sequel::OutOfMemory(why)),
        };
        if in_shares {
            self.reduce_in_shares(&vectors, &operator, goal, piece, unit).await;
        } else {
            self.reduce_whole(tree, &vectors, &operator, goal, piece).await;
        }
        if goal == Goal::All {
            self.port.all_have_begun();
        }
        None
    }

    /// Each leader posts the result of the ranks below it. Those who need the whole result fold the posts at the
    /// top, or get it from their parents.
    #[inline(always)]
    async fn reduce_whole(
        &self,
        tree: &Tree,
        vectors: &Vectors<'_>,
        operator: &Operator<'_>,
        goal: Goal,
        piece: usize,
    ) {
        let (port, size, children) = (&self.port, vectors.input.len(), &tree.children[..]);
        let (folded, is_read) = match goal {
            Goal::All if tree.parent.is_none() => (&tree.top[..], true),
            Goal::Root(root) if root == port.me => {
                (&tree.top[..], tree.parent.is_some() || !children.is_empty())
            }
            Goal::Prefix(count) => (&tree.top[..count], port.me + 1 < port.ranks()),
            _ => (&[][..], true),
        };
        let (mut round, mut offset) = (0, 0);
        loop {
            let len = piece.min(size - offset);
            let bytes = || offset..offset + len;
            if is_read {
                for &child in children {
                    port.arrival(child, round, size).await;
                }
                let start = port.reserve(round, len).await;
                if children.is_empty() {
                    pack(vectors.input, offset, Span { start, len });
                } else {
                    let own = self.own_operand(vectors, bytes(), true);
                    let operand =
                        |index| if index == 0 { own } else { port.payload(children[index - 1], round) };
                    // SAFETY: the children have posted pieces like this one.
                    unsafe { operator.fold(1 + children.len(), operand, Span { start, len }) };
                }
                port.post(round, start, size);
                if goal == Goal::All && len == size {
                    port.acquire_next_slot();
                }
            }
            if !folded.is_empty() {
                let own = match children {
                    [] => self.own_operand(vectors, bytes(), operator.works_in_place(folded.len())),
                    _ => port.payload(port.me, round),
                };
                for &rank in folded.iter().filter(|&&rank| rank != port.me) {
                    weft_cpu::prefetch_arrived(port.arrival(rank, round, size).await, len);
                }
                let operand =
                    |index| if folded[index] == port.me { own } else { port.payload(folded[index], round) };
                // SAFETY: those ranks have posted pieces like this one, and `own` is apart from the output if need be.
                unsafe { self.fold_into(Some(vectors.output), bytes(), operator, folded.len(), operand) };
            } else if let (Goal::All, Some(parent)) = (goal, tree.parent) {
                unpack(
                    vectors.output,
                    offset,
                    Span { start: port.arrival(parent, round + 1, size).await, len },
                );
            }
            if goal == Goal::All && !children.is_empty() {
                let start = port.reserve(round + 1, len).await;
                pack(vectors.output, offset, Span { start, len });
                port.post(round + 1, start, size);
            }
            (round, offset) = (round + 2, offset + len);
            if offset == size {
                return;
            }
            port.release(round);
        }
    }

    /// Each rank posts a piece, and reduces one share of all the posts. It leaves the result in the next rank's
    /// post, in place of the operand: it has just read those lines, and their owner reads them before it fills them
    /// again, so no line crosses between two cores without data.
    async fn reduce_in_shares(
        &self,
        vectors: &Vectors<'_>,
        operator: &Operator<'_>,
        goal: Goal,
        piece: usize,
        unit: usize,
    ) {
        let (port, size, me) = (&self.port, vectors.input.len(), self.port.me);
        let output = (goal == Goal::All || goal == Goal::Root(me)).then_some(vectors.output);
        let others = || (me + 1..port.ranks()).chain(0..me);
        let grain = least_common_multiple(unit, 64);
        let grain = if grain * self.size <= piece { grain } else { unit };
        // Of the piece that starts at `offset`: its length, and the share of each rank.
        let cut = |offset: usize| {
            let len = piece.min(size - offset);
            let share = len.div_ceil(self.size).next_multiple_of(grain);
            (len, move |rank: u32| len.min(rank as usize * share)..len.min((rank as usize + 1) * share))
        };
        // A piece is posted one step before it is reduced, so that the others seldom wait for it.
        for step in 0..=size.div_ceil(piece) {
            if step * piece < size {
                let (round, offset) = (2 * step, step * piece);
                let (len, share) = cut(offset);
                let start = port.reserve_lasting(round, len).await;
                for part in [0..share(me).start, share(me).end..len] {
                    pack(vectors.input, offset + part.start, Span { start, len }.slice(part));
                }
                port.post(round, start, size);
            }
            let Some(step) = step.checked_sub(1) else { continue };
            let (round, offset) = (2 * step, step * piece);
            let share = cut(offset).1;
            let (own_share, bytes) = (share(me), offset + share(me).start..offset + share(me).end);
            let part_of = |rank| port.payload(rank, round).wrapping_add(own_share.start);
            let own = self.own_operand(vectors, bytes.clone(), operator.works_in_place(self.size));
            for rank in others() {
                port.arrival(rank, round, size).await;
                weft_cpu::prefetch_arrived(part_of(rank), bytes.len());
            }
            let operand = |rank| if rank as u32 == me { own } else { part_of(rank as u32) };
            // SAFETY: all have posted pieces like this one, and `own` is apart from the output if need be.
            let result = unsafe { self.fold_into(output, bytes, operator, self.size, operand) };
            if goal != Goal::Root(me) {
                let start = part_of((me + 1) % port.ranks());
                pack(&result.into(), 0, Span { start, len: result.len });
                port.reserve(round + 1, 0).await;
                port.post(round + 1, start, size);
            }
            if let Some(output) = output {
                for rank in others() {
                    let start = port.arrival(rank, round + 1, size).await;
                    unpack(output, offset + share(rank).start, Span { start, len: share(rank).len() });
                }
            }
            port.release(round + 2);
        }
    }

    /// In each round a rank posts the next piece of every other's share, and folds that of its own. `sizes` has
    /// those of the shares, unless all are like this rank's.
    pub(super) async fn reduce_scatter(
        &self,
        vectors: Vectors<'_>,
        sizes: Option<&[usize]>,
    ) -> Option<Sequel> {
        let (port, size, me) = (&self.port, vectors.input.len(), self.port.me as usize);
        let share = |rank: usize| sizes.map_or(vectors.output.len(), |sizes| sizes[rank]);
        let (longest, own_start) =
            ((0..self.size).map(share).max().unwrap_or(0), (0..me).map(share).sum::<usize>());
        // The total is in the stamp. Ranks that divide it differently must not read each other's posts either.
        let check = sizes.map_or(size, |sizes| {
            sizes.iter().fold(0, |hash: usize, &size| hash.wrapping_mul(0x1_0001_01b3) ^ size)
        });
        let mut piece = longest;
        if longest > self.piece.min(CHUNK / self.size) {
            piece = whole_units(self.piece.min(CHUNK / self.size), self.unit(&vectors).await);
            if piece == 0 {
                return Some(Sequel::Whole);
            }
        }
        let operator = match Operator::new(vectors.reduction, vectors.apply, piece) {
            Ok(operator) => operator,
            Err(why) => return Some(Sequel::OutOfMemory(why)),
        };
        let (mut round, mut offset) = (0, 0);
        loop {
            let len_of = |rank| piece.min(share(rank).saturating_sub(offset));
            // A post has no room for its writer's own share.
            let place = |writer: usize, owner: usize| (owner - usize::from(owner > writer)) * piece;
            let (start, mut share_start) = (port.reserve(round, (self.size - 1) * piece).await, 0);
            for rank in 0..self.size {
                if rank != me && len_of(rank) > 0 {
                    let part = Span { start: start.wrapping_add(place(me, rank)), len: len_of(rank) };
                    pack(vectors.input, share_start + offset, part);
                }
                share_start += share(rank);
            }
            port.post(round, start, check);
            for rank in (port.me + 1..port.ranks()).chain(0..port.me) {
                let start = port.arrival(rank, round, check).await;
                weft_cpu::prefetch_arrived(start.wrapping_add(place(rank as usize, me)), len_of(me));
            }
            if len_of(me) > 0 {
                // In place, the result covers only input that has been posted or staged by now.
                let own =
                    self.own_operand(&vectors, own_start + offset..own_start + offset + len_of(me), false);
                let operand = |rank| {
                    if rank == me {
                        own
                    } else {
                        port.payload(rank as u32, round).wrapping_add(place(rank, me))
                    }
                };
                // SAFETY: all have posted this piece of this rank's share, and `own` is apart from the output.
                unsafe {
                    self.fold_into(
                        Some(vectors.output),
                        offset..offset + len_of(me),
                        &operator,
                        self.size,
                        operand,
                    )
                };
            }
            (round, offset) = (round + 1, offset + piece);
            if offset >= longest {
                port.all_have_begun();
                return None;
            }
            port.release(round);
        }
    }
}
