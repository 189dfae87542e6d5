//! Striping the gets of long messages over several ports.
//!
//! A rank's own endpoint, on its first port, is rail 0. Each further rail is a small endpoint on another port, which
//! carries nothing but gets, to the same rail of the peer. Frames, puts and atomics stay on rail 0 and so keep their
//! order. A window is registered there alone.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use slab::Slab;
use weft_btl_verbs::{DOMAIN, MOST_RAILS, Verbs};
use weft_transport::{
    Access, Btl, Burst, Limits, LocalKey, Peer, Peers, Piece, Posted, Region, Remote, RemoteKey, Result,
    Sink, Token,
};

/// In place of a domain, this marks the local key of a registration that may span the rails.
pub const STRIPED: u8 = Limits::DOMAINS as u8;

/// A shorter get takes only microseconds on one port.
const SHORTEST: usize = 256 << 10;
/// The most striped gets at once.
const MOST_GETS: usize = 64;
/// The high bits of a stripe's token, which no protocol's has. The rest is the number of its get.
const STRIPE: u64 = 0xff << 56;

/// A [`RemoteKey`] of verbs, whose second half is free.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Keys {
    address: u64,
    first: u64,
    further: [u32; MOST_RAILS - 1],
    /// The further rails that have a key. They are the first so many.
    count: u32,
}

struct Registration {
    memory: Piece,
    access: Access,
    /// By rail.
    regions: Vec<Region>,
}

/// A get whose stripes have not all completed.
struct Get {
    token: Token,
    stripes: usize,
    outcome: Result<u64>,
}

struct Stripe {
    rail: usize,
    pieces: Vec<Piece>,
    local: LocalKey,
    from: Remote,
    token: Token,
}

/// A rank's further rails. Each call is lent rail 0 as `first`.
pub struct Rails {
    /// They have the names of service endpoints.
    further: Vec<Verbs>,
    peers: Arc<Peers>,
    registrations: Slab<Registration>,
    /// The bytes that the further rails may yet pin.
    room: usize,
    gets: Slab<Get>,
    unposted: Vec<Stripe>,
}

// SAFETY: the pieces are only handed to the BTLs, which may move between threads.
unsafe impl Send for Rails {}

impl Rails {
    pub fn new(further: Vec<Verbs>, peers: Arc<Peers>) -> Self {
        let room = weft_nic::pin_limit().map_or(usize::MAX, |limit| limit / 4);
        Self { further, peers, registrations: Slab::new(), room, gets: Slab::new(), unposted: Vec::new() }
    }

    /// Whether a registration is worth making here, and not on rail 0 alone.
    pub fn serves(memory: Piece, access: Access) -> bool {
        memory.len >= SHORTEST && access != Access::Shared
    }

    /// # Safety
    /// As for [`Btl::register`].
    pub unsafe fn register(&mut self, first: &mut Verbs, memory: Piece, access: Access) -> Result<Region> {
        // SAFETY: the caller's promise.
        let region = unsafe { first.register(DOMAIN, memory, access) }?;
        let id = self.registrations.insert(Registration { memory, access, regions: vec![region] });
        // The target of a get can wait until it is known how many rails the source has.
        let further = self.extend(id, if access == Access::Read { MOST_RAILS } else { 1 }) - 1;
        let mut keys = Keys { count: further as u32, ..bytemuck::cast(region.remote) };
        for (key, region) in keys.further.iter_mut().zip(&self.registrations[id].regions[1..]) {
            *key = bytemuck::cast::<_, Keys>(region.remote).first as u32;
        }
        Ok(Region { local: LocalKey { domain: STRIPED, id: id as u64 }, remote: bytemuck::cast(keys) })
    }

    /// Takes a registration to as many of the `wanted` rails as will have it, and says how many those are.
    fn extend(&mut self, id: usize, wanted: usize) -> usize {
        let Registration { memory, access, ref mut regions } = self.registrations[id];
        while regions.len() < wanted
            && memory.len <= self.room
            && let Some(rail) = self.further.get_mut(regions.len() - 1)
            // SAFETY: the promise that was made for the first rail, which holds until all are deregistered.
            && let Ok(region) = unsafe { rail.register(DOMAIN, memory, access) }
        {
            self.room -= memory.len;
            regions.push(region);
        }
        regions.len().min(wanted)
    }

    pub fn deregister(&mut self, first: &mut Verbs, key: LocalKey) {
        let Registration { memory, regions, .. } = self.registrations.remove(key.id as usize);
        self.room += memory.len * (regions.len() - 1);
        let rails = std::iter::once(first).chain(&mut self.further);
        rails.zip(regions).for_each(|(rail, region)| rail.deregister(region.local));
    }

    /// As [`Btl::forget`].
    pub fn forget(&mut self, peer: Peer) -> bool {
        self.further.iter_mut().all(|rail| rail.forget(peer))
    }

    /// What rail 0 calls the registration that has `key` here.
    pub fn first_key(&self, key: LocalKey) -> LocalKey {
        self.registrations[key.id as usize].regions[0].local
    }

