//! What messages are matched on, and what a finished request reports.

use bytemuck::{Pod, Zeroable};

/// A space of messages. No message matches a receive of another context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Context(pub u64);

/// What a message says of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    /// Its communicator's context.
    pub context: Context,
    /// The sender's rank in that communicator; below 2^31.
    pub source: u32,
    /// Below 2^31.
    pub tag: u32,
    /// Travels with the message and takes no part in matching. Collectives describe their call in it.
    pub stamp: u32,
}

/// What a receive asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pattern {
    /// Its communicator's context.
    pub context: Context,
    /// A rank in that communicator, or [`Self::ANY`].
    pub source: u32,
    /// A tag, or [`Self::ANY`].
    pub tag: u32,
}

impl Pattern {
    /// The wildcard.
    pub const ANY: u32 = u32::MAX;
    /// The combinations of wildcards: bit 0 stands for the source, and bit 1 for the tag.
    pub(crate) const SHAPES: usize = 4;

    /// The one pattern of `shape` that matches `envelope`.
    #[inline(always)]
    pub(crate) fn of(envelope: &Envelope, shape: usize) -> Self {
        let wildcard = |bit| if shape & bit == 0 { 0 } else { Self::ANY };
        Self {
            context: envelope.context,
            source: envelope.source | wildcard(1),
            tag: envelope.tag | wildcard(2),
        }
    }

    /// What a receive keeps in its status until it is matched.
    #[inline(always)]
    pub(crate) fn as_envelope(&self) -> Envelope {
        Envelope { context: self.context, source: self.source, tag: self.tag, stamp: 0 }
    }

    pub(crate) fn shape(&self) -> usize {
        usize::from(self.source == Self::ANY) | usize::from(self.tag == Self::ANY) << 1
    }

    /// Whether some message would satisfy both patterns.
    #[inline(always)]
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let agree = |one, other| one == other || one == Self::ANY || other == Self::ANY;
        self.context == other.context && agree(self.tag, other.tag) && agree(self.source, other.source)
    }

    /// Whether a message with `envelope` satisfies it.
    #[inline]
    pub fn matches(&self, envelope: &Envelope) -> bool {
        self.context == envelope.context
            && (self.source == envelope.source || self.source == Self::ANY)
            && (self.tag == envelope.tag || self.tag == Self::ANY)
    }
}

/// The outcome of a request or a probe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// The message's envelope.
    pub envelope: Envelope,
    /// The bytes that were stored.
    pub len: usize,
    /// The bytes that the sender had; more than `len` if the message was truncated.
    pub sent: usize,
    /// Whether the request ran its course.
    pub fate: Fate,
}

/// How a request ended. It has a whole word, since the compiler is slow to copy the padding after a `bool`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u64)]
pub enum Fate {
    /// It moved its message.
    #[default]
    Completed,
    /// It was cancelled, and moved nothing.
    Cancelled,
}

impl Status {
    /// Of a message of `len` bytes that is not truncated.
    #[inline(always)]
    pub(crate) fn whole(envelope: Envelope, len: usize) -> Self {
        Self { envelope, len, sent: len, fate: Fate::Completed }
    }

    /// Whether the message was longer than the receive.
    #[inline]
    pub fn is_truncated(&self) -> bool {
        self.sent > self.len
    }
}
