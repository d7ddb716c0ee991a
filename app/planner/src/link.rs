//! Saves and opens a whole scenario: as a JSON file, or compressed into a link.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use miniz_oxide::deflate::compress_to_vec_zlib;
use miniz_oxide::inflate::{TINFLStatus, decompress_to_vec_zlib_with_limit};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use slicebook_model::encoding;
use slicebook_model::text::excerpt;

use crate::error::PlanError;
use crate::scenario::{PlanWorkload, Scenario};

/// Rises when older programs could no longer read a scenario correctly.
const FORMAT_VERSION: u32 = 2;
/// Firefox takes URLs of 1 MiB, and Chromium of 2.
const LINK_BYTES_MAX: usize = 1_000_000;
/// The size of the largest scenario file that is opened.
pub const SCENARIO_BYTES_MAX: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
struct ScenarioFile<T> {
    #[serde(rename = "slicebook_scenario")]
    version: u32,
    scenario: T,
}

fn too_large() -> PlanError {
    let mib = SCENARIO_BYTES_MAX >> 20;
    PlanError(format!("the scenario is larger than the limit of {mib} MiB."))
}

fn damaged_scenario(cause: &str) -> PlanError {
    PlanError(format!("this scenario is damaged: {cause}"))
}

fn damaged_link() -> PlanError {
    let message = "this link is damaged or cut short, as chat programs do to long ones. \
                   Ask for the scenario as a file.";
    PlanError(message.into())
}

impl Scenario {
    pub fn to_file(&self) -> String {
        let file = ScenarioFile { version: FORMAT_VERSION, scenario: self };
        serde_json::to_string(&file).expect("a scenario has only text keys")
    }

    /// Opens and validates a file of this or an earlier version.
    pub fn from_file(bytes: &[u8]) -> Result<Scenario, PlanError> {
        if bytes.len() > SCENARIO_BYTES_MAX {
            return Err(too_large());
        }
        let text = encoding::decode(bytes);
        // The version is read first, so that a newer file is not reported as damaged.
        let Ok(ScenarioFile::<IgnoredAny> { version, .. }) = serde_json::from_str(&text) else {
            let message =
                "this is not a whole Slicebook scenario. Save it again from the Plan page.";
            return Err(PlanError(message.into()));
        };
        if version > FORMAT_VERSION {
            let message = "this scenario is from a newer Slicebook. Upgrade this one.";
            return Err(PlanError(message.into()));
        }
        let ScenarioFile::<Scenario> { mut scenario, .. } = serde_json::from_str(&text)
            .map_err(|error| damaged_scenario(&excerpt(&error.to_string())))?;
        scenario.validate().map_err(|error| damaged_scenario(&error.0))?;
        // Version 1 fitted measured needs without an overhead, so its setting must show none.
        if version == 1 && scenario.workloads.iter().any(PlanWorkload::is_measured_on_whole_gpus) {
            scenario.assumptions.mig_overhead = 0;
        }
        Ok(scenario.with_replicas_placed())
    }

    /// What goes after a URL's `#`.
    pub fn to_link(&self) -> Result<String, PlanError> {
        let compressed = compress_to_vec_zlib(self.to_file().as_bytes(), 6);
        let link = format!("v{FORMAT_VERSION}.{}", BASE64_URL_SAFE_NO_PAD.encode(compressed));
        if link.len() > LINK_BYTES_MAX {
            let message = "this scenario is too large for a link. Save it as a file.";
            return Err(PlanError(message.into()));
        }
        Ok(link)
    }

    /// Opens what [`Scenario::to_link`] made.
    pub fn from_link(link: &str) -> Result<Scenario, PlanError> {
        if link.len() > LINK_BYTES_MAX {
            let message = "this link is longer than the limit of a million characters. \
                           Ask for the scenario as a file.";
            return Err(PlanError(message.into()));
        }
        let link = link.trim().strip_prefix('v').ok_or_else(damaged_link)?;
        let (version, encoded) = link.split_once('.').ok_or_else(damaged_link)?;
        let version: u32 = version.parse().map_err(|_| damaged_link())?;
        if version > FORMAT_VERSION {
            return Err(PlanError("this link is from a newer Slicebook. Upgrade this one.".into()));
        }
        let compressed = BASE64_URL_SAFE_NO_PAD.decode(encoded).map_err(|_| damaged_link())?;
        match decompress_to_vec_zlib_with_limit(&compressed, SCENARIO_BYTES_MAX) {
            Ok(file) => Scenario::from_file(&file),
            Err(error) if error.status == TINFLStatus::HasMoreOutput => Err(too_large()),
            Err(_) => Err(damaged_link()),
        }
    }
}
