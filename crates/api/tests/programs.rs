//! Programs that must not compile, and the examples, which must run.

use weft_testkit::{Program, root, run, tool};

#[test]
fn unsound_programs_do_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/refused/*.rs");
}

#[test]
fn the_examples_agree_in_rust_and_in_c() {
    // `cargo test` builds the examples beside the tests, unless it is told to build only one target.
    let binary = std::env::current_exe().unwrap();
    let built = binary.ancestors().nth(2).unwrap().join("examples");
    for (name, expected) in [
        ("ring", "the token passed 4 ranks\n"),
        ("halo", "the heat is 16.000 after 100 steps, and 0.0287 of it has reached the last rank\n"),
        ("hash_table", "4000 keys were stored and found\n"),
    ] {
        assert_eq!(
            Program::build(root().join(format!("examples/{name}.c"))).run(4, &[]).succeeds().stdout,
            expected
        );
        assert_eq!(run(tool("mpiexec").args(["-n", "4"]).arg(built.join(name))).succeeds().stdout, expected);
    }
}
