//! Whole jobs over `verbs`, on pretend hosts with each profile of the model NIC.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use weft_model_nic::{Fabric, PROFILES};
use weft_testkit::{Program, root, run, run_within, tool};

static TRAFFIC: LazyLock<Program> = LazyLock::new(|| Program::build("fabrics/traffic.c"));

fn lossy(profile: &str) -> Fabric {
    Fabric::start(&format!("{profile},loss=5,ack_loss=5,haste=16")).unwrap()
}

fn job(fabric: &Fabric, hosts: &str, program: &Program, arguments: &str) -> Command {
    let mut command = tool("mpiexec");
    fabric
        .attach(&mut command)
        .args(["-v", "-host", hosts])
        .arg(program.path())
        .args(arguments.split_whitespace());
    command
}

#[test]
fn messages_of_every_size_arrive() {
    for profile in PROFILES {
        let fabric = lossy(profile);
        let outcome = run(&mut job(&fabric, "a:2,b", &TRAFFIC, "sizes remap fork")).succeeds();
        assert!(outcome.stdout.contains("all bytes right"), "{outcome:#?}");
        assert!(
            outcome.stderr.contains("verbs to 2 of 3 ranks") && !outcome.stderr.contains("warning"),
            "{outcome:#?}"
        );
    }
}

#[test]
fn windows_and_openshmem_are_right() {
    let build = |source: &str| Program::build(root().join("crates").join(source));
    let programs = [(build("mpi/tests/c/windows.c"), "2"), (build("shmem/tests/c/shmem_order.c"), "2")];
    for profile in PROFILES {
        for (program, arguments) in &programs {
            // With so few queue pairs, connections are retired all the while.
            let fabric = lossy(&format!("{profile},max_qp=28"));
            run(&mut job(&fabric, "a:2,b,c", program, arguments)).succeeds();
            assert!(fabric.report().total(|counters| counters.sends) > 100);
        }
    }
}

fn host_list(hosts: u64, each: u64) -> String {
    (0..hosts).map(|host| format!("host{host}:{each}")).collect::<Vec<_>>().join(",")
}

fn is_full() -> bool {
    std::env::var_os("FULL").is_some()
}

/// Each rank has a share of 16 queue pairs, and would need several times as many for a connection to every peer.
#[test]
fn an_alltoall_keeps_to_a_small_share_of_the_queue_pairs() {
    let program = Program::build("tests/alltoall.c");
    let small = PROFILES.map(|profile| (profile, 4, 3));
    for (profile, hosts, each) in small.into_iter().chain(is_full().then_some(("mlx5-ib", 8, 16))) {
        let fabric = lossy(&format!("{profile},max_qp={}", 16 * each));
        let mut command = job(&fabric, &host_list(hosts, each), &program, "");
        run_within(&mut command, Duration::from_secs(10 * hosts * each)).succeeds();
        // Connections are not made again and again.
        let report = fabric.report();
        assert!(report.highest(|c| c.most_pairs) <= 16 && report.highest(|c| c.pairs_made) <= 32, "{report}");
    }
}

/// The full form pins 27 MiB on rank 0, so it needs `CAP_IPC_LOCK` or a memlock limit of 256 MiB.
#[test]
fn a_repeated_alltoall_registers_nothing_after_its_first_round() {
    let program = Program::build("tests/repeated.c");
    let hosts = if is_full() { format!("a,{}", host_list(8, 25)) } else { "a,b:3,c:3".into() };
    let fabric = Fabric::start("mlx5-ib").unwrap();
    let mut command = job(&fabric, &hosts, &program, "");
    let mut child =
        command.env("MPIEXEC_TIMEOUT", "600").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let [once, often] = [(); 2].map(|()| {
        assert_eq!(lines.next().unwrap().unwrap(), "paused");
        let registrations = fabric.report().total(|counters| counters.registrations);
        writeln!(child.stdin.as_ref().unwrap()).unwrap();
        registrations
    });
    assert!(child.wait().unwrap().success());
    assert_eq!(once, often);
}

#[test]
fn a_stream_rings_fewer_doorbells_than_it_has_messages() {
    let (program, fabric) = (Program::build("tests/stream.c"), Fabric::start("mlx5-ib").unwrap());
    run(&mut job(&fabric, "a,b", &program, "2000")).succeeds();
    let report = fabric.report();
    assert!(report.highest(|c| c.sends) > 2000 && report.highest(|c| c.doorbells) < 500, "{report}");
    assert!(report.total(|c| c.receives) > 8 * report.total(|c| c.receive_doorbells), "{report}");
}

#[test]
fn flow_control_for_a_rank_that_has_exited_is_dropped() {
    let program = Program::build(root().join("crates/mpi/tests/c/paused_exit.c"));
    for profile in ["mlx5-ib", "irdma"] {
        run(&mut job(&Fabric::start(&format!("{profile},haste=16,delay=5")).unwrap(), "a,b", &program, ""))
            .succeeds();
    }
}

/// The second session begins after `MPI_Finalize`. With few queue pairs, the frames go in datagrams.
#[test]
fn a_rank_of_sessions_may_end_at_once_whatever_is_lost() {
    let program = Program::build(root().join("crates/mpi/tests/c/sessions.c"));
    for (profile, arguments) in
        [("mlx5-roce", "exec world"), ("irdma,max_qp=16,send_errors=2", "_exit world")]
    {
        let fabric = Fabric::start(&format!("{profile},loss=5,ack_loss=30,haste=16")).unwrap();
        run(&mut job(&fabric, "a,b,c", &program, arguments)).succeeds();
    }
}

/// Has `cause` a fault while two ranks talk, and returns what the job says as it fails.
fn after_a_fault(cause: impl FnOnce(&Fabric)) -> String {
    let fabric = lossy("mlx5-roce");
    let mut command = job(&fabric, "a,b", &TRAFFIC, "chat");
    command.env("MPIEXEC_TIMEOUT", "120").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut child, mut line, mut errors) = (command.spawn().unwrap(), String::new(), String::new());
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    cause(&fabric);
    child.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
    assert!(!child.wait().unwrap().success() && line == "waiting\n", "{line}{errors}");
    errors
}

#[test]
fn a_dead_link_is_named() {
    let errors = after_a_fault(|fabric| ["a", "b"].into_iter().for_each(|host| fabric.set_link(host, false)));
    assert!(
        errors.contains("lost the connection to rank") && errors.contains("the port is down"),
        "{errors}"
    );
}

#[test]
fn a_failed_device_is_named() {
    let errors = after_a_fault(|fabric| ["a", "b"].into_iter().for_each(|host| fabric.fail_device(host)));
    assert!(errors.contains("the device has failed or been removed on mlx5_0"), "{errors}");
}
