//! Short contiguous messages, which need no request and no convertor.

use weft_transport::{Btl, Link, Peer, Result, Sink, Token};

use crate::wire::{Header, Kind, split};
use crate::{Envelope, Pattern, Pml, Status};

/// A blocking receive that takes its message straight from the frame. It is the sink of its polls.
///
/// It must be given up once a poll has brought anything else, for that may be what it should match.
pub struct Listener<'a> {
    pml: &'a mut Pml,
    pattern: Pattern,
    room: &'a mut [u8],
    /// The status, once the message has come.
    pub status: Option<Status>,
    /// Whether anything has gone to the matching layer, which then needs [`Pml::progress`].
    pub disturbed: bool,
}

impl Pml {
    /// A longer receive is likely to get several frames or an offer, which a [`Listener`] cannot take.
    const LISTENED: usize = 16 << 10;

    /// As [`try_send`](Self::try_send), for plain bytes.
    #[inline(always)]
    pub fn try_send_bytes<B: Btl>(
        &mut self,
        link: &mut Link<B>,
        peer: Peer,
        envelope: &Envelope,
        bytes: &[u8],
    ) -> Result<bool> {
        self.try_send_with(
            link,
            peer,
            envelope,
            bytes.len(),
            #[inline(always)]
            |to| copy(to, bytes),
        )
    }

    /// A listener, if nothing else could match first and nothing is due.
    #[inline(always)]
    pub fn listen<'a>(&'a mut self, pattern: Pattern, room: &'a mut [u8]) -> Option<Listener<'a>> {
        let quiet = self.posted.is_empty() && self.unexpected.is_empty() && !self.due;
        (quiet && room.len() <= Self::LISTENED).then_some(Listener {
            pml: self,
            pattern,
            room,
            status: None,
            disturbed: false,
        })
    }
}

impl Sink for Listener<'_> {
    #[inline(always)]
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Result<()> {
        #[cold]
        #[inline(never)]
        fn pass_on(pml: &mut Pml, from: Peer, frame: &[u8]) -> Result<()> {
            pml.frame(from, frame)
        }
        if let Ok((header, bytes)) = split::<Header>(frame, from)
            && frame[1] == Kind::Eager as u8
            && self.pattern.matches(&header.envelope())
            && !self.is_satisfied()
            && let Some(room) = self.room.get_mut(..bytes.len())
        {
            copy(room, bytes);
            let len = bytes.len();
            self.status = Some(Status { envelope: header.envelope(), len, sent: len, cancelled: false });
            return Ok(());
        }
        self.disturbed = true;
        pass_on(self.pml, from, frame)
    }

    fn completed(&mut self, token: Token, outcome: Result<u64>) -> Result<()> {
        self.disturbed = true;
        self.pml.completed(token, outcome)
    }

    #[inline(always)]
    fn is_satisfied(&self) -> bool {
        self.status.is_some() || self.disturbed
    }
}

/// Copies between slices of one length, with no call for the sizes of one or two numbers.
#[inline(always)]
pub fn copy(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn ends<const N: usize>(to: &mut [u8], from: &[u8]) {
        let rest = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[rest..][..N].copy_from_slice(&from[rest..]);
    }
    let to = &mut to[..from.len()];
    match from.len() {
        8..=16 => ends::<8>(to, from),
        4..8 => ends::<4>(to, from),
        0 => {}
        _ => to.copy_from_slice(from),
    }
}
