//! Ordered sets of ranks.

use std::cell::OnceCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use weft_coll::Members;
use weft_runtime::Hold;
use weft_transport::Peer;

use crate::{Engine, Result, ensure};

/// An ordered set of ranks. Cheap to clone.
#[derive(Clone)]
pub struct Group(Rc<Inner>);

struct Inner {
    peers: Rc<[Peer]>,
    ranks: OnceCell<FxHashMap<Peer, u32>>,
    members: OnceCell<Rc<Members>>,
    /// On the other jobs that its members are of.
    holds: Vec<Hold>,
}

/// How alike two groups are, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    /// The same members in the same order.
    Identical,
    /// The same members.
    Similar,
    /// Other members.
    Unequal,
}

impl Group {
    /// The group of `peers`, which are distinct and of this job.
    pub fn new(peers: impl IntoIterator<Item = Peer>) -> Self {
        Self::holding(peers, [])
    }

    /// The same for peers of any jobs. It keeps those of `holds` that its members need.
    pub(crate) fn holding<'a>(
        peers: impl IntoIterator<Item = Peer>,
        holds: impl IntoIterator<Item = &'a Hold>,
    ) -> Self {
        let peers: Rc<[Peer]> = peers.into_iter().collect();
        let is_needed = |hold: &&Hold| peers.iter().any(|peer| hold.contains(&peer.index()));
        let mut holds: Vec<_> = holds.into_iter().filter(is_needed).cloned().collect();
        holds.sort_by_key(|hold| hold.start);
        holds.dedup();
        Self(Rc::new(Inner { peers, ranks: OnceCell::new(), members: OnceCell::new(), holds }))
    }

    /// The group of some of its members.
    pub fn part(&self, members: impl IntoIterator<Item = Peer>) -> Self {
        Self::holding(members, &self.0.holds)
    }

    /// Whether any member is of another job than this process.
    pub fn has_foreigners(&self) -> bool {
        !self.0.holds.is_empty()
    }

    /// The members, by rank.
    #[inline]
    pub fn peers(&self) -> &Rc<[Peer]> {
        &self.0.peers
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.peers.len()
    }

    /// The rank of `peer`, if it is a member.
    pub fn rank_of(&self, peer: Peer) -> Option<u32> {
        // A guess that saves the world's group its table.
        if self.0.peers.get(peer.index()) == Some(&peer) {
            return Some(peer.index() as u32);
        }
        self.0.ranks.get_or_init(|| self.iter().zip(0..).collect()).get(&peer).copied()
    }

    /// The member of rank `rank`; `name` is the argument that gave it.
    pub fn member(&self, rank: i32, name: &str) -> Result<Peer> {
        let size = self.size();
        ensure!((rank as usize) < size, Rank, "{name} is {rank}, and the group has {size} ranks");
        Ok(self.0.peers[rank as usize])
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Peer> {
        self.0.peers.iter().copied()
    }

    pub(crate) fn members(&self, engine: &Engine) -> Rc<Members> {
        let host = |peer: Peer| engine.host_of(peer);
        // Only the ranks of one job agree on the cores of a host.
        let cores = engine.host_cores.filter(|_| !self.has_foreigners());
        let place = || Rc::new(Members::new(self.0.peers.clone(), host, cores));
        self.0.members.get_or_init(place).clone()
    }

    /// Whether every member is one of `other`.
    pub fn is_within(&self, other: &Self) -> bool {
        self.iter().all(|peer| other.rank_of(peer).is_some())
    }

    /// Compares the members and their order.
    pub fn compare(&self, other: &Self) -> Likeness {
        if self.0.peers == other.0.peers {
            Likeness::Identical
        } else if self.size() == other.size() && self.is_within(other) {
            Likeness::Similar
        } else {
            Likeness::Unequal
        }
    }

    /// These members, and then the rest of `other`.
    pub fn union(&self, other: &Self) -> Self {
        let peers = self.iter().chain(other.iter().filter(|&peer| self.rank_of(peer).is_none()));
        Self::holding(peers, self.0.holds.iter().chain(&other.0.holds))
    }

    /// The members that are in `other` too.
    pub fn intersection(&self, other: &Self) -> Self {
        self.part(self.iter().filter(|&peer| other.rank_of(peer).is_some()))
    }

    /// The members that are not in `other`.
    pub fn difference(&self, other: &Self) -> Self {
        self.part(self.iter().filter(|&peer| other.rank_of(peer).is_none()))
    }

    /// The members of `ranks`, in that order.
    pub fn include(&self, ranks: impl IntoIterator<Item = i32>) -> Result<Self> {
        let (mut seen, mut peers) = (vec![false; self.size()], Vec::new());
        for rank in ranks {
            peers.push(self.member(rank, "one of the ranks")?);
            ensure!(!std::mem::replace(&mut seen[rank as usize], true), Rank, "rank {rank} is named twice");
        }
        Ok(self.part(peers))
    }

    /// The members of `ranges`, each a first rank, a last rank and a stride.
    pub fn include_ranges(&self, ranges: &[[i32; 3]]) -> Result<Self> {
        for &[first, last, stride] in ranges {
            let leads_there = stride != 0 && (first == last || (first < last) == (stride > 0));
            ensure!(leads_there, Arg, "in ranges, a stride of {stride} does not lead from {first} to {last}");
        }
        self.include(ranges.iter().flat_map(|range| {
            let [first, last, stride] = range.map(i64::from);
            (0..=(last - first) / stride).map(move |step| (first + step * stride) as i32)
        }))
    }
}
