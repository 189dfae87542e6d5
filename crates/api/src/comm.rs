//! Communicators.

use std::rc::Rc;

use weft_engine::{ensure, error};

use crate::Result;

/// A group of ranks, with a space of messages of its own.
///
/// Every member must make a *collective* call, and all in the same order.
#[derive(Clone)]
pub struct Comm(pub(crate) Rc<weft_engine::Comm>);

impl Comm {
    pub(crate) fn new(comm: impl Into<Rc<weft_engine::Comm>>) -> Self {
        Self(comm.into())
    }

    /// This process's place in the group, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.rank() as usize
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// `rank` as the engine takes it, if it is a member.
    #[inline(always)]
    pub(crate) fn member(&self, rank: usize) -> weft_engine::Result<i32> {
        let size = self.size();
        ensure!(rank < size, Rank, "there is no rank {rank}; the communicator has {size}");
        Ok(rank as i32)
    }

    /// The same group, with messages that never match this one's. Collective.
    pub fn duplicate(&self) -> Result<Self> {
        self.call(&"duplicate", |engine| self.0.dup(engine).map(Self))
    }

    /// The ranks that pass the same `color`, which is below 2^31, ordered by `key` and then as they
    /// are here. Collective.
    pub fn split(&self, color: u32, key: i32) -> Result<Self> {
        self.call(&"split", |engine| {
            let part =
                self.0.split(engine, Some(color).filter(|&color| i32::try_from(color).is_ok()), key)?;
            part.map(Self::new).ok_or_else(|| error!(Arg, "color is {color}, and must be below 2^31"))
        })
    }

    /// The ranks that share memory with this one. Collective.
    pub fn split_by_host(&self) -> Result<Self> {
        let part = self.call(&"split_by_host", |engine| self.0.split_by_host(engine, 0))?;
        Ok(Self::new(part.expect("a rank shares memory with itself")))
    }
}
