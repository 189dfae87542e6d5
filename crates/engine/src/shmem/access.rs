//! Gets, puts, atomics and locks on symmetric memory.

use weft_datatype::{Basic, Buffer, Datatype};
use weft_osc_shmem::{Amo, AmoOp, Driver, Place, Route, Ticket};

use super::Shmem;
use crate::p2p::buffer_of;
use crate::{Engine, Result, ensure, error};

/// A lock is a ticket lock: the high half of its word counts arrivals, and the low half departures.
const ARRIVAL: u64 = 1 << 32;

/// `count` elements of `size` bytes, each `stride` elements after the one before, as a count and a datatype.
pub(super) fn strided(count: usize, size: usize, stride: isize) -> Result<(usize, Datatype)> {
    let byte = Datatype::basic(Basic::Byte);
    if stride == 1 {
        return Ok((count.checked_mul(size).ok_or(weft_datatype::Error::Overflow)?, byte.clone()));
    }
    let step = stride.checked_mul(size as isize).ok_or(weft_datatype::Error::Overflow)?;
    Ok((count, byte.contiguous(size)?.resized(0, step)?))
}

/// Elements at regular distances.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Elements {
    /// The first.
    pub start: *mut u8,
    /// How many there are.
    pub count: usize,
    /// The bytes in each.
    pub size: usize,
    /// From one to the next, in elements.
    pub stride: isize,
}

impl Elements {
    /// One element.
    pub fn one(start: *mut u8, size: usize) -> Self {
        Self { start, count: 1, size, stride: 1 }
    }

    /// # Safety
    /// As for [`Buffer::new`].
    pub unsafe fn buffer(self) -> Result<Buffer> {
        ensure!(
            self.count == 0 || !self.start.is_null(),
            Buffer,
            "a buffer of {} elements is null",
            self.count
        );
        let (count, datatype) = strided(self.count, self.size, self.stride)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { Buffer::new(self.start, count, &datatype) }?)
    }
}

impl Shmem {
    /// Calls `with` on `pe`'s like of `elements`.
    fn at(
        &self,
        engine: &Engine,
        elements: Elements,
        pe: i32,
        with: impl FnOnce(Place) -> weft_transport::Result<Ticket>,
    ) -> Result<Ticket> {
        let (target, start) = (self.world.index(pe)?, elements.start);
        if elements.count == 0 {
            return Ok(Ticket::DONE);
        }
        let region = self.region_of(start.addr()).ok_or_else(|| {
            error!(
                Arg,
                "the address {start:p} is not symmetric; use memory from shmem_malloc, or a writable global or \
                 static variable of the executable"
            )
        })?;
        let (count, datatype) = strided(elements.count, elements.size, elements.stride)?;
        let offset = (start.addr() - region.addresses.start) as isize;
        let place = region.window.place(engine, target, offset, count, &datatype).ok_or_else(|| {
            error!(Arg, "the {} elements at {start:p} are not all symmetric; check the count", elements.count)
        })?;
        Ok(engine.survive(with(place)))
    }

    /// Writes `source` to `pe`. If the call is not `blocking`, the buffer is in use until the next quiet.
    pub fn put(&self, engine: &Engine, dest: Elements, source: &Buffer, pe: i32, blocking: bool) -> Result {
        let ticket = self.at(engine, dest, pe, |place| place.put(engine, source))?;
        engine.complete(if blocking { ticket } else { Ticket::DONE });
        Ok(())
    }

    /// Reads from `pe`. If the call is not `blocking`, `dest` is filled by the next quiet.
    pub fn get(&self, engine: &Engine, dest: &Buffer, source: Elements, pe: i32, blocking: bool) -> Result {
        if let Some(constants) = self.constants.iter().find(|range| range.contains(&source.start.addr())) {
            self.world.index(pe)?;
            // SAFETY: the bytes are read only if they are all among the executable's constants.
            let source = unsafe { source.buffer() }?;
            let (lowest, span) = source.span();
            if constants.start <= lowest.addr() && span <= constants.end - lowest.addr() {
                source.copy_to(dest);
                return Ok(());
            }
        }
        let ticket = self.at(engine, source, pe, |place| place.get(engine, dest))?;
        engine.complete(if blocking { ticket } else { Ticket::DONE });
        Ok(())
    }

