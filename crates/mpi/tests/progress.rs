//! The progress loop and the global lock, through C programs.

use weft_testkit::{Program, run};

#[test]
fn a_call_that_succeeds_at_once_makes_progress() {
    Program::build("tests/c/polling.c").run(2, &[]).succeeds();
}

#[test]
fn a_second_thread_may_open_a_session_during_the_calls_of_the_first() {
    let program = Program::build("tests/c/bias.c");
    program.run(2, &[]).succeeds();
    program.run(2, &["without-membarrier"]).succeeds();
}

/// With more than 16 ranks, frames come through the inbox as well as through rings.
#[test]
fn a_receive_gets_the_message_that_a_probe_has_found() {
    let program = Program::build("tests/c/probes.c");
    for (ranks, cores) in [(2, "2"), (4, "4"), (18, "2")] {
        run(program.command(ranks).env("WEFT_CORES", cores)).succeeds();
    }
}

/// A communicator gets a VCI only on a host with two cores for each rank.
#[test]
fn threads_send_and_receive_on_vcis() {
    let program = Program::build("tests/c/vcis.c");
    for (ranks, single_copy) in [(1, "1"), (2, "1"), (3, "0")] {
        run(program.command(ranks).env("WEFT_CORES", "8").env("WEFT_SINGLE_COPY", single_copy)).succeeds();
    }
    run(program.command(1).arg("fault").env("WEFT_CORES", "8"))
        .fails_with(&["MPI_Abort was called with code 11"]);
}

#[test]
fn a_cycle_of_receives_on_a_vci_is_a_deadlock() {
    run(Program::build("tests/c/vcis.c").command(2).arg("deadlock").env("WEFT_CORES", "8"))
        .fails_with(&["deadlock", "MPI_Recv", "halo"]);
}

/// On a small host, more than two ranks would otherwise always be oversubscribed.
#[test]
fn ranks_with_a_core_each_spin_and_assist_each_other() {
    let program = Program::build("tests/c/spinning.c");
    for ranks in [3, 5] {
        run(program.command(ranks).env("WEFT_CORES", "8")).succeeds();
    }
}

#[test]
fn collectives_are_right_and_mismatches_found_among_spinning_ranks() {
    for source in ["tests/c/collectives.c", "tests/c/mismatch.c"] {
        run(Program::build(source).command(3).env("WEFT_CORES", "8")).succeeds();
    }
}
