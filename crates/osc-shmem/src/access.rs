//! The operations on a window.

use std::ops::ControlFlow;
use std::sync::atomic::{Ordering, fence};

use weft_datatype::{Buffer, Datatype};
use weft_transport::{Btl, Link, Peer, Result};

use crate::control::{Control, Guard};
use crate::origin::Operation;
use crate::service::lies_in;
use crate::window::Target;
use crate::wire::Action;
use crate::{Amo, AttachError, Osc, Route, Ticket, Update, Window};

/// An origin waits when it has this many operations under way to one target.
const BACKLOG: u64 = 256;
/// A whole number of elements of every size.
const ELEMENTS: usize = 480;
/// Copying this much takes less than a system call.
const SPAN_PER_RUN: usize = 2048;
/// The most that is fetched in order to pick out a part.
const SIFTED: usize = 32 << 20;

/// The owner of an [`Osc`] and its endpoint, who knows how to wait.
pub trait Driver {
    /// The endpoint.
    type Btl: Btl;

    /// Lends the state.
    fn with_osc<R>(&self, with: impl FnOnce(&mut Osc, &mut Link<Self::Btl>) -> R) -> R;

    /// Makes progress until `done`, which only a frame or a completion can bring about.
    fn wait_for_frames(&self, done: impl FnMut() -> bool);

    /// Makes progress until `done`, which may come about with no notice.
    fn wait_for_memory(&self, done: impl FnMut() -> bool);

    /// Waits for an operation to finish with its buffers.
    #[inline]
    fn complete(&self, ticket: Ticket) {
        if ticket != Ticket::DONE {
            self.wait_for_frames(|| self.with_osc(|osc, _| osc.is_done(ticket)));
        }
    }

    /// Waits for all operations to `peer` to take effect there.
    fn flush(&self, peer: Peer) -> Result<()> {
        self.complete(self.with_osc(|osc, link| osc.flush(link, peer))?);
        fence(Ordering::SeqCst);
        Ok(())
    }

    /// Waits for all operations to take effect.
    fn flush_all(&self) -> Result<()> {
        let tickets: Result<Vec<_>> = self
            .with_osc(|osc, link| osc.unsettled().into_iter().map(|peer| osc.flush(link, peer)).collect());
        tickets?.into_iter().for_each(|ticket| self.complete(ticket));
        fence(Ordering::SeqCst);
        Ok(())
    }
}

#[inline]
fn guard(driver: &impl Driver, control: Control) -> Guard {
    let mut guard = control.try_guard();
    loop {
        match guard {
            Some(guard) => return guard,
            None => driver.wait_for_memory(|| {
                guard = guard.take().or_else(|| control.try_guard());
                guard.is_some()
            }),
        }
    }
}

/// Lends bytes as a buffer for the length of a call, which must not leave an operation on it under way.
pub(crate) fn lend<R>(bytes: &mut [u8], with: impl FnOnce(&Buffer) -> R) -> R {
    // SAFETY: the bytes are borrowed until `with` returns.
    with(&unsafe { Buffer::contiguous(bytes.as_mut_ptr(), bytes.len()) })
}

impl Target {
    pub(crate) fn submit(&self, driver: &impl Driver, operation: Operation) -> Result<Ticket> {
        driver.complete(driver.with_osc(|osc, _| osc.ticket(self.peer, BACKLOG)));
        driver.with_osc(|osc, link| osc.submit(link, self.peer, operation))
    }
}

impl Window {
    /// `count` instances of `datatype` at `offset` in `target`'s memory. `None` if any byte is outside it.
    #[inline]
    pub fn place(
        &self,
        driver: &impl Driver,
        target: usize,
        offset: isize,
        count: usize,
        datatype: &Datatype,
    ) -> Option<Place<'_>> {
        let target = &self.targets[target];
        let base = std::ptr::with_exposed_provenance_mut(
            target.base.expose_provenance().wrapping_add_signed(offset),
        );
        // SAFETY: the bytes are touched only if they are mapped, and are found below to lie in the window.
        let bytes = unsafe { Buffer::new(base, count, datatype) }.ok()?;
        let (lowest, span) = bytes.span();
        let inside = bytes.is_empty()
            || (lies_in(lowest.addr().wrapping_sub(target.base.addr()), span, target.len)
                && (!self.is_dynamic() || is_attached(driver, target, &bytes)));
        let has_gaps_in_window = bytes.as_contiguous().is_none() && !self.is_dynamic();
        inside.then_some(Place { target, bytes, has_gaps_in_window })
    }

    /// Lets others reach `len` bytes at `start` through this dynamic window.
    ///
    /// # Safety
    /// They stay valid, and open to reads and writes by others, until they are detached.
    pub unsafe fn attach(
        &self,
        driver: &impl Driver,
        start: *mut u8,
        len: usize,
    ) -> std::result::Result<(), AttachError> {
        guard(driver, self.own_control()).attach(start.expose_provenance(), start.addr().saturating_add(len))
    }

    /// Undoes the attachment that starts at `start`. False if there is none.
    pub fn detach(&self, driver: &impl Driver, start: *const u8) -> bool {
        guard(driver, self.own_control()).detach(start.addr())
    }

    /// A target whose service has refused an access since the last call. Only it can check an access to a
    /// dynamic window from another host, and its verdict is here after a flush.
    pub fn take_fault(&self, osc: &mut Osc) -> Option<usize> {
        if osc.faults.is_empty() {
            return None;
        }
        self.targets.iter().position(|target| osc.faults.remove(&(target.peer, target.window)))
    }
}

