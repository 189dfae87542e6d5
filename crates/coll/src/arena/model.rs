//! The flags under loom, which tries every order that a weakly ordered processor allows.

use loom::cell::UnsafeCell;
use loom::sync::{Arc, atomic as sync};
use loom::thread;

#[expect(clippy::duplicate_mod, reason = "the same code, on loom's atomics")]
#[path = "flags.rs"]
mod flags;

use flags::{Flag, Sleepers};

fn await_value(flag: &Flag, value: u64) {
    while flag.get() != value {
        thread::yield_now();
    }
}

#[test]
fn a_buffer_is_read_after_its_post_and_reused_after_its_release() {
    loom::model(|| {
        let shared = Arc::new((UnsafeCell::new(0), Flag::default(), Flag::default()));
        let theirs = shared.clone();
        let reader = thread::spawn(move || {
            let (buffer, posted, released) = &*theirs;
            for position in 1..=2 {
                await_value(posted, position);
                // SAFETY: loom fails the test if this races.
                assert_eq!(buffer.with(|value| unsafe { *value }), position);
                released.set(position);
            }
        });
        let (buffer, posted, released) = &*shared;
        for position in 1..=2 {
            await_value(released, position - 1);
            // SAFETY: as above.
            buffer.with_mut(|value| unsafe { *value = position });
            posted.set(position);
        }
        reader.join().unwrap();
    });
}

#[test]
fn a_rank_that_misses_a_flag_is_woken() {
    loom::model(|| {
        let shared = Arc::new((Flag::default(), Sleepers::default()));
        let sleepers = [1, 2 + Sleepers::BITS].map(|rank| {
            let shared = shared.clone();
            thread::spawn(move || {
                shared.1.add(rank);
                u64::from(shared.0.get() == 0) << (rank % Sleepers::BITS)
            })
        });
        shared.0.set(1);
        let woken = shared.1.take(false);
        sleepers.into_iter().for_each(|asleep| assert_eq!(asleep.join().unwrap() & !woken, 0));
    });
}
