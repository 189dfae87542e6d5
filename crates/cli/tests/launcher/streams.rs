//! Standard input and output.

use std::io::{Read, Write};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::{HERE_AND_AWAY, Job, command, eventually, run};

#[test]
fn all_input_reaches_rank_0_and_its_bytes_come_back_unchanged() {
    let input: Vec<u8> =
        (0..3_000_001u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    for hosts in HERE_AND_AWAY {
        let mut job = Job::start(&mut command(&format!("{hosts} -n 3 cat"), ""));
        let (mut stdin, bytes) = (job.child.stdin.take().unwrap(), input.clone());
        let feeder = thread::spawn(move || stdin.write_all(&bytes).unwrap());
        assert!(job.finish().assert(0, "").stdout == input);
        feeder.join().unwrap();
    }
}

#[test]
fn lines_of_different_ranks_never_mix() {
    // `tr` writes in blocks that end in the middle of lines.
    let script = "yes $(printf '%0997d' 0) | head -n 500 | tr 0 $PMI_RANK";
    for hosts in HERE_AND_AWAY {
        let expected: Vec<String> = (0..2000).map(|line| (line / 500).to_string().repeat(997)).collect();
        let job = Job::start(&mut command(&format!("{hosts} -n 4"), script));
        // Nor does a reader that pauses, as a pager does, make the launcher give up on a line.
        thread::sleep(Duration::from_millis(1500));
        assert!(job.finish().lines() == expected);
    }
}

#[test]
fn a_prompt_appears_before_its_answer() {
    for hosts in HERE_AND_AWAY {
        let mut job =
            Job::start(&mut command(&format!("{hosts} -n 1"), "printf 'size? '; read n; echo got $n"));
        let mut prompt = [0; 6];
        job.stdout.as_mut().unwrap().read_exact(&mut prompt).unwrap();
        assert_eq!(&prompt, b"size? ");
        writeln!(job.child.stdin.as_mut().unwrap(), "12").unwrap();
        assert_eq!(job.finish().lines(), ["got 12"]);
    }
}

#[test]
fn an_unfinished_line_neither_blocks_others_nor_joins_theirs() {
    let mut job = Job::start(&mut command(
        "-n 2 -l",
        "if [ $PMI_RANK = 0 ]; then printf 'size? '; cat; else sleep 0.3; echo other; fi",
    ));
    let mut lines = [job.line(), job.line()];
    lines.sort();
    assert_eq!(lines, ["[0] size? ", "[1] other"]);
    job.finish().assert(0, "");
    assert_eq!(run("-n 2", "printf $PMI_RANK").lines(), ["0", "1"]);
}

#[test]
fn no_output_is_lost_when_a_rank_fails() {
    for hosts in HERE_AND_AWAY {
        let ended = run(
            &format!("{hosts} -n 2"),
            "[ $PMI_RANK = 1 ] && exec sleep 600; seq 50000; printf last >&2; kill -ABRT $$",
        );
        assert!(ended.assert(134, "last\nweft: rank 0").stdout.ends_with(b"\n49999\n50000\n"));
    }
}

#[test]
fn a_reader_that_leaves_ends_the_job_quietly() {
    let mut job = Job::start(&mut command("-n 2 yes", ""));
    assert_eq!(job.line(), "y");
    job.stdout = None;
    assert_eq!(job.finish().assert(141, "").stderr, "");
}

#[test]
fn a_reader_that_stalls_cannot_keep_the_job_alive() {
    for hosts in HERE_AND_AWAY {
        let mut job = Job::start(&mut command(&format!("{hosts} -n 2 yes"), ""));
        job.line();
        job.signal(Signal::TERM);
        assert_eq!(eventually("the launcher to exit", || job.child.try_wait().unwrap()).code(), Some(143));
        job.finish();
    }
}

#[test]
fn a_filter_may_finish_after_its_rank_has_failed() {
    for hosts in HERE_AND_AWAY {
        let ended = run(&format!("{hosts} -n 1"), "(sleep 0.1; echo reason) & exit 3");
        assert_eq!(ended.assert(3, "exited").stdout, b"reason\n");
    }
}

#[test]
fn a_slow_reader_loses_nothing_that_a_filter_still_holds() {
    for hosts in HERE_AND_AWAY {
        let job =
            Job::start(&mut command(&format!("{hosts} -n 1"), "yes $(printf '%0999d' 0) | head -n 5000 &"));
        thread::sleep(Duration::from_millis(2500));
        assert_eq!(job.finish().assert(0, "").stdout.len(), 5_000_000);
    }
}

#[test]
fn a_stalled_reader_does_not_hide_a_remote_failure() {
    let mut job =
        Job::start(&mut command("-host away,localhost", "[ $PMI_RANK = 1 ] && exec yes; read go; exit 3"));
    job.line();
    thread::sleep(Duration::from_millis(500));
    writeln!(job.child.stdin.as_mut().unwrap()).unwrap();
    eventually("the other rank to end", || {
        (!job.processes().iter().any(|line| line == "yes\0")).then_some(())
    });
    job.finish().assert(3, "rank 0 (away) exited");
}
