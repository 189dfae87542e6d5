//! Which of its host's ports a rank uses.

use std::cmp::Reverse;
use std::sync::Arc;

use weft_nic::{LocalRank, Share};
use weft_transport::{Error, Result};

use crate::device::{Device, Options};
use crate::ibv::Context;

/// The most ports that one rank stripes over. A remote key has room for no more.
pub const MOST_RAILS: usize = 4;

/// How a rank chooses among its host's ports, which are in order of speed and then of name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    /// Its [share](LocalRank::share) of the fastest.
    Nearest,
    /// The port at this place, or else the last, and then its equals. Every rank takes the same, so this works
    /// where each port of a host is on a network of its own.
    Nth(usize),
}

/// The ports that a rank has opened.
pub struct Ports {
    /// The one for all its traffic.
    pub first: Arc<Device>,
    /// More of the same speed, for stripes of long messages.
    pub rails: Vec<Arc<Device>>,
    /// The place of the first among the host's.
    pub index: usize,
    /// How many usable ports the host has.
    pub count: usize,
    /// The most ranks that share one of them.
    pub ranks: usize,
}

impl Ports {
    /// Opens a rank's ports. One that fails its probe gives way to the next. The error says what is wrong with each.
    pub fn open(options: &Options, rank: LocalRank, pick: Pick) -> Result<Self> {
        let (usable, mut faults) = list(options)?;
        let count = usable.len();
        if count == 0 {
            return Err(none_usable(options, &faults));
        }
        // Each rail pins the same pages again, and each time counts against the limit.
        let most = if weft_nic::pin_limit().is_some() { 2 } else { MOST_RAILS };
        let Share { nics: chosen, ranks } = match pick {
            Pick::Nearest => {
                let fastest = usable.iter().take_while(|port| port.grade() == usable[0].grade());
                rank.share(&fastest.map(Device::numa_node).collect::<Vec<_>>(), most)
            }
            Pick::Nth(nth) => {
                let nth = nth.min(count - 1);
                let equals = (nth..count).take_while(|&port| usable[port].grade() == usable[nth].grade());
                Share { nics: equals.take(most).collect(), ranks: rank.count }
            }
        };
        let mut usable: Vec<_> = usable.into_iter().map(Some).collect();
        let mut start = |index: usize| {
            let mut device = usable[index].take()?;
            device.probe().map_err(|why| faults.push(why.to_string())).ok().map(|()| Arc::new(device))
        };
        match chosen.iter().copied().chain(0..count).find_map(|index| Some((index, start(index)?))) {
            Some((index, first)) => {
                Ok(Self { first, rails: chosen.into_iter().filter_map(start).collect(), index, count, ranks })
            }
            None => Err(none_usable(options, &faults)),
        }
    }
}

impl Device {
    /// Opens the fastest usable port.
    pub fn open(options: &Options) -> Result<Arc<Self>> {
        Ok(Ports::open(options, LocalRank::ALONE, Pick::Nth(0))?.first)
    }
}

/// The ports that are up and allowed, the best first, and what is wrong with each of the others.
fn list(options: &Options) -> Result<(Vec<Device>, Vec<String>)> {
    if !Device::is_present() {
        return Err(Error::refused("there is no RDMA device; check rdma link"));
    }
    let allows = |is_it: &dyn Fn(&str) -> bool| {
        options.device.as_deref().is_none_or(|list| list.split(',').map(str::trim).any(is_it))
    };
    let wanted = |name: &str| allows(&|entry| entry.split(':').next() == Some(name));
    let (mut usable, mut faults) = (Vec::new(), Vec::new());
    for (name, context) in weft_os::thread::adopt(|| Context::open_all(wanted))? {
        let Ok(context) = context.map_err(|why| {
            let remedy = weft_nic::shortage().unwrap_or("check the rights on /dev/infiniband".into());
            faults.push(format!("cannot open {name}: {why}; {remedy}"));
        }) else {
            continue;
        };
        for port in 1..=context.attributes.phys_port_cnt {
            if allows(&|entry| entry == name || entry == format!("{name}:{port}")) {
                match Device::on_port(&context, port, options) {
                    Ok(device) => usable.push(device),
                    Err(why) => faults.push(format!("{name} port {port} {why}")),
                }
            }
        }
    }
    // Ties go by name, so that hosts built alike choose alike.
    usable.sort_by_key(|device| (Reverse(device.grade()), device.context.name.clone(), device.port));
    Ok((usable, faults))
}

fn none_usable(options: &Options, faults: &[String]) -> Error {
    Error::refused(match &options.device {
        _ if !faults.is_empty() => faults.join(", and "),
        Some(name) => format!("there is no RDMA device {name}; check WEFT_VERBS_DEVICE against rdma link"),
        None => {
            let remedy =
                weft_nic::shortage().unwrap_or("install ibverbs-providers, and check /dev/infiniband".into());
            format!("libibverbs finds no device; {remedy}")
        }
    })
}
