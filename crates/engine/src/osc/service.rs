//! The thread that serves one-sided requests while the program computes.

use std::cell::RefCell;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use weft_osc_shmem::Service;
use weft_runtime::Router;
use weft_transport::{Btl, Link, Result, YieldCost, sleep_on};

use crate::Engine;

/// Requests come in bursts, so the thread looks for more this long before it sleeps. It yields meanwhile,
/// since it shares a core with the program.
const POLLING_TIME: Duration = Duration::from_micros(20);
/// The release of a spin lock wakes nobody, so where yields are slow, a postponed request is tried again after
/// this long.
const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
/// Nothing relies on this; it only bounds the harm of a wake-up that was lost.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// How long a thread that is to stop may take over its last acknowledgements.
const LINGER: Duration = Duration::from_millis(250);

/// What the thread shares with the engine.
#[derive(Default)]
struct Shared {
    sent: AtomicU64,
    received: AtomicU64,
    /// Whether the thread will do something even if no more frames arrive.
    has_deadline: AtomicBool,
    must_stop: AtomicBool,
    /// Whether it confirms its endpoint as it stops. The release of `must_stop` publishes it.
    must_confirm: AtomicBool,
    /// Whether it will start again at once.
    is_pausing: AtomicBool,
}

/// A rank's service thread. It starts with the first window that needs it.
#[derive(Default)]
pub(super) struct Thread {
    shared: Arc<Shared>,
    state: RefCell<State>,
}

#[derive(Default)]
enum State {
    #[default]
    Unstarted,
    /// A write to the descriptor wakes the thread. When it ends, it gives back its state and its endpoint.
    Running(JoinHandle<Box<(Service, Link<Router>)>>, Arc<OwnedFd>),
    Stopped(Box<(Service, Link<Router>)>),
}

impl Engine {
    fn new_service(&self) -> Box<(Service, Link<Router>)> {
        let endpoint = self.take_service_endpoint().expect("only the service takes it");
        Box::new((Service::new(self.core().osc.registry()), Link::new(endpoint)))
    }

    /// Lends the service's endpoint. If its thread is running, that pauses meanwhile.
    pub(crate) fn with_service_endpoint<R>(&self, change: impl FnOnce(&mut Link<Router>) -> R) -> R {
        let Thread { shared, state } = &self.osc.service;
        let was_running = matches!(*state.borrow(), State::Running(..));
        shared.is_pausing.store(true, Relaxed);
        self.retire_service();
        shared.is_pausing.store(false, Relaxed);
        let mut parts = match state.take() {
            State::Stopped(parts) => parts,
            _ => self.new_service(),
        };
        let result = change(&mut parts.1);
        state.replace(State::Stopped(parts));
        if was_running {
            self.start_service();
        }
        result
    }

    pub(super) fn start_service(&self) {
        let state = &mut *self.osc.service.state.borrow_mut();
        let mut parts = match std::mem::take(state) {
            State::Unstarted => self.new_service(),
            State::Stopped(parts) => parts,
            running => return *state = running,
        };
        let fail = |why: String| -> ! {
            self.abort(1, format_args!("cannot start the thread for one-sided operations: {why}"))
        };
        weft_os::reserve_stdio();
        let wake_up = eventfd(0, EventfdFlags::CLOEXEC);
        let wake_up = Arc::new(wake_up.unwrap_or_else(|why| fail(weft_os::limits::explain(&why.into(), 0))));
        let shared = self.osc.service.shared.clone();
        let (job, modex, woken_by) = (self.job().clone(), self.modex().clone(), wake_up.clone());
        shared.must_stop.store(false, Relaxed);
        let run = move || match serve(&mut parts.0, &mut parts.1, &shared, &woken_by) {
            // Once the thread is to stop, the other ranks may vanish, which is then no fault.
            Err(why) if !shared.must_stop.load(Relaxed) || shared.is_pausing.load(Relaxed) => {
                job.give_up(&modex.explain(&why))
            }
            _ => parts,
        };
        let thread = weft_os::thread::spawn("weft-service", run).unwrap_or_else(|why| fail(why.to_string()));
        *state = State::Running(thread, wake_up);
    }

    /// Starts the service thread again if it has been retired, for windows that outlived that.
    pub(crate) fn resume_service(&self) {
        if matches!(*self.osc.service.state.borrow(), State::Stopped(_)) {
            self.start_service();
        }
    }

    /// Ends the service thread, once no rank uses this one's windows. It would otherwise keep the process
    /// alive after the program's last thread has ended, and show in a leak check.
    pub(crate) fn retire_service(&self) {
        let state = &mut *self.osc.service.state.borrow_mut();
        *state = match std::mem::take(state) {
            State::Running(thread, wake_up) => {
                self.osc.service.shared.must_stop.store(true, Release);
                // If this fails, the thread wakes by itself.
                let _ = rustix::io::write(wake_up, &1_u64.to_ne_bytes());
                State::Stopped(thread.join().expect("the service does not panic"))
            }
            idle => idle,
        };
    }

    /// The same, for a rank that may end while others go on.
    pub(crate) fn confirm_and_retire_service(&self) {
        let is_running = matches!(*self.osc.service.state.borrow(), State::Running(..));
        self.osc.service.shared.must_confirm.store(is_running, Relaxed);
        self.retire_service();
    }

    /// The frames that this rank's service has sent and received. A deadline counts as a frame in flight, so
    /// that no deadlock is declared before it has passed.
    pub fn service_frames(&self) -> (u64, u64) {
        let Shared { sent, received, has_deadline, .. } = &*self.osc.service.shared;
        (sent.load(Relaxed) + u64::from(has_deadline.load(Relaxed)), received.load(Relaxed))
    }
}

impl Shared {
    fn publish_frames(&self, link: &Link<Router>) {
        let (sent, received) = link.frames();
        self.sent.store(sent, Relaxed);
        self.received.store(received, Relaxed);
    }
}

fn serve(service: &mut Service, link: &mut Link<Router>, shared: &Shared, wake_up: &OwnedFd) -> Result<()> {
    let (mut fds, mut last_active, yield_cost) = (Vec::new(), Instant::now(), YieldCost::default());
    while !shared.must_stop.load(Acquire) {
        let now = Instant::now();
        let active = service.step(link, now)?;
        let is_overdue = service.deadline().is_some_and(|due| due <= now);
        shared.has_deadline.store(service.deadline().is_some(), Relaxed);
        if active {
            shared.publish_frames(link);
            last_active = Instant::now();
        } else if (now - last_active < POLLING_TIME || is_overdue) && yield_cost.is_low() {
            std::thread::yield_now();
            yield_cost.record(now.elapsed());
        } else {
            fds.clear();
            fds.push(wake_up.as_raw_fd());
            let until_due = service.deadline().map_or(LONGEST_SLEEP, |due| (due - now).max(SHORTEST_SLEEP));
            let longest = link.btl.arm(&mut fds)?;
            sleep_on(&fds, longest.min(until_due));
            link.btl.disarm();
        }
    }
    shared.has_deadline.store(false, Relaxed);
    if shared.must_confirm.swap(false, Relaxed) {
        // The process may end at once, so origins are told what has arrived, in case an acknowledgement was lost.
        let end = Instant::now() + LINGER;
        link.btl.confirm();
        while service.step(link, Instant::now()).map(|_| !link.is_idle())? && Instant::now() < end {
            std::thread::sleep(SHORTEST_SLEEP);
        }
        shared.publish_frames(link);
    }
    Ok(())
}
