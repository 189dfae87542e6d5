//! Operations, and the collectives that apply them. A function with a `form` is all three forms of its call.

use weft_coll::{Collective, Kind, Reduction};
use weft_datatype::Buffer;
use weft_datatype::reduce::Op;
use weft_engine::coll::UserOperation;

use crate::operations::{self, OpObject};
use crate::predefined;
use crate::prelude::*;

pub fn MPI_Op_create(cx: &Call, user_fn: MPI_User_function, commute: Flag, op: Out<MPI_Op>) -> Result {
    op.give(OpObject { function: user_fn.0, commutes: commute }.register(cx.guard()))
}

pub fn MPI_Op_create_c(cx: &Call, user_fn: MPI_User_function_c, commute: Flag, op: Out<MPI_Op>) -> Result {
    op.give(OpObject { function: user_fn.0, commutes: commute }.register(cx.guard()))
}

pub fn MPI_Op_free(cx: &Call, op: InOut<MPI_Op>) -> Result {
    ensure!(predefined::op(op.value).is_none(), Op, "op is predefined, and cannot be freed");
    op.free::<OpObject>(cx.guard()).map(drop)
}

pub fn MPI_Op_commutative(cx: &Call, op: MPI_Op, commute: Out<Flag>) -> Result {
    commute.give(match predefined::op(op) {
        Some(op) => !matches!(op, Op::Replace | Op::NoOp),
        None => OpObject::find(cx.guard(), op, "op")?.commutes,
    })
}

#[inline(always)]
fn reduction<'a>(
    cx: &Call,
    op: MPI_Op,
    count: Count,
    datatype: &'a DatatypeArg,
) -> Result<(Reduction<'a>, Option<UserOperation>)> {
    operations::reduction(cx.guard(), op, count.0, datatype.handle, datatype)
}

pub fn MPI_Reduce_local(
    cx: &Call,
    inbuf: SendBuf,
    inoutbuf: RecvBuf,
    count: Count,
    datatype: DatatypeArg,
    op: MPI_Op,
) -> Result {
    let (input, inout) = (inbuf.block(count, &datatype)?, inoutbuf.block(count, &datatype)?);
    require_distinct(&input, &inout)?;
    match reduction(cx, op, count, &datatype)? {
        (Reduction::Kernel(kernel), _) => kernel.reduce(&input, &inout),
        (_, user) => inbuf.without_gaps(false, |input| {
            inoutbuf.without_gaps(true, |inout| {
                user.into_iter().for_each(|user| user(cx.engine, input, inout, count.0));
                Ok(())
            })
        })?,
    }
    Ok(())
}

/// The send buffer, unless it is in place, and the receive buffer.
#[inline(always)]
fn vectors(
    comm: &CommArg,
    sendbuf: SendBuf,
    recvbuf: RecvBuf,
    count: Count,
    datatype: &DatatypeArg,
) -> Result<(Option<Buffer>, Buffer)> {
    let receive = recvbuf.block(count, datatype)?;
    if in_place(comm, sendbuf) {
        return Ok((None, receive));
    }
    let send = sendbuf.block(count, datatype)?;
    require_distinct(&send, &receive)?;
    Ok((Some(send), receive))
}

pub fn MPI_Reduce(
    cx: &Call,
    sendbuf: SendBuf,
    recvbuf: RecvBuf,
    count: Count,
    datatype: LazyDatatype,
    op: MPI_Op,
    root: RootRank,
    comm: CommArg,
    form: Form,
) -> Result {
    let Role { root, is_root, is_member } = Role::new(&comm, root)?;
    if !is_root && !is_member {
        return form.run(cx, &comm, Kind::Reduce, Collective::Bcast { buffer: Buffer::EMPTY, root });
    }
    let datatype = datatype.find(cx)?;
    let (reduction, user) = reduction(cx, op, count, &datatype)?;
    let (send, receive) = match (is_member, is_root) {
        (true, true) => vectors(&comm, sendbuf, recvbuf, count, &datatype)?,
        (true, false) => (Some(sendbuf.block(count, &datatype)?), Buffer::EMPTY),
        (false, _) => (None, recvbuf.block(count, &datatype)?),
    };
    form.reduce(cx, &comm, Kind::Reduce, Collective::Reduce { send, receive, reduction, root }, user)
}

