//! The BTL that the protocols see: it hands each call to the one that serves the peer.

use std::os::fd::RawFd;
use std::ptr::NonNull;
use std::sync::{Arc, Once};
use std::time::Duration;

use weft_btl_ofi::{Ofi, Provider};
use weft_btl_shm::{Guest, Shm};
use weft_btl_verbs::Verbs;
use weft_os::valgrind;
use weft_transport::{
    Access, Atomic, Btl, Limits, LocalKey, Peek, Peeked, Peer, PeerMap, Peers, Piece, Posted, Region, Remote,
    RemoteKey, Result, Routes, Segment, Sink, Token,
};

use crate::modex::{Modex, NetworkBtl};
use crate::rails::{Rails, STRIPED};

const SHM: u8 = 0;
const VERBS: u8 = weft_btl_verbs::DOMAIN;
const OFI: u8 = weft_btl_ofi::DOMAIN;
/// The most frames from the network that pass one which waits in shared memory.
const HEAD_START: u8 = 32;

/// All of one endpoint's BTLs. The route to a peer is the [domain](Limits::domain) of the one that serves it.
pub struct Router {
    shm: Shm,
    /// None if shared memory reaches every rank.
    network: Option<Box<Network>>,
    /// Whether it had that from the start, and not only since it met another job.
    job_has_network: bool,
    modex: Arc<Modex>,
}

/// One endpoint's network BTLs. It has one at least.
pub struct Network {
    verbs: Option<Verbs>,
    ofi: Option<Ofi>,
    /// The further ports of `verbs`, if it has any.
    rails: Option<Box<Rails>>,
    /// The routes to the peers on this host are there from the start. Any other is chosen at first use.
    routes: PeerMap<Option<u8>>,
    /// How many more peeks try the network before shared memory, since the last frame came from there.
    head_start: u8,
}

/// Evaluates `$call` with `$btl` bound to the BTL of a peer, or of a domain.
macro_rules! route {
    ($router:ident, to $peer:expr, |$btl:ident| $call:expr) => {
        route!($router, network if network.is_remote($peer), network.route($peer), |$btl| $call)
    };
    ($router:ident, in $domain:expr, |$btl:ident| $call:expr) => {
        route!($router, network if $domain != SHM, $domain, |$btl| $call)
    };
    ($router:ident, $network:ident if $is_remote:expr, $domain:expr, |$btl:ident| $call:expr) => {
        match &mut $router.network {
            Some($network) if $is_remote => out_of_line(move || match ($domain, &mut $network.verbs, &mut $network.ofi) {
                (VERBS, Some($btl), _) => $call,
                (OFI, _, Some($btl)) => $call,
                _ => unreachable!("a route leads to an open BTL"),
            }),
            _ => {
                let $btl = &mut $router.shm;
                $call
            }
        }
    };
}

/// Keeps the network's code out of the path that shared memory inlines.
#[cold]
#[inline(never)]
fn out_of_line<R>(call: impl FnOnce() -> R) -> R {
    call()
}

impl Network {
    /// `neighbours` are the endpoints that shared memory reaches.
    pub(crate) fn new(verbs: Option<Verbs>, ofi: Option<Ofi>, neighbours: &[[Peer; 2]]) -> Self {
        let mut routes = PeerMap::default();
        neighbours.as_flattened().iter().for_each(|&peer| *routes.entry(peer) = Some(SHM));
        Self { verbs, ofi, rails: None, routes, head_start: 0 }
    }

    pub(crate) fn with_rails(self, rails: Option<Rails>) -> Self {
        Self { rails: rails.map(Box::new), ..self }
    }

    /// Whether a striped get is under way.
    #[inline(always)]
    fn is_striping(&self) -> bool {
        self.rails.as_ref().is_some_and(|rails| !rails.is_idle())
    }

    #[inline(always)]
    fn is_remote(&self, peer: Peer) -> bool {
        !matches!(self.routes.get(peer), Some(Some(SHM)))
    }

    #[inline(always)]
    fn route(&mut self, peer: Peer) -> u8 {
        match self.routes.get(peer) {
            Some(&Some(route)) => route,
            _ => self.choose_route(peer),
        }
    }

    /// Both ends choose alike, since a path between two ports exists in both directions or in neither.
    #[cold]
    fn choose_route(&mut self, peer: Peer) -> u8 {
        let by_verbs = self.verbs.as_mut().is_some_and(|verbs| self.ofi.is_none() || verbs.reaches(peer));
        *self.routes.entry(peer).insert(if by_verbs { VERBS } else { OFI })
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let verbs = match (&mut self.verbs, &mut self.rails) {
            (Some(first), Some(rails)) if !rails.is_idle() => rails.poll(first, sink)?,
            (Some(btl), _) => btl.poll(sink)?,
            (None, _) => false,
        };
        Ok(self.ofi.as_mut().map_or(Ok(false), |btl| btl.poll(sink))? | verbs)
    }

