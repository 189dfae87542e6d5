//! The launcher's part on another host: a node that takes its orders from standard input.

use std::io;
use std::os::fd::AsFd;

use crate::Result;
use crate::link::{Broken, Link};
use crate::node::{BACKLOG, Input, Node};
use crate::protocol::{Event, Order};
use crate::sys::poll::{Poller, Source};
use crate::sys::signals::{Notice, Signals};
use crate::sys::{family, guard};

/// The only argument with which the head starts its own executable on other hosts.
pub const AGENT_FLAG: &str = "--launch-agent";

/// What a program that launches across hosts must do when its first argument is [`AGENT_FLAG`].
pub fn run_agent() -> Result<u8> {
    Ok(guard::as_command(serve)?)
}

fn serve(signals: &Signals) -> io::Result<u8> {
    let mut link =
        Link::new(io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?)?;
    let mut node: Option<Node> = None;
    let (mut done, mut holding) = (false, false);
    while !(done && link.backlog() == 0) {
        let mut poller = Poller::new(signals);
        link.watch(&mut poller, Source::Link(0));
        node.iter_mut().for_each(|node| node.hold(holding || link.backlog() >= BACKLOG));
        node.iter().for_each(|node| node.watch(&mut poller));
        let (mut orders, mut events) = (Vec::new(), Vec::new());
        for source in poller.wait()? {
            match (source, &mut node) {
                (Source::Signals, node) => {
                    for notice in signals.take() {
                        match (notice, &mut *node) {
                            (Notice::Exited(pid, exit), Some(node)) => node.reaped(pid, exit, &mut events),
                            (Notice::Forward(signal), Some(node)) => {
                                node.obey(Order::Signal(signal), &mut events)
                            }
                            (Notice::Stop { .. } | Notice::Orphaned, _) => return Ok(1),
                            (_, None) => {}
                        }
                    }
                }
                (Source::Link(_), _) => match link.exchange(&mut orders) {
                    Ok(()) => {}
                    // The head has gone, or will name the mismatch itself.
                    Err(Broken::Closed | Broken::Version(_)) => return Ok(1),
                    Err(broken) => return Err(io::Error::other(format!("lost the launcher: {broken}"))),
                },
                (source, Some(node)) => node.ready(source, &mut events),
                (_, None) => {}
            }
        }
        for order in orders {
            match (order, &mut node) {
                (Order::Start(share), None) => node = Some(Node::start(&share, Input::Relayed, &mut events)),
                (Order::Hold(hold), _) => holding = hold,
                (order, Some(node)) => node.obey(order, &mut events),
                (_, None) => {}
            }
        }
        if let Some(mut node) = node.take_if(|node| node.is_over()) {
            family::kill_descendants();
            node.drain(&mut events);
            events.push(Event::Done);
            done = true;
        }
        events.iter().for_each(|event| link.send(event));
    }
    Ok(0)
}
