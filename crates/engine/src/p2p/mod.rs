//! Point-to-point messages on a communicator.

mod buffered;
mod exchange;
mod inline;
mod partitioned;

use bytemuck::Pod;
use weft_datatype::Buffer;
use weft_pml::{Context, Envelope, MessageId, Pattern, RequestId};
use weft_transport::Peer;

pub(crate) use buffered::Buffered;
pub use buffered::{Attachment, Pool};
pub use partitioned::{PartitionedReceive, PartitionedSend};
pub use weft_pml::Mode;

use crate::{Comm, Completion, Core, Engine, Request, Result, SourceRank, Status, ensure, error};

/// Where a send goes, once its arguments have been checked. `None` is the null process.
pub type Destination = Option<(Peer, Envelope)>;
/// What a receive takes, once its arguments have been checked. `None` is the null process.
pub type Source = Option<Pattern>;

/// A message that a matched probe has reserved.
pub struct Message(Context, MessageId);

/// The bytes of `values`.
///
/// # Safety
/// They stay in place, and are left alone, while the buffer is in use.
pub unsafe fn buffer_of<T: Pod>(values: &mut [T]) -> Buffer {
    // SAFETY: the caller's promise, and any bytes are valid for `T`.
    unsafe { Buffer::contiguous(values.as_mut_ptr().cast(), size_of_val(values)) }
}

/// The packed bytes of `buffer`, in memory of their own.
fn packed(buffer: &Buffer) -> Result<Vec<u8>> {
    let (mut bytes, len) = (Vec::new(), buffer.len());
    bytes
        .try_reserve_exact(len)
        .map_err(|_| error!(NoMem, "cannot allocate {len} bytes to copy the message"))?;
    bytes.resize(len, 0);
    buffer.pack(0, &mut bytes);
    Ok(bytes)
}

impl Comm {
    /// The endpoint of `rank`. `name` is the argument that gave it.
    pub fn partner(&self, rank: i32, name: &'static str) -> Result<Peer> {
        let last = self.partners().len() - 1;
        let peer = self.partners().get(rank as usize).copied();
        peer.ok_or_else(|| error!(Rank, "{name} is {rank}, and the communicator's ranks are 0 to {last}"))
    }

    /// Checks the arguments of a send. A `dest` of `None` is the null process.
    #[inline(always)]
    pub fn to(&self, dest: impl Into<Option<i32>>, tag: i32) -> Result<Destination> {
        let dest = dest.into();
        match dest.and_then(|dest| self.checked_destination(dest, tag)) {
            None => self.check_range(dest, "dest", Some(tag)).map(|()| None),
            to => Ok(to),
        }
    }

    /// Where a send goes, if its arguments are valid and name a real rank.
    #[inline(always)]
    pub fn checked_destination(&self, dest: i32, tag: i32) -> Option<(Peer, Envelope)> {
        let (peer, tag) = (*self.partners().get(dest as usize)?, u32::try_from(tag).ok()?);
        Some((peer, Envelope { context: self.message_context(), source: self.rank(), tag, stamp: 0 }))
    }

    /// Refuses a rank or a tag that is out of range.
    #[cold]
    fn check_range(&self, rank: Option<i32>, name: &'static str, tag: Option<i32>) -> Result {
        let tag = tag.unwrap_or(0);
        ensure!(tag >= 0, Tag, "tag is {tag}, and must be from 0 to {}", i32::MAX);
        rank.map_or(Ok(()), |rank| self.partner(rank, name).map(drop))
    }

    /// Checks the arguments of a receive. A `tag` of `None` matches any.
    #[inline(always)]
    pub fn from(&self, source: impl Into<SourceRank>, tag: impl Into<Option<i32>>) -> Result<Source> {
        let tag = tag.into();
        let (rank, pattern) = match source.into() {
            SourceRank::Rank(rank) => (Some(rank), self.checked_source(Some(rank), tag)),
            SourceRank::Any => (None, self.checked_source(None, tag)),
            SourceRank::ProcNull => (None, None),
        };
        if pattern.is_some() { Ok(pattern) } else { self.check_range(rank, "source", tag).map(|()| None) }
    }

    /// What a receive takes, if its arguments are valid. `None` matches any source, or any tag.
    #[inline(always)]
    pub fn checked_source(&self, source: Option<i32>, tag: Option<i32>) -> Option<Pattern> {
        let tag = tag.map_or(Some(Pattern::ANY), |tag| u32::try_from(tag).ok())?;
        let source = match source {
            Some(rank) => ((rank as usize) < self.partners().len()).then_some(rank as u32)?,
            None => Pattern::ANY,
        };
        Some(Pattern { context: self.message_context(), source, tag })
    }
}

impl Engine {
    /// Starts a send with a request.
    #[inline(never)]
    pub(crate) fn start_send(&self, peer: Peer, envelope: Envelope, buffer: Buffer, mode: Mode) -> Request {
        if self.core_for(envelope.context).pml.should_poll(peer) {
            self.poll();
        }
        Request::Message(
            self.start_on(envelope.context, |link, pml| pml.start_send(link, peer, envelope, buffer, mode)),
        )
    }

    /// Sends the whole message in one frame, with no request. If it declines, nothing was sent.
    #[inline(always)]
    pub(crate) fn try_send(&self, peer: Peer, envelope: &Envelope, buffer: &Buffer) -> bool {
        let Core { link, pml, .. } = &mut *self.core_for(envelope.context);
        self.or_abort(pml.try_send(link, peer, envelope, buffer))
    }

    /// Starts a send.
    #[inline(always)]
    pub fn isend(&self, to: Destination, buffer: Buffer, mode: Mode) -> Request {
        match to {
            Some((peer, envelope))
                if mode == Mode::Synchronous || !self.try_send(peer, &envelope, &buffer) =>
            {
                self.start_send(peer, envelope, buffer, mode)
            }
            _ => Request::DONE,
        }
    }