pub fn MPI_Allreduce(
    cx: &Call,
    sendbuf: SendBuf,
    recvbuf: RecvBuf,
    count: Count,
    datatype: DatatypeArg,
    op: MPI_Op,
    comm: CommArg,
    form: Form,
) -> Result {
    let (reduction, user) = reduction(cx, op, count, &datatype)?;
    let (send, receive) = vectors(&comm, sendbuf, recvbuf, count, &datatype)?;
    form.reduce(cx, &comm, Kind::Allreduce, Collective::Allreduce { send, receive, reduction }, user)
}

pub fn MPI_Scan(
    cx: &Call,
    sendbuf: SendBuf,
    recvbuf: RecvBuf,
    count: Count,
    datatype: DatatypeArg,
    op: MPI_Op,
    comm: CommArg,
    form: Form,
) -> Result {
    comm.require_intra()?;
    let (reduction, user) = reduction(cx, op, count, &datatype)?;
    let (send, receive) = vectors(&comm, sendbuf, recvbuf, count, &datatype)?;
    form.reduce(cx, &comm, Kind::Scan, Collective::Scan { send, receive, reduction }, user)
}

pub fn MPI_Exscan(
    cx: &Call,
    sendbuf: SendBuf,
    recvbuf: RecvBuf,
    count: Count,
    datatype: DatatypeArg,
    op: MPI_Op,
    comm: CommArg,
    form: Form,
) -> Result {
    comm.require_intra()?;
    let (reduction, user) = reduction(cx, op, count, &datatype)?;
    // The first rank receives nothing, so it needs no buffer.
    let (send, receive) = if comm.rank() == 0 && recvbuf.pointer().is_null() && !in_place(&comm, sendbuf) {
        (Some(sendbuf.block(count, &datatype)?), Buffer::EMPTY)
    } else {
        vectors(&comm, sendbuf, recvbuf, count, &datatype)?
    };
    form.reduce(cx, &comm, Kind::Exscan, Collective::Exscan { send, receive, reduction }, user)
}

/// `counts` has the share of each rank, or is `None` if all are like this rank's `own`.
fn reduce_scatter(
    cx: &Call,
    sendbuf: SendBuf,
    recvbuf: RecvBuf,
    own: Count,
    counts: Option<Vec<usize>>,
    datatype: DatatypeArg,
    op: MPI_Op,
    comm: CommArg,
    form: Form,
) -> Result {
    let (kind, total) = match &counts {
        Some(counts) => (Kind::ReduceScatter, counts.iter().copied().fold(0, usize::saturating_add)),
        None => (Kind::ReduceScatterBlock, own.0.saturating_mul(comm.size())),
    };
    let (reduction, user) = reduction(cx, op, Count(total), &datatype)?;
    let (receive, in_place) = (recvbuf.block(own, &datatype)?, in_place(&comm, sendbuf));
    let send = if in_place { recvbuf } else { sendbuf }.block(Count(total), &datatype)?;
    if !in_place {
        require_distinct(&send, &receive)?;
    }
    let sizes: Option<Vec<_>> =
        counts.map(|counts| counts.iter().map(|count| count * datatype.size()).collect());
    form.reduce(
        cx,
        &comm,
        kind,
        Collective::ReduceScatter { send, receive, sizes: sizes.as_deref(), reduction },
        user,
    )
}

pub fn MPI_Reduce_scatter(
    cx: &Call,
    sendbuf: SendBuf,
    recvbuf: RecvBuf,
    recvcounts: LazyArray<Count, len::local_ranks>,
    datatype: DatatypeArg,
    op: MPI_Op,
    comm: CommArg,
    form: Form,
) -> Result {
    let counts: Vec<_> = recvcounts.get(cx.guard(), comm.size())?.iter().map(|count| count.0).collect();
    let own = Count(counts[comm.rank() as usize]);
    reduce_scatter(cx, sendbuf, recvbuf, own, Some(counts), datatype, op, comm, form)
}

pub fn MPI_Reduce_scatter_block(
    cx: &Call,
    sendbuf: SendBuf,
    recvbuf: RecvBuf,
    recvcount: Count,
    datatype: DatatypeArg,
    op: MPI_Op,
    comm: CommArg,
    form: Form,
) -> Result {
    reduce_scatter(cx, sendbuf, recvbuf, recvcount, None, datatype, op, comm, form)
}
