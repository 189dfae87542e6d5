//! The target buffer of an operation, and what all operations on one have in common.

use std::ops::ControlFlow;

use weft_datatype::{Buffer, Datatype};
use weft_transport::{Btl, Piece, Result};

use crate::attached::AttachError;
use crate::driver::{Driver, acquire, submit};
use crate::operation::{Operation, Registered};
use crate::origin::Ticket;
use crate::part::mark_initialised;
use crate::window::{Target, Window};
use crate::wire::{Action, lies_in};

/// On one host, a system call for each of this many runs takes about as long as waking the target's service.
const FEW_RUNS: usize = 16;

/// Lends bytes as a buffer for the length of a call, which must not leave an operation on it under way.
pub(crate) fn with_buffer<R>(bytes: &mut [u8], with: impl FnOnce(&Buffer) -> R) -> R {
    // SAFETY: the bytes are borrowed until `with` returns.
    with(&unsafe { Buffer::contiguous(bytes.as_mut_ptr(), bytes.len()) })
}

impl Window {
    /// `count` instances of `datatype` at `offset` in `target`'s memory. `None` if any byte is outside it.
    #[inline(always)]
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
        let bytes = unsafe {
            Buffer::dense(base, count, datatype).or_else(|| Buffer::new(base, count, datatype).ok())
        }?;
        let (lowest, span) = bytes.span();
        let inside = bytes.is_empty()
            || (lies_in(lowest.addr().wrapping_sub(target.base.addr()), span, target.len())
                && (!self.is_dynamic() || may_be_attached(driver, target, &bytes)));
        inside.then_some(Place { window: self, target, bytes })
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
        let mut attached = acquire(driver, || self.own_control().try_attached());
        attached.attach(start.expose_provenance(), start.addr().saturating_add(len))?;
        mark_initialised(Piece { ptr: start, len });
        Ok(())
    }

    /// Undoes the attachment that starts at `start`. False if there is none.
    pub fn detach(&self, driver: &impl Driver, start: *const u8) -> bool {
        acquire(driver, || self.own_control().try_attached()).detach(start.addr())
    }
}

/// False if the target's attached ranges are mapped, and lack some of the bytes. If they are not mapped, the
/// target's service checks them.
fn may_be_attached(driver: &impl Driver, target: &Target, bytes: &Buffer) -> bool {
    let Some(control) = &target.control else { return true };
    let (attached, (lowest, span), mut covered) =
        (acquire(driver, || control.try_attached()), bytes.span(), true);
    if !attached.covers(lowest.addr(), span) {
        bytes.runs(0, |start, len| {
            covered = attached.covers(start.addr(), len);
            if covered { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
    }
    covered
}

/// The target buffer of an operation, checked to lie in its window. The operation is complete locally once its
/// ticket is done, and remotely after a flush.
pub struct Place<'a> {
    pub(crate) window: &'a Window,
    pub(crate) target: &'a Target,
    pub(crate) bytes: Buffer,
}

impl Place<'_> {
    /// The number of packed bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The number of runs, roughly.
    pub(crate) fn runs(&self) -> usize {
        self.size() / self.bytes.mean_run()
    }

    /// The target's registration, if the BTL's get and put are the best route to this place. They move one
    /// run at a time, so short runs go faster packed into frames.
    pub(crate) fn choose_rma(&self, driver: &impl Driver) -> Result<Option<Registered>> {
        driver.with_osc(|osc, link| {
            let limits = link.btl.limits(self.target.peer);
            let prefers_frames = self.bytes.as_contiguous().is_none()
                && self.bytes.mean_run() < limits.direct_run
                && (self.target.control.is_none() || self.runs() > FEW_RUNS);
            if prefers_frames { Ok(None) } else { self.target.registered(osc, &mut link.btl, &limits) }
        })
    }

    pub(crate) fn operation(&self, action: Action) -> Operation {
        Operation::new(action, self.target.window(), self.bytes.clone())
    }

    /// Starts a get or a put between `local` and the `len` packed bytes after the first `skip`.
    pub(crate) fn transfer(
        &self,
        driver: &impl Driver,
        action: Action,
        rma: Option<Registered>,
        local: &Buffer,
        skip: usize,
        len: usize,
    ) -> Result<Ticket> {
        let operation = Operation { rma, skip, len, ..self.operation(action) };
        submit(driver, self.target.peer, operation.with_local(local.clone()))
    }

    /// Transfers all of `local`, and waits until that is free again.
    pub(crate) fn transfer_now(
        &self,
        driver: &impl Driver,
        action: Action,
        rma: Option<Registered>,
        local: &Buffer,
        skip: usize,
    ) -> Result<()> {
        self.transfer(driver, action, rma, local, skip, local.len()).map(|ticket| driver.complete(ticket))
    }
}