    /// Sends, and returns once the buffer is free.
    #[inline(always)]
    pub fn send(&self, to: Destination, buffer: Buffer, mode: Mode) {
        #[inline(never)]
        fn wait(engine: &Engine, request: Request) {
            drop(request.wait(engine));
        }
        match self.isend(to, buffer, mode) {
            Request::Message(RequestId::DONE) => {}
            request => wait(self, request),
        }
    }

    /// Receives the whole message from one frame, with no request. It may spin briefly.
    /// If it declines, nothing was received.
    #[inline(always)]
    fn try_receive(&self, pattern: Pattern, buffer: &Buffer) -> Option<weft_pml::Status> {
        let tries = self.receive_tries();
        let Core { link, pml, .. } = &mut *self.core_for(pattern.context);
        self.or_abort(pml.try_receive(link, pattern, buffer, tries))
    }

    /// How often a blocking receive may look for its frame before it is posted.
    #[inline(always)]
    pub(crate) fn receive_tries(&self) -> usize {
        if self.may_spin() { inline::RECEIVE_TRIES } else { 0 }
    }

    /// Whether a wait may keep the core and the global lock for a while, and has only messages to attend to.
    #[inline(always)]
    pub(crate) fn may_spin(&self) -> bool {
        self.spin_policy().spins() && !self.guard.is_shared() && !self.has_ready_tasks.get()
    }

    /// Waits for a message, and receives it.
    #[inline(always)]
    pub fn receive(&self, from: Source, buffer: Buffer) -> Completion {
        #[inline(never)]
        fn with_request(engine: &Engine, pattern: Pattern, buffer: Buffer) -> Completion {
            // The receive may find an RTS, and chooses its protocol before the wait begins.
            Request::Message(engine.attending(pattern.context, || engine.start_receive(pattern, buffer)))
                .wait(engine)
        }
        let Some(pattern) = from else {
            self.tick();
            return NOBODY;
        };
        self.try_receive(pattern, &buffer)
            .map_or_else(|| with_request(self, pattern, buffer), Completion::from)
    }

    /// Starts a receive.
    #[inline(always)]
    pub fn irecv(&self, from: Source, buffer: Buffer) -> Request {
        let Some(pattern) = from else { return from_nobody() };
        Request::Message(self.start_receive(pattern, buffer))
    }

    /// Starts a receive from a real rank.
    #[inline(always)]
    pub fn start_receive(&self, pattern: Pattern, buffer: Buffer) -> RequestId {
        self.start_on(
            pattern.context,
            #[inline(always)]
            |link, pml| pml.irecv(link, pattern, buffer),
        )
    }

    /// Waits until `id` is complete, or is not known.
    #[inline(never)]
    pub fn wait_for(&self, id: RequestId) {
        self.wait_for_requests(|| Request::Message(id).is_complete(self));
    }

    /// The message that a receive would get, if one has arrived.
    pub fn iprobe(&self, from: Source) -> Option<Status> {
        let Some(pattern) = from else { return self.test(|| true).then_some(Status::NOBODY) };
        let mut found = None;
        self.test(|| fill(&mut found, self.probe_ahead(&pattern, 1)));
        found.map(Status::from)
    }

    /// Waits for the message that a receive would get.
    pub fn probe(&self, from: Source) -> Status {
        let Some(pattern) = from else { return Status::NOBODY };
        self.tick();
        let mut found = self.probe_ahead(&pattern, self.receive_tries());
        if found.is_none() {
            self.wait_in_probe(pattern, || fill(&mut found, self.probe_ahead(&pattern, 1)));
        }
        found.expect("the wait has ended").into()
    }

    #[inline]
    fn probe_ahead(&self, pattern: &Pattern, tries: usize) -> Option<weft_pml::Status> {
        let Core { link, pml, .. } = &mut *self.core_for(pattern.context);
        pml.probe_ahead(link, pattern, tries)
    }

    /// Reserves a message, if one has arrived.
    pub fn improbe(&self, pattern: &Pattern) -> Option<(Message, Status)> {
        let mut found = None;
        self.test(|| fill(&mut found, self.core_for(pattern.context).pml.mprobe(pattern)));
        found.map(|(id, status)| (Message(pattern.context, id), status.into()))
    }

    /// Waits for a message, and reserves it.
    pub fn mprobe(&self, pattern: &Pattern) -> (Message, Status) {
        let (id, status) = self.wait_for_message(pattern);
        (Message(pattern.context, id), status.into())
    }

    pub(crate) fn wait_for_message(&self, pattern: &Pattern) -> (MessageId, weft_pml::Status) {
        let mut found = None;
        self.wait_in_probe(*pattern, || fill(&mut found, self.core_for(pattern.context).pml.mprobe(pattern)));
        found.expect("the wait has ended")
    }

    fn wait_in_probe(&self, pattern: Pattern, done: impl FnMut() -> bool) {
        self.watchdog.probing.set(Some(pattern));
        self.wait_until(done);
        self.watchdog.probing.set(None);
    }

    /// Starts to receive a reserved message.
    pub fn imrecv(&self, Message(context, id): Message, buffer: Buffer) -> Request {
        Request::Message(self.start_on(context, |link, pml| pml.imrecv(link, id, buffer)))
    }
}

const NOBODY: Completion = Completion { status: Status::NOBODY, result: Ok(()) };

#[cold]
fn from_nobody() -> Request {
    Request::new(NOBODY)
}

fn fill<T>(place: &mut Option<T>, value: Option<T>) -> bool {
    *place = value;
    place.is_some()
}
