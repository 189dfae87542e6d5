//! The parameters of a port, as pure functions of its attributes.

use crate::sys::{self, ibv_device_attr, ibv_port_attr};

/// The inline sizes to try, in order. Verbs has no query for it, and more would widen every entry
/// of a send queue.
pub const INLINE_SIZES: [u32; 4] = [220, 96, 48, 0];

/// What one-sided operations can do on a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    pub gather: u32,
    pub transfer: u32,
    /// Reads and atomics in flight on a connection, in either direction.
    pub read_depth: u8,
    pub atomics: bool,
    /// Whether a failure is reported for the oldest request with no completion, even if that succeeded. irdma's provider
    /// does so, and there every request is signalled.
    pub blames_oldest: bool,
}

const INTEL: u32 = 0x8086;

pub fn capabilities(device: &ibv_device_attr, port: &ibv_port_attr) -> Capabilities {
    let for_reads = if device.max_sge_rd > 0 { device.max_sge_rd } else { device.max_sge };
    Capabilities {
        gather: device.max_sge.min(for_reads).clamp(1, 14) as u32,
        transfer: port.max_msg_sz.min(1 << 30),
        read_depth: device.max_qp_rd_atom.min(device.max_qp_init_rd_atom).clamp(1, 128) as u8,
        atomics: device.atomic_cap != sys::IBV_ATOMIC_NONE,
        blames_oldest: device.vendor_id == INTEL,
    }
}

/// The speed of a port in Mbit/s, or 0 if it is not known.
pub fn rate(port: &ibv_port_attr) -> u32 {
    let lanes = [1, 4, 8, 12, 2].get(port.active_width.trailing_zeros() as usize);
    let speeds = [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000];
    lanes.zip(speeds.get(port.active_speed.trailing_zeros() as usize)).map_or(0, |(lanes, each)| lanes * each)
}

/// The bit of a partition key that marks a full member. Two limited members cannot talk to each other.
const FULL: u16 = 0x8000;

/// The place in a port's table of the first partition of which it is a full member, or else of the first.
pub fn default_partition(table: &[u16]) -> u16 {
    let first = |member: fn(u16) -> bool| table.iter().position(|&key| key & !FULL != 0 && member(key));
    first(|key| key & FULL != 0).or_else(|| first(|_| true)).unwrap_or(0) as u16
}

/// The traffic class on RoCE v2, given the port's `traffic_class` file, which only some drivers have.
///
/// The default is DSCP 26 with ECN. It is UCX's default too, so switches are likely to keep that class lossless.
pub fn roce_traffic_class(file: &str) -> u8 {
    file.lines().find_map(|line| line.strip_prefix("Global tclass=")?.trim().parse().ok()).unwrap_or(106)
}

/// Whether to let the NIC's PCIe writes overtake each other, given `/proc/cpuinfo`. UCX asks for that on AMD's
/// servers alone, where strict ordering costs bandwidth.
pub fn prefers_relaxed_ordering(cpuinfo: impl Iterator<Item = String>) -> bool {
    cpuinfo
        .take_while(|line| !line.is_empty())
        .any(|line| line.starts_with("model name") && line.contains("AMD EPYC"))
}

/// Whether a kernel of this `release` gives a forked child its own copy of pinned pages, as it does from 5.9 on.
pub fn kernel_copies_pinned_pages(release: &str) -> bool {
    release.split(|c: char| !c.is_ascii_digit()).map_while(|part| part.parse::<u32>().ok()).ge([5, 9])
}

/// The place of a partition in a port's table. Full membership is better than limited.
pub fn partition_index(table: &[u16], key: u16) -> Option<u16> {
    let find = |wanted| table.iter().position(|&entry| entry == wanted && entry & !FULL != 0);
    find(key | FULL).or_else(|| find(key & !FULL)).map(|index| index as u16)
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::ibv::zeroed;

    fn nic(sge: [i32; 2], reads: [i32; 2], max_cqe: i32, max_srq_wr: i32, atomics: bool) -> ibv_device_attr {
        ibv_device_attr {
            max_sge: sge[0],
            max_sge_rd: sge[1],
            max_qp_rd_atom: reads[0],
            max_qp_init_rd_atom: reads[1],
            max_cqe,
            max_srq: max_srq_wr.min(1),
            max_srq_wr,
            max_qp: 1 << 17,
            max_qp_wr: 4063,
            atomic_cap: if atomics { sys::IBV_ATOMIC_HCA } else { sys::IBV_ATOMIC_NONE },
            ..zeroed()
        }
    }

    /// Like mlx5, irdma on an E810, and rxe.
    pub fn nics() -> [ibv_device_attr; 3] {
        [
            nic([30, 30], [16, 16], 4_194_303, 32_767, true),
            nic([13, 13], [256, 255], 1_048_574, 0, false),
            nic([32, 32], [128, 128], 32_767, 16_384, true),
        ]
    }

    #[test]
    fn abilities_stay_within_the_device() {
        let [mlx5, irdma, rxe] = nics();
        let of = |device, max_msg_sz| {
            let found = capabilities(&device, &ibv_port_attr { max_msg_sz, ..zeroed() });
            (found.gather, found.transfer, found.read_depth, found.atomics)
        };
        assert_eq!(of(mlx5, 1 << 30), (14, 1 << 30, 16, true));
        assert_eq!(of(irdma, u32::MAX >> 1), (13, 1 << 30, 128, false));
        assert_eq!(of(rxe, 1 << 23), (14, 1 << 23, 128, true));
        assert_eq!(of(nic([6, 1], [32, 8], 99, 0, false), 1 << 30), (1, 1 << 30, 8, false));
        assert_eq!(of(nic([6, 0], [32, 8], 99, 0, false), 1 << 30).0, 6);
    }

    #[test]
    fn rates_and_partitions_are_read_as_the_specification_codes_them() {
        let of = |active_width, active_speed| rate(&ibv_port_attr { active_width, active_speed, ..zeroed() });
        assert_eq!(
            [of(2, 32), of(16, 64), of(2, 128), of(1, 1), of(0, 0)],
            [100_000, 100_000, 400_000, 2_500, 0]
        );
        let table = [0x7fff, 0x0012, 0x8012, 0];
        let found = [0x12, 0x8012, 0xffff, 0x13, 0].map(|key| partition_index(&table, key));
        assert_eq!(found, [Some(2), Some(2), Some(0), None, None]);
        let tables = [&table[..], &[0xffff, 0x8012], &[0x8000, 0x7fff], &[]];
        assert_eq!(tables.map(default_partition), [2, 0, 1, 0]);
    }

    #[test]
    fn the_traffic_class_is_the_ports_or_the_lossless_one() {
        let files = ["Global tclass=96\n", "Global tclass=0\n", "dst_ip=1.1.1.1,tclass=12\n", ""];
        assert_eq!(files.map(roce_traffic_class), [96, 0, 106, 106]);
    }

    #[test]
    fn forks_need_care_before_linux_5_9() {
        let releases = ["4.18.0-513.el8.x86_64", "5.8.18", "5.9", "5.14.0-427.el9", "6.1.0-18-amd64"];
        assert_eq!(releases.map(kernel_copies_pinned_pages), [false, false, true, true, true]);
    }

    #[test]
    fn only_epyc_gets_relaxed_ordering() {
        let of = |model| {
            prefers_relaxed_ordering(
                format!("processor\t: 0\nmodel name\t: {model}").lines().map(String::from),
            )
        };
        assert_eq!(["AMD EPYC 9654 96-Core Processor", "Intel(R) Xeon(R) Gold 6148"].map(of), [true, false]);
    }
}
