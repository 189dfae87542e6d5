//! The collectives that only move data. Each function is all three forms of its call.

use weft_coll::{Collective, Kind};
use weft_datatype::Buffer;

use crate::prelude::*;

pub fn MPI_Barrier(cx: &Call, comm: CommArg, form: Form) -> Result {
    form.run(cx, &comm, Kind::Barrier, Collective::Barrier)
}

pub fn MPI_Bcast(
    cx: &Call,
    buffer: RecvBuf,
    count: LazyCount,
    datatype: LazyDatatype,
    root: RootRank,
    comm: CommArg,
    form: Form,
) -> Result {
    let Role { root, is_root, is_member } = Role::new(&comm, root)?;
    let buffer = if is_root || is_member { Data(buffer, count, datatype).buffer(cx)? } else { Buffer::EMPTY };
    form.run(cx, &comm, Kind::Bcast, Collective::Bcast { buffer, root })
}

/// This rank's own block, unless that is in place among the blocks of `side`.
#[inline(always)]
fn own_block(cx: &Call, comm: &CommArg, own: Data, side: &Side) -> Result<Option<Buffer>> {
    if in_place(comm, own.0) {
        return Ok(None);
    }
    let own = own.buffer(cx)?;
    require_distinct(&own, &side.blocks().get(if comm.is_inter() { 0 } else { comm.rank() as usize }))?;
    Ok(Some(own))
}

/// A gather or a scatter. Only the root looks at `side`.
#[inline(always)]
fn rooted(
    cx: &Call,
    kind: Kind,
    own: Data,
    side: impl FnOnce(usize) -> Result<Side>,
    root: RootRank,
    comm: CommArg,
    form: Form,
) -> Result {
    let Role { root, is_root, is_member } = Role::new(&comm, root)?;
    let side = match kind {
        _ if is_root => side(comm.partners().len())?,
        Kind::Gather | Kind::Scatter => Side::Even(Buffer::EMPTY, 0),
        _ => Side::Each(Vec::new()),
    };
    let own = match (is_member, is_root) {
        (true, true) => own_block(cx, &comm, own, &side)?,
        (true, false) => Some(own.buffer(cx)?),
        (false, _) => None,
    };
    let collective = match kind {
        Kind::Gather | Kind::Gatherv => Collective::Gather { send: own, receive: side.blocks(), root },
        _ => Collective::Scatter { send: side.blocks(), receive: own, root },
    };
    form.run(cx, &comm, kind, collective)
}

pub fn MPI_Gather(
    cx: &Call,
    sendbuf: SendBuf,
    sendcount: LazyCount,
    sendtype: LazyDatatype,
    recvbuf: RecvBuf,
    recvcount: LazyCount,
    recvtype: LazyDatatype,
    root: RootRank,
    comm: CommArg,
    form: Form,
) -> Result {
    let side = |ranks| Data(recvbuf, recvcount, recvtype).side(cx, ranks);
    rooted(cx, Kind::Gather, Data(sendbuf, sendcount, sendtype), side, root, comm, form)
}

pub fn MPI_Gatherv(
    cx: &Call,
    sendbuf: SendBuf,
    sendcount: LazyCount,
    sendtype: LazyDatatype,
    recvbuf: RecvBuf,
    recvcounts: LazyArray<Count, len::ranks>,
    displs: LazyArray<Disp, len::ranks>,
    recvtype: LazyDatatype,
    root: RootRank,
    comm: CommArg,
    form: Form,
) -> Result {
    let side = |ranks| Side::varying(cx, (recvbuf, recvcounts, displs, recvtype), ranks);
    rooted(cx, Kind::Gatherv, Data(sendbuf, sendcount, sendtype), side, root, comm, form)
}

pub fn MPI_Scatter(
    cx: &Call,
    sendbuf: SendBuf,
    sendcount: LazyCount,
    sendtype: LazyDatatype,
    recvbuf: RecvBuf,
    recvcount: LazyCount,
    recvtype: LazyDatatype,
    root: RootRank,
    comm: CommArg,
    form: Form,
) -> Result {
    let side = |ranks| Data(sendbuf, sendcount, sendtype).side(cx, ranks);
    rooted(cx, Kind::Scatter, Data(recvbuf, recvcount, recvtype), side, root, comm, form)
}

pub fn MPI_Scatterv(
    cx: &Call,
    sendbuf: SendBuf,
    sendcounts: LazyArray<Count, len::ranks>,
    displs: LazyArray<Disp, len::ranks>,
    sendtype: LazyDatatype,
    recvbuf: RecvBuf,
    recvcount: LazyCount,
    recvtype: LazyDatatype,
    root: RootRank,
    comm: CommArg,
    form: Form,
) -> Result {
    let side = |ranks| Side::varying(cx, (sendbuf, sendcounts, displs, sendtype), ranks);
    rooted(cx, Kind::Scatterv, Data(recvbuf, recvcount, recvtype), side, root, comm, form)
}

