//! Runs collectives in the three forms: in an arena if they suit one, and otherwise as schedules.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use weft_coll::{Call, Collective, Difference, Form, Kind, Progress, Schedule, Sequel, Strays, Team, Ticket};

use super::arenas::Arenas;
use crate::{
    Class, Completion, Core, Engine, Error, Operation, Persistent, Request, Result, Step, Task, Waker,
    WakerSlot, error,
};

/// How many idle schedules are kept, and the most memory that one of them may hold.
const SPARES: usize = 8;
const SPARE_BYTES: usize = 16 << 20;

/// Applies a user operation to so many instances at two addresses, leaving the result at the second. It is
/// called with no borrow held, so it may release the lock.
pub type UserOperation = Box<dyn Fn(&Engine, *mut u8, *mut u8, usize)>;

/// Applies the user operation of a collective that has one.
pub(super) fn apply(
    user: &Option<UserOperation>,
    engine: &Engine,
    input: *mut u8,
    inout: *mut u8,
    count: usize,
) {
    user.as_ref().expect("a user reduction comes with its operation")(engine, input, inout, count);
    engine.note_event();
}

/// One rank's call of a collective. Its buffers must stay valid until the collective has ended.
pub struct Invocation<'a> {
    /// Who takes part.
    pub team: &'a Team,
    /// Which call it is.
    pub kind: Kind,
    /// Its arguments.
    pub collective: Collective<'a>,
    /// The operation, if the reduction is [`Reduction::User`](weft_coll::Reduction::User).
    pub user: Option<UserOperation>,
}

/// What the engine keeps for collectives.
#[derive(Default)]
pub(crate) struct State {
    /// Idle runs, whose memory saves the next collectives from allocating.
    #[expect(clippy::vec_box, reason = "a run moves in and out for every collective")]
    spares: RefCell<Vec<Box<Run>>>,
    pub(super) arenas: Arenas,
    /// How many audits have begun, and the last.
    audits: Cell<u32>,
    audit: RefCell<Audit>,
}

/// A search for ranks that disagree, made when a wait has lasted long.
#[derive(Default)]
struct Audit {
    strays: Strays,
    /// The blocking collectives that were under way.
    stuck: Vec<Call>,
}

#[derive(Default)]
pub(super) struct Run {
    schedule: Schedule,
    user: Option<UserOperation>,
    /// The number of the last audit that it has made.
    audited: u32,
}

impl Run {
    #[inline(always)]
    fn step(&mut self, engine: &Engine, tries: usize) -> Progress {
        let Core { link, pml, .. } = &mut *engine.core();
        engine.or_abort(self.schedule.advance(pml, link, tries))
    }

    /// Goes as far as it can, with any user operations on the way, and says whether that is the end.
    #[inline(never)]
    fn advance(&mut self, engine: &Engine, mut tries: usize) -> bool {
        if self.audited != engine.audits() {
            self.audit(engine);
        }
        loop {
            // After a user operation, other threads may want the lock, so there is no more spinning.
            match self.step(engine, std::mem::take(&mut tries)) {
                Progress::Stalled => return false,
                Progress::Moved => {
                    engine.note_event();
                    return false;
                }
                Progress::Apply { input, inout, count } => apply(&self.user, engine, input, inout, count),
                Progress::Done | Progress::Failed => return true,
            }
        }
    }

    #[cold]
    fn audit(&mut self, engine: &Engine) {
        self.audited = engine.audits();
        engine.audit_call(self.schedule.call(), |strays| self.schedule.audit(&engine.core().pml, strays));
    }

    #[inline]
    fn result(&self) -> Result {
        let Some(mismatch) = self.schedule.mismatch() else { return Ok(()) };
        let class = match mismatch.difference() {
            Difference::Kind => Class::NotSame,
            Difference::Root => Class::Root,
            Difference::Operation => Class::Op,
            Difference::Excess => Class::Truncate,
            Difference::Size => Class::Count,
        };
        Err(Error::new(class, mismatch).on(self.schedule.context()))
    }
}

/// A run that the progress loop advances.
pub(super) struct Background {
    /// Absent while it is being advanced, and once a run that cannot be restarted has ended.
    run: Cell<Option<Box<Run>>>,
    form: Form,
    result: RefCell<Option<Result>>,
    waiter: WakerSlot,
}

