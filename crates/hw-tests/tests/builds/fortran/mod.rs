//! Fortran programs build with Weft's wrapper and with build systems, and run. So do those of the other ABIs.

use weft_testkit::Outcome;

use super::shell;

const STRICT: &str = "-O2 -Wall -Wextra -Werror -Wno-unused-parameter";

fn builds(script: &str) {
    super::builds(&format!("project=$project/fortran; {script}"));
}

/// Builds one of the programs here with `compile`, and runs it.
fn job(compile: &str, name: &str, ranks: u32) -> Outcome {
    shell(&format!(
        r#"{compile} "$project/fortran/check.f90" "$project/fortran/{name}.f90" && mpiexec -n {ranks} ./a.out"#
    ))
}

#[test]
#[ignore = "needs gfortran, and Debian's MPICH and Open MPI"]
fn the_seams_hold_in_each_abi() {
    job(&format!("mpifort {STRICT}"), "seams", 2).succeeds();
    job("mpifort.mpich", "seams", 2).succeeds();
    job("mpifort.openmpi", "seams", 2).succeeds();
}

#[test]
#[ignore = "needs gfortran and Debian's MPICH"]
fn sections_with_gaps_work_in_each_kind_of_call() {
    job(&format!("mpifort {STRICT}"), "sections", 3).succeeds();
    job("mpifort.mpich", "sections", 3).succeeds();
    job(&format!("mpifort {STRICT}"), "components", 1).succeeds();
}

#[test]
#[ignore = "needs flang-19, which only `make test-flang` installs"]
fn with_flang() {
    let compile = "XDG_CACHE_HOME=$PWD WEFT_FC=flang-new-19 mpifort";
    job(compile, "seams", 2).succeeds();
    job(compile, "sections", 3).succeeds();
    builds(&format!(r#"{compile} "$project/ring.f" -o ring"#));
}

#[test]
#[ignore = "needs gfortran"]
fn linker_names_may_be_spelled_in_other_ways() {
    for flag in ["-fno-underscoring", "-fsecond-underscore"] {
        job(&format!("mpif90 {flag}"), "seams", 2).succeeds();
    }
}

/// As two of Python's extensions are, which do not see each other's symbols.
#[test]
#[ignore = "needs gfortran and Python"]
fn libraries_that_are_opened_apart_share_the_sentinels() {
    let script = r#"echo 'function place() bind(C); use mpi; integer(8) place; place = loc(MPI_IN_PLACE); end' >place.f90
        mpifort -fPIC -shared place.f90 -o a.so && cp a.so b.so
        python3 -c 'from ctypes import CDLL; assert CDLL("./a.so").place() == CDLL("./b.so").place()'"#;
    shell(script).succeeds();
}

#[test]
#[ignore = "needs gfortran and Debian's MPICH"]
fn an_extension_that_is_missing_ends_the_job() {
    shell("echo 'call MPI_Init(i); call MPIX_Comm_revoke(0, i); end' >a.f90; mpifort.mpich a.f90; mpiexec -n 1 ./a.out")
        .fails_with(&["MPIX_Comm_revoke: Weft does not have this extension"]);
}

#[test]
#[ignore = "needs gfortran, and Debian's MPICH and Open MPI"]
fn files_and_spawns_work_in_each_abi() {
    for compile in
        [&format!("mpifort {STRICT} -Wno-unused-dummy-argument"), "mpifort.mpich", "mpifort.openmpi"]
    {
        job(compile, "files", 1).succeeds();
        job(compile, "spawn", 1).succeeds();
    }
}

#[test]
#[ignore = "needs gfortran"]
fn reports_name_the_call_as_in_c() {
    job("mpifort", "stuck", 1).fails_with(&["MPI_ERR_RANK: MPI_Recv: source is 1"]);
    job("mpifort", "stuck", 2).fails_with(&["deadlock", "MPI_Recv"]);
}

#[test]
#[ignore = "needs gfortran"]
fn the_example_agrees_with_the_one_in_c() {
    let run = |compile: &str| shell(&format!("{compile} && mpiexec -n 4 ./a.out")).succeeds().stdout;
    assert_eq!(run(&format!(r#"mpifort {STRICT} "$examples/halo.f90""#)), run(r#"mpicc "$examples/halo.c""#));
}

/// The script stands for another compiler, and counts how often it compiles the modules.
#[test]
#[ignore = "needs gfortran"]
fn modules_are_compiled_once_for_each_compiler() {
    let script = r#"cat >other <<END
#!/bin/sh
case \$* in --version) exec echo other ;; *mpi.F90) echo >>"$PWD/compiled" ;; esac
exec gfortran "\$@"
END
        chmod +x other; export XDG_CACHE_HOME=$PWD/cache WEFT_FC=./other
        for name in a b c; do mpifort -c "$project/fortran/stuck.f90" -o $name.o & done; wait
        ls a.o b.o c.o | wc -l; wc -l <compiled"#;
    assert_eq!(shell(script).succeeds().stdout, "3\n1\n");
    shell("WEFT_FC=no-such-fc mpifort a.f").fails_with(&["cannot run the compiler no-such-fc"]);
}

#[test]
#[ignore = "needs gfortran, cmake and make"]
fn cmake() {
    builds(r#"cmake "$project" && cmake --build ."#);
}

#[test]
#[ignore = "needs gfortran and meson"]
fn meson() {
    builds(r#"meson setup . "$project" && meson compile"#);
}

#[test]
#[ignore = "needs gfortran, autoconf and make"]
fn autoconf() {
    builds(r#"cp "$project"/* . && autoconf && ./configure && make"#);
}

#[test]
#[ignore = "needs gfortran and pkg-config"]
fn pkg_config() {
    let flags = "$(PKG_CONFIG_PATH=$weft/lib/pkgconfig pkg-config --cflags --libs mpi-fort)";
    builds(&format!(
        r#"gfortran "$project/stuck.f90" {flags} && gfortran "$project/ring.f" -o ring {flags}"#
    ));
}
