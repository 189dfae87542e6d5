//! Receiving: the inbox, which rings are polled, and what their records do.
//!
//! A poll looks at the doorbell and at a bounded number of rings. The writer of any other ring rings the doorbell
//! after each record. Before it sleeps, an endpoint stops polling all its rings.

use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use weft_transport::{Error, Peek, Peeked, Peer, Result, Sink};

use crate::inbox::{Entry, Inbox};
use crate::index::LocalIndex;
use crate::kind::Kind;
use crate::medium::{Common, Medium};
use crate::ring::{LONGEST, ONE_LINE, Reader, RingMemory};
use crate::sync::{Fences, Word};

/// The most records that one poll takes from a polled ring. What the sink takes as a burst counts as one.
const RECORDS_PER_POLL: usize = 64;
/// Up to this many rings are polled however quiet they are.
const ALWAYS_POLLED: usize = 8;
/// With more, a ring that has been quiet for this many polls is left to the doorbell.
const SWEEP_POLLS: u32 = 8192;

/// The ring from one peer.
struct RingFrom<M: Medium> {
    reader: Reader<M::Ring>,
    peer: Peer,
    index: LocalIndex,
    fences: Fences,
    /// The reader's position at the last sweep.
    swept_at: u64,
}

impl<M: Medium> RingFrom<M> {
    fn set_polled(&self, is_polled: bool) {
        self.reader.memory.polled().store(is_polled.into(), Relaxed);
    }

    /// Offers `sink` the frames of one line that come next. Says whether it took any.
    #[inline(never)]
    fn take_lines(&mut self, sink: &mut impl Sink) -> bool {
        self.reader.take_lines(
            #[inline(always)]
            |lines| sink.burst(self.peer, lines),
        )
    }

    /// Takes the next record, which is there.
    #[inline(never)]
    fn take_one(&mut self, common: &mut Common<M>, sink: &mut impl Sink) -> Result<()> {
        let corrupt = || Error::malformed("record in shared memory", self.peer);
        let record = self.reader.front().ok_or_else(corrupt)?;
        let kind = record.kind();
        let outcome = record.take(|bytes| match kind {
            Some(Kind::Frame) => sink.frame(self.peer, bytes),
            Some(Kind::Descriptor) => {
                let buffers = common.bounce_buffers(self.index)?;
                let (descriptor, frame) = buffers.open(bytes).ok_or_else(corrupt)?;
                sink.frame(self.peer, frame).map(|()| buffers.keep(descriptor))
            }
            Some(Kind::Assist) => {
                common.medium.assist(self.index, bytes);
                Ok(())
            }
            Some(Kind::Skip) => Ok(()),
            _ => Err(corrupt()),
        });
        outcome.ok_or_else(corrupt)?
    }

    /// Returns credits if a batch is due, and wakes a writer that waits for them. Says whether it was due.
    #[inline(always)]
    fn return_credits(&mut self, medium: &M) -> bool {
        let was_due = self.reader.return_credits();
        if was_due {
            self.fences.light::<M::Word>();
            let blocked = self.reader.memory.blocked();
            if blocked.load(Relaxed) != 0 && blocked.swap(0, Relaxed) != 0 {
                medium.wake(self.index);
            }
        }
        was_due
    }

    /// Takes one poll's share of records.
    #[inline(always)]
    fn take_some(&mut self, common: &mut Common<M>, sink: &mut impl Sink) -> Result<()> {
        common.arrivals = common.arrivals.wrapping_add(1);
        for _ in 0..RECORDS_PER_POLL {
            let Some(record) = self.reader.front() else { break };
            let is_line = record.is_frame_within(ONE_LINE);
            if !(is_line && self.take_lines(sink)) {
                self.take_one(common, sink)?;
            }
            // One burst may take a whole batch of credits, which is as much as one poll should do.
            if (self.return_credits(&common.medium) && is_line) || sink.is_satisfied() {
                break;
            }
        }
        Ok(())
    }

    /// Takes every record that was written before the call. Those fill the ring once at most, which bounds the work.
    fn take_all(&mut self, common: &mut Common<M>, sink: &mut impl Sink) -> Result<()> {
        let end = self.reader.position() + self.reader.memory.capacity() as u64;
        while self.reader.position() < end && !self.reader.is_empty() {
            self.take_some(common, sink)?;
        }
        Ok(())
    }
}

/// The receiving half of an endpoint.
pub struct Receiver<M: Medium> {
    polled: Vec<RingFrom<M>>,
    /// The place in `polled` that was read last. The next poll starts after it, so no ring starves another.
    turn: usize,
    most_polled: usize,
    polls: u32,
    unpolled: FxHashMap<LocalIndex, RingFrom<M>>,
    inbox: Inbox<M::Inbox>,
    /// Empty between calls, and kept for their allocations.
    entries: Vec<Entry>,
    indices: Vec<LocalIndex>,
}