    /// # Safety
    /// As for [`Btl::get`].
    pub unsafe fn get(
        &mut self,
        first: &mut Verbs,
        pieces: &[Piece],
        local: LocalKey,
        from: &Remote,
        token: Token,
    ) -> Result<Posted> {
        let (keys, id): (Keys, _) = (bytemuck::cast(from.key), local.id as usize);
        let len: usize = pieces.iter().map(|piece| piece.len).sum();
        // Another job has tried its rails only among its own ranks.
        let may_stripe =
            len >= SHORTEST && self.peers.name(from.peer).job == self.peers.name(self.peers.me()).job;
        let rails = if may_stripe { self.extend(id, 1 + keys.count as usize) } else { 1 };
        if rails == 1 {
            // SAFETY: the caller's promise.
            return unsafe { first.get(pieces, self.first_key(local), from, token) };
        }
        if self.gets.len() == MOST_GETS {
            return Ok(Posted::Busy);
        }
        let each = len.div_ceil(rails).next_multiple_of(4096);
        let token = Token(STRIPE | self.gets.insert(Get { token, stripes: rails, outcome: Ok(0) }) as u64);
        for (rail, region) in self.registrations[id].regions[..rails].iter().enumerate() {
            let (peer, key) = match rail {
                0 => (from.peer, keys.first),
                _ => (self.peers.service_of(from.peer), keys.further[rail - 1].into()),
            };
            let (key, offset) = (RemoteKey([keys.address, key, 0, 0]), from.offset + (rail * each) as u64);
            let (pieces, from) = (part(pieces, rail * each, each), Remote { peer, key, offset });
            self.unposted.push(Stripe { rail, pieces, local: region.local, from, token });
        }
        self.post(first).map(|()| Posted::Yes)
    }

    /// Posts the stripes whose rails have room.
    fn post(&mut self, first: &mut Verbs) -> Result<()> {
        for stripe in std::mem::take(&mut self.unposted) {
            let rail = if stripe.rail == 0 { &mut *first } else { &mut self.further[stripe.rail - 1] };
            // SAFETY: the promise that was made for the whole get, which has not completed.
            if unsafe { rail.get(&stripe.pieces, stripe.local, &stripe.from, stripe.token) }? == Posted::Busy
            {
                self.unposted.push(stripe);
            }
        }
        Ok(())
    }

    /// Whether no striped get is under way. The further rails then need neither polls nor sleep, since their threads
    /// serve the peers.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.gets.is_empty()
    }

    /// Polls every rail.
    #[cold]
    pub fn poll(&mut self, first: &mut Verbs, sink: &mut impl Sink) -> Result<bool> {
        let (mut joiner, mut happened) = (Joiner { gets: &mut self.gets, sink }, false);
        for rail in std::iter::once(&mut *first).chain(&mut self.further) {
            happened |= rail.poll(&mut joiner)?;
        }
        self.post(first).map(|()| happened)
    }

    /// As [`Btl::arm`], for the further rails.
    pub fn arm(&mut self, fds: &mut Vec<RawFd>) -> Result<Duration> {
        let mut longest = Duration::MAX;
        for rail in &mut self.further {
            longest = longest.min(rail.arm(fds)?);
            // An idle rail is polled only here, for what its thread has left behind, such as a retired connection.
            if self.gets.is_empty() {
                rail.poll(&mut Joiner {
                    gets: &mut self.gets,
                    sink: &mut crate::network::Answers::default(),
                })?;
            }
        }
        Ok(longest)
    }

    pub fn disarm(&mut self) {
        self.further.iter_mut().for_each(Btl::disarm);
    }
}

/// The `len` bytes from `start` on of the concatenated `pieces`, or as many as there are.
fn part(pieces: &[Piece], start: usize, len: usize) -> Vec<Piece> {
    let mut at = 0;
    let cut = |piece: &Piece| {
        let (from, to) = (start.max(at) - at, (start + len).saturating_sub(at).min(piece.len));
        at += piece.len;
        (from < to).then(|| Piece { ptr: piece.ptr.wrapping_add(from), len: to - from })
    };
    pieces.iter().filter_map(cut).collect()
}

/// Turns the completions of a get's stripes into one, and passes all else on.
struct Joiner<'a, S> {
    gets: &'a mut Slab<Get>,
    sink: &'a mut S,
}

impl<S: Sink> Sink for Joiner<'_, S> {
    fn frame(&mut self, from: Peer, bytes: &[u8]) -> Result<()> {
        self.sink.frame(from, bytes)
    }

    fn burst(&mut self, from: Peer, burst: &mut impl Burst) {
        self.sink.burst(from, burst);
    }

    fn completed(&mut self, token: Token, outcome: Result<u64>) -> Result<()> {
        if token.0 & STRIPE != STRIPE {
            return self.sink.completed(token, outcome);
        }
        let get = &mut self.gets[token.id() as usize];
        get.stripes -= 1;
        if outcome.is_err() {
            get.outcome = outcome;
        }
        if get.stripes > 0 {
            return Ok(());
        }
        let Get { token, outcome, .. } = self.gets.remove(token.id() as usize);
        self.sink.completed(token, outcome)
    }

    fn is_satisfied(&self) -> bool {
        self.sink.is_satisfied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_cover_every_byte_once_and_in_order() {
        let pieces = [(100, 7), (0, 1), (50, 0), (20, 12)]
            .map(|(address, len)| Piece { ptr: std::ptr::without_provenance_mut(address), len });
        let bytes = |pieces: &[Piece]| -> Vec<_> {
            pieces.iter().flat_map(|piece| piece.ptr.addr()..piece.ptr.addr() + piece.len).collect()
        };
        for each in 1..=21 {
            let parts: Vec<_> =
                (0..20).step_by(each).map(|start| bytes(&part(&pieces, start, each))).collect();
            assert!(parts.iter().eq(bytes(&pieces).chunks(each)), "in parts of {each}");
        }
    }
}
