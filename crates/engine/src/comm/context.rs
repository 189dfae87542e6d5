//! Contexts that are unique by construction.
//!
//! A context is a rank of the job, a number that this rank never uses twice, and a plane. To agree on
//! one, each member proposes its next and all take the highest. That needs no retry and no lock, so
//! any number of creations may overlap, and nothing has to be given back.

use std::cell::{Cell, OnceCell};
use std::hash::BuildHasher;

use weft_pml::Context;
use weft_transport::Peer;

use crate::Comm;

const PLANE_BITS: u32 = 3;
const NUMBER_BITS: u32 = 37;
/// No job has this rank, which leaves its numbers for contexts made from a name.
const NOBODY: u64 = (1 << (64 - NUMBER_BITS - PLANE_BITS)) - 1;
const FIRST_NUMBER: u64 = 16;

/// The kinds of traffic that a communicator keeps apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plane {
    /// The program's own messages.
    Messages,
    /// Collectives.
    Collective,
    /// Collectives of one side of an intercommunicator.
    LocalCollective,
    /// The pairing of partitioned requests.
    Partitions,
    /// Creations that only a subgroup calls.
    Subgroups,
    /// The making of an intercommunicator.
    Bridges,
}

impl Plane {
    /// This plane of the communicator that has `context`.
    #[inline(always)]
    pub fn of(self, context: Context) -> Context {
        Context(context.0 >> PLANE_BITS << PLANE_BITS | self as u64)
    }
}

/// The communicators that exist with no agreement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reserved {
    /// `MPI_COMM_WORLD`.
    World,
    /// `MPI_COMM_SELF`.
    Own,
    /// OpenSHMEM's world team.
    Shmem,
    /// Where ranks meet before they leave the job.
    Farewell,
}

impl Reserved {
    /// Its context.
    pub fn context(self) -> Context {
        compose(0, self as u64)
    }
}

fn compose(rank: u64, number: u64) -> Context {
    Context((rank << NUMBER_BITS | number) << PLANE_BITS)
}

pub(crate) struct Contexts {
    me: Peer,
    next: Cell<u64>,
    pub farewell: OnceCell<Comm>,
}

impl Contexts {
    pub fn new(me: Peer) -> Self {
        Self { me, next: Cell::new(FIRST_NUMBER), farewell: OnceCell::new() }
    }

    /// A context that no rank has had before.
    pub fn propose(&self) -> Context {
        compose(self.me.0.into(), self.next.replace(self.next.get() + 1))
    }

    /// The context and the tag on which ranks meet that share only `name`.
    pub fn named(name: &[u8]) -> (Context, u32) {
        let hash = rustc_hash::FxBuildHasher.hash_one(name);
        (compose(NOBODY, hash >> (64 - NUMBER_BITS)), hash as u32 >> 1)
    }
}
