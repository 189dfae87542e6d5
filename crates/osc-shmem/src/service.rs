//! The target's side of the route by frames.

use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use weft_transport::{Btl, Error, Link, Peer, Piece, Result, Sink, Token};

use crate::atomic::store;
use crate::control::{Control, Guard};
use crate::wire::{Action, Header, LONGEST, Run, kind};
use crate::{Amo, Update};

/// A rank's own part of a window.
#[derive(Clone, Copy)]
pub(crate) struct Exposed {
    /// `None` if the window is dynamic.
    pub memory: Option<Piece>,
    pub control: Control,
}

// SAFETY: these are addresses of memory that is open to other threads and processes while it is listed.
unsafe impl Send for Exposed {}

impl Exposed {
    fn guard(&self) -> Guard {
        loop {
            match self.control.try_guard() {
                Some(guard) => return guard,
                None => std::thread::yield_now(),
            }
        }
    }

    fn contains(&self, runs: &[Run]) -> bool {
        let Some(memory) = self.memory else {
            let mut guard = self.guard();
            return runs.iter().all(|run| guard.covers(run.address, run.len));
        };
        runs.iter().all(|run| lies_in(run.address.wrapping_sub(memory.ptr.addr()), run.len, memory.len))
    }
}

/// Whether `len` bytes from `offset` are among the first `size`.
#[inline]
pub(crate) fn lies_in(offset: usize, len: usize, size: usize) -> bool {
    offset <= size && len <= size - offset
}

/// The windows of a rank, shared with its service. A window is not removed while it is being served.
#[derive(Clone, Default)]
pub struct Registry(Arc<Mutex<FxHashMap<u64, Exposed>>>);

impl Registry {
    pub(crate) fn windows(&self) -> MutexGuard<'_, FxHashMap<u64, Exposed>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Carries out the requests that reach a rank's service endpoint. It trusts nothing in them.
pub struct Service {
    registry: Registry,
    runs: Vec<Run>,
    replies: Vec<(Peer, Vec<u8>)>,
}

impl Service {
    /// Serves the windows in `registry`.
    pub fn new(registry: Registry) -> Self {
        Self { registry, runs: Vec::new(), replies: Vec::new() }
    }

    /// Polls the service endpoint and answers. Says whether anything happened.
    pub fn step<B: Btl>(&mut self, link: &mut Link<B>) -> Result<bool> {
        let active = link.poll(self)?;
        for (origin, reply) in self.replies.drain(..) {
            if reply.len() > link.btl.limits(origin).frame {
                return Err(Error::malformed("length of a one-sided request", origin));
            }
            link.send_soon(origin, &reply)?;
        }
        Ok(active)
    }

    /// `None` if the frame is malformed.
    fn serve(&mut self, from: Peer, frame: &[u8]) -> Option<()> {
        let (mut header, rest) = Header::split(frame)?;
        let action = header.action()?;
        let (runs, input) = rest.split_at_checked(usize::from(header.runs) * size_of::<Run>())?;
        self.runs.clear();
        self.runs.extend(runs.chunks_exact(size_of::<Run>()).map(bytemuck::pod_read_unaligned::<Run>));
        let runs = &self.runs[..];
        let len = runs.iter().try_fold(0_usize, |sum, run| sum.checked_add(run.len))?;
        let well_formed = match action {
            Action::Put | Action::Get => true,
            Action::Update(Update::Reduce(kernel)) => len.is_multiple_of(kernel.basic().size()),
            Action::Update(Update::CompareSwap(expected)) => len <= expected.len(),
            Action::Amo(_) => matches!(runs, [word] if Amo::fits(word.address, len)),
            Action::Lock(_) | Action::Flush => runs.is_empty(),
        };
        if !well_formed || len > LONGEST || input.len() != if action.has_input() { len } else { 0 } {
            return None;
        }

        let mut old = Vec::new();
        header.kind = kind::DONE;
        match (action, self.registry.windows().get(&header.window)) {
            (Action::Flush, _) => {}
            (_, Some(window)) if window.contains(runs) => {
                // SAFETY: the request is well formed, and its runs lie in a window that is still listed.
                old = unsafe { perform(action, window, runs, input) };
            }
            _ => header.kind = kind::OUTSIDE,
        }
        // Orders this request before the next, and before whatever follows the reply.
        fence(Ordering::SeqCst);
        if header.wants_reply != 0 || header.kind == kind::OUTSIDE {
            self.replies.push((from, [bytemuck::bytes_of(&header), &old].concat()));
        }
        Some(())
    }
}

/// Returns what was read.
///
/// # Safety
/// The runs lie in `window`, and their shape and `input` suit the action.
unsafe fn perform(action: Action, window: &Exposed, runs: &[Run], input: &[u8]) -> Vec<u8> {
    let start = |run: &Run| with_exposed_provenance_mut::<u8>(run.address);
    let read = || {
        let mut bytes = Vec::new();
        for run in runs.iter().filter(|run| run.len > 0) {
            // SAFETY: the caller's promise.
            bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(start(run), run.len) });
        }
        bytes
    };
    let write = |mut bytes: &[u8]| {
        for run in runs {
            // SAFETY: the caller's promise.
            unsafe { store(start(run), &bytes[..run.len]) };
            bytes = &bytes[run.len..];
        }
    };
    let on_word = |amo: Amo, word, len| {
        let mut old = vec![0; len];
        // SAFETY: the caller's promise, or the lock word.
        unsafe { amo.apply(word, &mut old) };
        old
    };
    match action {
        Action::Put => write(input),
        Action::Get => return read(),
        Action::Update(update) => {
            let _guard = window.guard();
            let old = read();
            let mut new = old.clone();
            if update.apply(input, &mut new) {
                write(&new);
            }
            return old;
        }
        Action::Amo(amo) => return on_word(amo, start(&runs[0]), runs[0].len),
        Action::Lock(amo) => return on_word(amo, window.control.lock_word(), size_of::<u64>()),
        Action::Flush => {}
    }
    Vec::new()
}

impl Sink for Service {
    fn frame(&mut self, from: Peer, bytes: &[u8]) -> Result<()> {
        self.serve(from, bytes).ok_or_else(|| Error::malformed("one-sided request", from))
    }

    fn completed(&mut self, _: Token, _: Result<u64>) -> Result<()> {
        Err(Error::failed("a service endpoint completed an operation that it never began"))
    }
}
