//! Runs collectives in the arenas of their teams, blocking and nonblocking.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;

use weft_coll::{Advance, Arena, Collective, Form, Kept, Kind, Sequel, Short, ShortRun, Team, Ticket};
use weft_transport::Btl;

use super::run::{Background, UserOperation, apply};
use crate::{Completion, Engine, Operation, Request, Result, Step, Task, Waker};

/// How often a wait reads its flag between two polls, if it may spin. A poll takes about as long.
const TRIES_BETWEEN_POLLS: usize = 64;

/// One rank's part in an arena.
type Part<'a> = dyn Future<Output = Option<Sequel>> + 'a;

/// A collective that has its place in an arena.
pub(super) struct Admitted<'a> {
    team: &'a Team,
    arena: &'a Rc<Arena>,
    ticket: Ticket,
}

impl Engine {
    /// Gives a collective a place in its team's arena, unless it should go by messages.
    #[inline(always)]
    pub(super) fn admit<'a>(
        &self,
        team: &'a Team,
        kind: Kind,
        form: Form,
        collective: &Collective,
    ) -> Option<Admitted<'a>> {
        let arena = team.arena(|arena| self.open_arena(team, arena))?;
        Some(Admitted { team, arena, ticket: arena.admit(team, kind, form, collective)? })
    }

    #[inline(always)]
    fn advance_in(
        &self,
        arena: &Arena,
        ticket: &Ticket,
        future: Pin<&mut (impl Future<Output = Option<Sequel>> + ?Sized)>,
        tries: usize,
    ) -> Advance {
        let advance = arena.advance(ticket, future, tries, |peer| self.core().link.btl.wake(peer));
        match advance {
            Advance::Moved => self.note_event(),
            Advance::Ended(_) if arena.is_busy() => self.pass_turn(arena),
            _ => {}
        }
        advance
    }

    /// How often a blocking collective reads its flag before its first poll. The rank that it waits for may itself be
    /// waiting for that poll, to have its one-sided operations done.
    #[inline(always)]
    fn first_tries(&self) -> usize {
        let tries = self.receive_tries();
        if self.core().osc.takes_batches() { tries.min(TRIES_BETWEEN_POLLS) } else { tries }
    }

    #[inline(never)]
    fn pass_turn(&self, arena: &Arena) {
        arena.dequeue().into_iter().for_each(|waker| self.wake(waker));
        self.note_event();
    }

    /// Runs a blocking collective.
    #[inline(always)]
    pub(super) fn run_in_arena(
        &self,
        Admitted { team, arena, ticket }: Admitted,
        collective: &Collective,
        user: Option<UserOperation>,
    ) -> Result {
        self.tick();
        let sequel = {
            let apply = |input, inout, count| apply(&user, self, input, inout, count);
            let mut future = pin!(arena.run(&ticket, collective, &apply));
            // Short collectives mostly end here, with no poll.
            match self.advance_in(arena, &ticket, future.as_mut(), self.first_tries()) {
                Advance::Ended(sequel) => sequel,
                _ => self.wait_in(arena, &ticket, future),
            }
        };
        let Some(sequel) = sequel else { return Ok(()) };
        self.run_planned(self.plan_sequel(team, &ticket, collective, sequel, user)?)
    }

    /// Runs a blocking collective on the fast path, if that applies.
    ///
    /// # Safety
    /// As for [`Arena::admit_short`].
    #[inline(always)]
    pub unsafe fn short_collective(&self, team: &Team, short: Short) -> Option<Result> {
        #[inline(always)]
        fn as_future(arena: &Arena, run: &mut ShortRun) -> impl Future<Output = Option<Sequel>> + Unpin {
            poll_fn(
                #[inline(always)]
                |_| if run.step(arena) { Poll::Ready(None) } else { Poll::Pending },
            )
        }
        #[inline(never)]
        fn finish(
            engine: &Engine,
            team: &Team,
            arena: &Arena,
            mut run: ShortRun,
            advance: Advance,
        ) -> Result {
            let ticket = run.ticket;
            let failure = match advance {
                Advance::Ended(failure) => failure,
                _ => engine.wait_in(arena, &ticket, pin!(as_future(arena, &mut run))),
            };
            let Some(failure) = failure else { return Ok(()) };
            // Telling the others of a mismatch is the same for every collective.
            engine.run_planned(engine.plan_sequel(team, &ticket, &Collective::Barrier, failure, None)?)
        }
        let arena = team.existing_arena()?;
        // SAFETY: the caller's promise.
        let mut run = unsafe { arena.admit_short(team, short) }?;
        self.tick();
        let ticket = run.ticket;
        let advance =
            self.advance_in(arena, &ticket, Pin::new(&mut as_future(arena, &mut run)), self.first_tries());
        Some(if let Advance::Ended(None) = advance {
            Ok(())
        } else {
            finish(self, team, arena, run, advance)
        })
    }

    #[inline(never)]
    fn wait_in(&self, arena: &Arena, ticket: &Ticket, mut future: Pin<&mut Part<'_>>) -> Option<Sequel> {
        let (audited, mut end) = (Cell::new(self.audits()), None);
        self.wait_until(|| {
            self.audit_in(arena, ticket, &audited);
            let tries = if self.may_spin() { TRIES_BETWEEN_POLLS } else { 0 };
            let Advance::Ended(sequel) = self.advance_in(arena, ticket, future.as_mut(), tries) else {
                return false;
            };
            end = sequel;
            true
        });
        end
    }

    /// Makes the present audit, unless that is the one which the collective has `audited`.
    #[inline(always)]
    fn audit_in(&self, arena: &Arena, ticket: &Ticket, audited: &Cell<u32>) {
        if audited.replace(self.audits()) != self.audits() {
            self.audit_call(ticket.call(), |strays| arena.audit(ticket, strays));
        }
    }

    /// Starts a nonblocking collective.
    pub(super) fn start_in_arena(
        &self,
        Admitted { team, arena, ticket }: Admitted,
        collective: Collective,
        user: Option<UserOperation>,
    ) -> Request {
        let pending = Rc::new(Pending {
            future: Cell::new(None),
            team: team.clone(),
            arena: arena.clone(),
            ticket,
            collective: Kept::new(collective),
            user: RefCell::new(user),
            audited: Cell::new(self.audits()),
            rest: Background::new(Form::Nonblocking, None),
        });
        // SAFETY: the engine lives until the process ends, and `pending` drops the future before all else.
        let (engine, this) = unsafe { (&*std::ptr::from_ref(self), &*Rc::as_ptr(&pending)) };
        pending.future.set(Some(Box::pin(async move {
            let apply = |input, inout, count| apply(&this.user.borrow(), engine, input, inout, count);
            this.arena.run(&this.ticket, this.collective.get(), &apply).await
        })));
        self.spawn(pending.clone());
        if pending.rest.has_succeeded() { Request::DONE } else { Request::Other(pending) }
    }
}

