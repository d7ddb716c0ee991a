//! NVIDIA's vGPU types, each of which is a fixed share of a physical GPU.

use std::sync::LazyLock;

use super::model::{AcceleratorModel, models, table_rows};
use super::recognise::base_product_name;
use crate::text::alphanumeric_lowercase;
use crate::units::Share;

/// A physical board, as vGPU types name it.
#[derive(Debug)]
pub struct VgpuBoard {
    spellings: Vec<String>,
    gb: u64,
    /// Its name in reports. Not every board is in the table of models.
    pub model_name: &'static str,
}

static BOARDS: LazyLock<Vec<VgpuBoard>> = LazyLock::new(|| {
    table_rows(include_str!("../../data/vgpu-boards.csv")).map(VgpuBoard::from_row).collect()
});

impl VgpuBoard {
    fn from_row(row: Vec<&'static str>) -> VgpuBoard {
        VgpuBoard {
            spellings: row[0].split('|').map(alphanumeric_lowercase).collect(),
            gb: row[1].parse().expect("the table of boards holds numbers"),
            model_name: row[2],
        }
    }

    pub fn model(&self) -> Option<&'static AcceleratorModel> {
        models().iter().find(|model| model.name == self.model_name)
    }
}

/// A kind of virtual GPU, such as `GRID A100-10C`.
#[derive(Clone, Copy, Debug)]
pub struct VgpuType {
    /// `None` for a board that is not in the table.
    pub board: Option<&'static VgpuBoard>,
    gb: u64,
    /// The compute slices of the MIG instance that backs it, if one does.
    slices: Option<u64>,
}

impl VgpuType {
    /// Parses `GRID A100-10C`, `NVIDIA_A10-12Q` or the MIG-backed `GRID-A100-3-20C`.
    pub fn named(name: &str) -> Option<VgpuType> {
        let words: Vec<&str> = base_product_name(name).split([' ', '-', '_']).collect();
        let ["GRID" | "NVIDIA", board @ .., size] = words.as_slice() else {
            return None;
        };
        let series = size.trim_start_matches(|character: char| character.is_ascii_digit());
        let gb = size[..size.len() - series.len()].parse::<u16>().ok()?.into();
        if board.is_empty() || !series.starts_with(['A', 'B', 'C', 'Q']) {
            return None;
        }
        let (board, slices) = match board {
            [board @ .., slices] if slices.len() == 1 => (board, slices.parse().ok()),
            _ => (board, None),
        };
        let board_name = alphanumeric_lowercase(&board.concat());
        let board = BOARDS.iter().find(|known| known.spellings.contains(&board_name));
        Some(VgpuType { board, gb, slices })
    }

    /// Its share of the board's memory, or of the compute slices if that is more.
    pub fn share(&self) -> Option<Share> {
        let board = self.board?;
        // The smallest types have half a GB, which their names write as 0.
        let board_half_gb = board.gb * 2;
        let memory_share = Share::ONE.scale((self.gb * 2).clamp(1, board_half_gb), board_half_gb);
        // On boards with four slices, several vGPUs can share one instance.
        let has_own_instance = board.model().is_some_and(|model| model.compute_slices == 7);
        let compute_share = match self.slices {
            Some(slices) if has_own_instance => Share::ONE.scale(slices.min(7), 7),
            _ => Share::ZERO,
        };
        Some(memory_share.max(compute_share))
    }
}
