//! Checks every size, offset and constant that `weft-btl-verbs` uses against rdma-sys, which reads
//! this machine's headers as it builds.
#![cfg(test)]

#[path = "../../../btl-verbs/src/sys.rs"]
mod ours;

use std::mem::offset_of;

use rdma_sys as theirs;

fn size_of_target<F>(_: *const F) -> usize {
    size_of::<F>()
}

/// The offset and the size of a field.
macro_rules! place {
    ($type:ty, $($field:ident).+) => {{
        let room = std::mem::MaybeUninit::<$type>::uninit();
        // SAFETY: the field lies in `room`, and is not read.
        (offset_of!($type, $($field).+), size_of_target(unsafe { &raw const (*room.as_ptr()).$($field).+ }))
    }};
}

/// A field is `ours = theirs` where the two bindings name it differently.
macro_rules! agree {
    ($($name:ident { $($($field:ident).+ $(= $($other:ident).+)?),* $(,)? })*) => {$(
        assert_eq!(
            (size_of::<ours::$name>(), align_of::<ours::$name>()),
            (size_of::<theirs::$name>(), align_of::<theirs::$name>()),
            stringify!($name)
        );
        $(agree!(@field $name, $($field).+ $(, $($other).+)?);)*
    )*};
    (@field $name:ident, $($field:ident).+) => { agree!(@field $name, $($field).+, $($field).+) };
    (@field $name:ident, $($field:ident).+, $($other:ident).+) => {
        assert_eq!(place!(ours::$name, $($field).+), place!(theirs::$name, $($other).+), 
            stringify!($name.$($field).+));
    };
}

#[test]
fn structures_agree() {
    agree! {
        ibv_device_attr {
            max_qp_wr, max_sge, max_sge_rd, max_cqe, max_qp_rd_atom, max_qp_init_rd_atom, atomic_cap, max_srq,
            max_srq_wr, phys_port_cnt,
        }
        ibv_port_attr {
            state, active_mtu, max_msg_sz, pkey_tbl_len, lid, active_width, active_speed, link_layer, flags,
        }
        ibv_gid { raw }
        ibv_gid_entry { gid, gid_index, port_num, gid_type }
        ibv_context { ops }
        ibv_context_ops { poll_cq, req_notify_cq, post_srq_recv, post_send, post_recv }
        ibv_mr { lkey, rkey }
        ibv_comp_channel { fd }
        ibv_qp { qp_num }
        ibv_srq_init_attr { srq_context, attr.max_wr, attr.max_sge, attr.srq_limit }
        ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data }
        ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all }
        ibv_global_route { dgid, flow_label, sgid_index, hop_limit, traffic_class }
        ibv_ah_attr { grh, dlid, sl, is_global, port_num }
        ibv_qp_attr {
            qp_state, path_mtu, qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags, ah_attr, pkey_index,
            max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num, timeout, retry_cnt, rnr_retry,
        }
        ibv_sge { addr, length, lkey }
        ibv_recv_wr { wr_id, next, sg_list, num_sge }
        ibv_send_wr {
            wr_id, next, sg_list, num_sge, opcode, send_flags,
            __bindgen_anon_1.imm_data = imm_data_invalidated_rkey_union.imm_data,
            wr.rdma.remote_addr, wr.rdma.rkey,
            wr.atomic.remote_addr, wr.atomic.compare_add, wr.atomic.swap, wr.atomic.rkey,
            wr.ud.ah, wr.ud.remote_qpn, wr.ud.remote_qkey,
        }
        ibv_wc {
            wr_id, status, byte_len, qp_num,
            __bindgen_anon_1.imm_data = imm_data_invalidated_rkey_union.imm_data,
        }
    }
}

#[test]
fn constants_agree() {
    macro_rules! values {
        ($($group:ident: $($name:ident)*;)*) => {$($(assert_eq!(ours::$name, theirs::$group::$name);)*)*};
    }
    macro_rules! flags {
        ($($group:ident: $($name:ident)*;)*) => {$($(assert_eq!(ours::$name, theirs::$group::$name.0);)*)*};
    }
    values! {
        ibv_atomic_cap: IBV_ATOMIC_NONE;
        ibv_port_state: IBV_PORT_INIT IBV_PORT_ARMED IBV_PORT_ACTIVE;
        ibv_qp_type: IBV_QPT_RC IBV_QPT_UD;
        ibv_qp_state: IBV_QPS_RESET IBV_QPS_INIT IBV_QPS_RTR IBV_QPS_RTS;
        ibv_wc_status: IBV_WC_SUCCESS IBV_WC_LOC_PROT_ERR IBV_WC_REM_ACCESS_ERR;
        ibv_wr_opcode: IBV_WR_SEND IBV_WR_SEND_WITH_IMM IBV_WR_RDMA_READ IBV_WR_RDMA_WRITE
            IBV_WR_ATOMIC_FETCH_AND_ADD IBV_WR_ATOMIC_CMP_AND_SWP;
    }
    flags! {
        ibv_access_flags: IBV_ACCESS_LOCAL_WRITE IBV_ACCESS_REMOTE_READ IBV_ACCESS_REMOTE_WRITE
            IBV_ACCESS_REMOTE_ATOMIC;
        ibv_send_flags: IBV_SEND_SIGNALED IBV_SEND_INLINE;
        ibv_qp_attr_mask: IBV_QP_STATE IBV_QP_ACCESS_FLAGS IBV_QP_PKEY_INDEX IBV_QP_PORT IBV_QP_QKEY IBV_QP_AV
            IBV_QP_PATH_MTU IBV_QP_TIMEOUT IBV_QP_RETRY_CNT IBV_QP_RNR_RETRY IBV_QP_RQ_PSN IBV_QP_SQ_PSN
            IBV_QP_MAX_QP_RD_ATOMIC IBV_QP_MAX_DEST_RD_ATOMIC IBV_QP_MIN_RNR_TIMER IBV_QP_DEST_QPN;
    }
}
