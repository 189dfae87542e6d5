//! The objects behind the handles of communicators, groups, info objects, messages, sessions and windows.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Deref;
use std::rc::Rc;

use weft_engine::osc::Win;
use weft_engine::p2p::{Message, Pool};
use weft_engine::{Comm, Group, Info, LockGuard, Result};

use crate::attributes::{Attribute, Attributes};
use crate::environment;
use crate::handle::*;
use crate::handlers::Handler;
use crate::table::{Object, object};

/// The name of a communicator, a datatype or a window.
pub type Name = RefCell<Vec<u8>>;

pub struct CommObject {
    pub comm: Rc<Comm>,
    pub handler: Cell<Handler>,
    /// The session that it came from, or the null handle.
    pub session: MPI_Session,
    pub attributes: Attributes,
    pub name: Name,
    /// The hints that differ from their defaults.
    pub hints: RefCell<Info>,
}
object!(
    CommObject,
    Comm,
    fn set_handle(handle: MPI_Comm, object: Option<&Self>) {
        // SAFETY: the table keeps the object, and so its communicator, for as long as that has the handle.
        unsafe { crate::fast_vci::list(handle, object.map(|object| &*object.comm)) }
    }
);

impl CommObject {
    pub fn new(comm: impl Into<Rc<Comm>>, handler: Handler, session: MPI_Session) -> Self {
        let (attributes, name, hints) = Default::default();
        Self { comm: comm.into(), handler: handler.into(), session, attributes, name, hints }
    }

    /// The object for a communicator that was made from this one, and so inherits its error handler.
    pub fn child(&self, comm: impl Into<Rc<Comm>>) -> Self {
        Self::new(comm, self.handler.get(), self.session)
    }
}

impl Deref for CommObject {
    type Target = Comm;

    #[inline(always)]
    fn deref(&self) -> &Comm {
        &self.comm
    }
}

pub struct GroupObject {
    pub group: Group,
    /// The session that it came from, or the null handle.
    pub session: MPI_Session,
}
object!(GroupObject, Group);

impl GroupObject {
    /// The handle of a new group.
    pub fn handle(guard: &LockGuard, group: Group, session: MPI_Session) -> MPI_Group {
        if group.size() == 0 { MPI_GROUP_EMPTY } else { Self { group, session }.register(guard) }
    }
}

impl Deref for GroupObject {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.group
    }
}

/// Duplicates and arguments share the keys, until one of them is changed.
pub struct InfoObject(pub RefCell<Rc<Info>>);
object!(InfoObject, Info);

impl InfoObject {
    /// The handle of a new info object.
    pub fn handle(guard: &LockGuard, info: impl Into<Rc<Info>>) -> MPI_Info {
        Self(info.into().into()).register(guard)
    }

    /// The present content of the argument `name`, which must not be the null handle.
    pub fn content(guard: &LockGuard, info: MPI_Info, name: &str) -> Result<Rc<Info>> {
        match info {
            MPI_INFO_ENV => Ok(environment::info(guard).into()),
            _ => Ok(Self::find(guard, info, name)?.0.borrow().clone()),
        }
    }

    pub fn change<R>(&self, change: impl FnOnce(&mut Info) -> R) -> R {
        change(Rc::make_mut(&mut self.0.borrow_mut()))
    }
}

/// A message that a matched probe has reserved.
pub struct MessageObject {
    pub message: Cell<Option<Message>>,
    pub comm: MPI_Comm,
}
object!(MessageObject, Message);

pub struct SessionObject {
    pub handler: Cell<Handler>,
    pub pool: Rc<Pool>,
}
object!(SessionObject, Session);

pub struct WinObject {
    pub win: Rc<Win>,
    pub handler: Cell<Handler>,
    /// The session that it came from, or the null handle.
    pub session: MPI_Session,
    pub attributes: Attributes,
    /// The size, the unit, the flavor and the model. C is given pointers to them, so they stay here.
    pub predefined: OnceCell<[Attribute; 4]>,
    pub name: Name,
    pub hints: RefCell<Info>,
}
object!(WinObject, Win);

impl Deref for WinObject {
    type Target = Win;

    #[inline(always)]
    fn deref(&self) -> &Win {
        &self.win
    }
}