/// A nonblocking collective that starts in an arena.
struct Pending {
    /// Until its turn has ended. It borrows the other fields.
    future: Cell<Option<Pin<Box<Part<'static>>>>>,
    team: Team,
    arena: Rc<Arena>,
    ticket: Ticket,
    collective: Kept,
    user: RefCell<Option<UserOperation>>,
    audited: Cell<u32>,
    /// Runs the sequel, and has the result.
    rest: Background,
}

impl Task for Pending {
    fn advance(&self, engine: &Engine, waker: Waker) -> Step {
        let Some(mut future) = self.future.take() else { return self.rest.advance(engine, waker) };
        engine.audit_in(&self.arena, &self.ticket, &self.audited);
        match engine.advance_in(&self.arena, &self.ticket, future.as_mut(), 0) {
            Advance::Queued => self.arena.enqueue(&self.ticket, waker),
            // A flag wakes nobody who is not asleep, so the one collective whose turn it is looks at every poll.
            Advance::Stalled | Advance::Moved => engine.wake(waker),
            Advance::Ended(None) => return self.rest.complete(engine, Ok(())),
            Advance::Ended(Some(sequel)) => {
                drop(future);
                engine.note_event();
                return match engine.plan_sequel(
                    &self.team,
                    &self.ticket,
                    self.collective.get(),
                    sequel,
                    self.user.take(),
                ) {
                    Ok(run) => self.rest.take_up(run).advance(engine, waker),
                    Err(why) => self.rest.complete(engine, Err(why)),
                };
            }
        }
        self.future.set(Some(future));
        Step::Waiting
    }
}

impl Operation for Pending {
    fn is_complete(&self, engine: &Engine) -> bool {
        self.rest.is_complete(engine)
    }

    fn completion(&self, engine: &Engine) -> Completion {
        self.rest.completion(engine)
    }

    fn wake_on(&self, engine: &Engine, waker: Waker) {
        self.rest.wake_on(engine, waker);
    }
}