pub fn MPI_Allgather(
    cx: &Call,
    sendbuf: SendBuf,
    sendcount: LazyCount,
    sendtype: LazyDatatype,
    recvbuf: RecvBuf,
    recvcount: LazyCount,
    recvtype: LazyDatatype,
    comm: CommArg,
    form: Form,
) -> Result {
    let side = Data(recvbuf, recvcount, recvtype).side(cx, comm.partners().len())?;
    let send = own_block(cx, &comm, Data(sendbuf, sendcount, sendtype), &side)?;
    form.run(cx, &comm, Kind::Allgather, Collective::Allgather { send, receive: side.blocks() })
}

pub fn MPI_Allgatherv(
    cx: &Call,
    sendbuf: SendBuf,
    sendcount: LazyCount,
    sendtype: LazyDatatype,
    recvbuf: RecvBuf,
    recvcounts: LazyArray<Count, len::ranks>,
    displs: LazyArray<Disp, len::ranks>,
    recvtype: LazyDatatype,
    comm: CommArg,
    form: Form,
) -> Result {
    let side = Side::varying(cx, (recvbuf, recvcounts, displs, recvtype), comm.partners().len())?;
    let send = own_block(cx, &comm, Data(sendbuf, sendcount, sendtype), &side)?;
    form.run(cx, &comm, Kind::Allgatherv, Collective::Allgather { send, receive: side.blocks() })
}

/// `send` is not looked at if `sendbuf` is in place.
#[inline(always)]
fn alltoall(
    cx: &Call,
    kind: Kind,
    sendbuf: SendBuf,
    send: impl FnOnce(usize) -> Result<Side>,
    receive: impl FnOnce(usize) -> Result<Side>,
    comm: CommArg,
    form: Form,
) -> Result {
    let ranks = comm.partners().len();
    let (send, receive) = ((!in_place(&comm, sendbuf)).then(|| send(ranks)).transpose()?, receive(ranks)?);
    let (send, receive) = (send.as_ref().map(Side::blocks), receive.blocks());
    if let Some(send) = &send {
        (0..ranks).try_for_each(|rank| require_distinct(&send.get(rank), &receive.get(rank)))?;
    }
    form.run(cx, &comm, kind, Collective::Alltoall { send, receive })
}

pub fn MPI_Alltoall(
    cx: &Call,
    sendbuf: SendBuf,
    sendcount: LazyCount,
    sendtype: LazyDatatype,
    recvbuf: RecvBuf,
    recvcount: LazyCount,
    recvtype: LazyDatatype,
    comm: CommArg,
    form: Form,
) -> Result {
    let send = |ranks| Data(sendbuf, sendcount, sendtype).side(cx, ranks);
    let receive = |ranks| Data(recvbuf, recvcount, recvtype).side(cx, ranks);
    alltoall(cx, Kind::Alltoall, sendbuf, send, receive, comm, form)
}

pub fn MPI_Alltoallv(
    cx: &Call,
    sendbuf: SendBuf,
    sendcounts: LazyArray<Count, len::ranks>,
    sdispls: LazyArray<Disp, len::ranks>,
    sendtype: LazyDatatype,
    recvbuf: RecvBuf,
    recvcounts: LazyArray<Count, len::ranks>,
    rdispls: LazyArray<Disp, len::ranks>,
    recvtype: LazyDatatype,
    comm: CommArg,
    form: Form,
) -> Result {
    let send = |ranks| Side::varying(cx, (sendbuf, sendcounts, sdispls, sendtype), ranks);
    let receive = |ranks| Side::varying(cx, (recvbuf, recvcounts, rdispls, recvtype), ranks);
    alltoall(cx, Kind::Alltoallv, sendbuf, send, receive, comm, form)
}

pub fn MPI_Alltoallw(
    cx: &Call,
    sendbuf: SendBuf,
    sendcounts: LazyArray<Count, len::ranks>,
    sdispls: LazyArray<Disp, len::ranks>,
    sendtypes: LazyArray<MPI_Datatype, len::ranks>,
    recvbuf: RecvBuf,
    recvcounts: LazyArray<Count, len::ranks>,
    rdispls: LazyArray<Disp, len::ranks>,
    recvtypes: LazyArray<MPI_Datatype, len::ranks>,
    comm: CommArg,
    form: Form,
) -> Result {
    let send = |ranks| Side::typed(cx, (sendbuf, sendcounts, sdispls, sendtypes), ranks);
    let receive = |ranks| Side::typed(cx, (recvbuf, recvcounts, rdispls, recvtypes), ranks);
    alltoall(cx, Kind::Alltoallw, sendbuf, send, receive, comm, form)
}
