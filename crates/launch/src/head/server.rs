//! The launcher's end of PMI-1, as a state machine with no I/O.
//!
//! Weft's ranks use a few additions, whose names start with `weft_`, to save round trips. Plain PMI-1 is
//! served too, so the launcher also starts programs that were linked with MPICH.

use std::collections::HashMap;
use std::time::Instant;

use weft_pmi::report::Report;
use weft_pmi::wire::{EXTENSION_VERSION, Line, Lines, Malformed};
use weft_pmi::{exit_status, mapping};

use crate::hang::{self, Finding, State, Sweeper};
use crate::plan::Layout;

const SPACE: &str = "weft";

/// How far a rank has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    #[default]
    Started,
    Joined,
    Finalized,
    Aborted,
}

#[derive(Default)]
pub(crate) struct Member {
    lines: Lines,
    pub(crate) stage: Stage,
    pub(crate) in_fence: bool,
    pub(crate) exited: bool,
}

/// What the head must do about a request.
#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    Reply(u32, String),
    /// `echo` means that a peer's death may be the cause.
    Abort {
        status: u8,
        echo: bool,
    },
    Found(Finding),
    /// The rank broke the protocol, as this says.
    Refuse(String),
}

pub(crate) struct Server<'a> {
    layout: &'a Layout,
    pub(crate) members: Vec<Member>,
    /// For each host, the CPUs that its ranks have in all.
    pub(crate) cores: Vec<usize>,
    values: HashMap<String, String>,
    in_fence: u32,
    sweeper: Sweeper,
}

impl<'a> Server<'a> {
    pub(crate) fn new(layout: &'a Layout) -> Self {
        Self {
            layout,
            members: (0..layout.size()).map(|_| Member::default()).collect(),
            cores: vec![1; layout.sites.len()],
            values: HashMap::from([(mapping::KEY.to_owned(), layout.mapping.clone())]),
            in_fence: 0,
            sweeper: Sweeper::new(layout.size()),
        }
    }

    /// Serves the requests that these bytes from a rank complete.
    pub(crate) fn receive(&mut self, rank: u32, bytes: &[u8]) -> Vec<Effect> {
        let mut effects = Vec::new();
        self.members[rank as usize].lines.push(bytes);
        while let Some(line) = self.members[rank as usize].lines.pop().transpose() {
            if let Err(malformed) = line.and_then(|line| self.serve(rank, &line, &mut effects)) {
                effects.push(Effect::Refuse(malformed.to_string()));
            }
        }
        effects
    }

    fn serve(&mut self, rank: u32, line: &Line, effects: &mut Vec<Effect>) -> Result<(), Malformed> {
        let (layout, member) = (self.layout, &mut self.members[rank as usize]);
        let mut reply = |to, text: &str| effects.push(Effect::Reply(to, format!("cmd={text}\n")));
        let appnum = layout.program_of[rank as usize];
        match line.command() {
            "init" if line.field::<u32>("pmi_version")? != 1 => {
                reply(rank, "response_to_init pmi_version=1 pmi_subversion=1 rc=-1");
            }
            "init" => {
                member.stage = Stage::Joined;
                let (host, cores) =
                    (layout.host_name(rank), self.cores[layout.site_of[rank as usize] as usize]);
                let mut text = "response_to_init pmi_version=1 pmi_subversion=1 rc=0".to_owned();
                if line.field("weft") == Ok(EXTENSION_VERSION) {
                    text += &format!(" weft={EXTENSION_VERSION} kvsname={SPACE} appnum={appnum} host={host}");
                    text += &format!(" cores={cores} mapping={}", layout.mapping);
                }
                reply(rank, &text);
            }
            "get_maxes" => reply(rank, "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024"),
            "get_my_kvsname" => reply(rank, &format!("my_kvsname rc=0 kvsname={SPACE}")),
            "get_appnum" => reply(rank, &format!("appnum rc=0 appnum={appnum}")),
            "get_universe_size" => reply(rank, &format!("universe_size rc=0 size={}", layout.size())),
            command @ ("put" | "weft_put") => {
                self.values.insert(line.field("key")?, line.field("value")?);
                if command == "put" {
                    reply(rank, "put_result rc=0");
                }
            }
            "get" => match self.values.get(&line.field::<String>("key")?) {
                Some(value) => reply(rank, &format!("get_result rc=0 value={value}")),
                None => reply(rank, "get_result rc=-1 msg=not_found"),
            },
            "barrier_in" if !member.in_fence => {
                member.in_fence = true;
                self.in_fence += 1;
                if self.in_fence == layout.size() {
                    self.in_fence = 0;
                    self.members.iter_mut().for_each(|member| member.in_fence = false);
                    (0..layout.size()).for_each(|rank| reply(rank, "barrier_out rc=0"));
                }
            }
            command @ ("finalize" | "weft_finalize") => {
                member.stage = Stage::Finalized;
                if command == "finalize" {
                    reply(rank, "finalize_ack rc=0");
                }
            }
            "abort" => {
                member.stage = Stage::Aborted;
                let status = exit_status(line.field("exitcode")?);
                effects.push(Effect::Abort { status, echo: line.field::<u8>("echo").is_ok() });
            }
            "weft_sweep" => {
                reply(rank, &format!("weft_sweep number={}", self.sweeper.ask(rank, Instant::now())))
            }
            "weft_report" => {
                let report = line.get("report").and_then(Report::decode).ok_or_else(|| line.bad("report"))?;
                effects.extend(self.sweeper.report(rank, report, Instant::now()).map(Effect::Found));
            }
            "weft_resume" => self.sweeper.resume(rank),
            _ => return Err(line.bad("cmd")),
        }
        Ok(())
    }

