//! The performance variables that there are, and where each comes from.

use weft_engine::{Access, Engine, Tally};
use weft_pml::{Pending, Pml, Traffic};

use super::categories::Category::{self, Messages, OneSided, Queues, Waits};

/// What sort of quantity a variable is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// How much of something there is now.
    Level,
    /// How often something has happened.
    Counter,
    /// A sum of bytes.
    Aggregate,
    /// A sum of times, which the source has in nanoseconds and the program gets in seconds.
    Timer,
}
use Class::*;

pub struct Variable {
    pub name: &'static str,
    pub category: Category,
    pub class: Class,
    /// Its value since the rank started. Only that of a level ever falls.
    pub source: fn(&Engine) -> u64,
    pub about: &'static str,
}

impl Variable {
    /// Whether the engine counts it only once it has been asked to.
    pub fn needs_measuring(&self) -> bool {
        matches!(self.category, OneSided | Waits)
    }
}

/// The sum of `part` over the BTLs that this rank has sent over. It gets the name of each.
fn sent(engine: &Engine, part: impl Fn(&str, Traffic) -> u64) -> u64 {
    engine.traffic().into_iter().map(|(btl, traffic)| part(btl, traffic)).sum()
}

fn sent_over(engine: &Engine, wanted: &str) -> u64 {
    sent(engine, |btl, it| if btl == wanted { it.eager + it.streamed + it.direct } else { 0 })
}

fn accesses(engine: &Engine, kind: Access) -> Tally {
    let mut sum = Tally::default();
    engine.accesses().values().for_each(|tallies| sum += tallies[kind as usize]);
    sum
}

fn pending(engine: &Engine, is_counted: fn(&Pending) -> bool) -> u64 {
    total(engine, |pml| pml.pending().filter(|(_, pending)| is_counted(pending)).count())
}

fn total(engine: &Engine, count: impl Fn(&Pml) -> usize) -> u64 {
    engine.each_core().map(|core| count(&core.pml) as u64).sum()
}

macro_rules! variables {
    ($($name:ident: $category:ident, $class:ident, $source:expr, $about:literal;)*) => {
        /// By index.
        pub static VARIABLES: &[Variable] = &[$(Variable {
            name: stringify!($name),
            category: $category,
            class: $class,
            source: $source,
            about: $about,
        }),*];
    };
}

// The first three have the names that MPICH gives them, which tools look for.
variables! {
    posted_recvq_length: Queues, Level, |engine| pending(engine, |it| matches!(it, Pending::Receive(..))),
        "The receives that wait for a message";
    unexpected_recvq_length: Queues, Level, |engine| total(engine, |pml| pml.unmatched().count()),
        "The messages that wait for a receive";
    unexpected_recvq_buffer_size: Queues, Level, |engine| total(engine, Pml::unexpected_bytes),
        "The bytes that are held for messages that wait for a receive";
    pending_sends: Queues, Level, |engine| pending(engine, |it| matches!(it, Pending::Send(..))),
        "The sends that wait for their receiver, or for room";

    eager_bytes_sent: Messages, Aggregate, |engine| sent(engine, |_, it| it.eager),
        "The bytes sent through Weft's buffers before their receive was known";
    rendezvous_bytes_sent: Messages, Aggregate, |engine| sent(engine, |_, it| it.streamed),
        "The bytes sent through Weft's buffers once their receive was known";
    single_copy_bytes_sent: Messages, Aggregate, |engine| sent(engine, |_, it| it.direct),
        "The bytes sent straight to the receiver's buffer";
    shm_bytes_sent: Messages, Aggregate, |engine| sent_over(engine, "shm"), "The bytes sent over shared memory";
    verbs_bytes_sent: Messages, Aggregate, |engine| sent_over(engine, "verbs"), "The bytes sent over verbs";
    ofi_bytes_sent: Messages, Aggregate, |engine| sent_over(engine, "ofi"), "The bytes sent over libfabric";

    puts: OneSided, Counter, |engine| accesses(engine, Access::Put).count, "The puts that were started";
    put_bytes: OneSided, Aggregate, |engine| accesses(engine, Access::Put).bytes, "The bytes of the puts";
    gets: OneSided, Counter, |engine| accesses(engine, Access::Get).count, "The gets that were started";
    get_bytes: OneSided, Aggregate, |engine| accesses(engine, Access::Get).bytes, "The bytes of the gets";
    atomics: OneSided, Counter, |engine| accesses(engine, Access::Atomic).count,
        "The accumulates and other atomic operations that were started";
    atomic_bytes: OneSided, Aggregate, |engine| accesses(engine, Access::Atomic).bytes,
        "The bytes that the atomic operations reached at their targets";

    wait_time: Waits, Timer, |engine| engine.time_waited().as_nanos() as u64,
        "The seconds of the waits that have ended, summed over threads";
}
