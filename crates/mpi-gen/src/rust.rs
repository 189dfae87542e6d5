//! Spells the model in Rust: the generic entries, and each library's exports and constants.

use crate::model::{Call, Conversion, Direction, Length, Meaning, Parameter, Width};
use crate::template::{Definition, numbers};

/// The calls that have a fast path in `crates/mpi/src/fast.rs`. A large-count form shares that of its call.
pub const FAST: [&str; 15] = [
    "MPI_Bcast",
    "MPI_Gather",
    "MPI_Scatter",
    "MPI_Allgather",
    "MPI_Alltoall",
    "MPI_Reduce",
    "MPI_Allreduce",
    "MPI_Barrier",
    "MPI_Send",
    "MPI_Isend",
    "MPI_Recv",
    "MPI_Irecv",
    "MPI_Sendrecv",
    "MPI_Test",
    "MPI_Testany",
];

/// The same for `fast_vci.rs`, whose paths are tried second.
const FAST_VCI: [&str; 9] = [
    "MPI_Send",
    "MPI_Isend",
    "MPI_Recv",
    "MPI_Irecv",
    "MPI_Sendrecv",
    "MPI_Wait",
    "MPI_Waitall",
    "MPI_Test",
    "MPI_Abort",
];

pub fn list<T>(items: impl IntoIterator<Item = T>, spell: impl Fn(T) -> String) -> String {
    items.into_iter().map(spell).collect::<Vec<_>>().join(", ")
}

/// The type that one value has in the ABI `A`.
fn raw_value(meaning: &Meaning) -> &'static str {
    match meaning {
        Meaning::Handle(kind) if kind == "File" => "<A as Abi>::File",
        Meaning::Handle(_) => "<A as Abi>::Handle",
        Meaning::HandleAsInt(_) => "<A as Abi>::Integer",
        Meaning::Integer(_, Width::Aint | Width::OldAint) => "isize",
        Meaning::Integer(_, Width::Count | Width::Offset) => "i64",
        Meaning::Integer(_, Width::Int) | Meaning::Flag | Meaning::Index | Meaning::CommandLine("int ") => {
            "c_int"
        }
        Meaning::RankRange => "[c_int; 3]",
        Meaning::Text => "c_char",
        Meaning::Buffer => "c_void",
        Meaning::Strings(_) => "*const c_void",
        Meaning::Pointer | Meaning::Opaque(_) | Meaning::Callback(_) | Meaning::CommandLine(_) => {
            "*mut c_void"
        }
        Meaning::Status => "<A as Abi>::Status",
        Meaning::Seconds => "f64",
    }
}

fn raw(Parameter { meaning, direction, length, .. }: &Parameter) -> String {
    let by_address = length.is_some() || matches!(meaning, Meaning::Text | Meaning::Buffer | Meaning::Status);
    let pointer = match direction {
        Direction::In if by_address => "*const ",
        Direction::In => "",
        Direction::Out | Direction::InOut => "*mut ",
    };
    format!("{pointer}{}", raw_value(meaning))
}

/// The parameters and the result of the call's entry.
fn signature(call: &Call) -> String {
    let parameters = list(&call.parameters, |it| format!("{}: {}", it.name, raw(it)));
    format!("({parameters}) -> {}", call.result.as_ref().map_or("c_int", raw_value))
}

fn names(call: &Call) -> String {
    list(&call.parameters, |it| it.name.clone())
}

/// An expression for the kind and the handle of the object whose error handler applies.
fn owner(call: &Call) -> String {
    let first_of = |kinds: &[&str]| {
        call.parameters.iter().find_map(|it| match &it.meaning {
            Meaning::Handle(kind) if kinds.contains(&kind.as_str()) && it.length.is_none() => {
                let owner = |raw: &str| match kind.as_str() {
                    "File" => format!("Owner::File({raw})"),
                    _ => format!("Owner::Object(Kind::{kind}, {raw})"),
                };
                match it.direction {
                    Direction::In => Some(format!("Some({})", owner(&it.name))),
                    Direction::InOut => Some(format!("{}.as_ref().map(|&it| {})", it.name, owner("it"))),
                    Direction::Out => None,
                }
            }
            _ => None,
        })
    };
    if ["MPI_File_open", "MPI_File_delete", "MPI_Register_datarep"]
        .contains(&call.name.trim_end_matches("_c"))
    {
        return "Some(Owner::NoFile)".into();
    }
    // The last three have no handler of their own, and lead to that of the object which they came from.
    first_of(&["Comm", "Win", "Session", "File"])
        .or(first_of(&["Group", "Message", "Request"]))
        .unwrap_or("None".into())
}

/// A statement that replaces the C argument with the Rust one.
fn convert(Parameter { name, direction, length, conversion, .. }: &Parameter) -> String {
    let value = match (conversion, length) {
        (Conversion::None, _) => return String::new(),
        (Conversion::Decode, _) => format!("Decode::<A, _>::decode(cx.guard(), {name}, {name:?})"),
        (Conversion::Pointee, _) => format!("decode_pointee::<A, _, _>(cx.guard(), {name}, {name:?})"),
        (Conversion::Local, _) if *direction == Direction::Out => {
            format!("Local::<A, _, _>::new({name}, {name:?})")
        }
        (Conversion::Local, _) => format!("Local::<A, _, _>::decode(cx.guard(), {name}, {name:?})"),
        (Conversion::Array, Some(Length::Parameter(len))) => {
            format!("DecodeArray::<A, _>::decode(cx.guard(), {name}, Length::get(&{len}), {name:?})")
        }
        (Conversion::Array, Some(Length::Constant(len))) => {
            format!("DecodeArray::<A, _>::decode(cx.guard(), {name}, A::{len} as usize, {name:?})")
        }
        (Conversion::Array, _) => panic!("the length of {name} is no earlier parameter and no constant"),
    };
    format!("let {name} = {value}?; ")
}

