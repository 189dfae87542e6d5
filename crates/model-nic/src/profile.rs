//! The limits and quirks of each kind of NIC, and the addresses of a pretend host.
//!
//! A limit that a driver fixes is the driver's. One that the firmware reports is a typical card's.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use crate::sys::*;

/// The names of the profiles.
pub const PROFILES: [&str; 4] = ["mlx5-ib", "mlx5-roce", "irdma", "bnxt_re"];
pub const COMPLETION_VECTORS: u32 = 8;

#[derive(Clone, Copy)]
pub struct Profile {
    pub device: &'static str,
    pub vendor: u32,
    /// The kinds of GID that the port has for each of its addresses.
    pub gid_types: &'static [ibv_gid_type],
    pub partitions: &'static [u16],
    pub mtu: ibv_mtu,
    pub max_message: u32,
    pub max_qp: u32,
    pub max_qp_wr: u32,
    pub max_sge: u32,
    pub max_inline: u32,
    pub max_cqe: u32,
    pub max_mr: u32,
    pub max_srq: u32,
    pub max_srq_wr: u32,
    pub max_rd_atomic: u32,
    pub atomics: bool,
    /// The bytes of a send queue's entry that come before its gather list or inline data.
    pub send_overhead: u32,
    /// Whether a queue pair can be used again after RESET. irdma's hardware takes RESET for ERROR.
    pub resets: bool,
    /// Whether a failed request completes with the identifier of the oldest since the last completion, as on irdma.
    pub blames_oldest: bool,
    /// Whether a request may have no gather entry. bnxt_re's hardware wants room for one, which only some versions of
    /// its provider leave.
    pub empty_sends: bool,
    /// The most bytes that a process may pin, if that is less than its `RLIMIT_MEMLOCK`.
    pub memlock: u64,
    pub seed: u64,
    /// The longest usual delay of a packet, in microseconds.
    pub delay: u32,
    /// The percentage of datagrams that are lost.
    pub loss: u32,
    /// The percentage of datagrams whose send fails, which stops their queue pair.
    pub send_errors: u32,
    /// The percentage of a connection's acknowledgements that are lost.
    pub ack_loss: u32,
    /// How many times sooner than in life a transport timer expires.
    pub haste: u32,
    /// The NICs of each host.
    pub nics: u32,
    /// The NUMA nodes, over which the NICs are dealt out in turn. Every CPU is on the first.
    pub nodes: u32,
    /// The networks, over which they are dealt out likewise. Nothing in an address tells them apart.
    pub planes: u32,
    /// A bit for each NIC whose port is up and reaches no other.
    pub isolated: u32,
    /// A bit for each NIC that reports 25 Gbit/s and not 100.
    pub slow: u32,
    /// A bit for each that reports 400.
    pub fast: u32,
}

/// ConnectX-6, on a subnet whose manager makes hosts limited members of the default partition.
const MLX5_IB: Profile = Profile {
    device: "mlx5_0",
    vendor: 0x02c9,
    gid_types: &[IBV_GID_TYPE_IB],
    partitions: &[0x7fff, 0x8012, 0, 0],
    mtu: IBV_MTU_4096,
    max_message: 1 << 30,
    max_qp: 1 << 17,
    max_qp_wr: 1 << 15,
    max_sge: 30,
    max_inline: 828,
    max_cqe: (1 << 22) - 1,
    max_mr: 1 << 24,
    max_srq: 1 << 23,
    max_srq_wr: (1 << 15) - 1,
    max_rd_atomic: 16,
    atomics: true,
    send_overhead: 192,
    resets: true,
    blames_oldest: false,
    empty_sends: true,
    memlock: u64::MAX,
    seed: 1,
    delay: 100,
    loss: 0,
    send_errors: 0,
    ack_loss: 0,
    haste: 1,
    nics: 1,
    nodes: 1,
    planes: 1,
    isolated: 0,
    slow: 0,
    fast: 0,
};

/// The same card on Ethernet with frames of 1,500 bytes.
const MLX5_ROCE: Profile = Profile {
    gid_types: &[IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2],
    partitions: &[0xffff],
    mtu: IBV_MTU_1024,
    ..MLX5_IB
};

/// Intel E810.
const IRDMA: Profile = Profile {
    device: "irdma0",
    vendor: 0x8086,
    gid_types: &[IBV_GID_TYPE_ROCE_V2],
    max_message: i32::MAX as u32,
    max_qp: 1 << 14,
    max_qp_wr: 4063,
    max_sge: 13,
    max_inline: 101,
    max_cqe: (1 << 20) - 1,
    max_mr: 1 << 22,
    max_srq: 0,
    max_srq_wr: 0,
    max_rd_atomic: 127,
    atomics: false,
    send_overhead: 16,
    resets: false,
    blames_oldest: true,
    ..MLX5_ROCE
};

