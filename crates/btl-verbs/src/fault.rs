//! The words for a peer that cannot be reached.

use weft_transport::Error;

use crate::Device;
use crate::ibv::status_text;
use crate::sys::*;

/// Why packets may not arrive. A port that is down explains every other symptom.
fn remedy(device: &Device, otherwise: &'static str) -> &'static str {
    match device.context.port(device.port) {
        Ok(port) if port.state == IBV_PORT_ACTIVE => otherwise,
        _ => "the port is down; check the cable and ip link",
    }
}

/// A first connection to `peer` failed because of `why`.
#[cold]
pub fn unreachable(device: &Device, peer: &str, why: &str) -> Error {
    let advice = "check that it is running and that ibv_rc_pingpong works between the two hosts, \
                  or choose another network with WEFT_VERBS_DEVICE or WEFT_SUBNET";
    Error::failed(format_args!("cannot reach {peer} from {device}: {why}; {}", remedy(device, advice)))
}

/// A request to `peer` ended with `status`.
#[cold]
pub fn broken(device: &Device, peer: &str, status: ibv_wc_status) -> Error {
    let advice = match status {
        IBV_WC_REM_ACCESS_ERR | IBV_WC_LOC_PROT_ERR => {
            "check that no buffer or window was freed while an operation used it"
        }
        _ => "check that it is still running, and that its link and the switch are up",
    };
    let (what, remedy) = (status_text(status), remedy(device, advice));
    Error::failed(format_args!("lost the connection to {peer} on {device}: {what}; {remedy}"))
}
