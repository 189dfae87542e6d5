//! The explicit interface of each call, in the modules `mpi` and `mpi_f08`.

use crate::model::Direction::{In, InOut, Out};
use crate::model::{Call, Meaning, Parameter, Role, Strings, Width};

/// The calls of MPI-1 that the standard left out of `mpi_f08`, besides those with an `INTEGER` for an address.
const DEPRECATED: [&str; 5] = [
    "MPI_Attr_delete",
    "MPI_Keyval_free",
    "MPI_Errhandler_create",
    "MPI_Errhandler_get",
    "MPI_Errhandler_set",
];

/// Which interface is written.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// That of `use mpi`. It has no intents, which would refuse programs that `mpif.h` takes.
    Mpi,
    /// The same, with a `TYPE(C_PTR)` for the address that the call gives.
    MpiWithCPointer,
    /// That of `mpi_f08`, with buffers passed by address.
    F08,
    /// The same, with buffers passed by descriptor.
    F08Ts,
}

impl Style {
    fn is_f08(self) -> bool {
        matches!(self, Self::F08 | Self::F08Ts)
    }

    fn suffix(self) -> &'static str {
        match self {
            Self::Mpi => "",
            Self::MpiWithCPointer => "_cptr",
            Self::F08 => "_f08",
            Self::F08Ts => "_f08ts",
        }
    }
}

impl Call {
    /// Whether `use mpi` has a second form of it, for a `TYPE(C_PTR)`.
    pub(super) fn has_c_pointer_form(&self) -> bool {
        self.large_form_of().is_none()
            && self.parameters.iter().any(|it| it.meaning == Meaning::Pointer && !it.is_detached_buffer())
    }

    fn is_in_f08(&self) -> bool {
        let is_old = |it: &Parameter| {
            matches!(it.meaning, Meaning::Integer(_, Width::OldAint) | Meaning::Opaque(Width::Int))
        };
        !DEPRECATED.contains(&self.name.as_str()) && !self.parameters.iter().any(is_old)
    }

    /// Whether MPI may use the call's buffers before it or after it.
    fn is_asynchronous(&self) -> bool {
        let outlasts = |it: &Parameter| match &it.meaning {
            Meaning::Handle(kind) => kind == "Request" || kind == "Win",
            Meaning::Buffer => it.direction == InOut || it.is_location(),
            _ => false,
        };
        self.name.contains("_begin") || self.name.contains("_end") || self.parameters.iter().any(outlasts)
    }
}

fn type_of(meaning: &Meaning, style: Style) -> String {
    match meaning {
        Meaning::Handle(kind) if style.is_f08() => format!("type(MPI_{kind})"),
        Meaning::Callback(function) if style.is_f08() => format!("procedure({function})"),
        Meaning::Status if style.is_f08() => "type(MPI_Status)".into(),
        Meaning::Pointer if style != Style::Mpi => "type(c_ptr)".into(),
        Meaning::Callback(_) => "external".into(),
        Meaning::Pointer | Meaning::Integer(_, Width::Aint) | Meaning::Opaque(Width::Aint) => {
            "integer(MPI_ADDRESS_KIND)".into()
        }
        Meaning::Integer(_, Width::Int | Width::OldAint) => "integer".into(),
        Meaning::Integer(..) => "integer(MPI_COUNT_KIND)".into(),
        Meaning::Flag => "logical".into(),
        Meaning::Text | Meaning::Strings(_) => "character(len=*)".into(),
        Meaning::Buffer => "type(*)".into(),
        Meaning::Seconds => "real(c_double)".into(),
        _ => "integer".into(),
    }
}

fn intent(call: &Call, Parameter { meaning, direction, length, .. }: &Parameter) -> &'static str {
    match (meaning, direction) {
        (Meaning::Callback(_), _) | (Meaning::Buffer, Out | InOut) => "",
        _ if call.name == "MPI_Cancel" => ", intent(in)",
        (_, In) => ", intent(in)",
        // A sentinel may stand for these, and a call leaves parts of them as they were.
        (Meaning::Status | Meaning::Integer(Role::Weight, _), Out) => "",
        (Meaning::Integer(Role::ErrorCode, _), Out) if length.is_some() => "",
        (_, Out) => ", intent(out)",
        (_, InOut) => ", intent(inout)",
    }
}

/// C's headers cannot use this word, which names one of its functions.
fn name_of(parameter: &Parameter) -> &str {
    if parameter.name == "indx" { "index" } else { &parameter.name }
}

/// MPICH's `use mpi` checks nothing in a call that has a buffer. So where that also has arrays, as `MPI_Alltoallv` does,
/// programs pass a scalar for one that is not read, or an array of datatypes for its first.
fn takes_any_rank(call: &Call, parameter: &Parameter) -> bool {
    call.has_buffer()
        && call.parameters.iter().any(|it| it.length.is_some())
        && (parameter.length.is_some() || parameter.meaning == Meaning::Handle("Datatype".into()))
}