impl Background {
    pub fn new(form: Form, run: Option<Box<Run>>) -> Self {
        Self { run: Cell::new(run), form, result: RefCell::new(None), waiter: WakerSlot::default() }
    }

    /// Gives it the run that it was made without.
    pub fn take_up(&self, run: Box<Run>) -> &Self {
        self.run.set(Some(run));
        self
    }

    pub fn complete(&self, engine: &Engine, result: Result) -> Step {
        self.result.replace(Some(result));
        self.waiter.wake(engine);
        Step::Done
    }

    pub fn has_succeeded(&self) -> bool {
        matches!(*self.result.borrow(), Some(Ok(())))
    }

    fn start(self: Rc<Self>, engine: &Engine) -> Request {
        self.result.take();
        engine.spawn(self.clone());
        Request::Other(self)
    }
}

impl Task for Background {
    fn advance(&self, engine: &Engine, waker: Waker) -> Step {
        let mut run = self.run.take().expect("a task is advanced by one thread at a time");
        if !run.advance(engine, 0) {
            run.schedule.awaited().map_or(Request::DONE, Request::Message).wake_on(engine, waker);
            self.run.set(Some(run));
            return Step::Waiting;
        }
        let result = run.result();
        if self.form == Form::Persistent {
            run.schedule.restart();
            self.run.set(Some(run));
        } else {
            engine.recycle(run);
        }
        self.complete(engine, result)
    }

    fn is_internal(&self) -> bool {
        self.form == Form::Internal
    }
}

impl Operation for Background {
    fn is_complete(&self, _: &Engine) -> bool {
        self.result.borrow().is_some()
    }

    fn completion(&self, _: &Engine) -> Completion {
        self.result.borrow().clone().unwrap_or(Ok(())).into()
    }

    fn wake_on(&self, _: &Engine, waker: Waker) {
        self.waiter.set(waker);
    }
}

impl Engine {
    #[inline]
    fn plan(&self, form: Form, Invocation { team, kind, collective, user }: Invocation) -> Result<Box<Run>> {
        let mut run = if form == Form::Persistent { Box::default() } else { self.spare_run() };
        run.schedule.plan(team, kind, form, collective).map_err(|why| error!(NoMem, "{why}"))?;
        (run.user, run.audited) = (user, self.audits());
        Ok(run)
    }

    /// Plans what the collective of `ticket` has left undone in its arena.
    #[inline(never)]
    pub(super) fn plan_sequel(
        &self,
        team: &Team,
        ticket: &Ticket,
        collective: &Collective,
        sequel: Sequel,
        user: Option<UserOperation>,
    ) -> Result<Box<Run>> {
        let mut run = self.spare_run();
        run.schedule.plan_sequel(team, ticket, collective, sequel).map_err(|why| error!(NoMem, "{why}"))?;
        (run.user, run.audited) = (user, self.audits());
        Ok(run)
    }

    #[inline]
    fn spare_run(&self) -> Box<Run> {
        self.coll.spares.borrow_mut().pop().unwrap_or_default()
    }

    #[inline]
    fn recycle(&self, mut run: Box<Run>) {
        run.schedule.retire();
        run.user = None;
        let mut spares = self.coll.spares.borrow_mut();
        if run.schedule.footprint() <= SPARE_BYTES && spares.len() < SPARES {
            spares.push(run);
        }
    }

    fn background(&self, form: Form, invocation: Invocation) -> Result<Rc<Background>> {
        Ok(Rc::new(Background::new(form, Some(self.plan(form, invocation)?))))
    }

    /// Runs a collective to its end.
    #[inline(never)]
    pub fn collective(&self, invocation: Invocation) -> Result {
        match self.admit(invocation.team, invocation.kind, Form::Blocking, &invocation.collective) {
            Some(admitted) => self.run_in_arena(admitted, &invocation.collective, invocation.user),
            None => self.run_planned(self.plan(Form::Blocking, invocation)?),
        }
    }

    #[inline(never)]
    pub(super) fn run_planned(&self, mut run: Box<Run>) -> Result {
        let result = self.finish(&mut run);
        self.recycle(run);
        result
    }

