//! Recognises the short calls that programs repeat, for which planning would cost as much as the messages.

use weft_datatype::Basic;
use weft_datatype::reduce::Op;
use weft_pml::Context;

use crate::scratch::Span;
use crate::{Collective, Form, Kind, Reduction, Team};

/// All that the plan of a barrier or of a plain allreduce depends on, besides the members.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Habit {
    context: Context,
    call: (Kind, Form),
    vectors: [Span; 2],
    kernel: Option<(Op, Basic)>,
}

impl Habit {
    #[inline]
    pub fn of(team: &Team, kind: Kind, form: Form, collective: &Collective) -> Option<Self> {
        let (vectors, kernel) = match collective {
            _ if team.remote.is_some() => return None,
            Collective::Barrier => ([Span::EMPTY; 2], None),
            Collective::Allreduce { send, receive, reduction: Reduction::Kernel(kernel) } => {
                let input = send.as_ref().unwrap_or(receive);
                ([Span::of(input)?, Span::of(receive)?], Some((kernel.op(), kernel.basic())))
            }
            _ => return None,
        };
        Some(Self { context: team.context, call: (kind, form), vectors, kernel })
    }
}
