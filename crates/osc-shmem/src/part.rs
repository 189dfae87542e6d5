//! A rank's own part of a window: its memory and its control block, and their registrations.

use std::cell::Cell;

use bytemuck::{Pod, Zeroable};
use weft_os::valgrind;
use weft_transport::{
    Access, Atomics, Btl, Limits, LocalKey, Peer, Piece, RemoteKey, Result, Routes, Segment,
};

use crate::control::{Control, Shape};
use crate::origin::Osc;
use crate::pool::Block;
use crate::registry::Exposed;
use crate::rma::unless_refused;

/// The most mailboxes that a rank has in a window. An origin that finds its own in use does its work itself.
const MOST_MAILBOXES: usize = 8;

/// What a rank brings to a window.
#[derive(Clone, Copy, Debug)]
pub enum Memory {
    /// A range that is registered with every BTL that can use it.
    Fixed(Piece),
    /// A range that is mostly untouched, and so must not be pinned by a NIC.
    Sparse(Piece),
    /// Whatever is attached later. Offsets in the window are addresses.
    Dynamic,
}

/// What the other ranks need to know of one rank's part of a window.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct PartInfo {
    /// The rank's number for the window.
    pub(crate) window: u64,
    pub(crate) address: usize,
    pub(crate) len: usize,
    /// Bit `d` says that `keys[d]` is a registration of the memory in domain `d`.
    pub(crate) domains: u32,
    /// Nonzero if `control` is a registration of the control block, for the ranks of the same host.
    pub(crate) has_control: u8,
    pub(crate) mailboxes: u8,
    /// Nonzero if the rank reaches all other hosts through this domain, which has atomics. Its memory is then registered
    /// there, and `nic_control` is a registration of the control block.
    pub(crate) atomic_domain: u8,
    /// Nonzero if those atomics are [coherent](Atomics::Coherent).
    pub(crate) is_coherent: u8,
    pub(crate) keys: [RemoteKey; Limits::DOMAINS],
    pub(crate) control: RemoteKey,
    pub(crate) nic_control: RemoteKey,
}

impl PartInfo {
    pub(crate) fn key(&self, domain: u8) -> Option<RemoteKey> {
        (self.domains >> domain & 1 != 0).then(|| self.keys[usize::from(domain)])
    }
}

/// A rank's own part of a window.
pub struct OwnPart {
    pub(crate) info: PartInfo,
    pub(crate) dynamic: bool,
    pub(crate) control: Control,
    _control_memory: Block,
    registrations: Cell<Vec<LocalKey>>,
}

/// The domain of the BTL between the ranks of this host, if there is one.
pub(crate) fn local_domain(btl: &mut impl Routes) -> Option<u8> {
    let me = btl.peers().me();
    btl.is_local(me).then(|| btl.limits(me).domain)
}

impl Osc {
    /// The limits of this rank's network, if that alone reaches all other hosts, and is to do atomics, which it can with no
    /// call by the target.
    pub fn nic_with_atomics(&self, btl: &mut impl Routes) -> Option<Limits> {
        btl.sole_network()
            .filter(|it| it.atomics != Atomics::Absent && it.passive && !self.avoids_nic_atomics)
    }
}

/// Valgrind does not see the writes of a NIC or of another process, so it is told that a window holds values.
pub(crate) fn mark_initialised(memory: Piece) {
    match memory.len {
        _ if !valgrind::is_running() => {}
        // This request keeps unallocated bytes inaccessible, but takes a step for each byte.
        ..0x100_0000 => valgrind::mark_defined(memory.ptr, memory.len),
        // A segment holds values from the start, and a window at address 0 spans more than is mapped.
        _ if Segment::holding(memory).is_some() || memory.ptr.is_null() => {}
        _ => valgrind::mark_accessible(memory.ptr, memory.len),
    }
}