impl<M: Medium> Receiver<M> {
    pub fn new(medium: &M, most_polled: usize) -> Result<Self> {
        Ok(Self {
            polled: Vec::new(),
            turn: 0,
            most_polled,
            polls: 0,
            unpolled: FxHashMap::default(),
            inbox: Inbox(medium.map_inbox(medium.me())?),
            entries: Vec::new(),
            indices: Vec::new(),
        })
    }

    /// The place in `polled` whose turn comes after `turn`.
    #[inline(always)]
    fn after(&self, turn: usize) -> usize {
        if turn.wrapping_add(1) < self.polled.len() { turn.wrapping_add(1) } else { 0 }
    }

    /// Hands `sink` the frames that have arrived. Says whether anything happened.
    #[inline(always)]
    pub fn poll(&mut self, common: &mut Common<M>, sink: &mut impl Sink) -> Result<bool> {
        let mut active = false;
        // The rings come first, for the sake of a frame that a peek has shown and left.
        for _ in 0..self.polled.len() {
            self.turn = self.after(self.turn);
            let ring = &mut self.polled[self.turn];
            if ring.reader.is_empty() {
                continue;
            }
            active = true;
            ring.take_some(common, sink)?;
            if sink.is_satisfied() {
                break;
            }
        }
        if common.medium.doorbell().has_news() {
            std::hint::cold_path();
            self.answer_doorbell(common, sink)?;
            active = true;
        }
        if self.polled.len() > ALWAYS_POLLED {
            self.sweep(&common.medium);
        }
        Ok(active)
    }

    /// As [`Btl::peek`](weft_transport::Btl::peek). It declines the record that completes a
    /// batch of credits, since only a poll returns those. So a caller whose every peek would succeed still polls.
    /// A frame that it leaves is the first that the next poll or peek brings.
    #[inline(always)]
    pub fn peek<R>(
        &mut self,
        common: &mut Common<M>,
        Peek { longest, tries }: Peek,
        take: impl FnOnce(&[u8]) -> Option<R>,
    ) -> Peeked<R> {
        let (mut turn, mut looks) = (self.turn, tries * self.polled.len());
        let RingFrom { reader, index, .. } = loop {
            if common.medium.doorbell().has_news() {
                return Peeked::Other;
            }
            turn = self.after(turn);
            match self.polled.get(turn) {
                Some(ring) if !ring.reader.is_empty() => break &mut self.polled[turn],
                Some(ring) if looks > 1 => ring.reader.prefetch(longest),
                _ => return Peeked::Nothing,
            }
            looks -= 1;
        };
        let taken = match reader.front() {
            Some(record) if record.is_frame_within(longest.min(LONGEST)) => record.take_if(take),
            Some(record) if longest > ONE_LINE && record.kind() == Some(Kind::Descriptor) => {
                record.take_if(|bytes| {
                    let buffers = common.bounce_buffers[index.get()].as_mut()?;
                    let (descriptor, frame) = buffers.open(bytes)?;
                    take(frame).inspect(|_| buffers.keep(descriptor))
                })
            }
            _ => None,
        };
        let Some(taken) = taken else {
            self.turn = turn.wrapping_sub(1);
            return Peeked::Other;
        };
        self.turn = turn;
        common.arrivals = common.arrivals.wrapping_add(1);
        Peeked::Taken(taken)
    }

    #[inline(never)]
    fn answer_doorbell(&mut self, common: &mut Common<M>, sink: &mut impl Sink) -> Result<()> {
        let (news, me, endpoints) =
            (common.medium.doorbell().take_news(), common.medium.me(), common.medium.endpoints());
        if let Some(newest) = news.newest {
            self.read_inbox(common, newest, sink)?;
            M::Word::fence();
            common.medium.signals(me).blocked.drain_into(endpoints, &mut self.indices);
            self.indices.drain(..).for_each(|sender| common.medium.wake(sender));
        }
        if news.was_rung {
            common.medium.signals(me).ready_rings.drain_into(endpoints, &mut self.indices);
            while let Some(sender) = self.indices.pop() {
                self.poll_or_drain_ring(common, sender, sink)?;
            }
        }
        Ok(())
    }

    /// Reads the list of cells that ends with `newest`.
    fn read_inbox(&mut self, common: &mut Common<M>, newest: u16, sink: &mut impl Sink) -> Result<()> {
        let corrupt =
            || Error::failed("an inbox in shared memory is corrupt; look for a stray write by the program");
        self.inbox.list(newest, &mut self.entries).ok_or_else(corrupt)?;
        while let Some(entry @ Entry { from, kind, .. }) = self.entries.pop() {
            let medium = &common.medium;
            if from.get() >= medium.endpoints() {
                return Err(corrupt());
            }
            let take = |bytes: &[u8]| match kind {
                Kind::Frame => sink.frame(medium.peer_at(from), bytes),
                Kind::Assist => {
                    medium.assist(from, bytes);
                    Ok(())
                }
                Kind::Open | Kind::Close => Ok(()),
                Kind::Descriptor | Kind::Skip => Err(corrupt()),
            };
            // SAFETY: the entry was just listed, and has left the vector.
            unsafe { self.inbox.consume(entry, take) }?;
            match kind {
                Kind::Open => self.open_ring(common, from, sink)?,
                Kind::Close => self.close_ring(common, from, sink)?,
                _ => {}
            }
        }
        Ok(())
    }

