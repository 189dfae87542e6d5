//! Running collectives, and those that the engine uses itself.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytemuck::Pod;
use weft_coll::{Blocks, Collective, Form, Kind, Progress, Reduction, Schedule, Team};
use weft_datatype::reduce::{Op, kernel};
use weft_datatype::{Basic, Buffer};

use crate::p2p::buffer_of;
use crate::{Comm, Completion, Core, Engine, Operation, Request, Result, Step, Task, error};

struct Running {
    schedule: RefCell<Schedule>,
    audited_at: Cell<u32>,
    result: RefCell<Option<Result>>,
}

impl Task for Running {
    fn advance(&self, engine: &Engine) -> Step {
        let (Core { link, pml, .. }, mut schedule) = (&mut *engine.core(), self.schedule.borrow_mut());
        if self.audited_at.replace(engine.stalls()) != engine.stalls() {
            engine.survive(schedule.audit(pml, link));
        }
        let result = match engine.survive(schedule.advance(pml, link)) {
            Progress::Stalled => return Step::Stalled,
            Progress::Moved => return Step::Moved,
            Progress::Apply { .. } => unreachable!("the engine's own collectives have no user operation"),
            Progress::Done => Ok(()),
            Progress::Failed => Err(error!(NotSame, "{}", schedule.mismatch().expect("it has failed"))),
        };
        self.result.replace(Some(result));
        Step::Done
    }
}

impl Operation for Running {
    fn is_complete(&self, _: &Engine) -> bool {
        self.result.borrow().is_some()
    }

    fn completion(&self, _: &Engine) -> Completion {
        self.result.borrow().clone().unwrap_or(Ok(())).into()
    }
}

impl Engine {
    /// Starts a collective that is part of another call. Its buffers must outlive the request.
    pub(crate) fn start_internal(&self, team: &Team, kind: Kind, collective: Collective) -> Result<Request> {
        let mut schedule = Schedule::default();
        schedule.plan(team, kind, Form::Internal, collective).map_err(|why| error!(NoMem, "{why}"))?;
        let audited_at = Cell::new(self.stalls());
        let running = Rc::new(Running { schedule: schedule.into(), audited_at, result: RefCell::new(None) });
        self.run(running.clone());
        Ok(Request::Other(running))
    }

    /// Starts to put in `highest` the highest `value` of the team's partners.
    pub(crate) fn start_max(&self, team: &Team, value: Buffer, highest: Buffer) -> Result<Request> {
        let reduction = Reduction::Kernel(kernel(Op::Max, Basic::Uint64).expect("integers have a maximum"));
        let collective = Collective::Allreduce { send: Some(value), receive: highest, reduction };
        self.start_internal(team, Kind::Allreduce, collective)
    }

    /// Waits for every member.
    pub fn barrier(&self, comm: &Comm) -> Result {
        self.start_internal(comm.team(), Kind::Barrier, Collective::Barrier)?.wait(self).result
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
