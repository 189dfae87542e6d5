//! State under the global lock that can be lent to one thread, which then uses it without that lock.
//!
//! A loan is a bias whose mutex is the global lock. So the borrower pays a few plain loads and stores for each call,
//! and a holder of the global lock that needs the state *recalls* it.

use std::cell::{RefCell, RefMut};
use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::LockGuard;
use super::bias::Bias;
use super::owner::Owner;

pub struct Lendable<T> {
    owner: Owner,
    usage: Usage<T>,
}

/// What the borrower writes. It is kept off the cache line of the owner, which every thread reads.
#[repr(align(128))]
struct Usage<T> {
    /// A hint from the borrower, which orders nothing.
    is_used: AtomicBool,
    value: RefCell<T>,
}

// SAFETY: the value is reached only by its borrower in a call, or with the global lock held and no other borrower.
// Whoever makes one keeps all that is not `Send` out of the value.
unsafe impl<T> Sync for Lendable<T> {}

impl<T> Lendable<T> {
    /// # Safety
    /// The value never shares an `Rc` or a cell with other state.
    pub unsafe fn new(value: T) -> Self {
        Self { owner: Owner::new(), usage: Usage { is_used: AtomicBool::new(false), value: value.into() } }
    }

    /// Whether it is lent to another thread.
    pub fn is_away(&self, _: &LockGuard) -> bool {
        self.owner.is_elsewhere()
    }

    /// Whether this thread is in a call with it, as it is where a signal handler has interrupted one.
    pub fn is_borrowed_here(&self) -> bool {
        self.owner.is_entered_here()
    }

    /// Whether the borrower has [shown](Borrowed::show_use) its use since this was last asked.
    pub fn was_used(&self) -> bool {
        self.usage.is_used.swap(false, Relaxed)
    }

    /// Ends any loan. That takes a few microseconds if it is another thread's.
    pub fn recall(&self, _: &LockGuard) {
        // SAFETY: the global lock is held.
        unsafe { self.owner.revoke() };
    }

    /// The value, which is recalled if it is away.
    pub fn get<'a>(&'a self, guard: &'a LockGuard) -> RefMut<'a, T> {
        if self.is_away(guard) {
            self.recall(guard);
        }
        self.usage.value.borrow_mut()
    }

    /// The same for a thread that needs it for its own operations. Others must then earn a loan afresh.
    pub fn visit<'a>(&'a self, guard: &'a LockGuard) -> RefMut<'a, T> {
        let value = self.get(guard);
        // SAFETY: the global lock is held.
        unsafe { self.owner.note_visit() };
        value
    }

    /// Counts a call that a loan would have served. If this thread has made enough in a row, it lends the value to it,
    /// after `prepare`.
    pub fn ask(&self, guard: &LockGuard, prepare: impl FnOnce(&mut T)) {
        let mut value = self.visit(guard);
        // SAFETY: the global lock is held, and the visit has recalled any other thread's loan.
        unsafe {
            if self.owner.count_call() {
                prepare(&mut value);
                self.usage.is_used.store(true, Relaxed);
                self.owner.grant().unlock();
            }
        }
    }

    /// Begins a call, if the value is lent to this thread.
    ///
    /// # Safety
    /// This thread does not hold the global lock, and does not take it or begin another call while the result lives.
    #[inline(always)]
    pub unsafe fn try_borrow(&self) -> Option<Borrowed<'_, T>> {
        let bias = self.owner.try_enter()?;
        Some(Borrowed { usage: &self.usage, bias, _in_this_thread: PhantomData })
    }
}

/// The value, during one call of its borrower's.
pub struct Borrowed<'a, T> {
    usage: &'a Usage<T>,
    bias: &'static Bias,
    _in_this_thread: PhantomData<*const ()>,
}

impl<T> Borrowed<'_, T> {
    #[inline(always)]
    pub fn get(&mut self) -> &mut T {
        // SAFETY: no borrow is held while the global lock is released, and the loan keeps other threads away.
        unsafe { &mut *self.usage.value.as_ptr() }
    }

    /// Tells other threads that they need not recall the value.
    #[inline(always)]
    pub fn show_use(&self) {
        self.usage.is_used.store(true, Relaxed);
    }

    /// Whether another thread waits, with the global lock held, for this call to end.
    #[inline(always)]
    pub fn is_recalled(&self) -> bool {
        self.bias.owner.load(Relaxed) == 0
    }
}

impl<T> Drop for Borrowed<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.bias.unlock();
    }
}
