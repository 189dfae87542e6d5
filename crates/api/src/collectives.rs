//! Calls that every rank of a communicator makes together.

use weft_coll::{Blocks, Collective, Kind, Reduction, Root};
use weft_datatype::Buffer;
use weft_datatype::reduce::{self, kernel};
use weft_engine::coll::Invocation;
use weft_engine::{ensure, error};

use crate::data::values;
use crate::{Comm, Data, DataMut, Datatype, Number, Result};

/// How a reduction combines two numbers. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The lesser.
    Min,
    /// The greater.
    Max,
    /// Bitwise and, of integers.
    And,
    /// Bitwise or, of integers.
    Or,
    /// Bitwise exclusive or, of integers.
    Xor,
}

impl Op {
    pub(crate) fn predefined(self) -> reduce::Op {
        match self {
            Self::Sum => reduce::Op::Sum,
            Self::Product => reduce::Op::Prod,
            Self::Min => reduce::Op::Min,
            Self::Max => reduce::Op::Max,
            Self::And => reduce::Op::Band,
            Self::Or => reduce::Op::Bor,
            Self::Xor => reduce::Op::Bxor,
        }
    }

    fn on<T: Number>(self) -> weft_engine::Result<Reduction<'static>> {
        let kernel = kernel(self.predefined(), T::BASIC).map(Reduction::Kernel);
        kernel.ok_or_else(|| error!(Op, "{self:?} applies only to integers"))
    }
}

fn same_size(data: &Buffer, result: &Buffer) -> weft_engine::Result {
    ensure!(data.len() == result.len(), Count, "data has {} bytes, and result {}", data.len(), result.len());
    Ok(())
}

