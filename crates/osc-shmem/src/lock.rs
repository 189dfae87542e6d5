//! The reader-writer lock on each rank's part of a window: one word, changed by atomic operations.
//!
//! Nobody who locks in a loop can starve the others. Writers take tickets, and go in that order. Readers that
//! arrive during a writer's turn go before the next writer. One that finds a writer waiting for readers stands
//! back, but only for a while, since the readers inside may be waiting for this one.

use std::time::{Duration, Instant};

use weft_datatype::Buffer;
use weft_transport::Result;

use crate::access::lend;
use crate::origin::Operation;
use crate::wire::Action;
use crate::{Amo, AmoOp, Driver, Window};

/// From the lowest bit: the number of readers, whether a writer is inside, the ticket whose turn it is, and
/// the next ticket to be taken.
const READER: u64 = 1;
const WRITER: u64 = FIELD;
const TURN: u64 = 2 * WRITER;
const TICKET: u64 = TURN * FIELD;
/// Each of the three numbers is below this.
const FIELD: u64 = 1 << 21;
const READERS: u64 = WRITER - READER;
/// One writer is inside, and nobody waits.
const UNCONTENDED: u64 = TICKET + WRITER;
const COURTESY: Duration = Duration::from_millis(20);

fn turn(word: u64) -> u64 {
    word / TURN % FIELD
}

fn writer_is_next(word: u64) -> bool {
    word & WRITER == 0 && turn(word) != word / TICKET
}

/// The kind of a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Excludes exclusive locks.
    Shared,
    /// Excludes all others.
    Exclusive,
}

impl Window {
    /// Waits for the lock on `target`.
    pub fn lock(&self, driver: &impl Driver, target: usize, lock: Lock) -> Result<()> {
        let apply = |amo| self.on_lock_word(driver, target, amo);
        let add = |term| apply(Amo::new(AmoOp::Add, term));
        if lock == Lock::Shared {
            let mut word = add(READER)?;
            if writer_is_next(word) {
                add(READER.wrapping_neg())?;
                let since = Instant::now();
                self.watch(driver, target, |word| !writer_is_next(word) || since.elapsed() > COURTESY)?;
                word = add(READER)?;
            }
            if word & WRITER != 0 {
                self.watch(driver, target, |word| word & WRITER == 0)?;
            }
        } else if apply(Amo::compare_swap(0, UNCONTENDED))? != 0 {
            let ticket = add(TICKET)? / TICKET;
            let may_enter = |word| turn(word) == ticket && word & (WRITER | READERS) == 0;
            loop {
                let free = self.watch(driver, target, may_enter)?;
                if apply(Amo::compare_swap(free, free + WRITER))? == free {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Gives back the lock on `target`. The caller has flushed what it did under it.
    pub fn unlock(&self, driver: &impl Driver, target: usize, lock: Lock) -> Result<()> {
        let apply = |amo| self.on_lock_word(driver, target, amo);
        if lock == Lock::Shared {
            return apply(Amo::new(AmoOp::Add, READER.wrapping_neg())).map(drop);
        }
        let word = apply(Amo::compare_swap(UNCONTENDED, 0))?;
        if word != UNCONTENDED {
            // Only the writer inside moves the turn, which must wrap without a carry.
            let step = ((turn(word) + 1) % FIELD * TURN).wrapping_sub(turn(word) * TURN + WRITER);
            let left = apply(Amo::new(AmoOp::Add, step))?.wrapping_add(step);
            if !writer_is_next(left) {
                // Tickets start again from zero, so that the next writer gets in with one operation.
                apply(Amo::compare_swap(left, left & READERS))?;
            }
        }
        Ok(())
    }

    /// Waits for a value of the word that is `wanted`.
    fn watch(&self, driver: &impl Driver, target: usize, wanted: impl Fn(u64) -> bool) -> Result<u64> {
        loop {
            let word = self.on_lock_word(driver, target, Amo::FETCH)?;
            if wanted(word) {
                return Ok(word);
            }
            if self.targets[target].control.is_some() {
                driver.wait_for_memory(|| self.on_lock_word(driver, target, Amo::FETCH).is_ok_and(&wanted));
            }
        }
    }

    fn on_lock_word(&self, driver: &impl Driver, target: usize, amo: Amo) -> Result<u64> {
        let (target, mut old) = (&self.targets[target], [0; size_of::<u64>()]);
        match target.control {
            // SAFETY: the control words are mapped and aligned.
            Some(control) => unsafe { amo.apply(control.lock_word(), &mut old) },
            None => lend(&mut old, |old| {
                let operation = Operation::new(Action::Lock(amo), target.window, Buffer::EMPTY);
                target
                    .submit(driver, Operation { result: old.clone(), ..operation })
                    .map(|it| driver.complete(it))
            })?,
        }
        Ok(u64::from_ne_bytes(old))
    }
}