fn declare(call: &Call, parameter: &Parameter, style: Style) -> String {
    let is_buffer = parameter.is_detached_buffer() && !style.is_f08();
    let meaning = if is_buffer { &Meaning::Buffer } else { &parameter.meaning };
    // `use mpi` converts to and from the other module's status.
    let of_type = if parameter.name == "f08_status" { Style::F08 } else { style };
    let (name, mut attributes) = (name_of(parameter), type_of(meaning, of_type));
    if style.is_f08() && !parameter.is_location() {
        attributes += intent(call, parameter);
    }
    if *meaning == Meaning::Buffer && call.is_asynchronous() {
        // Without TARGET, gfortran takes it that no later call, such as MPI_Wait, can touch the buffer.
        attributes += if style == Style::F08Ts { ", target, asynchronous" } else { ", target" };
    }
    let shape = match meaning {
        Meaning::Buffer if style == Style::F08Ts => "(..)",
        Meaning::Buffer => return any_buffer(&attributes, name),
        _ if !style.is_f08() && takes_any_rank(call, parameter) => return any_buffer(&attributes, name),
        Meaning::RankRange => "(3, *)",
        Meaning::Text => "",
        Meaning::Strings(Strings::Argvs) => "(count, *)",
        Meaning::Strings(_) => "(*)",
        Meaning::Status if !of_type.is_f08() => "(*)",
        _ if parameter.length.is_some() => "(*)",
        _ => "",
    };
    format!("      {attributes} :: {name}{shape}\n")
}

/// Declares a buffer of any type and rank that is passed by address, in the words of each family of compilers.
pub fn any_buffer(attributes: &str, name: &str) -> String {
    format!(
        "      {attributes} :: {name}(*)\n#if defined(__GFORTRAN__)\n!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n\
         #elif defined(__INTEL_COMPILER)\n!DEC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n\
         #else\n!DIR$ IGNORE_TKR {name}\n#endif\n"
    )
}

/// The interface of one specific procedure. `prefix` is `P` for that of the profiling interface.
fn specific(prefix: &str, call: &Call, style: Style) -> String {
    let name = format!("{prefix}{}{}", call.name, style.suffix());
    let mut dummies: Vec<_> = call.dummies().map(name_of).collect();
    let mut declarations: String = call.dummies().map(|it| declare(call, it, style)).collect();
    let (kind, last) = match &call.result {
        Some(result) => ("function", format!("{} :: {name}", type_of(result, style))),
        None if style.is_f08() => ("subroutine", "integer, optional, intent(out) :: ierror".into()),
        None => ("subroutine", "integer :: ierror".into()),
    };
    dummies.extend(call.result.is_none().then_some("ierror"));
    declarations += &format!("      {last}\n");
    // A line holds 132 characters.
    let dummies = dummies.chunks(3).map(|some| some.join(", ")).collect::<Vec<_>>().join(", &\n        ");
    // Without BIND(C), gfortran passes a copy of a section such as a(:)%x, which is gone before MPI has done with it.
    let end = match style == Style::F08Ts && call.is_asynchronous() {
        true => format!(" &\n        ) WEFT_BINDING('{}_')", name.to_lowercase()),
        false => ")".into(),
    };
    format!("    {kind} {name}({dummies}{end}\n      import\n{declarations}    end {kind}\n")
}

fn block(generic: &str, specifics: &str) -> String {
    format!("  interface {generic}\n{specifics}  end interface\n")
}

/// The interfaces of `use mpi`. One that is not generic lets a program pass an array of another rank.
pub fn of_mpi(calls: &[Call]) -> String {
    let interface = |prefix, call: &Call| match call.has_c_pointer_form() {
        true => block(
            &format!("{prefix}{}", call.name),
            &[Style::Mpi, Style::MpiWithCPointer].map(|style| specific(prefix, call, style)).concat(),
        ),
        false => block("", &specific(prefix, call, Style::Mpi)),
    };
    let plain = calls.iter().filter(|call| call.large_form_of().is_none());
    plain.flat_map(|call| ["", "P"].map(|prefix| interface(prefix, call))).collect()
}

/// Whether a compiler can tell which of two forms a program calls. Addresses and counts are of one kind.
fn are_distinguishable(plain: &Call, large: &Call) -> bool {
    let types = |call: &Call| -> Vec<_> {
        let data = call.dummies().filter(|it| !matches!(it.meaning, Meaning::Callback(_)));
        data.map(|it| type_of(&it.meaning, Style::F08).replace("ADDRESS", "COUNT")).collect()
    };
    types(plain) != types(large)
}

/// The interfaces of `mpi_f08`. A large-count form has the generic name of its call, unless it takes a callback.
pub fn of_f08(calls: &[Call]) -> String {
    let has_callback = |call: &Call| call.dummies().any(|it| matches!(it.meaning, Meaning::Callback(_)));
    let interface = |prefix, call: &Call| {
        let large =
            calls.iter().find(|it| it.large_form_of() == Some(&call.name) && are_distinguishable(call, it));
        let forms = |style| -> String {
            [call].into_iter().chain(large).map(|it| specific(prefix, it, style)).collect()
        };
        let specifics: String = match call.has_buffer() {
            true => format!(
                "#ifdef WEFT_DESCRIPTORS\n{}#else\n{}#endif\n",
                forms(Style::F08Ts),
                forms(Style::F08)
            ),
            false => forms(Style::F08),
        };
        block(&format!("{prefix}{}", call.name), &specifics)
    };
    let named = calls
        .iter()
        .filter(|call| call.is_in_f08() && (call.large_form_of().is_none() || has_callback(call)));
    named.flat_map(|call| ["", "P"].map(|prefix| interface(prefix, call))).collect()
}