    /// Runs a blocking collective that has been planned.
    #[inline(always)]
    fn finish(&self, run: &mut Run) -> Result {
        #[inline(never)]
        fn wait(engine: &Engine, run: &mut Run, progress: Progress) -> Result {
            run.audited = engine.audits();
            match progress {
                Progress::Apply { input, inout, count } => apply(&run.user, engine, input, inout, count),
                _ => engine.poll(),
            }
            if progress != Progress::Failed {
                engine.wait_for_requests(|| run.advance(engine, engine.receive_tries()));
            }
            run.result()
        }
        // Looking for its messages is progress enough. A poll would only make the next of them unexpected.
        if !run.schedule.receives() {
            self.tick();
        }
        // Short collectives mostly end here, with no request and no poll.
        let progress = run.step(self, self.receive_tries());
        if progress == Progress::Done { Ok(()) } else { wait(self, run, progress) }
    }

    /// Starts a nonblocking collective.
    pub fn start_collective(&self, invocation: Invocation) -> Result<Request> {
        Ok(match self.admit(invocation.team, invocation.kind, Form::Nonblocking, &invocation.collective) {
            Some(admitted) => self.start_in_arena(admitted, invocation.collective, invocation.user),
            None => self.background(Form::Nonblocking, invocation)?.start(self),
        })
    }

    /// Plans a collective that can be started again and again.
    pub fn persistent_collective(&self, invocation: Invocation) -> Result<Persistent> {
        let background = self.background(Form::Persistent, invocation)?;
        Ok(Persistent::new(move |engine| Ok(background.clone().start(engine))))
    }

    /// Starts a collective that is part of another call. Its buffers must outlive the request.
    pub(crate) fn start_internal(&self, team: &Team, kind: Kind, collective: Collective) -> Result<Request> {
        Ok(self.background(Form::Internal, Invocation { team, kind, collective, user: None })?.start(self))
    }

    /// Runs one to its end.
    pub(super) fn run_internal(&self, team: &Team, kind: Kind, collective: Collective) -> Result {
        self.run_planned(self.plan(Form::Internal, Invocation { team, kind, collective, user: None })?)
    }

    /// Prepares a new audit, which each pending collective makes when it is next advanced.
    pub(crate) fn begin_audit(&self) {
        self.coll.audit.replace(Audit { strays: Strays::of(&self.core().pml), stuck: Vec::new() });
        self.coll.audits.update(|audits| audits.wrapping_add(1));
    }

    /// The part of a stalled `call` in the present audit. `search` says whether it has found a mismatch.
    #[cold]
    pub(super) fn audit_call(&self, call: Call, search: impl FnOnce(&Strays) -> bool) {
        let mut audit = self.coll.audit.borrow_mut();
        if call.form() == Form::Blocking {
            audit.stuck.push(call);
        }
        if search(&audit.strays) {
            self.note_event();
        }
    }

    #[inline(always)]
    pub(super) fn audits(&self) -> u32 {
        self.coll.audits.get()
    }

    /// The name of a call that is stuck, with its root, operation and size if it is a collective.
    pub(crate) fn with_arguments(&self, name: &str) -> String {
        let audit = self.coll.audit.borrow();
        let is_it = |call: &String| call.split('(').next() == Some(name.trim_end_matches("_c"));
        audit.stuck.iter().map(Call::to_string).find(is_it).unwrap_or_else(|| name.into())
    }

    /// Reports a message of a collective that this rank never received. It finds none until all ranks
    /// have closed their interfaces, since a collective may yet be called.
    pub fn check_leftovers(&self) -> Result {
        if !self.all_ranks_closed() {
            return Ok(());
        }
        self.poll();
        let mut leftovers = weft_coll::leftovers(&self.core().pml);
        // These may be the start of a later session.
        leftovers.retain(|leftover| leftover.call.form() != Form::Internal);
        let Some(first) = leftovers.iter().min_by_key(|leftover| leftover.sequence) else {
            return self.check_arenas();
        };
        let weft_coll::Leftover { from, context, sequence, call, bytes } = *first;
        let from = self.peers().name(from).rank;
        Err(error!(
            NotSame,
            "rank {from} of the job sent {bytes} bytes in {call}, collective number {} of its communicator, and \
             rank {} never received them; all ranks must call the same collectives, with the same root",
            sequence + 1,
            self.job().rank()
        )
        .on(context))
    }
}