/// Converts the arguments, and calls the function.
fn invocation(Call { parameters, function, .. }: &Call) -> String {
    let pass = |it: &Parameter| match (it.conversion, it.direction) {
        (Conversion::Local, Direction::Out) => format!("{}.out()", it.name),
        (Conversion::Local, _) => format!("{0}.in_out({0:?})", it.name),
        _ => it.name.clone(),
    };
    let context = function.context.iter().map(|_| "cx".into());
    let mut arguments: Vec<_> = context.chain(parameters.iter().map(pass)).collect();
    if let Some((variant, count)) = function.form {
        let last = arguments.split_off(arguments.len() - count).join(", ");
        arguments.push(format!("Form::{variant}({last})"));
    }
    arguments.extend(function.large.map(|large| format!("Large({large})")));
    let conversions: String = parameters.iter().map(convert).collect();
    let generics = if function.is_generic { "::<A>" } else { "" };
    format!("{conversions}calls::{}{generics}({})", function.path, arguments.join(", "))
}

fn entry(call: &Call) -> String {
    let (name, signature, invocation) = (&call.name, signature(call), invocation(call));
    let mut body = match (&call.function.context, &call.result) {
        (None, Some(_)) => invocation,
        (None, None) => format!("run_unlocked::<A>(&{name:?}, || {{ {invocation} }})"),
        (Some(_), Some(_)) => format!("run_for_value::<A, _, _>(&{name:?}, |cx| Ok({{ {invocation} }}))"),
        (Some(context), None) => {
            let owner = owner(call);
            format!("{context}::run::<A>(&{name:?}, || {owner}, #[inline(always)] |cx| {{ {invocation} }})")
        }
    };
    let plain = name.trim_end_matches("_c");
    for (module, calls) in [("fast_vci", &FAST_VCI[..]), ("fast", &FAST)] {
        if calls.contains(&plain) {
            let arguments = names(call);
            body = format!(
                "#[inline(never)] unsafe extern \"C\" fn next<A: Abi>{signature} {{ unsafe {{ {body} }} }} \
                 {module}::{plain}::<A>({arguments}).unwrap_or_else(|| next::<A>({arguments}))"
            );
        }
    }
    format!("#[inline(always)] pub unsafe fn {name}<A: Abi>{signature} {{ unsafe {{ {body} }} }}\n")
}

pub fn entries(calls: &[Call]) -> String {
    calls.iter().map(entry).collect()
}

pub fn exports(calls: &[Call], extensions: &[&str]) -> String {
    let export = |name: &str, signature: &str, body: String| {
        format!(
            "#[unsafe(no_mangle)] unsafe extern \"C\" fn P{name}{signature} {{ unsafe {{ weft_mpi::{body} }} }}\n"
        )
    };
    let forward = |call: &Call| {
        export(&call.name, &signature(call), format!("entries::{}::<A>({})", call.name, names(call)))
    };
    // In C's convention the caller cleans up, so a function may leave out the arguments that it ignores.
    let refuse = |name: &&str| export(name, "() -> c_int", format!("extensions::refuse::<A>(&{name:?})"));
    let imports = "use std::ffi::{c_char, c_int, c_void};\nuse weft_mpi::abi::Abi;\n".into();
    [imports].into_iter().chain(calls.iter().map(forward)).chain(extensions.iter().map(refuse)).collect()
}

pub fn integers(template: &str) -> impl Iterator<Item = Definition<'_>> {
    numbers(template).filter(|it| it.cast.is_none() && !it.name.starts_with("MPI_T_"))
}

/// The trait that has every integer constant of the standard, but for those of the tool interface.
pub fn constants_trait(standard: &str) -> String {
    let items: String = integers(standard).map(|it| format!("const {}: c_int;\n", it.name)).collect();
    let same: String =
        integers(standard).map(|it| format!("const {0}: c_int = C::{0};\n", it.name)).collect();
    format!(
        "/// The integer constants of `mpi.h`.\npub trait Constants {{\n{items}}}\n\
         impl<C: Constants> Constants for crate::fortran::Fortran<C> {{\n{same}}}\n"
    )
}

/// The face's own predefined handles, which have the numbers of the standard ABI.
pub fn predefined_handles(standard: &str) -> String {
    let constant = |it: Definition| {
        Some(format!("pub const {}: {} = Handle::from_bits({});\n", it.name, it.handle_type()?, it.value))
    };
    numbers(standard).filter_map(constant).collect()
}

/// The constants of one ABI: its integers, the sentinels that are numbers, and the predefined handles that are.
pub fn constants(template: &str) -> String {
    let integers: String = integers(template)
        .map(|it| format!("const {}: std::ffi::c_int = {};\n", it.name, it.value))
        .collect();
    let sentinels = numbers(template).filter(|it| it.cast.is_some_and(|cast| cast.ends_with('*')));
    let sentinels: String =
        sentinels.map(|it| format!("pub const {}: usize = {}isize as usize;\n", it.name, it.value)).collect();
    let handles = numbers(template).filter(|it| it.handle_type().is_some());
    let handles = list(handles, |it| format!("({}, weft_mpi::handle::{}.erase())", it.value, it.name));
    format!(
        "impl weft_mpi::abi::Constants for A {{\n{integers}}}\n{sentinels}\
         pub const HANDLES: &[(usize, weft_mpi::handle::Handle)] = &[{handles}];\n"
    )
}