    /// Peeks at both in turns, shared memory first.
    #[inline(never)]
    fn peek_beside<R>(
        &mut self,
        shm: &mut Shm,
        peek: Peek,
        take: impl FnOnce(&[u8]) -> Option<R> + Copy,
    ) -> Result<Peeked<R>> {
        let once = Peek { tries: 1, ..peek };
        self.head_start = 0;
        for _ in 0..peek.tries {
            match shm.peek(once, take)? {
                Peeked::Nothing => {}
                local => return Ok(local),
            }
            match self.peek(once, take)? {
                Peeked::Nothing => {}
                Peeked::Other => return Ok(Peeked::Other),
                remote => {
                    self.head_start = HEAD_START;
                    return Ok(remote);
                }
            }
        }
        Ok(Peeked::Nothing)
    }

    #[inline(always)]
    fn peek<R>(&mut self, peek: Peek, take: impl FnOnce(&[u8]) -> Option<R> + Copy) -> Result<Peeked<R>> {
        match (self.is_striping(), &mut self.verbs, &self.ofi) {
            (false, Some(verbs), None) => verbs.peek(peek, take),
            _ => Ok(Peeked::Other),
        }
    }
}

impl Router {
    pub(crate) fn new(shm: Shm, network: Option<Network>, modex: &Arc<Modex>) -> Self {
        Self { shm, job_has_network: network.is_some(), network: network.map(Box::new), modex: modex.clone() }
    }

    /// As [`Shm::has_vcis`].
    pub fn has_vcis(&self) -> bool {
        self.shm.has_vcis()
    }

    /// As [`Shm::open_vci`].
    pub fn open_vci(&self, vci: usize) -> Result<Self> {
        Ok(Self::new(self.shm.open_vci(vci)?, None, &self.modex))
    }

    /// As [`Shm::has_asymmetric_fences`].
    pub fn has_asymmetric_fences(&self) -> bool {
        self.shm.has_asymmetric_fences()
    }

    /// As [`Shm::fence_host`].
    pub fn fence_host() -> bool {
        Shm::fence_host()
    }

    /// The further rails and the first, if there are several and `is_theirs`.
    #[inline(always)]
    fn rails(&mut self, is_theirs: bool) -> Option<(&mut Rails, &mut Verbs)> {
        let network = self.network.as_mut().filter(|_| is_theirs)?;
        network.rails.as_deref_mut().zip(network.verbs.as_mut())
    }

    /// The name of the BTL that serves `peer`.
    pub fn name_for(&mut self, peer: Peer) -> &'static str {
        match self.network.as_mut().map(|network| network.route(peer)) {
            Some(VERBS) => "verbs",
            Some(OFI) => "ofi",
            _ => "shm",
        }
    }

    /// Whether any rank of its own job is reached through a network. All ranks of a job give the same answer.
    #[inline(always)]
    pub fn has_network(&self) -> bool {
        self.job_has_network
    }
}

/// What changes as a rank meets other jobs.
impl Router {
    pub(crate) fn admit(&mut self, guests: &[Arc<Guest>]) {
        for guest in guests {
            self.shm.admit(guest);
            for network in self.network.iter_mut() {
                guest.peers().into_iter().for_each(|peer| *network.routes.entry(peer) = Some(SHM));
            }
        }
    }

    pub(crate) fn has_any_network(&self) -> bool {
        self.network.is_some()
    }

    /// `local` are the endpoints that shared memory reaches.
    fn open_network(&mut self, local: &[[Peer; 2]]) -> &mut Network {
        self.network.get_or_insert_with(|| Box::new(Network::new(None, None, local)))
    }

    pub(crate) fn add_verbs(&mut self, verbs: Verbs, local: &[[Peer; 2]]) {
        self.open_network(local).verbs = Some(verbs);
    }

    pub(crate) fn add_ofi(&mut self, ofi: Ofi, local: &[[Peer; 2]]) {
        self.open_network(local).ofi = Some(ofi);
    }

    /// This endpoint's address in `btl`, if that is open.
    pub(crate) fn address(&self, btl: NetworkBtl) -> Option<Vec<u8>> {
        let network = self.network.as_ref()?;
        match btl {
            NetworkBtl::Verbs => network.verbs.as_ref().map(Verbs::address),
            NetworkBtl::Ofi => network.ofi.as_ref().map(Ofi::address),
        }
    }

