//! The thread that does for an endpoint what must not wait for a call from the program. It makes and retires connections,
//! and keeps datagrams moving while the program computes.
//!
//! `protocol` decides about connections, `connections` carries that out, and `listener` takes the peers' datagrams.

mod connections;
mod listener;
mod protocol;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use connections::Connections;
pub use listener::Listener;
use listener::Notice;
use protocol::Protocol;
use weft_transport::{Peer, Result, sleep_on};

use crate::doorbell::Doorbell;
use crate::endpoint::{Endpoint, Resources};
use crate::fault;
use crate::lock::Guest;
use crate::orders::Order;

/// The notices that are read before the answers go out. With no such limit, a gather from thousands would never get any.
const BATCH: usize = 32;
/// The bounds of the pause between looks at datagrams that are not yet acknowledged.
const LOOKS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(16)];

pub struct Connector {
    listener: Listener,
    protocol: Protocol,
    connections: Connections,
    /// When to look at the endpoint's datagrams.
    next_look: Option<Instant>,
}

impl Connector {
    pub fn new(listener: Listener, resources: Resources, endpoint: Guest<Endpoint>) -> Self {
        let (budget, timeout) = (resources.queues.connections as usize, resources.setup.connect_timeout);
        let protocol = Protocol::new(budget, timeout, fastrand::u64(..));
        Self { listener, protocol, connections: Connections::new(resources, endpoint), next_look: None }
    }

    /// Runs until it is told to stop, or the device fails.
    pub fn run(mut self, orders: &Receiver<Order>, doorbell: &Doorbell) {
        if let Err(why) = self.serve(orders, doorbell) {
            self.connections.report(why);
        }
    }

    fn serve(&mut self, orders: &Receiver<Order>, doorbell: &Doorbell) -> Result<()> {
        let device = Arc::clone(&self.connections.resources.device);
        // A device has one queue of events, and only the main endpoint is sure to be polled.
        let device_events =
            (!self.connections.resources.setup.is_service()).then(|| device.context.event_fd());
        loop {
            let mut fds = vec![self.listener.arm()?, doorbell.fd()];
            fds.extend(device_events);
            doorbell.reset();
            for order in orders.try_iter() {
                if !self.obey(order)? {
                    return Ok(());
                }
            }
            if device_events.is_some() {
                fault::check_events(&device)?;
            }
            let has_more = self.read_notices()?;
            let due = self.protocol.advance(Instant::now(), &mut self.connections)?;
            let is_full = self.connections.send(|| self.protocol.next_message())?;
            if !has_more {
                let now = Instant::now();
                let retry = is_full.then(|| self.connections.resources.sender.retry_at(now));
                let next = [due, self.next_look, retry].into_iter().flatten();
                sleep_on(&fds, next.min().map_or(Duration::from_secs(3600), |next| next - now));
            }
            self.listener.disarm();
        }
    }

    /// False if the order is to stop.
    fn obey(&mut self, order: Order) -> Result<bool> {
        match order {
            Order::Connect(peer, address, need) if self.connections.learn(peer, &address) => {
                self.protocol.want(peer, need);
            }
            Order::Connect(peer, address, _) => {
                let why = format!("it is on another network, at {}", address.port);
                self.connections.report(fault::unreachable(&self.connections.resources.device, peer, &why));
            }
            Order::Retire(peer) => self.protocol.release(peer, Instant::now()),
            Order::Watch => drop(self.next_look.get_or_insert_with(|| Instant::now() + LOOKS[1])),
            Order::Forget(peer, answer) => {
                self.protocol.forget(peer, &mut self.connections)?;
                self.connections.forget(peer)?;
                let _ = answer.send(());
            }
            Order::Stop => return Ok(false),
        }
        Ok(true)
    }

    /// Acts on a batch of notices, and looks at the endpoint's datagrams if that is due. Says whether more may wait.
    fn read_notices(&mut self) -> Result<bool> {
        let (mut count, mut is_woken, mut receipts) = (0, false, Vec::<(Peer, u64)>::new());
        while count < BATCH
            && let Some((envelope, notice)) = self.listener.receive()?
        {
            count += 1;
            let Some(peer) = self.connections.resources.sender_of(&envelope) else { continue };
            match notice {
                Notice::WakeUp => is_woken = true,
                Notice::Receipt(messages) => receipts.push((peer, messages)),
                Notice::Hello(hello) if self.connections.learn(peer, &hello.address) => {
                    self.protocol.receive(peer, &hello.message, Instant::now(), &mut self.connections)?;
                }
                Notice::Hello(_) => {}
            }
        }
        if !receipts.is_empty() {
            self.connections.enter(|endpoint| {
                receipts.iter().for_each(|&(peer, messages)| endpoint.note_receipt(peer, messages));
                Ok(())
            })?;
        }
        let now = Instant::now();
        if is_woken || self.next_look.is_some_and(|look| look <= now) {
            // Entering interrupts the program, which is needless while that polls.
            let is_attended = self.connections.resources.is_attended.swap(false, Ordering::Relaxed);
            let due = if is_attended && !is_woken {
                Some(now + LOOKS[1])
            } else {
                self.connections.enter(Endpoint::tend_datagrams)?
            };
            self.next_look = due.map(|due| due.clamp(now + LOOKS[0], now + LOOKS[1]));
        }
        Ok(count == BATCH)
    }
}
