//! What `#[weft::test]` expands to. Not a stable interface.

use std::io::Write;
use std::process::{ExitCode, Termination};
use std::time::Duration;

use weft_launch::{Plan, Program};

use crate::World;

/// Names the test in the processes that are its ranks.
const RANK_OF: &str = "__WEFT_TEST";
/// Each rank says so, which tells a test that passed from one that was never found.
const PASSED: &str = "weft: this rank passed\n";
/// Deadlocks are found within seconds. This ends a test that spins.
const TIME_LIMIT: Duration = Duration::from_secs(600);

/// Starts `ranks` copies of this test program that run only this test, or is one of them.
pub fn run<R: Termination>(ranks: u32, module: &str, name: &str, test: fn(&World) -> R) {
    // The test harness leaves out the name of the crate.
    let name = module.split("::").skip(1).chain([name]).collect::<Vec<_>>().join("::");
    if std::env::var(RANK_OF).is_ok_and(|running| running == name) {
        let world = crate::init().unwrap_or_else(|why| panic!("{why}"));
        if test(&world).report() != ExitCode::SUCCESS {
            world.abort(1, "the test returned an error");
        }
        drop(world);
        let _ = std::io::stderr().write_all(PASSED.as_bytes());
        // The harness of a `should_panic` test would take a return for a failure.
        std::process::exit(0);
    }

    let arguments = [&name, "--exact", "--include-ignored", "--nocapture", "--quiet", "--test-threads=1"];
    let program = Program::new(std::env::current_exe().expect("the test's own path")).args(arguments);
    let program = program.env(RANK_OF, &name).ranks(ranks);
    let plan = Plan { tag_output: true, timeout: Some(TIME_LIMIT), ..Plan::new(program) };
    let output = weft_launch::output(&plan).unwrap_or_else(|why| panic!("cannot start the ranks: {why}"));
    print!("{}", String::from_utf8_lossy(&output.stdout));
    let errors = String::from_utf8_lossy(&output.stderr);
    let (passes, others): (Vec<_>, Vec<_>) =
        errors.split_inclusive('\n').partition(|line| line.ends_with(PASSED));
    assert!(output.status.success() && passes.len() == ranks as usize, "a rank failed:\n{}", others.concat());
    eprint!("{}", others.concat());
}