/// False if the target's table is mapped, and lacks some of the bytes.
fn is_attached(driver: &impl Driver, target: &Target, bytes: &Buffer) -> bool {
    let Some(control) = target.control else { return true };
    let (mut table, (lowest, span), mut attached) = (guard(driver, control), bytes.span(), true);
    if !table.covers(lowest.addr(), span) {
        bytes.runs(0, |start, len| {
            attached = table.covers(start.addr(), len);
            if attached { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
    }
    attached
}

/// Bytes that lie in a window. An operation on them uses the caller's buffers until its ticket is done, and
/// has taken effect after a flush.
pub struct Place<'a> {
    target: &'a Target,
    bytes: Buffer,
    /// Whether it has gaps, and they are known to be readable.
    has_gaps_in_window: bool,
}

impl Place<'_> {
    /// The number of packed bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Writes `source`, which may be shorter than the place.
    #[inline]
    pub fn put(&self, driver: &impl Driver, source: &Buffer) -> Result<Ticket> {
        let len = source.len().min(self.size());
        match (self.target.route, self.bytes.as_contiguous()) {
            _ if len == 0 => {}
            (Route::Mapped, Some(word)) if len <= size_of::<u64>() => {
                let bytes = &mut [0; size_of::<u64>()][..len];
                source.pack(0, bytes);
                // SAFETY: the place is mapped, and at least this long.
                unsafe { crate::atomic::store(word, bytes) };
            }
            (Route::Mapped, _) => source.copy_to(&self.bytes),
            _ => return self.transfer(driver, Action::Put, source, 0, len),
        }
        Ok(Ticket::DONE)
    }

    /// Reads into `result`, which may be longer than the place.
    #[inline]
    pub fn get(&self, driver: &impl Driver, result: &Buffer) -> Result<Ticket> {
        match result.len().min(self.size()) {
            0 => {}
            _ if self.target.route == Route::Mapped => self.bytes.copy_to(result),
            _ if self.is_dense_enough() => self.sift(driver, result)?,
            len => return self.transfer(driver, Action::Get, result, 0, len),
        }
        Ok(Ticket::DONE)
    }

    /// Whether one get of all that the place spans is cheaper than a system call for each run.
    fn is_dense_enough(&self) -> bool {
        let span = self.bytes.span().1;
        self.has_gaps_in_window
            && self.target.route == Route::Rma
            && self.target.control.is_some()
            && span <= SIFTED.min((self.size() / self.bytes.mean_run()).saturating_mul(SPAN_PER_RUN))
    }

    /// Fetches all that the place spans, and picks out its bytes.
    fn sift(&self, driver: &impl Driver, result: &Buffer) -> Result<()> {
        let (lowest, span) = self.bytes.span();
        let mut copy = vec![0; span];
        // SAFETY: the span lies in the window, and `copy` holds a like of it.
        unsafe {
            let whole = Self { bytes: Buffer::contiguous(lowest, span), has_gaps_in_window: false, ..*self };
            lend(&mut copy, |copy| whole.get(driver, copy).map(|ticket| driver.complete(ticket)))?;
            let shift = copy.as_ptr().expose_provenance().wrapping_sub(lowest.addr());
            self.bytes.shifted(shift as isize).copy_to(result);
        }
        Ok(())
    }

    fn operation(&self, action: Action) -> Operation {
        Operation::new(action, self.target.window, self.bytes.clone())
    }

    fn transfer(
        &self,
        driver: &impl Driver,
        action: Action,
        local: &Buffer,
        skip: usize,
        len: usize,
    ) -> Result<Ticket> {
        let mut operation = Operation { skip, len, ..self.operation(action) };
        *if action.has_input() { &mut operation.source } else { &mut operation.result } = local.clone();
        // Many short runs go faster packed into frames, if a service is known to be there.
        let scattered = self.bytes.as_contiguous().is_none()
            && self.target.control.is_none()
            && self.bytes.mean_run()
                < driver.with_osc(|_, link| link.btl.limits(self.target.peer).direct_run);
        operation.rma = (self.target.route == Route::Rma && !scattered).then_some(self.target.region);
        self.target.submit(driver, operation)
    }

    /// Runs `amo` on the place, and leaves its old value in `old`, unless that is empty. If the place is not
    /// mapped, the target's service must be running. Panics unless the place is an aligned word.
    pub fn amo(&self, driver: &impl Driver, amo: Amo, old: &Buffer) -> Result<Ticket> {
        let word = self.bytes.as_contiguous().filter(|word| Amo::fits(word.addr(), self.size()));
        let word = word.expect("the caller checks that an atomic operation is on an aligned word");
        if self.target.route != Route::Mapped {
            return self
                .target
                .submit(driver, Operation { result: old.clone(), ..self.operation(Action::Amo(amo)) });
        }
        let before = &mut [0; size_of::<u64>()][..self.size()];
        // SAFETY: the word is mapped, and fits.
        unsafe { amo.apply(word, before) };
        old.unpack(0, &before[..old.len()]);
        Ok(Ticket::DONE)
    }

    /// Updates each element atomically with its like in `source`, and leaves the old ones in `old`, unless
    /// that is empty. Both are as long as the place, and whole elements; a short `source` updates fewer.
    /// Updates from one origin take effect in order.
    pub fn update(
        &self,
        driver: &impl Driver,
        update: Update,
        source: &Buffer,
        old: &Buffer,
    ) -> Result<Ticket> {
        let len = self.size().min(if update.has_input() { source.len() } else { old.len() });
        assert!(old.is_empty() || old.len() >= len, "the caller checks that there is room for the result");
        match (self.target.route, self.target.control) {
            _ if len == 0 => {}
            (Route::Mapped, Some(control)) => {
                let _guard = guard(driver, control);
                self.update_mapped(update, source, old, len);
            }
            (Route::Rma, Some(control)) => {
                let _guard = guard(driver, control);
                self.update_by_rma(driver, update, source, old, len)?;
            }
            _ => {
                let (source, result) = (source.clone(), old.clone());
                let operation = Operation { len, source, result, ..self.operation(Action::Update(update)) };
                return self.target.submit(driver, operation);
            }
        }
        Ok(Ticket::DONE)
    }

    fn update_mapped(&self, update: Update, source: &Buffer, old: &Buffer, len: usize) {
        if let (Update::Reduce(kernel), Some(input), true) = (update, source.as_contiguous(), old.is_empty())
        {
            // SAFETY: the contract of the buffer, which is not empty.
            return kernel.accumulate(unsafe { std::slice::from_raw_parts(input, len) }, &self.bytes, 0);
        }
        let (mut input, mut elements) = ([0; ELEMENTS], [0; ELEMENTS]);
        for offset in (0..len).step_by(ELEMENTS) {
            let elements = &mut elements[..ELEMENTS.min(len - offset)];
            self.bytes.pack(offset, elements);
            if update_part(update, source, old, offset, &mut input, elements) {
                self.bytes.unpack(offset, elements);
            }
        }
    }

    fn update_by_rma(
        &self,
        driver: &impl Driver,
        update: Update,
        source: &Buffer,
        old: &Buffer,
        len: usize,
    ) -> Result<()> {
        let step = len.min(512 * ELEMENTS);
        let (mut input, mut elements) = (vec![0; step], vec![0; step]);
        for offset in (0..len).step_by(step) {
            let elements = &mut elements[..step.min(len - offset)];
            let transfer = |action, elements: &mut [u8]| {
                lend(elements, |local| {
                    self.transfer(driver, action, local, offset, local.len()).map(|it| driver.complete(it))
                })
            };
            transfer(Action::Get, elements)?;
            if update_part(update, source, old, offset, &mut input, elements) {
                transfer(Action::Put, elements)?;
            }
        }
        driver.flush(self.target.peer)
    }
}

/// Updates a copy of the `elements` from `offset` on, and says whether it must be written back.
fn update_part(
    update: Update,
    source: &Buffer,
    old: &Buffer,
    offset: usize,
    room: &mut [u8],
    elements: &mut [u8],
) -> bool {
    let input = &mut room[..elements.len()];
    if update.has_input() {
        source.pack(offset, input);
    }
    if !old.is_empty() {
        old.unpack(offset, elements);
    }
    update.apply(input, elements)
}