    /// Runs `amo` on a word of `pe`, and leaves its old value in `old`, unless that is empty.
    pub fn amo(
        &self,
        engine: &Engine,
        word: Elements,
        amo: Amo,
        old: &Buffer,
        pe: i32,
        blocking: bool,
    ) -> Result {
        let Elements { start, size, .. } = word;
        ensure!(Amo::fits(start.addr(), size), Arg, "the address {start:p} is not aligned to {size} bytes");
        let ticket = self.at(engine, word, pe, |place| place.amo(engine, amo, old))?;
        engine.complete(if blocking { ticket } else { Ticket::DONE });
        Ok(())
    }

    /// Runs `amo` on the word `signal` of `pe`, once the put to `dest` there has taken effect.
    pub fn signal(&self, engine: &Engine, dest: *mut u8, signal: *mut u8, amo: Amo, pe: i32) -> Result {
        let target = self.world.index(pe)?;
        let route = |at: *mut u8| self.region_of(at.addr()).map(|region| region.window.route(target));
        match (route(dest), route(signal)) {
            // Frames keep their order, and an atomic operation follows the stores before it.
            (Some(Route::Frames), Some(Route::Frames | Route::Rma))
            | (Some(Route::Mapped), Some(Route::Mapped)) => {}
            _ => engine.survive(engine.flush(self.world.comm().partners()[target])),
        }
        self.amo(engine, Elements::one(signal, size_of::<u64>()), amo, &Buffer::EMPTY, pe, true)
    }

    /// Waits for all operations of this PE to take effect.
    pub fn quiet(&self, engine: &Engine) {
        engine.survive(engine.flush_all());
    }

    /// The PE whose copy of `lock` holds its state. Locks are spread over the PEs.
    fn home_of(&self, lock: *mut u8) -> i32 {
        let offset = self.region_of(lock.addr()).map_or(0, |region| lock.addr() - region.addresses.start);
        ((offset / 8 + offset / 64) % self.world.size()) as i32
    }

    fn on_lock(&self, engine: &Engine, lock: *mut u8, amo: Amo) -> Result<u64> {
        let mut old = [0_u64];
        // SAFETY: the call blocks until it has finished with the word.
        let result = unsafe { buffer_of(&mut old) };
        self.amo(engine, Elements::one(lock, size_of::<u64>()), amo, &result, self.home_of(lock), true)?;
        Ok(old[0])
    }

    /// Waits for `lock`, which PEs get in the order of their arrival.
    pub fn set_lock(&self, engine: &Engine, lock: *mut u8) -> Result {
        let mut word = self.on_lock(engine, lock, Amo::new(AmoOp::Add, ARRIVAL))?;
        let ticket = word / ARRIVAL;
        let is_my_turn = |word| word % ARRIVAL == ticket;
        while !is_my_turn(word) {
            if self.pointer(lock.addr(), self.home_of(lock)).is_some() {
                engine.wait_on_memory(|| self.on_lock(engine, lock, Amo::FETCH).is_ok_and(is_my_turn));
            }
            word = self.on_lock(engine, lock, Amo::FETCH)?;
        }
        Ok(())
    }

    /// Takes `lock` if it is free, and says whether it was.
    pub fn try_lock(&self, engine: &Engine, lock: *mut u8) -> Result<bool> {
        let word = self.on_lock(engine, lock, Amo::FETCH)?;
        let taken = word / ARRIVAL == word % ARRIVAL
            && self.on_lock(engine, lock, Amo::compare_swap(word, word.wrapping_add(ARRIVAL)))? == word;
        Ok(engine.test(|| taken))
    }

    /// Completes this PE's operations, and gives `lock` to the next.
    pub fn clear_lock(&self, engine: &Engine, lock: *mut u8) -> Result {
        self.quiet(engine);
        let mut word = self.on_lock(engine, lock, Amo::FETCH)?;
        loop {
            ensure!(word / ARRIVAL != word % ARRIVAL, Arg, "the lock at {lock:p} is not set");
            // The last to leave makes the word zero again, as the program first gave it.
            let (arrivals, departures) = (word / ARRIVAL, (word % ARRIVAL + 1) % ARRIVAL);
            let next = if arrivals == departures { 0 } else { arrivals * ARRIVAL + departures };
            match self.on_lock(engine, lock, Amo::compare_swap(word, next))? {
                found if found == word => return Ok(()),
                found => word = found,
            }
        }
    }
}
