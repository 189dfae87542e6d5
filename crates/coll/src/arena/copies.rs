//! The collectives that only move data. A sender packs into its ring, and each receiver unpacks from there.

use std::ops::Range;

use weft_datatype::Buffer;

use super::boards::{CHUNK, RING};
use super::port::{pack, unpack};
use super::tree::Tree;
use super::{Arena, LongBlocks, Sequel};
use crate::collective::Blocks;
use crate::scratch::Span;

/// A longer block goes as a message, which the kernel can copy once where the arena would copy it twice.
pub(super) const LONGEST_BLOCK: usize = 4 << 20;
/// The most that one post has of the blocks for different ranks. Two such posts fit in the ring.
const LONGEST_POST: usize = RING / 2;

/// A block's line in the table that starts a post of uneven blocks.
#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    /// Zero if the block goes as a message.
    offset: u32,
    /// At most `u32::MAX`. A message has the exact size.
    len: u32,
}

fn entry_len(block: &Buffer) -> u32 {
    block.len().try_into().unwrap_or(u32::MAX)
}

/// The longest of the blocks that fit in one post, one for each of so many ranks.
#[inline]
pub(super) fn longest_of_many(ranks: usize) -> usize {
    if ranks == 2 { LONGEST_BLOCK } else { LONGEST_POST / ranks - size_of::<Entry>() }
}

/// What a rank has for the others.
pub(super) enum Outgoing<'a> {
    Nothing,
    /// One block for these ranks.
    One(&'a Buffer, Range<u32>),
    /// A block for each rank, and whether they are also those that are received.
    Each(&'a Blocks<'a>, bool),
}

/// What a rank expects of the others.
pub(super) struct Incoming<'a> {
    /// The ranks that it reads from. It may be among them, and then skips itself.
    pub sources: Range<u32>,
    /// Their blocks, by rank.
    pub blocks: &'a Blocks<'a>,
}

impl Incoming<'_> {
    /// The sources, from the one after `me` on, so that all ranks do not start at the same one.
    #[inline(always)]
    fn ranks(&self, me: u32) -> impl Iterator<Item = u32> + use<> {
        let Range { start, end } = self.sources;
        (start.max(me + 1)..end).chain(start..end.min(me))
    }
}

impl Arena {
    /// The root posts its buffer piece by piece, and the leaders of the tree pass each on.
    #[inline(always)]
    pub(super) async fn bcast(&self, tree: &Tree, buffer: &Buffer, root: u32) {
        let (port, size) = (&self.port, buffer.len());
        let source = (port.me != root).then(|| tree.parent.unwrap_or(root));
        // The root of a long bcast must wait for the others anyway. So they all post, and it compares their calls.
        let is_checked = size > RING;
        if is_checked && source.is_some() && tree.children.is_empty() {
            port.post(0, port.reserve(0, 0).await, size);
        }
        let (mut round, mut offset) = (0, 0);
        loop {
            let len = self.piece.min(size - offset);
            if let Some(source) = source {
                unpack(buffer, offset, Span { start: port.arrival(source, round, size).await, len });
            }
            if source.is_none() || !tree.children.is_empty() {
                let start = port.reserve(round, len).await;
                pack(buffer, offset, Span { start, len });
                port.post(round, start, size);
            }
            if is_checked && source.is_none() && round == 0 {
                for rank in (0..port.ranks()).filter(|&rank| rank != root) {
                    port.arrival(rank, 0, size).await;
                }
            }
            (round, offset) = (round + 1, offset + len);
            if offset == size {
                return;
            }
            port.release(round);
        }
    }

    /// Any gather, scatter or alltoall. `own` is the copy from this rank to itself. `is_divided` says that the
    /// senders have a block for [each](Outgoing::Each) rank. A long block is only announced, and left to the sequel.
    #[inline(always)]
    pub(super) async fn exchange(
        &self,
        outgoing: Outgoing<'_>,
        incoming: Incoming<'_>,
        own: Option<(&Buffer, &Buffer)>,
        is_divided: bool,
    ) -> Option<Sequel> {
        let port = &self.port;
        let other;
        if let Some((from, to)) = own.filter(|(from, to)| from.len() != to.len()) {
            return port.refuse(port.me, [to.len(), from.len()]).await;
        }
        let (sent, readers) = match outgoing {
            _ if is_divided && self.size > 2 => return self.exchange_many(outgoing, incoming, own).await,
            Outgoing::Nothing => (None, 0..0),
            Outgoing::One(block, ref readers) => (Some(block), readers.clone()),
            Outgoing::Each(blocks, _) => {
                other = blocks.get(1 - port.me as usize);
                (Some(&other), 0..2)
            }
        };
        // Ranks that all send have no need to start on each other's pieces early.
        let step = if incoming.sources.len() == self.size && sent.is_some() { CHUNK } else { self.piece };
        let (mut round, mut offset, mut longest, mut has_long) = (0, 0, 0, false);
        // The piece of a block in this round, if it has one.
        let mut piece = |size: usize, offset: usize| {
            let carried = if size > LONGEST_BLOCK { 0 } else { size };
            has_long |= carried < size;
            (offset == 0 || offset < carried).then(|| (step.min(carried - offset), carried))
        };
        loop {
            if let Some(block) = sent
                && let Some((len, carried)) = piece(block.len(), offset)
            {
                let start = port.reserve(round, len).await;
                pack(block, offset, Span { start, len });
                port.post(round, start, block.len());
                longest = longest.max(carried);
                if incoming.sources.len() == self.size && carried <= step {
                    port.acquire_next_slot();
                }
            }
            // The own block is copied while the others' pieces are on their way.
            match own.map(|(from, to)| (from, Span::of(to).filter(|to| to.len <= LONGEST_BLOCK), to)) {
                Some((from, Some(to), _)) if offset < to.len => {
                    pack(from, offset, to.slice(offset..to.len.min(offset + step)));
                    longest = longest.max(to.len);
                }
                Some((from, None, to)) if round == 0 => from.copy_to(to),
                _ => {}
            }
            for rank in incoming.ranks(port.me) {
                let block = incoming.blocks.get(rank as usize);
                if let Some((len, carried)) = piece(block.len(), offset) {
                    unpack(&block, offset, Span { start: port.arrival(rank, round, block.len()).await, len });
                    longest = longest.max(carried);
                }
            }
            (round, offset) = (round + 1, offset + step);
            if offset >= longest {
                break;
            }
            port.release(round);
        }
        if incoming.sources.len() == self.size {
            port.all_have_begun();
        }
        let is_long = |block: &Buffer| block.len() > LONGEST_BLOCK;
        has_long.then(|| {
            let to = |rank| readers.contains(&rank) && sent.is_some_and(is_long);
            self.long_blocks(to, &incoming, |rank| is_long(&incoming.blocks.get(rank as usize)))
        })
    }

