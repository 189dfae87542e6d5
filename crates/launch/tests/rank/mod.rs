//! What a rank must be able to do under any launcher. A test's ranks are copies of the test itself.

use std::time::Duration;
use std::{env, thread};

use weft_pmi::{Error, Job, MAX_VALUE};

/// Set for the copies.
pub const IS_RANK: &str = "TEST_IS_RANK";

/// The command line that runs the calling test alone.
pub fn this_test() -> Vec<String> {
    let (program, name) = (env::current_exe().unwrap(), thread::current().name().unwrap().to_owned());
    [program.to_str().unwrap(), &name, "--exact", "--include-ignored", "--nocapture", "--quiet"]
        .map(str::to_owned)
        .to_vec()
}

/// In a copy, trades values with the other ranks, prints `joined RANK/SIZE HOSTS`, and exits.
pub fn exchange_if_rank() {
    if env::var_os(IS_RANK).is_none() {
        return;
    }
    let job = Job::join().unwrap();
    let value = |rank: u32, length: usize| {
        (0..length).map(|index| (index as u32 * 7 + rank) as u8).collect::<Vec<_>>()
    };
    let lengths = [0, 1, 383, 384, MAX_VALUE];
    for length in lengths {
        job.publish(&format!("v{length}"), &value(job.rank(), length)).unwrap();
    }
    assert!(matches!(job.publish("long", &[0; MAX_VALUE + 1]), Err(Error::Unpublishable { .. })));
    job.fence().unwrap();
    let look_up_all = || {
        for (rank, length) in (0..job.size()).flat_map(|rank| lengths.map(|length| (rank, length))) {
            assert_eq!(job.lookup(rank, &format!("v{length}")).unwrap(), value(rank, length));
        }
    };
    look_up_all();
    assert!(matches!(job.lookup(0, "absent"), Err(Error::NotPublished { .. })));

    // Rank 0 comes late, so the others look values up while they wait in the fence.
    thread::scope(|scope| {
        scope.spawn(|| (0..3).for_each(|_| look_up_all()));
        thread::sleep(Duration::from_millis(if job.rank() == 0 { 200 } else { 0 }));
        job.fence().unwrap();
    });
    job.fence().unwrap();

    assert!(job.cores() >= 1 && !job.hostname().is_empty());
    let hosts: String = (0..job.size()).map(|rank| job.host_of(rank).to_string()).collect();
    println!("joined {}/{} {hosts}", job.rank(), job.size());
    job.finalize().unwrap();
    std::process::exit(0);
}

/// The sorted `joined` lines of a job's output.
pub fn joined(stdout: &str) -> Vec<String> {
    let mut lines: Vec<_> =
        stdout.lines().filter_map(|line| Some(line.strip_prefix("joined ")?.to_owned())).collect();
    lines.sort_unstable();
    lines
}
