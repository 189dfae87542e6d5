//! Running collectives, and those that the engine uses itself.

mod arenas;
mod run;
mod shared;

use bytemuck::Pod;
use weft_coll::{Blocks, Collective, Kind, Reduction, Team};
use weft_datatype::reduce::{Op, kernel};
use weft_datatype::{Basic, Buffer};

pub(crate) use run::State;
pub use run::{Invocation, UserOperation};

use crate::p2p::buffer_of;
use crate::{Comm, Engine, Request, Result};

impl Engine {
    /// Starts to put in `highest` the highest `value` of the team's partners.
    pub(crate) fn start_max(&self, team: &Team, value: Buffer, highest: Buffer) -> Result<Request> {
        let reduction = Reduction::Kernel(kernel(Op::Max, Basic::Uint64).expect("integers have a maximum"));
        let collective = Collective::Allreduce { send: Some(value), receive: highest, reduction };
        self.start_internal(team, Kind::Allreduce, collective)
    }

    /// The highest `value` of any member.
    pub(crate) fn max(&self, comm: &Comm, value: u64) -> Result<u64> {
        let (mut value, mut highest) = ([value], [0]);
        // SAFETY: both outlive the wait.
        let request = unsafe { self.start_max(comm.team(), buffer_of(&mut value), buffer_of(&mut highest)) }?;
        request.wait(self).result.map(|()| highest[0])
    }

    /// Waits for every member.
    pub fn barrier(&self, comm: &Comm) -> Result {
        self.run_internal(comm.team(), Kind::Barrier, Collective::Barrier)
    }

    /// The value of each of the team's partners.
    pub fn gather_all<T: Pod>(&self, team: &Team, mut value: T) -> Result<Vec<T>> {
        let mut all = vec![T::zeroed(); team.partners()];
        // SAFETY: both outlive the wait, and `all` has a block for each partner.
        let (send, receive) = unsafe {
            let first = Buffer::contiguous(all.as_mut_ptr().cast(), size_of::<T>());
            (Some(buffer_of(std::slice::from_mut(&mut value))), Blocks::even(first, size_of::<T>() as isize))
        };
        self.start_internal(team, Kind::Allgather, Collective::Allgather { send, receive })?
            .wait(self)
            .result?;
        Ok(all)
    }

    /// Sends a list to each member, and returns the list from each.
    pub fn exchange<T: Pod>(&self, team: &Team, mut lists: Vec<Vec<T>>) -> Result<Vec<Vec<T>>> {
        fn swap<T: Pod>(
            engine: &Engine,
            team: &Team,
            sends: &mut [Vec<T>],
            receives: &mut [Vec<T>],
        ) -> Result {
            // SAFETY: the lists outlive the wait.
            let blocks =
                |lists: &mut [Vec<T>]| lists.iter_mut().map(|list| unsafe { buffer_of(list) }).collect();
            let (sends, receives): (Vec<_>, Vec<_>) = (blocks(sends), blocks(receives));
            let collective =
                Collective::Alltoall { send: Some(Blocks::each(&sends)), receive: Blocks::each(&receives) };
            engine.start_internal(team, Kind::Alltoallv, collective)?.wait(engine).result
        }
        let mut lengths = vec![vec![0]; lists.len()];
        swap(self, team, &mut lists.iter().map(|list| vec![list.len()]).collect::<Vec<_>>(), &mut lengths)?;
        let mut received: Vec<_> = lengths.iter().map(|length| vec![T::zeroed(); length[0]]).collect();
        swap(self, team, &mut lists, &mut received)?;
        Ok(received)
    }
}
