//! Weft's own launcher across "hosts": a stand-in for ssh, and libfabric on loopback.

use weft_testkit::{Outcome, root, run, tool};

use crate::program;

fn across_hosts(case: &str) -> Outcome {
    let mut command = tool("mpiexec");
    command.env("WEFT_SSH", root().join("crates/cli/tests/launcher/remote-shell"));
    command.env("WEFT_SUBNET", "127.0.0.0/8").env("WEFT_BTL", "shm,ofi");
    run(command.args(["-host", "left:1,right:2"]).arg(program("hangs.c").path()).arg(case))
}

#[test]
#[ignore = "needs libfabric1"]
fn a_deadlock_is_found() {
    across_hosts("cycle").fails_with(&["weft: deadlock", "cycle: 0 -> 1 -> 2 -> 0"]);
    across_hosts("wrong_tag").fails_with(&["weft: deadlock", "only its tag differs"]);
}

#[test]
#[ignore = "needs libfabric1"]
fn a_slow_or_stopped_rank_is_none() {
    for case in ["slow_rank", "stopped_rank"] {
        assert_eq!(across_hosts(case).succeeds().stderr, "");
    }
}

#[test]
#[ignore = "needs libfabric1"]
fn the_status_is_the_failing_ranks_and_not_that_of_peers_who_lose_it() {
    for (case, status) in [("aborting", 42), ("crash", 139)] {
        assert_eq!(across_hosts(case).fails_with(&["weft: rank 1 (right)"]).status, Some(status));
    }
}
