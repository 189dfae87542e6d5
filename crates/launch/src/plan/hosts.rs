//! Host lists and hostfiles, in the forms of both Open MPI and MPICH.

use std::net::Ipv6Addr;

use super::MAX_RANKS;
use crate::error::{Error, Result, usage};

/// A host, and how many ranks it takes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Host {
    /// A name or an address, in lower case, perhaps after `user@`.
    pub name: String,
    /// The count that was written for it, or how often it was named if more than once.
    pub slots: Option<u32>,
}

/// Reads `a,b:4`.
pub fn parse_host_list(list: &str) -> Result<Vec<Host>> {
    let entries = list.split(',').filter(|entry| !entry.trim().is_empty());
    let hosts =
        entries.map(|text| entry(text).map_err(|why| Error::Usage(format!("host list {list:?}: {why}"))));
    merge(hosts, "the host list")
}

/// Reads a hostfile's contents. Errors call the file `name`.
pub fn parse_hostfile(name: &str, contents: &[u8]) -> Result<Vec<Host>> {
    if contents.contains(&0) {
        usage!("{name} is not plain text; if it is UTF-16, save it as UTF-8");
    }
    let text = String::from_utf8_lossy(contents).replace("\r\n", "\n").replace('\u{feff}', "");
    let lines = text.split(['\n', '\r']).map(|line| line.split('#').next().unwrap_or_default()).zip(1..);
    let host =
        |(line, number)| entry(line).map_err(|why| Error::Usage(format!("{name}, line {number}: {why}")));
    merge(lines.filter(|(line, _)| !line.trim().is_empty()).map(host), name)
}

/// Adds up the slots of hosts that are named more than once, and drops hosts that have none.
fn merge(entries: impl Iterator<Item = Result<Host>>, source: &str) -> Result<Vec<Host>> {
    let mut hosts: Vec<Host> = Vec::new();
    for entry in entries {
        let entry = entry?;
        match hosts.iter_mut().rfind(|host| host.name == entry.name) {
            Some(host) => host.slots = Some(host.slots.unwrap_or(1).saturating_add(entry.slots.unwrap_or(1))),
            None => hosts.push(entry),
        }
    }
    hosts.retain(|host| host.slots != Some(0));
    if hosts.is_empty() {
        usage!("{source} names no host with a slot; write one as `host`, `host:4` or `host slots=4`");
    }
    Ok(hosts)
}

fn entry(text: &str) -> std::result::Result<Host, String> {
    let text = text.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let (first, rest) = text.split_once(char::is_whitespace).unwrap_or((&text, ""));
    let (name, attached) = match first.strip_prefix('[').and_then(|inner| inner.split_once(']')) {
        Some(bracketed) => bracketed,
        None if first.parse::<Ipv6Addr>().is_ok() => (first, ""),
        None => first.split_once(':').unwrap_or((first, "")),
    };
    let (user, host) = name.split_at(name.find('@').map_or(0, |at| at + 1));
    // A leading dash would reach ssh as an option.
    let plain =
        |part: &str| part.starts_with(|first: char| first.is_ascii_alphanumeric() || "_:".contains(first));
    let legal = |letter: char| letter.is_ascii_alphanumeric() || "-_.:@%".contains(letter);
    if !(plain(name) && plain(host) && name.chars().all(legal) && name.len() < 256) {
        return Err(format!(
            "{first:?} is not a host name; write one host as `host`, `host:4` or `host slots=4`"
        ));
    }

    let count = |text: &str| {
        let valid = text.parse().ok().filter(|&slots| slots <= MAX_RANKS);
        valid.ok_or(format!(
            "{text:?} is not a number of slots; write one host as `{name}:4` or `{name} slots=4`"
        ))
    };
    let (mut slots, mut most) = (None, None);
    let words = attached.split(':').chain(rest.split_whitespace().map(|word| word.trim_start_matches(':')));
    for word in words.filter(|word| !word.is_empty()) {
        let (key, value) = word.split_once('=').unwrap_or(("slots", word));
        match key.to_ascii_lowercase().as_str() {
            "slots" | "cpu" | "cpus" | "count" => {
                if slots.replace(count(value)?).is_some() {
                    return Err(format!("{name} has two slot counts; keep one"));
                }
            }
            "max_slots" | "max-slots" => most = Some(count(value)?),
            // Hydra's choice of a network interface. Weft chooses for each peer.
            "ifhn" => {}
            _ => return Err(format!("{key:?} is not known; a host takes `slots=N` and `max_slots=N`")),
        }
    }
    Ok(Host { name: format!("{user}{}", host.to_ascii_lowercase()), slots: slots.or(most) })
}