/// Broadcom NetXtreme-E, in a host with no PCIe atomics.
const BNXT_RE: Profile = Profile {
    device: "bnxt_re0",
    vendor: 0x14e4,
    max_qp: 1 << 16,
    max_sge: 6,
    max_inline: 96,
    max_cqe: (1 << 20) - 1,
    max_mr: 1 << 18,
    max_srq: 1 << 16,
    max_rd_atomic: 126,
    atomics: false,
    send_overhead: 32,
    empty_sends: false,
    ..MLX5_ROCE
};

impl FromStr for Profile {
    type Err = String;

    /// Reads a profile's name and any overrides, as in `irdma,max_qp=64,loss=5`.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = text.split(',');
        let name = words.next().unwrap_or_default();
        let index = PROFILES.iter().position(|&known| known == name);
        let index =
            index.ok_or(format!("there is no profile {name:?}; choose from {}", PROFILES.join(", ")))?;
        let mut profile = [MLX5_IB, MLX5_ROCE, IRDMA, BNXT_RE][index];
        for word in words {
            let parsed = word.split_once('=').and_then(|(key, value)| Some((key, value.parse().ok()?)));
            let (key, value): (_, u32) = parsed.ok_or(format!("{word:?} is not NAME=NUMBER"))?;
            match key {
                "max_qp" => profile.max_qp = value,
                "max_qp_wr" => profile.max_qp_wr = value,
                "max_cqe" => profile.max_cqe = value,
                "max_mr" => profile.max_mr = value,
                "max_srq" => profile.max_srq = value,
                "max_inline" => profile.max_inline = value,
                "max_message" => profile.max_message = value,
                "atomics" => profile.atomics = value != 0,
                "empty_sends" => profile.empty_sends = value != 0,
                "limited" if value == 0 => profile.partitions = &[0xffff],
                "limited" => profile.partitions = MLX5_IB.partitions,
                "memlock" => profile.memlock = value.into(),
                "seed" => profile.seed = value.into(),
                "delay" => profile.delay = value,
                "loss" => profile.loss = value,
                "send_errors" => profile.send_errors = value,
                "ack_loss" => profile.ack_loss = value,
                "haste" => profile.haste = value.max(1),
                "nics" => profile.nics = value.clamp(1, 10),
                "nodes" => profile.nodes = value.max(1),
                "planes" => profile.planes = value.max(1),
                "isolated" => profile.isolated = value,
                "slow" => profile.slow = value,
                "fast" => profile.fast = value,
                _ => return Err(format!("there is no override {key:?}; docs/fabrics.md lists them")),
            }
        }
        Ok(profile)
    }
}

/// One NIC of a pretend host. A host's NICs have consecutive numbers, in the order in which hosts first open one.
pub type Host = u16;

pub fn mtu_bytes(mtu: ibv_mtu) -> usize {
    128 << mtu
}

impl Profile {
    pub fn is_roce(&self) -> bool {
        self.gid_types != [IBV_GID_TYPE_IB]
    }

    /// The name of the NIC that has this `index` on its host.
    pub fn device_name(&self, index: u32) -> String {
        format!("{}{index}", self.device.trim_end_matches('0'))
    }

    /// Which of its host's NICs `nic` is.
    pub fn index(&self, nic: Host) -> u32 {
        u32::from(nic) % self.nics
    }

    /// Whether the cables join two NICs.
    pub fn joins(&self, from: Host, to: Host) -> bool {
        let (a, b) = (self.index(from), self.index(to));
        from == to || a % self.planes == b % self.planes && self.isolated & (1 << a | 1 << b) == 0
    }

    /// The codes of a port's width and of the speed of each lane.
    pub fn width_and_speed(&self, nic: Host) -> (u8, u8) {
        let is_in = |set: u32| set >> self.index(nic) & 1 != 0;
        (if is_in(self.slow) { 1 } else { 2 }, if is_in(self.fast) { 128 } else { 32 })
    }

    /// Zero on RoCE.
    pub fn lid(&self, host: Host) -> u16 {
        if self.is_roce() { 0 } else { host + 1 }
    }

    /// A host's GID table: its link-local address, and on RoCE then its IPv4 address.
    pub fn gids(&self, host: Host) -> impl Iterator<Item = ([u8; 16], ibv_gid_type)> {
        let link_local = Ipv6Addr::new(0xfe80, 0, 0, 0, 0x0200, 0x00ff, 0xfe00, host + 1);
        let ip = Ipv4Addr::from_bits(0x0a00_0001 + u32::from(host)).to_ipv6_mapped();
        let addresses = [link_local, ip].into_iter().take(1 + usize::from(self.is_roce()));
        addresses.flat_map(|address| self.gid_types.iter().map(move |&kind| (address.octets(), kind)))
    }

    /// The memory that the provider pins for the two queues of a pair.
    pub fn queue_bytes(&self, cap: &ibv_qp_cap) -> u64 {
        let data = (16 * cap.max_send_sge).max(4 + cap.max_inline_data);
        let send = u64::from((self.send_overhead + data).next_multiple_of(64)) * u64::from(cap.max_send_wr);
        let receive = 16 * u64::from(cap.max_recv_sge.max(1)) * u64::from(cap.max_recv_wr);
        send.next_power_of_two() + receive.next_power_of_two()
    }
}
