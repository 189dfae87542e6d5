//! Waiting for any of many requests, with polls that cost the same however many there are.

use std::cell::Cell;
use std::rc::Rc;

use crate::{Engine, Request, Step, Task, Waker};

/// A wait looks at requests this often in all before it has them wake it. Most end sooner, and are spared that.
const CHEAP_LOOKS: usize = 256;
/// So few requests are always looked at.
const FEW: usize = 8;

/// A task that only notes that it was woken. What woke it has also woken the threads that sleep.
#[derive(Default)]
struct Listener {
    /// Set each time that it runs.
    waker: Cell<Option<Waker>>,
    is_over: Cell<bool>,
}

impl Task for Listener {
    fn advance(&self, _: &Engine, waker: Waker) -> Step {
        self.waker.set(Some(waker));
        if self.is_over.get() { Step::Done } else { Step::Waiting }
    }
}

impl Engine {
    /// Waits until one of `requests` is complete, and returns the position of the first that is. There must be some.
    pub fn wait_for_any<'a>(&self, requests: impl ExactSizeIterator<Item = &'a Request> + Clone) -> usize {
        let (mut found, mut looks) = (None, 0);
        let find = || requests.clone().position(|request| request.is_complete(self));
        self.wait_for_requests(|| {
            (found, looks) = (find(), looks + requests.len());
            found.is_some() || (requests.len() > FEW && looks > CHEAP_LOOKS + 2 * requests.len())
        });
        if let Some(found) = found {
            return found;
        }
        // Only sends and receives are sure to wake a task when they end, and only then.
        let (messages, others): (Vec<_>, Vec<_>) =
            requests.clone().partition(|it| matches!(it, Request::Message(_)));
        let listener = Rc::new(Listener::default());
        self.spawn(listener.clone());
        let waker = listener.waker.take().expect("it has run");
        messages.iter().for_each(|request| request.wake_on(self, waker));
        self.wait_for_requests(|| {
            if listener.waker.take().is_some() || others.iter().any(|request| request.is_complete(self)) {
                found = find();
            }
            found.is_some()
        });
        listener.is_over.set(true);
        self.wake(waker);
        found.expect("the wait has ended")
    }
}