    #[cold]
    fn long_blocks(
        &self,
        to: impl Fn(u32) -> bool,
        incoming: &Incoming,
        from: impl Fn(u32) -> bool,
    ) -> Sequel {
        let ranks = 0..self.port.ranks();
        let from = |rank| rank != self.port.me && incoming.sources.contains(&rank) && from(rank);
        Sequel::Blocks(Box::new(LongBlocks {
            to: ranks.clone().map(to).collect(),
            from: ranks.map(from).collect(),
        }))
    }

    /// One post holds all the blocks of a sender: at even distances, or after a table if their sizes vary.
    async fn exchange_many(
        &self,
        outgoing: Outgoing<'_>,
        incoming: Incoming<'_>,
        own: Option<(&Buffer, &Buffer)>,
    ) -> Option<Sequel> {
        let (port, me, table) = (&self.port, self.port.me as usize, self.size * size_of::<Entry>());
        let (even, others) = (incoming.blocks.common_len(), (0..self.size).filter(|&rank| rank != me));
        let (mut longest, mut has_long) = (longest_of_many(self.size), false);
        if let Outgoing::Each(blocks, is_in_place) = outgoing {
            let total = |longest| {
                let lens = others.clone().map(|rank| blocks.get(rank).len());
                lens.filter(|&len| len <= longest).fold(table, usize::saturating_add)
            };
            let total = match even.map_or_else(|| total(usize::MAX), |len| len * self.size) {
                all if even.is_some() => all,
                // In place, a block must not arrive before the one that it replaces has left.
                all @ ..=LONGEST_POST if !is_in_place => {
                    longest = all;
                    all
                }
                _ => total(longest),
            };
            let (start, mut end) = (port.reserve(0, total).await, table);
            for rank in others {
                let block = blocks.get(rank);
                let (is_carried, offset) = (block.len() <= longest, even.map_or(end, |len| rank * len));
                if is_carried {
                    pack(&block, 0, Span { start: start.wrapping_add(offset), len: block.len() });
                    end += block.len();
                }
                has_long |= !is_carried;
                if even.is_none() {
                    let entry =
                        Entry { offset: if is_carried { offset as u32 } else { 0 }, len: entry_len(&block) };
                    // SAFETY: the table has been reserved, and a payload is aligned.
                    unsafe { start.cast::<Entry>().add(rank).write(entry) };
                }
            }
            port.post(0, start, even.unwrap_or(0));
        }
        own.into_iter().for_each(|(from, to)| from.copy_to(to));
        // SAFETY: a sender that has made the same call with uneven blocks starts its post with a table.
        let entry_of = |rank| unsafe { port.payload(rank, 0).cast::<Entry>().add(me).read() };
        for rank in incoming.ranks(port.me) {
            let start = port.arrival(rank, 0, even.unwrap_or(0)).await;
            let (block, entry) = (incoming.blocks.get(rank as usize), even.is_none().then(|| entry_of(rank)));
            let has_left = block.len() <= longest || !matches!(outgoing, Outgoing::Each(_, true));
            let offset = match entry {
                None => me * block.len(),
                Some(Entry { offset, len }) if len != entry_len(&block) || (offset != 0 && !has_left) => {
                    return port.refuse(rank, [block.len(), len as usize]).await;
                }
                Some(Entry { offset: 0, .. }) => {
                    has_long = true;
                    continue;
                }
                Some(Entry { offset, .. }) => offset as usize,
            };
            unpack(&block, 0, Span { start: start.wrapping_add(offset), len: block.len() });
        }
        if incoming.sources.len() == self.size {
            port.all_have_begun();
        }
        let to =
            |rank| matches!(outgoing, Outgoing::Each(blocks, _) if blocks.get(rank as usize).len() > longest);
        has_long.then(|| self.long_blocks(to, &incoming, |rank| entry_of(rank).offset == 0))
    }
}