    pub(crate) fn reaches_by_verbs(&mut self, peer: Peer) -> bool {
        self.network
            .as_mut()
            .and_then(|network| network.verbs.as_mut())
            .is_some_and(|verbs| verbs.reaches(peer))
    }

    pub(crate) fn provider(&self) -> Option<Provider> {
        self.network.as_ref()?.ofi.as_ref().map(Ofi::provider)
    }
}

impl Routes for Router {
    fn peers(&self) -> &Peers {
        self.modex.peers()
    }

    fn is_local(&self, peer: Peer) -> bool {
        self.network.as_ref().is_none_or(|network| !network.is_remote(peer))
    }

    fn domain_limits(&mut self, domain: u8) -> Option<Limits> {
        match domain {
            SHM => Some(self.shm.limits(self.modex.peers().me())),
            VERBS => Some(self.network.as_ref()?.verbs.as_ref()?.own_limits()),
            OFI => Some(self.network.as_ref()?.ofi.as_ref()?.own_limits()),
            _ => None,
        }
    }
}

impl Btl for Router {
    #[inline]
    fn limits(&mut self, peer: Peer) -> Limits {
        route!(self, to peer, |btl| btl.limits(peer))
    }

    #[inline(always)]
    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Posted> {
        route!(self, to peer, |btl| btl.send(peer, len, fill))
    }

