//! The reader-writer lock on each rank's part of a window: one word, changed by atomic operations.
//!
//! A reader that finds a writer waiting stands back, so that readers who poll cannot starve it. It does so
//! only for a while, since the readers inside may be waiting for this one.

use std::time::{Duration, Instant};

use weft_datatype::Buffer;
use weft_transport::Result;

use crate::access::lend;
use crate::origin::Operation;
use crate::wire::Action;
use crate::{Amo, AmoOp, Driver, Window};

/// The low bits count the readers, the next the writers that wait, and the highest is the writer inside.
const READER: u64 = 1;
const WAITER: u64 = 1 << 32;
const WRITER: u64 = 1 << 63;
const READERS: u64 = WAITER - READER;
const WAITERS: u64 = WRITER - WAITER;
const COURTESY: Duration = Duration::from_millis(20);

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
            if word & WAITERS != 0 {
                add(READER.wrapping_neg())?;
                let since = Instant::now();
                self.watch(driver, target, |word| word & WAITERS == 0 || since.elapsed() > COURTESY)?;
                word = add(READER)?;
            }
            if word & WRITER != 0 {
                self.watch(driver, target, |word| word & WRITER == 0)?;
            }
        } else if apply(Amo::compare_swap(0, WRITER))? != 0 {
            add(WAITER)?;
            loop {
                let free = self.watch(driver, target, |word| word & (WRITER | READERS) == 0)?;
                if apply(Amo::compare_swap(free, free - WAITER + WRITER))? == free {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Gives back the lock on `target`. The caller has flushed what it did under it.
    pub fn unlock(&self, driver: &impl Driver, target: usize, lock: Lock) -> Result<()> {
        let held = if lock == Lock::Shared { READER } else { WRITER };
        self.on_lock_word(driver, target, Amo::new(AmoOp::Add, held.wrapping_neg())).map(drop)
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
