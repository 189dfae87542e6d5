//! The arguments of collectives, of which each rank looks only at those that are significant to it.

use weft_coll::{Blocks, Collective, Root};
use weft_datatype::Buffer;
use weft_engine::coll::{Invocation, UserOperation};
use weft_engine::{Result, ensure, error};

use super::arrays::Reader;
use super::buffers::SendBuf;
use super::handles::{CommArg, DatatypeArg, Find, InfoArg, LazyDatatype};
use super::numbers::{Count, LazyCount};
use super::outputs::Out;
use super::ranks::RootRank;
use crate::entry::Call;
use crate::handle::{MPI_Datatype, MPI_Request};

/// Which of its three forms a collective was called in, with the arguments of that form.
pub enum Form<'a> {
    Blocking(),
    Nonblocking(Out<'a, MPI_Request>),
    /// No hint changes a collective.
    Persistent(#[expect(dead_code)] InfoArg, Out<'a, MPI_Request>),
}

impl Form<'_> {
    /// Runs, starts or prepares a collective, as the last step of a call.
    #[inline(always)]
    pub fn run(self, cx: &Call, comm: &CommArg, kind: weft_coll::Kind, collective: Collective) -> Result {
        self.reduce(cx, comm, kind, collective, None)
    }

    /// As [`run`](Self::run), with the user operation if there is one.
    #[inline(always)]
    pub fn reduce(
        self,
        cx: &Call,
        comm: &CommArg,
        kind: weft_coll::Kind,
        collective: Collective,
        user: Option<UserOperation>,
    ) -> Result {
        let invocation = Invocation { team: comm.team(), kind, collective, user };
        match self {
            Self::Blocking() => cx.engine.collective(invocation),
            Self::Nonblocking(request) => {
                request.start(cx, comm.handle, cx.engine.start_collective(invocation)?)
            }
            Self::Persistent(_, request) => {
                request.init(cx, comm.handle, cx.engine.persistent_collective(invocation)?)
            }
        }
    }
}

/// What a rank does in a collective that has a root.
pub struct Role {
    pub root: Root,
    /// Whether it is the root.
    pub is_root: bool,
    /// Whether it sends to the root or receives from it. In an intracommunicator the root does too.
    pub is_member: bool,
}

impl Role {
    #[inline]
    pub fn new(comm: &CommArg, root: RootRank) -> Result<Self> {
        let (inter, ranks) = (comm.is_inter(), comm.partners().len());
        match root {
            RootRank::Rank(rank) if (rank as usize) < ranks => {
                let is_root = !inter && rank as u32 == comm.rank();
                Ok(Self { root: Root::Rank(rank as u32), is_root, is_member: true })
            }
            RootRank::Rank(rank) => {
                let others = if inter { ", MPI_ROOT or MPI_PROC_NULL" } else { "" };
                Err(error!(Root, "root is {rank}, and must be a rank from 0 to {}{others}", ranks - 1))
            }
            _ if !inter => {
                Err(error!(Root, "root may be MPI_ROOT or MPI_PROC_NULL only in an intercommunicator"))
            }
            RootRank::Caller => Ok(Self { root: Root::Caller, is_root: true, is_member: false }),
            RootRank::ProcNull => Ok(Self { root: Root::Sibling, is_root: false, is_member: false }),
        }
    }
}

/// Whether `buf` is `MPI_IN_PLACE` on a communicator that allows that.
#[inline]
pub fn in_place(comm: &CommArg, buf: SendBuf) -> bool {
    buf.is_in_place() && !comm.is_inter()
}

/// Refuses to send and to receive the same bytes.
#[inline(always)]
pub fn require_distinct(send: &Buffer, receive: &Buffer) -> Result {
    let start = |buffer: &Buffer| buffer.as_contiguous().unwrap_or_else(|| buffer.clone().span().0);
    ensure!(
        send.is_empty() || receive.is_empty() || start(send) != start(receive),
        Buffer,
        "the send and the receive buffer are the same memory; pass MPI_IN_PLACE, or use two buffers"
    );
    Ok(())
}

/// An address, a count and a datatype.
#[derive(Clone, Copy)]
pub struct Data(pub SendBuf, pub LazyCount, pub LazyDatatype);

impl Data {
    #[inline(always)]
    pub fn buffer(self, cx: &Call) -> Result<Buffer> {
        self.0.block(self.1.count()?, &self.2.find(cx)?)
    }

    /// The data of each of `ranks`, one after another.
    #[inline(always)]
    pub fn side(self, cx: &Call, ranks: usize) -> Result<Side> {
        let (count, datatype) = (self.1.count()?, self.2.find(cx)?);
        if ranks == 0 {
            return Ok(Side::Each(Vec::new()));
        }
        // Checking all the blocks as one buffer also finds any overflow in the place of a block.
        self.0.block(Count(count.0.saturating_mul(ranks)), &datatype)?;
        let stride = datatype.extent().wrapping_mul(count.0 as isize);
        if self.0.is_section() {
            std::hint::cold_path();
            let block = |rank| self.0.block_at(rank * stride, count, &datatype);
            return (0..ranks as isize).map(block).collect::<Result<_>>().map(Side::Alike);
        }
        Ok(Side::Even(self.0.buffer(count, &datatype)?, stride))
    }
}

/// The sending or the receiving side of a collective that has a block for each rank.
pub enum Side {
    /// The first block, and the distance in bytes from each to the next.
    Even(Buffer, isize),
    /// Blocks of one size in an array section, whose gaps may put them at any distances.
    Alike(Vec<Buffer>),
    Each(Vec<Buffer>),
}

impl Side {
    /// For the calls that end in `v`: displacements are in extents.
    #[inline(always)]
    pub fn varying(
        cx: &Call,
        (buf, counts, displs, datatype): (SendBuf, Reader<Count>, Reader<isize>, LazyDatatype),
        ranks: usize,
    ) -> Result<Self> {
        let (datatype, mut blocks) = (datatype.find(cx)?, Vec::with_capacity(ranks));
        for rank in 0..ranks {
            let (count, displ) = (counts.at(cx.guard(), rank)?, displs.at(cx.guard(), rank)?);
            let offset = if count.0 == 0 { Some(0) } else { displ.checked_mul(datatype.extent()) };
            blocks.push(buf.block_at(offset.ok_or(weft_datatype::Error::Overflow)?, count, &datatype)?);
        }
        Ok(Self::Each(blocks))
    }

    /// For the calls that end in `w`: displacements are in bytes, and an empty block needs no datatype.
    pub fn typed(
        cx: &Call,
        (buf, counts, displs, types): (SendBuf, Reader<Count>, Reader<isize>, Reader<MPI_Datatype>),
        ranks: usize,
    ) -> Result<Self> {
        let (guard, name, mut blocks) = (cx.guard(), types.name, Vec::with_capacity(ranks));
        for rank in 0..ranks {
            let (count, displ, handle) =
                (counts.at(guard, rank)?, displs.at(guard, rank)?, types.at(guard, rank)?);
            blocks.push(match count {
                Count(0) => Buffer::EMPTY,
                _ => buf.block_at(displ, count, &DatatypeArg::find(guard, handle, name)?)?,
            });
        }
        Ok(Self::Each(blocks))
    }

    #[inline(always)]
    pub fn blocks(&self) -> Blocks<'_> {
        match self {
            // SAFETY: the contract of `Decode` covers the block of every rank.
            Self::Even(first, stride) => unsafe { Blocks::even(first.clone(), *stride) },
            Self::Alike(blocks) => Blocks::alike(blocks),
            Self::Each(blocks) => Blocks::each(blocks),
        }
    }
}
