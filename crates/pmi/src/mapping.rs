//! `PMI_process_mapping`: which host each rank is on.
//!
//! `(vector,(0,2,4),(2,1,3))` puts four ranks on each of two hosts from host 0, then three on host 2.
//! The pattern repeats until every rank has a host.

use std::collections::HashMap;
use std::hash::Hash;
use std::iter;

/// The key under which launchers publish the mapping.
pub const KEY: &str = "PMI_process_mapping";

/// The first host, the number of hosts, and the ranks on each.
type Block = [u32; 3];

fn expand(blocks: &[Block]) -> impl Iterator<Item = u32> {
    let hosts = |&[first, hosts, each]: &Block| {
        (first..first + hosts).flat_map(move |host| iter::repeat_n(host, each as usize))
    };
    blocks.iter().flat_map(hosts).cycle()
}

/// The host of each of `size` ranks, numbered densely, or `None` if the text is no mapping.
pub fn parse(text: &str, size: u32) -> Option<Vec<u32>> {
    let block = |text: &str| {
        let numbers: Vec<u32> = text.split(',').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let block @ [first, hosts, each] = Block::try_from(numbers).ok()?;
        (hosts > 0 && each > 0 && first.checked_add(hosts).is_some()).then_some(block)
    };
    let blocks = text.strip_prefix("(vector,(")?.strip_suffix("))")?;
    let blocks: Vec<Block> = blocks.split("),(").map(block).collect::<Option<_>>()?;
    Some(number_densely(expand(&blocks).take(size as usize)))
}

/// The mapping that puts rank `r` on `hosts[r]`.
pub fn format(hosts: &[u32]) -> String {
    let mut blocks: Vec<Block> = Vec::new();
    for run in hosts.chunk_by(u32::eq) {
        match blocks.last_mut() {
            Some([first, count, each]) if *first + *count == run[0] && *each as usize == run.len() => {
                *count += 1
            }
            _ => blocks.push([run[0], 1, run.len() as u32]),
        }
    }
    let repeats = |&n: &usize| expand(&blocks[..n]).zip(hosts).all(|(a, &b)| a == b);
    blocks.truncate((1..blocks.len()).find(repeats).unwrap_or(blocks.len()));
    let blocks: Vec<_> =
        blocks.iter().map(|[first, hosts, each]| format!("({first},{hosts},{each})")).collect();
    format!("(vector,{})", blocks.join(","))
}

/// Numbers hosts from 0, in the order of their lowest ranks.
pub fn number_densely<T: Eq + Hash>(hosts: impl IntoIterator<Item = T>) -> Vec<u32> {
    let mut numbers = HashMap::new();
    let number = |host| {
        let next = numbers.len() as u32;
        *numbers.entry(host).or_insert(next)
    };
    hosts.into_iter().map(number).collect()
}
