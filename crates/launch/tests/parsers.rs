//! Command lines and hostfiles, as people write them.

use std::time::Duration;

use proptest::prelude::*;
use weft_launch::{Binding, Invocation, Level, Plan, Program, parse_args, parse_host_list, parse_hostfile};

fn plan(line: &str) -> Result<Plan, String> {
    match parse_args(line.split_whitespace().map(Into::into)).map_err(|error| error.to_string())? {
        Invocation::Run(plan) => Ok(plan),
        other => Err(format!("{other:?}")),
    }
}

#[test]
fn both_dialects_say_the_same() {
    let open_mpi = "--allow-run-as-root --oversubscribe --mca btl self,vader -np 4 -H a,b -N 2 -x A=1 --tag-output p -n 9";
    assert_eq!(plan(open_mpi), plan("-n 4 -hosts a,b -ppn 2 -genv A 1 -l p -n 9"));
    let plan = plan(open_mpi).unwrap();
    assert_eq!(plan.programs, [Program::new("p").args(["-n", "9"]).ranks(4)]);
    assert_eq!((plan.hosts, plan.ranks_per_host), (parse_host_list("a,b").unwrap(), Some(2)));
}

#[test]
fn each_program_has_its_own_options() {
    let plan = plan("--timeout=1.5 -n2 -env A 1 p x : --np=3 -x B=2=3 -- -q").unwrap();
    let expected =
        [Program::new("p").args(["x"]).ranks(2).env("A", "1"), Program::new("-q").ranks(3).env("B", "2=3")];
    assert_eq!((plan.programs, plan.timeout), (expected.to_vec(), Some(Duration::from_millis(1500))));
}

#[test]
fn binding_options_combine() {
    let binding = |line| plan(line).unwrap().binding;
    assert_eq!(binding("--map-by socket --bind-to none p"), Binding::None);
    assert_eq!(binding("--map-by :OVERSUBSCRIBE p"), Binding::Share);
    assert_eq!(
        binding("--map-by socket:PE=4 p"),
        Binding::To { level: Level::Core, width: 4, spread: Some(Level::Package) }
    );
    assert_eq!(
        binding("-bind-to hwthread:2 p"),
        Binding::To { level: Level::Thread, width: 2, spread: None }
    );
}

#[test]
fn mistakes_are_named() {
    for (line, words) in [
        ("-n 2", "no program"),
        ("-n 2 p :", "no program"),
        ("-n", "ends too soon after -n"),
        ("-n 0 p", "-n takes a whole number"),
        ("-np ./p", "not \"./p\""),
        ("--frobnicate p", "--frobnicate is not an option"),
        ("--tag-output=no p", "takes no value"),
        ("--bind-to cpu p", "--bind-to takes none, hwthread"),
        ("--timeout nan p", "positive number of seconds"),
        ("-f /no/such/file p", "cannot read hostfile /no/such/file"),
        ("-host -oSomething p", "is not a host name"),
    ] {
        let error = plan(line).unwrap_err();
        assert!(error.contains(words), "{line}: {error}");
    }
}

#[test]
fn hostfiles_are_read_as_people_write_them() {
    let expected = parse_host_list("a:4,b:2,c").unwrap();
    for text in [
        &b"a:4\nb:2\nc"[..],
        b"\xef\xbb\xbfA slots=4\r\n\r\n# caf\xe9\r\nb\tSLOTS = 2  max_slots=8 # two\r\nc\r\n",
        b"a\na\nb\na:2\nB\nd slots=0\n  c  \n",
        b"a 4\rb:2:ifhn=10.0.0.1\rc\r",
    ] {
        assert_eq!(parse_hostfile("file", text).unwrap(), expected, "{}", text.escape_ascii());
    }
    let names: Vec<_> =
        parse_host_list("fe80::1,[::2]:4,Me@Host").unwrap().into_iter().map(|host| host.name).collect();
    assert_eq!(names, ["fe80::1", "::2", "Me@host"]);
}

#[test]
fn a_bad_line_is_named_with_its_number() {
    for bad in
        ["b:four", "b slots=-1", "b slot=2", "b:2 slots=3", "b,c", "b c", "slots=4", "b[1-4]", "b slots="]
    {
        let error = parse_hostfile("file", format!("# hosts\r\na\r\n{bad}\r\n").as_bytes()).unwrap_err();
        assert!(error.to_string().starts_with("file, line 3: "), "{bad}: {error}");
    }
    assert!(parse_hostfile("file", b"\xff\xfea\0").unwrap_err().to_string().contains("UTF-16"));
    assert!(parse_hostfile("file", b"# none\n").unwrap_err().to_string().contains("names no host"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), ..Default::default() })]

    #[test]
    fn no_hostfile_yields_a_name_that_a_shell_would_act_on(text in r"([a-c\-:@=#\[\] \t\n;$é]|slots|[0-9]{1,11}){0,20}") {
        for host in parse_hostfile("file", text.as_bytes()).unwrap_or_default() {
            prop_assert!(!host.name.starts_with('-') && !host.name.contains([' ', ';', '$']) && host.slots != Some(0));
        }
    }

    #[test]
    fn any_command_line_gives_a_program_or_a_message(line in r"((-n|-x|-env|-H|--map-by|--timeout|--|:|-)?[ =]?(ppr:|[0-9]{1,11}|\PC{0,3}) ){0,6}") {
        prop_assert!(plan(&line).map_or_else(|error| !error.is_empty(), |plan| !plan.programs.is_empty()));
    }
}