    /// The table of what each rank is doing.
    pub(crate) fn table(&self) -> String {
        let now = Instant::now();
        let state = |(member, rank): (&Member, u32)| match member.stage {
            _ if member.exited => State::Other("(exited)"),
            _ if member.in_fence => State::Other("(in MPI_Init or MPI_Finalize)"),
            Stage::Started => State::Other("(has not called MPI_Init)"),
            Stage::Joined => self.sweeper.state(rank, now),
            Stage::Finalized | Stage::Aborted => State::Other("(finalized)"),
        };
        hang::table(&self.members.iter().zip(0..).map(state).collect::<Vec<_>>())
    }

    /// A rank that has exited, although others wait for it in a fence.
    pub(crate) fn deserter(&self) -> Option<u32> {
        let absent = |member: &Member| member.exited && !member.in_fence;
        (self.in_fence > 0).then(|| self.members.iter().position(absent))?.map(|rank| rank as u32)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Plan, Program};

    fn layout() -> Layout {
        Plan::new(Program::new("program").ranks(2)).lay_out().unwrap()
    }

    #[test]
    fn a_value_crosses_a_fence_in_plain_pmi() {
        let layout = layout();
        let mut server = Server::new(&layout);
        let reply = |rank, text: &str| Effect::Reply(rank, format!("cmd={text}\n"));
        assert_eq!(
            server.receive(0, b"cmd=put kvsname=weft key=k value=v\ncmd=barrier_"),
            [reply(0, "put_result rc=0")]
        );
        assert_eq!(server.receive(0, b"in\n"), []);
        assert_eq!(
            server.receive(1, b"cmd=barrier_in\n"),
            [0, 1].map(|rank| reply(rank, "barrier_out rc=0"))
        );
        assert_eq!(server.receive(1, b"cmd=get kvsname=weft key=k\n"), [reply(1, "get_result rc=0 value=v")]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn any_requests_get_whole_lines_or_a_refusal(requests in prop::collection::vec((
            0..2u32,
            "cmd=(init|put|get|barrier_in|abort|finalize|weft_(put|sweep|report|resume)|\\PC{0,9})\
             ( (pmi_version|weft|key|value|exitcode|report)=(1|-?[0-9]{1,11}|(0[0-2]){4,30}|\\PC{0,9})){0,3}\n?",
        ), 0..20)) {
            let layout = layout();
            let mut server = Server::new(&layout);
            for (rank, request) in requests {
                for effect in server.receive(rank, request.as_bytes()) {
                    if let Effect::Reply(_, line) = effect {
                        prop_assert_eq!(line.find('\n'), Some(line.len() - 1));
                    }
                }
            }
            prop_assert!(server.table().lines().count() >= 2);
        }
    }
}
