//! Random, checked traffic finds no wrong byte, no false deadlock and no growth in memory.
//!
//! Each test lasts `SOAK_SECONDS`, which is 10 by default and 600 in full. `SOAK_SEED` varies the traffic.

use std::env;
use std::time::Duration;

use weft_testkit::{Program, run_within};

fn soak(btl: &str) {
    let seconds: u64 = env::var("SOAK_SECONDS").map_or(10, |text| text.parse().expect("whole seconds"));
    let program = Program::build("tests/soak.c");
    let mut command = program.command(3);
    command.arg(seconds.to_string()).args(env::var("SOAK_SEED")).env("WEFT_BTL", btl);
    let outcome = run_within(&mut command, Duration::from_secs(seconds + 180)).succeeds();
    assert!(outcome.stdout.matches(" rounds;").count() == 3 && outcome.stderr.is_empty(), "{outcome:#?}");
    print!("{}", outcome.stdout);
}

#[test]
#[ignore = "needs time"]
fn on_shared_memory() {
    soak("shm");
}

#[test]
#[ignore = "needs time, and libfabric1"]
fn on_libfabric() {
    soak("ofi");
}
