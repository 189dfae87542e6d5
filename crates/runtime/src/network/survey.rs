//! What each rank says of its RDMA port, and what follows for the job.

use weft_btl_verbs::Address;
use weft_nic::{WIRE_VERSION, other_version};
use weft_pmi::Job;
use weft_transport::{Error, Peer, Result};

use crate::settings::Btls;

pub enum Port {
    Absent,
    /// There is a device, and this is why it cannot be used.
    Faulty(String),
    Up(Address),
}

fn bits(btls: Btls) -> u8 {
    [btls.shm, btls.verbs, btls.ofi, btls.named].into_iter().fold(0, |bits, bit| bits << 1 | u8::from(bit))
}

impl Port {
    /// With the two things on which ranks must agree before they can settle any other.
    pub fn encode(&self, btls: Btls) -> Vec<u8> {
        let (kind, rest) = match self {
            Self::Absent => (0, &[][..]),
            Self::Faulty(why) => (1, &why.as_bytes()[..why.len().min(1024)]),
            Self::Up(address) => (2, bytemuck::bytes_of(address)),
        };
        [&[WIRE_VERSION, bits(btls), kind], rest].concat()
    }

    /// What `rank` published.
    pub fn of(job: &Job, rank: u32, btls: Btls) -> Result<Self> {
        let (bytes, who) = (job.lookup(rank, "port").map_err(Error::failed)?, || super::describe(job, rank));
        match bytes[..] {
            [version, ..] if version != WIRE_VERSION => Err(other_version(&who(), version)),
            [_, theirs, ..] if theirs != bits(btls) => {
                Err(Error::failed(format_args!("{} has another WEFT_BTL; give every rank the same", who())))
            }
            [_, _, 0] => Ok(Self::Absent),
            [_, _, 1, ref why @ ..] => Ok(Self::Faulty(String::from_utf8_lossy(why).into())),
            _ => match bytes.get(3..).map(bytemuck::try_pod_read_unaligned) {
                Some(Ok(address)) => Ok(Self::Up(address)),
                _ => Err(Error::malformed("address", Peer(rank))),
            },
        }
    }
}

/// How much of a job verbs can carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// No rank has a device.
    Nobody,
    Part,
    All,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Verdict {
    pub coverage: Coverage,
    /// Why it is not all.
    pub why: String,
}

impl Verdict {
    pub fn on(ports: &[Port], describe: impl Fn(u32) -> String) -> Self {
        let part = |why| Self { coverage: Coverage::Part, why };
        let (mut distinct, mut absent) = (Vec::<(u32, &Address)>::new(), None);
        for (rank, port) in (0..).zip(ports) {
            match port {
                Port::Faulty(why) => return part(format!("on {}, {why}", describe(rank))),
                Port::Absent => absent = absent.or(Some(rank)),
                Port::Up(address) if distinct.iter().rev().any(|(_, known)| *known == address) => {}
                Port::Up(address) => {
                    if let Some((other, theirs)) = distinct.iter().find(|(_, known)| !known.reaches(address))
                    {
                        let (a, b) = (describe(*other), describe(rank));
                        return part(format!(
                            "{a} at {theirs} and {b} at {address} share no RDMA network; check WEFT_VERBS_DEVICE"
                        ));
                    }
                    distinct.push((rank, address));
                }
            }
        }
        match absent {
            None => Self { coverage: Coverage::All, why: String::new() },
            Some(_) if distinct.is_empty() => {
                Self { coverage: Coverage::Nobody, why: "no host has an RDMA device".into() }
            }
            Some(rank) => part(format!("{} has no RDMA device", describe(rank))),
        }
    }

    pub fn encode(&self) -> String {
        format!("{:?} {}", self.coverage, self.why)
    }

    pub fn decode(text: &str) -> Self {
        let (word, why) = text.split_once(' ').unwrap_or_default();
        let known =
            [Coverage::Nobody, Coverage::All].into_iter().find(|coverage| format!("{coverage:?}") == word);
        Self { coverage: known.unwrap_or(Coverage::Part), why: why.into() }
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    fn verdict(ports: &[Port]) -> (Coverage, String) {
        let verdict = Verdict::on(ports, |rank| format!("rank {rank}"));
        assert_eq!(Verdict::decode(&verdict.encode()), verdict);
        (verdict.coverage, verdict.why)
    }

    #[test]
    fn the_verdict_names_the_rank_that_holds_the_job_back() {
        let up = || Port::Up(Address::zeroed());
        assert_eq!(verdict(&[up(), up()]).0, Coverage::All);
        assert_eq!(verdict(&[Port::Absent, Port::Absent]).0, Coverage::Nobody);
        assert_eq!(verdict(&[up(), Port::Absent]), (Coverage::Part, "rank 1 has no RDMA device".into()));
        let down = Port::Faulty("the port is down".into());
        assert_eq!(verdict(&[Port::Absent, down]), (Coverage::Part, "on rank 1, the port is down".into()));
    }
}
