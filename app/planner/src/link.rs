//! A whole scenario in a file, and in a link.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use miniz_oxide::inflate::{TINFLStatus, decompress_to_vec_zlib_with_limit};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{PlanError, PlanWorkload, Scenario};
use slicebook_model::text::excerpt;

/// Rises when older programs could no longer read a scenario rightly.
const FORMAT: u32 = 2;
/// Firefox takes URLs of 1 MiB, and Chromium of 2.
const LINK_BYTES_MAX: usize = 1_000_000;
pub const SCENARIO_BYTES_MAX: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    slicebook_scenario: u32,
    scenario: T,
}

fn too_large() -> PlanError {
    PlanError(format!("the scenario is larger than the limit of {} MiB.", SCENARIO_BYTES_MAX >> 20))
}

impl Scenario {
    pub fn to_file(&self) -> String {
        serde_json::to_string(&Envelope { slicebook_scenario: FORMAT, scenario: self })
            .expect("a scenario has only text keys")
    }

    pub fn from_file(bytes: &[u8]) -> Result<Scenario, PlanError> {
        if bytes.len() > SCENARIO_BYTES_MAX {
            return Err(too_large());
        }
        let text = encoding_rs::UTF_8.decode(bytes).0;
        let format = serde_json::from_str::<Envelope<IgnoredAny>>(&text).map_err(|_| {
            PlanError(
                "this is not a whole Slicebook scenario. Save it again from the Plan page.".into(),
            )
        })?;
        if format.slicebook_scenario > FORMAT {
            return Err(PlanError(
                "this scenario is from a newer Slicebook. Upgrade this one.".into(),
            ));
        }
        let damaged = |cause: String| PlanError(format!("this scenario is damaged: {cause}"));
        let Envelope::<Scenario> { mut scenario, .. } =
            serde_json::from_str(&text).map_err(|error| damaged(excerpt(&error.to_string())))?;
        scenario.validate().map_err(|error| damaged(error.0))?;
        // Format 1 fitted measured needs to slices without an overhead, so that is what its setting must show.
        if format.slicebook_scenario == 1
            && scenario.workloads.iter().any(PlanWorkload::is_measured_on_whole_cards)
        {
            scenario.assumptions.mig_overhead = 0;
        }
        Ok(scenario.with_replicas_placed())
    }

    /// What goes after a URL's `#`.
    pub fn to_link(&self) -> Result<String, PlanError> {
        let packed = miniz_oxide::deflate::compress_to_vec_zlib(self.to_file().as_bytes(), 6);
        let link = format!("v{FORMAT}.{}", BASE64_URL_SAFE_NO_PAD.encode(packed));
        if link.len() > LINK_BYTES_MAX {
            Err(PlanError("this scenario is too large for a link. Save it as a file.".into()))
        } else {
            Ok(link)
        }
    }

    pub fn from_link(link: &str) -> Result<Scenario, PlanError> {
        let damaged = || {
            PlanError(
                "this link is damaged or cut short, as chat programs do to long ones. Ask for the scenario as a file."
                    .into(),
            )
        };
        if link.len() > LINK_BYTES_MAX {
            return Err(PlanError(
                "this link is longer than the limit of a million characters. Ask for the scenario as a file.".into(),
            ));
        }
        let (format, packed) = link
            .trim()
            .strip_prefix('v')
            .and_then(|rest| rest.split_once('.'))
            .ok_or_else(damaged)?;
        if format.parse::<u32>().map_err(|_| damaged())? > FORMAT {
            return Err(PlanError("this link is from a newer Slicebook. Upgrade this one.".into()));
        }
        let packed = BASE64_URL_SAFE_NO_PAD.decode(packed).map_err(|_| damaged())?;
        let unpacked = decompress_to_vec_zlib_with_limit(&packed, SCENARIO_BYTES_MAX);
        Scenario::from_file(&unpacked.map_err(|error| {
            if error.status == TINFLStatus::HasMoreOutput { too_large() } else { damaged() }
        })?)
    }
}
