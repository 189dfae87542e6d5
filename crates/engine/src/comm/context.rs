//! Contexts, which keep the messages of communicators apart.
//!
//! A rank proposes contexts that are made of its rank and a number that it never uses twice. To agree on
//! one, each member proposes its next and all take the highest. That needs no retry and no lock, so
//! any number of creations may overlap, and nothing has to be given back.
//!
//! A message has room for 64 bits of context, too few for a job's id as well. So each job's proposals are
//! shifted by a hash of its id, modulo 2⁶⁰. Within a job they are unique by construction. Two jobs of 10,000
//! ranks that each make a million communicators share one with a chance of about 1 in 30 million, and a rank
//! that would then be in both communicators ends the job.
//!
//! | Bit 63 | Bits 62 to 3 | Bits 2 to 0 |
//! |---|---|---|
//! | 1 | A proposal | The [`Plane`] |
//! | 0 | A [`Reserved`] number, or bit 62 and the hash of a name | The [`Plane`] |

use std::cell::Cell;
use std::hash::BuildHasher;

use weft_pml::Context;
use weft_transport::Name;

const PLANE_BITS: u32 = 3;
/// The bits of a proposal that count one rank's. The other 24 are its rank.
const NUMBER_BITS: u32 = 36;
const PROPOSED: u64 = 1 << 63;
const NAMED: u64 = 1 << 62;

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
    Intercomms,
    /// The program's own messages, where they go through a [VCI](crate::vci). A proposal on this plane asks for that.
    /// It has all the bits of a plane, which is the quickest value to test for.
    VciMessages = 7,
}

impl Plane {
    /// This plane of the communicator that has `context`.
    #[inline(always)]
    pub fn of(self, context: Context) -> Context {
        Context(context.0 >> PLANE_BITS << PLANE_BITS | self as u64)
    }

    /// Whether `context` is on this plane.
    #[inline(always)]
    pub fn has(self, context: Context) -> bool {
        context.0 % (1 << PLANE_BITS) == self as u64
    }
}

/// A number that goes up by one from each of a rank's proposals to the next.
#[inline(always)]
pub(crate) fn serial(context: Context) -> u64 {
    context.0 >> PLANE_BITS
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
    /// The finalize barrier.
    Finalize,
}

impl Reserved {
    /// Its context.
    pub fn context(self) -> Context {
        Context((self as u64) << PLANE_BITS)
    }
}

/// The source of one rank's proposals.
pub(crate) struct Contexts {
    next: Cell<u64>,
}

impl Contexts {
    pub fn new(me: Name) -> Self {
        // Multiplying by 2⁶⁴ over the golden ratio spreads ids that are close together.
        let shift = u64::from(me.job.0).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 4;
        Self { next: Cell::new(shift + (u64::from(me.rank) << NUMBER_BITS)) }
    }

    /// A context that no rank has had before.
    pub fn propose(&self) -> Context {
        Context(PROPOSED | self.next.replace(self.next.get() + 1) << PLANE_BITS)
    }

    /// The context and the tag on which ranks meet that share only `name`. They are the same in every job.
    pub fn named(name: &[u8]) -> (Context, u32) {
        let hash = rustc_hash::FxBuildHasher.hash_one(name);
        (Plane::Messages.of(Context(NAMED | hash >> 2)), hash as u32 >> 1)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use weft_transport::{JobId, Role};

    use super::*;

    #[test]
    fn no_two_ranks_of_any_jobs_propose_the_same_context() {
        let mut seen = HashSet::from([Reserved::World.context(), Contexts::named(b"library").0]);
        for job in (0..20).map(JobId).chain((0..20).map(|job| JobId::of(&format!("weft-{job}")))) {
            for rank in [0, 1, 2, 4095, (1 << 24) - 1] {
                let contexts = Contexts::new(Name { job, rank, role: Role::Main });
                assert!((0..200).all(|_| seen.insert(Plane::Messages.of(contexts.propose()))));
            }
        }
    }
}
