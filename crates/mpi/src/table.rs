//! The tables that hold the objects behind handles.

use std::cell::RefCell;
use std::rc::Rc;

use weft_engine::{LockGuard, Result};

use crate::handle::{GENERATIONS, Handle, OfKind};

/// What a handle stands for.
pub trait Object: Sized + 'static {
    type Kind: OfKind;

    fn table(guard: &LockGuard) -> &Table<Self>;

    /// The object of the argument `name`.
    #[inline(always)]
    fn find(guard: &LockGuard, handle: Handle<Self::Kind>, name: &str) -> Result<Rc<Self>> {
        Self::table(guard).get(handle).ok_or_else(|| handle.invalid(name))
    }

    /// Called as the object gets `handle`, and with `None` just before it loses it.
    fn set_handle(_handle: Handle<Self::Kind>, _object: Option<&Self>) {}

    /// Gives the object a handle.
    fn register(self, guard: &LockGuard) -> Handle<Self::Kind> {
        Self::table(guard).insert(Rc::new(self))
    }
}

/// Makes a type the [`Object`] of a kind, with a table of its own.
macro_rules! object {
    ($type:ty, $kind:ident $(, $method:item)?) => {
        impl $crate::table::Object for $type {
            type Kind = $crate::handle::kind::$kind;

            #[inline(always)]
            fn table(guard: &weft_engine::LockGuard) -> &$crate::table::Table<Self> {
                use $crate::table::Table;
                static TABLE: weft_engine::Guarded<Table<$type>> = weft_engine::Guarded::new(Table::new());
                TABLE.get(guard)
            }

            $($method)?
        }
    };
}
pub(crate) use object;

/// The objects of one kind.
pub struct Table<T>(RefCell<Slots<T>>);

struct Slots<T> {
    /// The objects of the two handles that follow the null one.
    predefined: [Option<Rc<T>>; 2],
    /// The generation and the object of each slot.
    slots: Vec<(u32, Option<Rc<T>>)>,
    free: Vec<u32>,
}

impl<T: Object> Table<T> {
    pub const fn new() -> Self {
        Self(RefCell::new(Slots { predefined: [None, None], slots: Vec::new(), free: Vec::new() }))
    }

    #[inline(always)]
    fn predefined(handle: Handle<T::Kind>) -> usize {
        handle.to_bits().wrapping_sub(Handle::<T::Kind>::NULL.to_bits() + 1)
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle<T::Kind>) -> Option<Rc<T>> {
        Self::find(&self.0.borrow(), handle).cloned()
    }

    /// As [`get`](Self::get) for a fast path: it changes neither the reference count nor the borrow flag.
    ///
    /// # Safety
    /// The table is not being changed, and does not change while the result is in use.
    #[inline(always)]
    pub unsafe fn peek(&self, handle: Handle<T::Kind>) -> Option<&T> {
        // SAFETY: the caller's promise.
        Self::find(unsafe { &*self.0.as_ptr() }, handle).map(Rc::as_ref)
    }

    #[inline(always)]
    fn find(table: &Slots<T>, handle: Handle<T::Kind>) -> Option<&Rc<T>> {
        if let Some(object) = table.predefined.get(Self::predefined(handle)) {
            return object.as_ref();
        }
        let (slot, generation) = handle.parts()?;
        table.slots.get(slot as usize).filter(|slot| slot.0 == generation)?.1.as_ref()
    }

    /// Gives a predefined handle its object, or takes that away.
    pub fn define(&self, handle: Handle<T::Kind>, object: Option<T>) {
        // The old object is dropped after the borrow has ended.
        let _old = std::mem::replace(
            &mut self.0.borrow_mut().predefined[Self::predefined(handle)],
            object.map(Rc::new),
        );
    }

    pub fn insert(&self, object: Rc<T>) -> Handle<T::Kind> {
        let table = &mut *self.0.borrow_mut();
        let slot = table.free.pop().unwrap_or_else(|| {
            table.slots.push((0, None));
            table.slots.len() as u32 - 1
        });
        let handle = Handle::new(slot, table.slots[slot as usize].0);
        T::set_handle(handle, Some(&object));
        table.slots[slot as usize].1 = Some(object);
        handle
    }

    /// Frees a handle. Its object lasts while anything else uses it.
    pub fn remove(&self, handle: Handle<T::Kind>) -> Option<Rc<T>> {
        let (object, (slot, generation)) = (self.get(handle)?, handle.parts()?);
        T::set_handle(handle, None);
        let table = &mut *self.0.borrow_mut();
        table.slots[slot as usize] = ((generation + 1) % GENERATIONS, None);
        table.free.push(slot);
        Some(object)
    }

    /// The present handle of a slot.
    #[inline(always)]
    pub fn in_slot(&self, slot: u32) -> Handle<T::Kind> {
        // SAFETY: the methods that change the table run no other code meanwhile. With no store to the borrow flag, the
        // compiler can merge this lookup with the one that follows.
        let slots = unsafe { &(*self.0.as_ptr()).slots };
        Handle::new(slot, slots.get(slot as usize).map_or(0, |slot| slot.0))
    }

    /// The first object that `is_wanted`, other than a predefined one.
    pub fn search(&self, is_wanted: impl Fn(&T) -> bool) -> Option<Handle<T::Kind>> {
        let slot = self.0.borrow().slots.iter().position(|slot| slot.1.as_deref().is_some_and(&is_wanted))?;
        Some(self.in_slot(slot as u32))
    }
}
