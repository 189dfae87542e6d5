//! The compiler wrappers, `--stats`, `weft doctor` and `weft completions`.

use std::fs;
use std::process::Command;

use weft_testkit::{Program, prefix, run, tool};

#[test]
fn the_wrappers_show_what_they_would_run() {
    let root = prefix().canonicalize().unwrap().display().to_string();
    let shown = |name, args: &[&str]| {
        run(tool(name).args(args).env("WEFT_CC", "ccache gcc"))
            .succeeds()
            .stdout
            .replace('"', "")
            .replace(&root, "P")
    };
    assert_eq!(
        shown("mpicc", &["-show", "a.c"]),
        "ccache gcc -IP/include a.c -LP/lib -Wl,-rpath,P/lib -lmpi_abi\n"
    );
    assert_eq!(shown("oshc++", &["-c", "a.cc", "--showme", "-cxx=clang++"]), "clang++ -IP/include -c a.cc\n");
    assert_eq!(shown("mpicxx", &["-showme:compile"]), "-IP/include\n");
    assert_eq!(shown("weft", &["cc", "--showme:libs"]), "mpi_abi\n");
    run(tool("mpicc").arg("a.c").env("WEFT_CC", "no-such-cc"))
        .fails_with(&["cannot run the compiler no-such-cc"]);
}

#[test]
fn the_pkg_config_file_has_this_version() {
    let text = fs::read_to_string(prefix().join("lib/pkgconfig/weft.pc")).unwrap();
    assert!(text.contains(concat!("\nVersion: ", env!("CARGO_PKG_VERSION"), "\n")), "update scripts/weft.pc");
}

#[test]
fn stats_account_for_waits_and_bytes() {
    let program = Program::build("tests/c/hard_places.c");
    let outcome = run(tool("mpiexec").args(["--stats", "-n", "2"]).arg(program.path())).succeeds();
    let stats = &outcome.stderr;
    let ring: u64 = (0..8).map(|step| 4 << (3 * step)).sum();
    for rank in [0, 1] {
        assert_eq!(outcome.bytes_sent(rank, "shm").expect(stats).iter().sum::<u64>(), ring, "{stats}");
    }
    assert!(stats.contains("MPI_Sendrecv"), "{stats}");
}

#[test]
fn the_doctor_tries_shared_memory_and_names_what_to_fix() {
    // With no device and no provider to be found, it needs no network.
    let doctor = || {
        let mut command = tool("weft");
        command
            .arg("doctor")
            .env("WEFT_VERBS_DEVICE", "none")
            .env("FI_PROVIDER", "none")
            .env("WEFT_SSH", "false");
        command
    };
    let outcome = run(doctor().env("WEFT_VERBSE", "1"));
    for words in ["  CPUs  ", "  memlock  ", "shm         works", "FIX         WEFT_VERBSE is not a setting"]
    {
        assert!(outcome.stdout.contains(words) && outcome.status == Some(1), "{words}: {outcome:#?}");
    }
    let outcome = run(doctor().args(["-host", "localhost,away"]));
    assert!(outcome.stdout.contains("FIX         cannot start ranks on away"), "{outcome:#?}");
    assert_eq!(outcome.stdout.matches("cannot start ranks").count(), 1, "{outcome:#?}");
    let outcome = run(doctor().env("WEFT_BTL", "verbs"));
    assert!(outcome.stdout.contains("WEFT_BTL    fails") && outcome.status == Some(1), "{outcome:#?}");
}

#[test]
fn completions_complete() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(weft "$@"); COMP_CWORD=$#
                    _weft weft "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [("do", "doctor\n"), ("run --st", "--stats\n"), ("doctor --", "--host --help\n")]
    {
        let mut shell = Command::new("bash");
        shell.args(["-c", script]).arg(prefix().join("bin/weft")).args(typed.split(' '));
        assert_eq!(run(&mut shell).succeeds().stdout, offered);
    }
    assert!(run(tool("weft").args(["completions", "zsh"])).succeeds().stdout.starts_with("#compdef weft"));
}
