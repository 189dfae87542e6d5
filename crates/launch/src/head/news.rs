//! What the head does about each thing that it hears.

use std::io;

use weft_pmi::ranges;

use super::server::{Effect, Stage};
use super::verdict::Verdict;
use super::{Head, Host, Phase, remote};
use crate::hang::{Finding, SUSPICIOUS, status};
use crate::link::Broken;
use crate::protocol::{Event, Exit, Order};
use crate::sys::signals::{self, Notice};

impl Head<'_> {
    pub(super) fn notice(&mut self, notice: Notice) {
        match notice {
            Notice::Exited(pid, exit) => self.with_local(|node, events| node.reaped(pid, exit, events)),
            Notice::Forward(signal) => self.order_all(|_| Order::Signal(signal)),
            Notice::Stop { signal, from_terminal } => {
                self.hurried = true;
                let message = format!("the job was ended by {}", signals::describe(signal));
                self.verdict.get_or_insert(Verdict::new(Exit::Signal(signal).status(), message));
                self.ask_to_end(|local| (!(local && from_terminal)).then_some(signal));
            }
            Notice::Orphaned => {
                self.hurried = true;
                self.verdict.get_or_insert(Verdict::new(1, String::new()));
                self.kill();
            }
        }
    }

    pub(super) fn exchange(&mut self, index: usize) {
        let Host::Remote(link) = &mut self.hosts[index] else { return };
        let mut events = Vec::new();
        let mut result = link.exchange(&mut events);
        let greeted = link.decoder.greeted;
        let own = |rank: u32| self.layout.site_of.get(rank as usize) == Some(&(index as u32));
        if !events.iter().filter_map(Event::rank).all(own) {
            (events, result) = (Vec::new(), Err(Broken::Malformed));
        }
        self.events.extend(events.into_iter().map(|event| (index, event)));
        self.handle_events();
        if let (Err(broken), Host::Remote(_)) = (result, &self.hosts[index]) {
            self.hosts[index] = Host::Done;
            let login = self.layout.sites[index].login.as_deref().unwrap_or_default();
            self.fail(Verdict::new(1, remote::explain(login, &broken, greeted)));
        }
    }

    pub(super) fn answer_status(&mut self) {
        let text = || {
            let programs: Vec<_> =
                self.plan.programs.iter().map(|program| program.path.to_string_lossy()).collect();
            let hosts: Vec<_> = self.layout.sites.iter().take(8).map(|site| site.name.as_str()).collect();
            let more = if hosts.len() < self.layout.sites.len() { ",..." } else { "" };
            format!("{} on {}{more}\n{}", programs.join(" : "), hosts.join(","), self.server.table())
        };
        // A caller that cannot be accepted, for want of descriptors, would keep the loop spinning.
        let refused = |error: io::Error| error.kind() != io::ErrorKind::WouldBlock;
        if self.status.as_ref().is_some_and(|listener| status::answer(listener, text).is_err_and(refused)) {
            self.status = None;
        }
    }

    pub(super) fn name_silent_hosts(&mut self) {
        for (host, site) in self.hosts.iter().zip(&self.layout.sites) {
            if let (Host::Remote(link), Some(login)) = (host, &site.login)
                && !link.decoder.greeted
            {
                self.console.say(&format!("still waiting for {login} to answer; {}", remote::advice(login)));
            }
        }
    }

    pub(super) fn handle_events(&mut self) {
        while let Some((host, event)) = self.events.pop_front() {
            match event {
                Event::Placed { cores, cpus } => {
                    self.server.cores[host] = cores;
                    for (rank, cpus) in cpus.into_iter().filter(|_| self.plan.report_bindings) {
                        self.console.say(&format!(
                            "rank {rank} ({}) runs on CPUs {cpus}",
                            self.layout.sites[host].name
                        ));
                    }
                }
                Event::Output { rank, stream, bytes } => self.console.print(rank, stream, &bytes),
                Event::Pmi { rank, bytes } => {
                    self.server.receive(rank, &bytes).into_iter().for_each(|effect| self.apply(rank, effect));
                }
                Event::InputTaken => self.wants_input = true,
                Event::Trouble { rank, status, what } => {
                    self.fail(Verdict::new(status, format!("{} {what}", self.layout.name(rank))));
                }
                Event::Exited { rank, exit, prompted } => self.exited(rank, exit, prompted),
                Event::Done => self.hosts[host] = Host::Done,
            }
        }
        if let Some(rank) = self.server.deserter().filter(|_| self.phase == Phase::Running) {
            let waiting = (0..).zip(&self.server.members).filter(|(_, member)| member.in_fence);
            let (who, waiting) = (self.layout.name(rank), ranges(waiting.map(|(rank, _)| rank)));
            let message = format!("{who} has exited, but others wait for it in MPI_Init (ranks {waiting})");
            self.fail(Verdict::new(1, format!("{message}; every rank must call MPI_Init, or none")));
        }
    }

    fn apply(&mut self, rank: u32, effect: Effect) {
        match effect {
            Effect::Reply(rank, line) => {
                self.order(self.layout.site_of[rank as usize] as usize, Order::Reply { rank, line });
            }
            Effect::Abort { status, echo } => {
self.verdict.take_if(|earlier| earlier.provisional && !echo && status != 0);
self.fail(Verdict::of_abort(&self.layout.name(rank), status, echo));
}
            Effect::Found(Finding::Deadlock) => {
                let message = "deadlock: every rank is waiting, and no message is on its way";
                self.fail(Verdict::new(1, format!("{message}\n{}", self.server.table())));
            }
            Effect::Found(Finding::Standstill) => self.console.say(&format!(
                "every rank has waited for {} s; the job goes on, since a thread or a transfer may yet end that\n{}",
                SUSPICIOUS.as_secs(),
                self.server.table()
            )),
            Effect::Refuse(what) => {
                self.fail(Verdict::new(
                    1,
                    format!("{} sent {what}; only MPI may use PMI_FD", self.layout.name(rank)),
                ));
            }
        }
    }

    fn exited(&mut self, rank: u32, exit: Exit, prompted: bool) {
        let member = &mut self.server.members[rank as usize];
        member.exited = true;
        let stage = member.stage;
        let Some(verdict) = Verdict::of_exit(&self.layout.name(rank), exit, stage).filter(|_| !prompted)
        else {
            return;
        };
        self.verdict.take_if(|earlier| earlier.provisional);
        if stage == Stage::Finalized && matches!(exit, Exit::Code(_)) {
            // Nobody needs this rank any more, and the others may still be writing their results.
            self.verdict.get_or_insert(verdict);
        } else {
            self.fail(verdict);
        }
    }
}