impl OwnPart {
    /// Opens `memory` to `peers`.
    ///
    /// # Safety
    /// The memory stays valid, and open to reads and writes by others, until it is closed.
    pub unsafe fn new(osc: &mut Osc, btl: &mut impl Routes, memory: Memory, peers: &[Peer]) -> Result<Self> {
        let (piece, dynamic) = match memory {
            Memory::Fixed(piece) | Memory::Sparse(piece) => (piece, false),
            Memory::Dynamic => (Piece { ptr: std::ptr::null_mut(), len: isize::MAX as usize }, true),
        };
        let (me, local_domain) = (btl.peers().me(), local_domain(btl));
        let local_peers = peers.iter().filter(|&&peer| peer != me && btl.is_local(peer)).count();
        let has_remote_peers = peers.iter().any(|&peer| peer != me && !btl.is_local(peer));
        // Valgrind would take what a peer writes in a mailbox to be as uninitialised as what was there before.
        let needs_mail = piece.len > 0 && Segment::holding(piece).is_none() && !valgrind::is_running();
        let mailboxes =
            if needs_mail && local_peers > 0 { MOST_MAILBOXES.min(local_peers + 1) as u8 } else { 0 };
        let shape = Shape { mailboxes, is_dynamic: dynamic };
        let block = osc.allocate(btl, shape.size(), Control::HEAD)?;
        // SAFETY: the block is new, of this size and aligned, and lives as long as the part.
        let control = unsafe { Control::create(block.start(), shape) };
        osc.windows_made += 1;
        osc.takes_batches |= mailboxes > 0;
        let (window, address) = (osc.windows_made, piece.ptr.expose_provenance());
        let (mut info, mut registrations) =
            (PartInfo { window, address, len: piece.len, mailboxes, ..PartInfo::default() }, Vec::new());

        for domain in 0..Limits::DOMAINS as u8 {
            let is_local = Some(domain) == local_domain;
            let is_wanted = if is_local {
                local_peers > 0
            } else {
                has_remote_peers
                    && matches!(memory, Memory::Fixed(_))
                    && btl.domain_limits(domain).is_some_and(|limits| limits.rma && limits.passive)
            };
            let mut register = |memory| {
                // SAFETY: the block lives until the registration ends, and the caller promises as much for
                // the memory. In a dynamic window, operations name only attached memory.
                let region = unless_refused(unsafe { btl.register(domain, memory, Access::Shared) })?;
                registrations.extend(region.map(|region| region.local));
                Result::Ok(region.map(|region| region.remote))
            };
            if is_wanted
                && is_local
                && let Some(key) = register(block.piece())?
            {
                (info.control, info.has_control) = (key, 1);
            }
            if is_wanted
                && piece.len > 0
                && let Some(key) = register(piece)?
            {
                info.keys[usize::from(domain)] = key;
                info.domains |= 1 << domain;
            }
        }
        if let Some(limits) = has_remote_peers.then(|| osc.nic_with_atomics(btl)).flatten()
            && (dynamic || piece.len == 0 || info.key(limits.domain).is_some())
            && osc.rma.serves(btl, limits.domain)?
        {
            let head = Piece { len: Control::HEAD, ..block.piece() };
            // SAFETY: the block lives until the registration ends.
            let region = unsafe { btl.register(limits.domain, head, Access::Shared) };
            if let Some(region) = unless_refused(region)? {
                registrations.push(region.local);
                (info.nic_control, info.atomic_domain) = (region.remote, limits.domain);
                info.is_coherent = (limits.atomics == Atomics::Coherent).into();
            }
        }
        if let Memory::Fixed(piece) = memory {
            mark_initialised(piece);
        }
        osc.registry.windows().insert(window, Exposed { memory: (!dynamic).then_some(piece), control });
        Ok(Self { info, dynamic, control, _control_memory: block, registrations: registrations.into() })
    }

    /// What to send to the other ranks.
    pub fn info(&self) -> PartInfo {
        self.info
    }

    /// Withdraws the memory, which no rank uses any more.
    pub fn close(&self, osc: &mut Osc, btl: &mut impl Btl) {
        osc.registry.windows().remove(&self.info.window);
        self.registrations.take().into_iter().for_each(|key| btl.deregister(key));
    }
}
