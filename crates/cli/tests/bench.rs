//! `weft bench`: that every case runs and reports. No time is judged.

use std::process::Command;

use weft_testkit::run;

fn bench(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weft"));
    command.args(["bench", "--duration", "1", "--max-size", "131072"]).args(arguments.split_whitespace());
    command
}

#[test]
fn with_no_arguments_it_prints_latency_bandwidth_and_a_get() {
    let table = run(&mut bench("")).succeeds().stdout;
    assert!(
        ["latency", "MB/s", "shmem_long_g", "p99 us", "131072"].iter().all(|word| table.contains(word)),
        "{table}"
    );
}

#[test]
fn every_case_is_saved_loaded_and_plotted() {
    let folder = tempfile::tempdir().unwrap();
    let in_folder = |arguments| run(bench(arguments).current_dir(&folder));
    let measured = in_folder("all -n 3 --btl shm --save first.json --format csv").succeeds().stdout;
    let cases: std::collections::BTreeSet<_> =
        measured.lines().skip(1).map(|row| row.split(',').next()).collect();
    assert_eq!(cases.len(), 14);
    let loaded = in_folder("--load first.json --plot curves.svg --format csv").succeeds().stdout;
    assert_eq!(loaded.replace("first: ", ""), measured);
    assert!(std::fs::read_to_string(folder.path().join("curves.svg")).unwrap().contains("first: shm"));
    in_folder("--load curves.svg").fails_with(&["curves.svg", "--save"]);
}

#[test]
fn pairs_measures_every_link() {
    let table = run(&mut bench("pairs -n 3")).succeeds().stdout;
    assert_eq!(
        table.lines().filter(|line| line.starts_with(' ') && line.contains("(rank 2)")).count(),
        4,
        "{table}"
    );
}

#[test]
fn a_failure_loses_neither_an_old_file_nor_the_other_results() {
    let folder = tempfile::tempdir().unwrap();
    let in_folder = |arguments| run(bench(arguments).current_dir(&folder).env("WEFT_VERBS_DEVICE", "none"));
    let saved = || std::fs::read_to_string(folder.path().join("run.json")).unwrap();
    in_folder("g barrier --btl verbs,shm --save run.json").fails_with(&["the case g failed on verbs"]);
    let before = saved();
    assert_eq!(before.matches("\"shm\"").count(), 2, "{before}");
    in_folder("g --btl verbs --save run.json").fails_with(&["failed on verbs"]);
    in_folder("g --host a:x --save run.json").fails_with(&["number of slots"]);
    assert_eq!(saved(), before);
    in_folder("--save missing/run.json").fails_with(&["folder that exists"]);
    in_folder("--plot curves.png").fails_with(&["only SVG"]);
}