/// Collectives. If ranks disagree on the call, the root, the operation or a length, those that are still
/// in the call get an error. One that only sends, as the root of a broadcast does, may have returned.
///
/// A call that a rank refuses for its own arguments does not count as made: that rank must make it
/// again, or end the job, since the others may have gone on.
impl Comm {
    /// Runs the collective that `describe` gives, whose buffers are borrowed by the caller.
    #[inline]
    fn collective<'a>(
        &self,
        name: &'static &'static str,
        kind: Kind,
        describe: impl FnOnce() -> weft_engine::Result<Collective<'a>>,
    ) -> Result {
        self.call(name, |engine| {
            engine.collective(Invocation { team: self.0.team(), kind, collective: describe()?, user: None })
        })
    }

    fn root(&self, root: usize) -> weft_engine::Result<Root> {
        Ok(Root::Rank(self.member(root)? as u32))
    }

    /// `all` as a block of equal length for each rank. Where `root` is another rank, it is ignored.
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    unsafe fn blocks<T: Datatype>(
        &self,
        all: *const [T],
        root: Option<usize>,
    ) -> weft_engine::Result<Blocks<'static>> {
        let (len, size) =
            (if root.is_none_or(|root| root == self.rank()) { all.len() } else { 0 }, self.size());
        ensure!(
            len.is_multiple_of(size),
            Count,
            "a slice of {len} values has no equal block for each of {size} ranks"
        );
        // SAFETY: the caller's promise; the blocks make up the slice.
        Ok(unsafe {
            Blocks::even(values(all.cast::<T>(), len / size), (len / size * size_of::<T>()) as isize)
        })
    }

    /// Waits for every rank.
    pub fn barrier(&self) -> Result {
        self.collective(&"barrier", Kind::Barrier, || Ok(Collective::Barrier))
    }

    /// Copies the root's `data` to every other rank's.
    pub fn broadcast(&self, data: &mut (impl DataMut + ?Sized), root: usize) -> Result {
        // SAFETY: here and below, a collective has ended when its call returns.
        let buffer = unsafe { data.target() };
        self.collective(&"broadcast", Kind::Bcast, || {
            Ok(Collective::Bcast { buffer, root: self.root(root)? })
        })
    }

    /// Combines every rank's `data`, value by value, in the root's `result`. Other ranks' is left alone.
    pub fn reduce<T: Number>(
        &self,
        data: &(impl Data<Item = T> + ?Sized),
        result: &mut (impl DataMut<Item = T> + ?Sized),
        op: Op,
        root: usize,
    ) -> Result {
        // SAFETY: as in `broadcast`.
        let (data, receive) =
            unsafe { (data.source(), if self.rank() == root { result.target() } else { Buffer::EMPTY }) };
        self.collective(&"reduce", Kind::Reduce, || {
            same_size(&data, if self.rank() == root { &receive } else { &data })?;
            Ok(Collective::Reduce {
                send: Some(data),
                receive,
                reduction: op.on::<T>()?,
                root: self.root(root)?,
            })
        })
    }

    /// Combines every rank's `data`, value by value, in every rank's `result`. All get the same bits.
    pub fn all_reduce<T: Number>(
        &self,
        data: &(impl Data<Item = T> + ?Sized),
        result: &mut (impl DataMut<Item = T> + ?Sized),
        op: Op,
    ) -> Result {
        // SAFETY: as in `broadcast`.
        let (data, receive) = unsafe { (data.source(), result.target()) };
        self.collective(&"all_reduce", Kind::Allreduce, || {
            same_size(&data, &receive)?;
            Ok(Collective::Allreduce { send: Some(data), receive, reduction: op.on::<T>()? })
        })
    }

    /// Combines in `result` the `data` of the ranks up to this one, itself included.
    pub fn scan<T: Number>(
        &self,
        data: &(impl Data<Item = T> + ?Sized),
        result: &mut (impl DataMut<Item = T> + ?Sized),
        op: Op,
    ) -> Result {
        // SAFETY: as in `broadcast`.
        let (data, receive) = unsafe { (data.source(), result.target()) };
        self.collective(&"scan", Kind::Scan, || {
            same_size(&data, &receive)?;
            Ok(Collective::Scan { send: Some(data), receive, reduction: op.on::<T>()? })
        })
    }

    /// Puts every rank's `data` in the root's `all`, in the order of the ranks. Other ranks' is left alone.
    pub fn gather<T: Datatype>(
        &self,
        data: &(impl Data<Item = T> + ?Sized),
        all: &mut [T],
        root: usize,
    ) -> Result {
        // SAFETY: as in `broadcast`.
        let (send, receive) =
            unsafe { (Some(data.source()), self.blocks(std::ptr::from_mut(all), Some(root))) };
        self.collective(&"gather", Kind::Gather, || {
            Ok(Collective::Gather { send, receive: receive?, root: self.root(root)? })
        })
    }

    /// Puts every rank's `data` in every rank's `all`, in the order of the ranks.
    pub fn all_gather<T: Datatype>(&self, data: &(impl Data<Item = T> + ?Sized), all: &mut [T]) -> Result {
        // SAFETY: as in `broadcast`.
        let (send, receive) = unsafe { (Some(data.source()), self.blocks(std::ptr::from_mut(all), None)) };
        self.collective(&"all_gather", Kind::Allgather, || {
            Ok(Collective::Allgather { send, receive: receive? })
        })
    }

    /// Gives each rank its block of the root's `all`. Other ranks' is ignored.
    pub fn scatter<T: Datatype>(
        &self,
        all: &[T],
        block: &mut (impl DataMut<Item = T> + ?Sized),
        root: usize,
    ) -> Result {
        // SAFETY: as in `broadcast`.
        let (send, receive) = unsafe { (self.blocks(all, Some(root)), Some(block.target())) };
        self.collective(&"scatter", Kind::Scatter, || {
            Ok(Collective::Scatter { send: send?, receive, root: self.root(root)? })
        })
    }

    /// Sends each rank its block of `outgoing`, and puts the block from each in `incoming`.
    pub fn all_to_all<T: Datatype>(&self, outgoing: &[T], incoming: &mut [T]) -> Result {
        // SAFETY: as in `broadcast`.
        let (send, receive) =
            unsafe { (self.blocks(outgoing, None), self.blocks(std::ptr::from_mut(incoming), None)) };
        self.collective(&"all_to_all", Kind::Alltoall, || {
            Ok(Collective::Alltoall { send: Some(send?), receive: receive? })
        })
    }
}
