//! Messages of one frame, which need no request.
//!
//! This is the first step of every send and of every blocking receive. Where it declines, nothing has been sent or
//! received, and the caller goes on with a request. Each direction has one fast path, for messages of up to [`INLINE`]
//! bytes: it is inlined into its caller, and keeps all its values in registers.

use weft_cpu::copy_run;
use weft_datatype::Buffer;
use weft_transport::{Btl, Link, Peek, Peeked, Peer, Posted, Result};

use crate::copy::{INLINE, copy_inline, store};
use crate::envelope::{Context, Envelope, Pattern, Status};
use crate::state::Pml;
use crate::wire::{Header, Kind, framed};

/// A longer receive is likely to get several frames or an RTS, so peeking for one frame would be wasted.
const LIKELY_ONE_FRAME: usize = 16 << 10;

impl Pml {
    /// Sends a standard message in one frame, if it fits, no earlier send waits, and the BTL is not busy.
    #[inline(always)]
    pub fn try_send<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        peer: Peer,
        envelope: &Envelope,
        buffer: &Buffer,
    ) -> Result<bool> {
        // SAFETY: the buffer's contract covers sending from it.
        if buffer.as_run().is_some_and(|bytes| self.send_inline(link, peer, *envelope, unsafe { &*bytes })) {
            return Ok(true);
        }
        let &Envelope { context, source, tag, stamp } = envelope;
        self.send_one_frame(link, peer, (context, stamp), (source, tag), buffer)
    }

    /// The fast path of [`try_send`](Self::try_send).
    #[inline(always)]
    pub fn send_inline<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        peer: Peer,
        envelope: Envelope,
        bytes: &[u8],
    ) -> bool {
        self.send_short::<B, false>(link, peer, envelope, bytes)
    }

    /// The same, for a peer on a network.
    #[inline(always)]
    pub fn send_remote<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        peer: Peer,
        envelope: Envelope,
        bytes: &[u8],
    ) -> bool {
        bytes.len() <= INLINE && self.send_short::<B, true>(link, peer, envelope, bytes)
    }

    #[inline(always)]
    fn send_short<B: Btl, const IS_REMOTE: bool>(
        &mut self,
        link: &mut Link<B>,
        peer: Peer,
        envelope: Envelope,
        bytes: &[u8],
    ) -> bool {
        let len = bytes.len();
        let Some(peer_state) = self.peers.get_mut(peer) else { return false };
        if len > INLINE || !peer_state.takes_one_frame(INLINE) {
            return false;
        }
        let fill = framed(
            Header::new(Kind::Eager, &envelope),
            // SAFETY: the frame has `len` bytes of payload, which is at most `INLINE`.
            #[inline(always)]
            |payload| unsafe { copy_inline(bytes.as_ptr(), payload.as_mut_ptr(), len) },
        );
        let frame = size_of::<Header>() + len;
        let posted =
            if IS_REMOTE { link.send_remote(peer, frame, fill) } else { link.send_inline(peer, frame, fill) };
        let is_sent = posted == Posted::Yes;
        if is_sent {
            peer_state.charge_inline(len);
        }
        is_sent
    }

    /// The envelope comes in pairs, which are passed as plain values and not as a copy in memory.
    #[inline(never)]
    fn send_one_frame<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        peer: Peer,
        (context, stamp): (Context, u32),
        (source, tag): (u32, u32),
        buffer: &Buffer,
    ) -> Result<bool> {
        let (envelope, len) = (Envelope { context, source, tag, stamp }, buffer.len());
        let Some(peer_state) = self.peers.get_mut(peer).filter(|state| state.takes_one_frame(len)) else {
            return Ok(false);
        };
        let fill = framed(
            Header::new(Kind::Eager, &envelope),
            #[inline(always)]
            |payload| match buffer.as_contiguous() {
                // SAFETY: the buffer's contract covers sending from it, and the frame has `len` bytes of payload.
                Some(start) if len > 0 => unsafe { copy_run(start, payload.as_mut_ptr(), len) },
                _ => buffer.pack(0, payload),
            },
        );
        let is_sent = link.send(peer, size_of::<Header>() + len, fill)? == Posted::Yes;
        if is_sent {
            peer_state.charge(len);
        }
        Ok(is_sent)
    }

    /// Receives an eager message into a contiguous `buffer`, if it has arrived already, or is the next frame to arrive
    /// and comes within so many `tries`.
    #[inline(always)]
    pub fn try_receive<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        pattern: Pattern,
        buffer: &Buffer,
        tries: usize,
    ) -> Result<Option<Status>> {
        let Some(bytes) = buffer.as_run().filter(|bytes| bytes.len() <= LIKELY_ONE_FRAME) else {
            return Ok(None);
        };
        // SAFETY: the buffer's contract covers receiving into it.
        let bytes = unsafe { &mut *bytes };
        // MPI's order: an older message comes first, and so does an older receive.
        if !self.unexpected.is_empty()
            && let Some(slot) = self.unexpected.find(&pattern)
        {
            let status = self.try_receive_unexpected(slot, bytes);
            // Freeing the message may have made it time to resume paused senders.
            self.progress(link).map(|_| status)
        } else if self.posted.may_overlap(&pattern) {
            Ok(None)
        } else {
            self.receive_next_frame(link, pattern, bytes, tries)
        }
    }

    /// The fast path of [`try_receive`](Self::try_receive).
    #[inline(always)]
    pub fn receive_inline<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        pattern: Pattern,
        bytes: &mut [u8],
        tries: usize,
    ) -> Result<Option<Status>> {
        if !self.may_receive_inline(&pattern, bytes.len()) {
            return Ok(None);
        }
        self.receive_next_frame(link, pattern, bytes, tries)
    }

    /// Whether a receive is short, and it takes no search to see that it may have the next frame.
    #[inline(always)]
    fn may_receive_inline(&self, pattern: &Pattern, len: usize) -> bool {
        len <= INLINE
            && self.unexpected.is_empty()
            && !self.posted.any_hashed()
            && (self.posted.is_empty() || !self.posted.may_overlap(pattern))
    }

    /// Takes the next frame straight from the BTL, if it is the message. No other receive may want it.
    #[inline(always)]
    fn receive_next_frame<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        pattern: Pattern,
        bytes: *mut [u8],
        tries: usize,
    ) -> Result<Option<Status>> {
        // The sender may be waiting for a reply that only a poll sends.
        if tries == 0 || self.due || link.has_backlog() {
            return Ok(None);
        }
        let peeked = link.peek(
            Peek { longest: size_of::<Header>() + bytes.len(), tries },
            #[inline(always)]
            move |frame| {
                let (envelope, payload) = Header::of_eager(frame)?;
                if !pattern.matches(&envelope) {
                    std::hint::cold_path();
                    return None;
                }
                // SAFETY: both callers made the pointer from an exclusive borrow, which lasts for this call.
                store(unsafe { &mut *bytes }, payload).then(|| Status::whole(envelope, payload.len()))
            },
        )?;
        Ok(if let Peeked::Taken(status) = peeked { Some(status) } else { None })
    }
}