    #[cold]
    fn open_ring(&mut self, common: &mut Common<M>, index: LocalIndex, sink: &mut impl Sink) -> Result<()> {
        let medium = &common.medium;
        let ring = RingFrom {
            reader: Reader::new(medium.map_ring(index, medium.me())?),
            peer: medium.peer_at(index),
            index,
            fences: medium.fences_with(index),
            swept_at: u64::MAX,
        };
        self.unpolled.insert(index, ring);
        // Its writer may have rung already, while the ring was unknown here.
        self.poll_or_drain_ring(common, index, sink)
    }

    /// Reads the rest of a ring, whose records come before the sender's next in the inbox, and frees its pages.
    #[cold]
    fn close_ring(&mut self, common: &mut Common<M>, index: LocalIndex, sink: &mut impl Sink) -> Result<()> {
        let polled = self.polled.iter().position(|ring| ring.index == index);
        let ring =
            polled.map(|place| self.polled.swap_remove(place)).or_else(|| self.unpolled.remove(&index));
        let mut ring = ring.ok_or_else(|| Error::malformed("end of a ring", common.medium.peer_at(index)))?;
        ring.take_all(common, sink)?;
        common.discard_bounce_buffers(index);
        // A ring starts from zeroed memory. One that cannot be cleared stays closed, and the inbox serves the pair.
        // SAFETY: the writer has closed the ring, and opens it again only after the next line.
        if unsafe { ring.reader.memory.clear() } {
            common.medium.signals(index).closing.remove(common.medium.me_at(index));
        }
        Ok(())
    }

    /// Whether the ring from `index` is polled, and has a record. One in any other ring shows in the doorbell.
    pub fn has_records_from(&self, index: LocalIndex) -> bool {
        self.polled.iter().any(|ring| ring.index == index && !ring.reader.is_empty())
    }

    /// Unmaps the ring from `index`, whose process has ended.
    pub fn forget(&mut self, index: LocalIndex) {
        self.polled.retain(|ring| ring.index != index);
        self.unpolled.remove(&index);
    }

    /// Starts to poll the ring from `index`, or reads it at once if enough are polled already.
    fn poll_or_drain_ring(
        &mut self,
        common: &mut Common<M>,
        index: LocalIndex,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if self.polled.len() >= self.most_polled {
            return self.unpolled.get_mut(&index).map_or(Ok(()), |ring| ring.take_all(common, sink));
        }
        if let Some(ring) = self.unpolled.remove(&index) {
            ring.set_polled(true);
            self.polled.push(ring);
        }
        Ok(())
    }

    /// Stops polling the rings that `is_quiet` picks: it clears their `polled` flags, runs the heavy fence, and keeps
    /// those that have a record by then. False if the fence failed, and nothing changed.
    fn stop_polling(&mut self, fences: Fences, mut is_quiet: impl FnMut(&RingFrom<M>) -> bool) -> bool {
        let leaving: Vec<_> = self.polled.extract_if(.., |ring| is_quiet(ring)).collect();
        leaving.iter().for_each(|ring| ring.set_polled(false));
        let fenced = fences.heavy::<M::Word>();
        for ring in leaving {
            if fenced && ring.reader.is_empty() {
                self.unpolled.insert(ring.index, ring);
            } else {
                ring.set_polled(true);
                self.polled.push(ring);
            }
        }
        fenced
    }

    /// Before a sleep: stops polling every empty ring, with the heavy one of `fences`. False if that failed.
    pub fn stop_polling_all(&mut self, fences: Fences) -> bool {
        self.stop_polling(fences, |_| true)
    }

    /// The number of rings that a poll looks at.
    pub fn polled_rings(&self) -> usize {
        self.polled.len()
    }

    /// Whether any of those has a record.
    pub fn has_records(&self) -> bool {
        self.polled.iter().any(|ring| !ring.reader.is_empty())
    }

    /// Counts a poll, and now and then stops polling the rings that have not moved since the last time.
    #[cold]
    fn sweep(&mut self, medium: &M) {
        self.polls = (self.polls + 1) % SWEEP_POLLS;
        if self.polls == 0 {
            let is_quiet = |ring: &RingFrom<M>| ring.swept_at == ring.reader.position();
            if self.polled.iter().any(is_quiet) {
                self.stop_polling(medium.fences_of(medium.me()), is_quiet);
            }
            self.polled.iter_mut().for_each(|ring| ring.swept_at = ring.reader.position());
        }
    }
}
