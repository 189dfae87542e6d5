//! Gives each rank a host.

use std::iter;

use weft_pmi::{mapping, system_hostname, wire};

use super::hosts::Host;
use super::{Level, MAX_RANKS, Plan};
use crate::error::{Result, usage};
use crate::node::topology::Topology;

/// Where every rank runs, and what.
#[derive(Debug)]
pub(crate) struct Layout {
    /// The hosts that have ranks, in the order of their lowest ranks.
    pub(crate) sites: Vec<Site>,
    /// For each rank, its index into `sites`.
    pub(crate) site_of: Vec<u32>,
    /// For each rank, its index into the plan's programs.
    pub(crate) program_of: Vec<u32>,
    /// `site_of` as PMI spells it.
    pub(crate) mapping: String,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Site {
    /// The name for messages.
    pub(crate) name: String,
    /// What to tell ssh, or `None` for this host.
    pub(crate) login: Option<String>,
}

impl Layout {
    pub(crate) fn size(&self) -> u32 {
        self.site_of.len() as u32
    }

    pub(crate) fn host_name(&self, rank: u32) -> &str {
        &self.sites[self.site_of[rank as usize] as usize].name
    }

    /// A rank as messages name it.
    pub(crate) fn name(&self, rank: u32) -> String {
        format!("rank {rank} ({})", self.host_name(rank))
    }
}

impl Plan {
    pub(crate) fn lay_out(&self) -> Result<Layout> {
        let here = system_hostname();
        let this_host = [Host { name: "localhost".to_owned(), slots: None }];
        let shared = if self.hosts.is_empty() { &this_host } else { self.hosts.as_slice() };

        let count = |program: &super::Program| {
            let hosts = if program.hosts.is_empty() { &self.hosts } else { &program.hosts };
            let slots = |host: &Host| u64::from(self.ranks_per_host.or(host.slots).unwrap_or(1));
            match (program.ranks, self.ranks_per_host) {
                (Some(ranks), _) => u64::from(ranks),
                _ if !hosts.is_empty() => hosts.iter().map(slots).sum(),
                (None, Some(ranks)) => u64::from(ranks),
                (None, None) if self.programs.len() > 1 => 1,
                (None, None) => {
                    weft_pmi::cpus::within_quota(Topology::here().parts(Level::Core).len()) as u64
                }
            }
        };
        let counts: Vec<u64> = self.programs.iter().map(count).collect();
        let size: u64 = counts.iter().sum();
        if counts.contains(&0)
            || self.ranks_per_host == Some(0)
            || !(1..=u64::from(MAX_RANKS)).contains(&size)
        {
            usage!(
                "a job has 1 to {MAX_RANKS} ranks and each program at least one, but this asks for {size}"
            );
        }

        let programs = || self.programs.iter().zip(counts.iter().map(|&count| count as usize));
        let sharing =
            programs().filter(|(program, _)| program.hosts.is_empty()).map(|(_, count)| count).sum();
        let mut shared = self.deal(shared, sharing).into_iter();
        let (mut logins, mut program_of) = (Vec::new(), Vec::new());
        for ((program, count), index) in programs().zip(0..) {
            let hosts = match program.hosts.as_slice() {
                [] => shared.by_ref().take(count).collect(),
                own => self.deal(own, count),
            };
            logins.extend(hosts.into_iter().map(|name| (!is_here(name, &here)).then_some(name)));
            program_of.extend(iter::repeat_n(index, count));
        }
        if logins.len() as u64 != size {
            usage!("the hosts have no slots; give at least one of them a slot");
        }

        let site_of = mapping::number_densely(&logins);
        let mut sites = Vec::new();
        for (login, &site) in logins.iter().zip(&site_of) {
            if site as usize == sites.len() {
                let name = login.and_then(|login| login.rsplit('@').next()).unwrap_or(&here);
                sites.push(Site { name: name.to_owned(), login: login.map(str::to_owned) });
            }
        }
        let mapping = mapping::format(&site_of);
        if mapping.len() > wire::MAX_LINE / 2 {
            usage!(
                "the hosts' slot counts are too irregular to describe to ranks; use -ppn, or start with srun"
            );
        }
        Ok(Layout { sites, site_of, program_of, mapping })
    }

    /// The host of each of `ranks` ranks. When the slots run out, the list starts over.
    fn deal<'a>(&self, hosts: &'a [Host], ranks: usize) -> Vec<&'a str> {
        let uncounted = self.ranks_per_host.is_none() && hosts.iter().all(|host| host.slots.is_none());
        let slots = |(index, host): (usize, &'a Host)| {
            let even = ranks / hosts.len() + usize::from(index < ranks % hosts.len());
            let given = self.ranks_per_host.or(host.slots).unwrap_or(1) as usize;
            (host.name.as_str(), if uncounted { even } else { given })
        };
        let slots = hosts.iter().enumerate().map(slots);
        if self.round_robin {
            let turns = slots.clone().map(|(_, slots)| slots).max().unwrap_or(0);
            let turn = |turn| slots.clone().filter(move |&(_, slots)| slots > turn).map(|(name, _)| name);
            (0..turns).flat_map(turn).cycle().take(ranks).collect()
        } else {
            slots.flat_map(|(name, slots)| iter::repeat_n(name, slots)).cycle().take(ranks).collect()
        }
    }
}

fn is_here(name: &str, here: &str) -> bool {
    let short = here.split('.').next().unwrap_or(here);
    ["localhost", "127.0.0.1", "::1", here, short].iter().any(|own| own.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use crate::{Invocation, parse_args};

    /// The first letter of each rank's host.
    fn hosts(line: &str) -> String {
        let Ok(Invocation::Run(plan)) = parse_args(line.split(' ').map(Into::into)) else { panic!("{line}") };
        let layout = plan.lay_out().unwrap();
        (0..layout.size()).map(|rank| &layout.host_name(rank)[..1]).collect()
    }

    #[test]
    fn ranks_fill_slots_in_order_and_start_over() {
        assert_eq!(hosts("-host a:2,b p"), "aab");
        assert_eq!(hosts("-host a:2,b -n 7 p"), "aabaaba");
        assert_eq!(hosts("-host a:9,b -ppn 2 p"), "aabb");
        assert_eq!(hosts("-host a,b,a p"), "aab");
    }

    #[test]
    fn hosts_with_no_counts_share_evenly() {
        assert_eq!(hosts("-host a,b -n 5 p"), "aaabb");
        assert_eq!(hosts("-host a,b,c -n 2 p"), "ab");
    }

    #[test]
    fn mapping_by_node_deals_in_turn() {
        assert_eq!(hosts("-host a:3,b:1 --map-by node p"), "abaa");
        assert_eq!(hosts("-host a,b --map-by ppr:2:node p"), "aabb");
    }

    #[test]
    fn programs_share_the_list_unless_they_have_their_own() {
        assert_eq!(hosts("-host a:2,b:2 -n 1 p : -host c -n 2 q : -n 2 r"), "accab");
    }
}