    #[inline(always)]
    fn send_inline(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Posted {
        // Shared memory has no ring to a remote peer, and so declines.
        self.shm.send_inline(peer, len, fill)
    }

    #[inline(always)]
    fn send_remote(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Posted {
        match self.network.as_deref_mut() {
            Some(Network { verbs: Some(verbs), routes, .. }) if routes.get(peer) == Some(&Some(VERBS)) => {
                verbs.send_remote(peer, len, fill)
            }
            _ => Posted::Busy,
        }
    }

    fn send_advisory(&mut self, peer: Peer, frame: &[u8]) -> Result<Posted> {
        route!(self, to peer, |btl| btl.send_advisory(peer, frame))
    }

    #[inline]
    fn cork(&mut self, peer: Peer) {
        route!(self, to peer, |btl| btl.cork(peer));
    }

    #[inline]
    fn uncork(&mut self) -> Result<()> {
        match &mut self.network {
            Some(network) => network.verbs.as_mut().map_or(Ok(()), Btl::uncork),
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let local = self.shm.poll(sink)?;
        match &mut self.network {
            Some(network) => Ok(out_of_line(|| network.poll(sink))? | local),
            None => Ok(local),
        }
    }

    #[inline(always)]
    fn peek<R>(&mut self, peek: Peek, take: impl FnOnce(&[u8]) -> Option<R> + Copy) -> Result<Peeked<R>> {
        let Some(network) = &mut self.network else { return self.shm.peek(peek, take) };
        // Out of line, and on a copy of `take`, so that the path above keeps its values in registers.
        let shm = &mut self.shm;
        out_of_line(move || {
            if network.head_start > 0 {
                network.head_start -= 1;
                if let taken @ Peeked::Taken(_) = network.peek(peek, take)? {
                    return Ok(taken);
                }
            }
            network.peek_beside(shm, peek, take)
        })
    }

    /// Only frames in shared memory are shown, which a poll brings before those of the network.
    #[inline(always)]
    fn preview<R>(&mut self, tries: usize, see: impl FnOnce(&[u8]) -> Option<R>) -> Option<R> {
        let Some(network) = &mut self.network else { return self.shm.preview(tries, see) };
        self.shm.preview(1, see).inspect(|_| network.head_start = 0)
    }

    fn allocate(&mut self, len: usize) -> Result<Segment> {
        self.shm.allocate(len)
    }

    unsafe fn register(&mut self, domain: u8, memory: Piece, access: Access) -> Result<Region> {
        let region = match self.rails(domain == VERBS && Rails::serves(memory, access)) {
            // SAFETY: the caller's promise.
            Some((rails, first)) => unsafe { rails.register(first, memory, access) },
            // SAFETY: the caller's promise.
            None => route!(self, in domain, |btl| unsafe { btl.register(domain, memory, access) }),
        };
        // A refused registration only slows the job, so the user would never learn the cause.
        if let Err(why) = &region
            && weft_nic::blames_memlock(why)
        {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| self.modex.job().say(&format!("warning: {why}. Until then, data is copied")));
        }
        region
    }

    fn deregister(&mut self, key: LocalKey) {
        match self.rails(key.domain == STRIPED) {
            Some((rails, first)) => rails.deregister(first, key),
            None => route!(self, in key.domain, |btl| btl.deregister(key)),
        }
    }

    fn expect_transfer(&mut self, peer: Peer, bytes: Piece) {
        route!(self, to peer, |btl| btl.expect_transfer(peer, bytes));
    }

    fn is_mappable(&mut self, peer: Peer, key: &RemoteKey) -> bool {
        route!(self, to peer, |btl| btl.is_mappable(peer, key))
    }

    #[inline]
    fn prefers_get(&mut self, peer: Peer, len: usize) -> bool {
        route!(self, to peer, |btl| btl.prefers_get(peer, len))
    }

    unsafe fn get(
        &mut self,
        pieces: &[Piece],
        local: LocalKey,
        from: &Remote,
        token: Token,
    ) -> Result<Posted> {
        if local.domain != SHM {
            // Valgrind does not see what a NIC writes.
            pieces.iter().for_each(|piece| valgrind::mark_defined(piece.ptr, piece.len));
        }
        if let Some((rails, first)) = self.rails(local.domain == STRIPED) {
            // SAFETY: the caller's promise.
            return unsafe { rails.get(first, pieces, local, from, token) };
        }
        // SAFETY: the caller's promise.
        route!(self, to from.peer, |btl| unsafe { btl.get(pieces, local, from, token) })
    }

    unsafe fn put(&mut self, pieces: &[Piece], local: LocalKey, to: &Remote, token: Token) -> Result<Posted> {
        let local = self.rails(local.domain == STRIPED).map_or(local, |(rails, _)| rails.first_key(local));
        // SAFETY: the caller's promise.
        route!(self, to to.peer, |btl| unsafe { btl.put(pieces, local, to, token) })
    }

    unsafe fn atomic(&mut self, op: Atomic, at: &Remote, token: Token) -> Result<Posted> {
        let domain = self.network.as_ref().map_or(SHM, |it| if it.verbs.is_some() { VERBS } else { OFI });
        // SAFETY: the caller's promise.
        route!(self, in domain, |btl| unsafe { btl.atomic(op, at, token) })
    }

    fn flush(&mut self, peer: Peer, token: Token) -> Result<Posted> {
        route!(self, to peer, |btl| btl.flush(peer, token))
    }

    fn map(&mut self, peer: Peer, key: &RemoteKey) -> Option<NonNull<u8>> {
        if self.is_local(peer) { self.shm.map(peer, key) } else { None }
    }

    fn unmap(&mut self, peer: Peer, key: &RemoteKey) {
        self.shm.unmap(peer, key);
    }

    fn wake(&mut self, peer: Peer) {
        self.shm.wake(peer);
    }

    fn arm(&mut self, fds: &mut Vec<RawFd>) -> Result<Duration> {
        let mut longest = self.shm.arm(fds)?;
        if let Some(network) = &mut self.network {
            longest = network.verbs.as_mut().map_or(Ok(longest), |btl| btl.arm(fds))?.min(longest);
            longest = network.rails.as_mut().map_or(Ok(longest), |rails| rails.arm(fds))?.min(longest);
            longest = network.ofi.as_mut().map_or(Ok(longest), |btl| btl.arm(fds))?.min(longest);
        }
        Ok(longest)
    }

    fn disarm(&mut self) {
        self.shm.disarm();
        if let Some(network) = &mut self.network {
            network.verbs.iter_mut().for_each(Btl::disarm);
            network.rails.iter_mut().for_each(|rails| rails.disarm());
            network.ofi.iter_mut().for_each(Btl::disarm);
        }
    }

    fn confirm(&mut self) {
        if let Some(network) = &mut self.network {
            network.verbs.iter_mut().for_each(Btl::confirm);
            network.ofi.iter_mut().for_each(Btl::confirm);
        }
    }

    fn forget(&mut self, peer: Peer) -> bool {
        let forget = |network: &mut Network| {
            let is_done = network.verbs.iter_mut().all(|btl| btl.forget(peer))
                && network.rails.iter_mut().all(|rails| rails.forget(peer))
                && network.ofi.iter_mut().all(|btl| btl.forget(peer));
            is_done.then(|| network.routes.take(peer)).is_some()
        };
        self.shm.forget(peer) && self.network.as_deref_mut().is_none_or(forget)
    }

    fn is_idle(&self) -> bool {
        let is_idle = |network: &Network| {
            !network.is_striping()
                && network.verbs.iter().all(Btl::is_idle)
                && network.ofi.iter().all(Btl::is_idle)
        };
        self.shm.is_idle() && self.network.as_deref().is_none_or(is_idle)
    }
}
