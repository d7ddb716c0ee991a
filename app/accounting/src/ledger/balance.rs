//! Balances one site: scales holders down where they exceed the bill, and finds why the rest is idle.

use super::{
    Allocation, AllocationTable, IdleRun, LedgerRow, NodeAvailability, NodePeriod, RowIndex,
};
use crate::note::DataProblem;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::{CostCategory, IdleReason, Share, Shares};

/// A full node's excess of this much is scaled away without a note.
const CRUMB: u128 = Share::ROUNDING_SLACK.0 as u128;
/// Scaling cuts each row wherever any other starts or ends. Real nodes stay far below this many cuts.
const CUTS_MAX: u64 = 20_000_000;

/// A period in which no row starts or ends.
#[derive(Clone, Copy)]
struct Level {
    span: Span,
    asked: [u128; 3],
    rows: u64,
}

/// A level that is above the bill.
struct Crowd {
    level: Level,
    /// How much of what is asked has had its part.
    served: [u128; 3],
}

/// The levels of `span`, also cut at `times`.
fn levels(
    span: Span,
    rows: &[LedgerRow],
    holds: &AllocationTable,
    times: impl Iterator<Item = Timestamp>,
) -> Vec<Level> {
    let edges = rows.iter().flat_map(|row| {
        [
            (row.span().start, Some((row.allocation, 1))),
            (row.span().end, Some((row.allocation, -1))),
        ]
    });
    let mut events: Vec<(Timestamp, Option<(u32, i8)>)> =
        edges.chain(times.chain([span.end]).map(|time| (time, None))).collect();
    events.sort_unstable_by_key(|&(time, _)| time);
    let mut levels = Vec::with_capacity(events.len());
    let mut level = Level { span, asked: [0; 3], rows: 0 };
    for (time, change) in events {
        if time > level.span.start {
            levels.push(Level { span: Span::new(level.span.start, time), ..level });
            level.span.start = time;
        }
        if let Some((hold, sign)) = change {
            for (asked, share) in
                level.asked.iter_mut().zip(holds.allocations[hold as usize].charged)
            {
                *asked = asked.wrapping_add_signed(i128::from(share.0) * i128::from(sign));
            }
            level.rows = level.rows.wrapping_add_signed(sign.into());
        }
    }
    levels
}

/// The whole cards that rows hold at their peak.
pub fn peak_cards(span: Span, rows: &[LedgerRow], holds: &AllocationTable) -> u64 {
    let peak = levels(span, rows, holds, std::iter::empty())
        .iter()
        .map(|level| level.asked[0])
        .max()
        .unwrap_or(0);
    Share(peak.saturating_sub(CRUMB).try_into().unwrap_or(u64::MAX)).whole_gpus()
}

/// Gives a site its rows and idle runs. In `blind` periods some holders are unknown.
pub fn settle(
    node_period: &mut NodePeriod,
    mut rows: Vec<LedgerRow>,
    blind: &[Span],
    holds: &mut AllocationTable,
) {
    let levels = levels(
        node_period.span,
        &rows,
        holds,
        blind.iter().flat_map(|span| [span.start, span.end]),
    );
    node_period.idle_runs = idle_runs(node_period, &levels, blind);

    let billed = node_period.billed_shares();
    let is_over = |level: &&Level| {
        level.asked.iter().zip(billed).any(|(&asked, billed)| asked > billed.0.into())
    };
    let mut crowds: Vec<Crowd> =
        levels.iter().filter(is_over).map(|&level| Crowd { level, served: [0; 3] }).collect();
    if crowds.iter().map(|crowd| crowd.level.rows).sum::<u64>() > CUTS_MAX {
        node_period.add_problem(DataProblem::Overcrowded, node_period.span);
        return settle(node_period, Vec::new(), &[node_period.span], holds);
    }
    if !crowds.is_empty() {
        rows = rows.iter().flat_map(|row| scaled(row, &mut crowds, billed, holds)).collect();
        let noted =
            crowds.iter().filter(|crowd| crowd.level.asked[0] > u128::from(billed[0].0) + CRUMB);
        for span in Span::union(noted.map(|crowd| crowd.level.span)) {
            node_period.add_problem(DataProblem::Oversubscribed, span);
        }
    }
    node_period.rows = RowIndex::new(rows, node_period.span);
}

/// A row in pieces, scaled by bill ÷ asked in each crowd. Rounding the running sum makes the parts add up exactly.
fn scaled(
    row: &LedgerRow,
    crowds: &mut [Crowd],
    billed: Shares,
    holds: &mut AllocationTable,
) -> Vec<LedgerRow> {
    let span = row.span();
    let hold = *holds.of_row(row);
    let mut pieces: Vec<LedgerRow> = Vec::new();
    let mut add = |span: Span, hold: u32| match pieces.last_mut() {
        _ if span.seconds() == 0 => {}
        Some(last) if last.allocation == hold => last.end = span.end as u32,
        _ => pieces.push(LedgerRow::new(span, row.pod_version, hold)),
    };
    let first = crowds.partition_point(|crowd| crowd.level.span.start < span.start);
    let mut done = span.start;
    for Crowd { level, served } in
        crowds[first..].iter_mut().take_while(|crowd| crowd.level.span.start < span.end)
    {
        let shares = std::array::from_fn(|category| {
            let billed = u128::from(billed[category].0);
            let asked = level.asked[category];
            let before = served[category];
            served[category] += u128::from(hold.charged[category].0);
            if asked > billed {
                Share((served[category] * billed / asked - before * billed / asked) as u64)
            } else {
                hold.charged[category]
            }
        });
        add(Span::new(done, level.span.start), row.allocation);
        add(level.span, holds.add(Allocation { charged: shares, ..hold }));
        done = level.span.end;
    }
    add(Span::new(done, span.end), row.allocation);
    pieces
}

fn idle_runs(node_period: &NodePeriod, levels: &[Level], blind: &[Span]) -> Vec<IdleRun> {
    let of_capacity = |resource| match (
        node_period.node.allocatable.get(resource),
        node_period.node.capacity.get(resource),
    ) {
        (Some(&allocatable), Some(&capacity @ 1..)) => Share::ONE.scale(allocatable, capacity),
        _ => Share::ONE,
    };
    let allocatable = [node_period.supply.allocatable, of_capacity("cpu"), of_capacity("memory")];
    let mut runs: Vec<IdleRun> = Vec::new();
    for category in CostCategory::ALL {
        let billed = node_period.billed_shares()[category as usize];
        let offered = if node_period.availability == NodeAvailability::Ready {
            allocatable[category as usize]
        } else {
            Share::ZERO
        };
        let uncut = if category == CostCategory::Gpu {
            node_period.supply.unpartitioned
        } else {
            Share::ZERO
        };
        let mut open: [Option<usize>; 4] = [None; 4];
        for level in levels {
            let held = Share(level.asked[category as usize].min(billed.0.into()) as u64);
            let idle = billed - held;
            let next_blind = blind.get(blind.partition_point(|span| span.end <= level.span.start));
            let parts = if next_blind.is_some_and(|span| span.contains(level.span.start)) {
                [(IdleReason::Unobserved, idle), (IdleReason::Unavailable, Share::ZERO)]
            } else {
                [
                    (IdleReason::Unpartitioned, uncut.min(idle)),
                    (IdleReason::Unavailable, idle - uncut - (offered - held)),
                ]
            };
            for (reason, share) in parts.into_iter().filter(|&(_, share)| share > Share::ZERO) {
                match open[reason as usize].map(|index| &mut runs[index]) {
                    Some(run) if run.span.end == level.span.start && run.share == share => {
                        run.span.end = level.span.end
                    }
                    _ => {
                        open[reason as usize] = Some(runs.len());
                        runs.push(IdleRun { span: level.span, category, reason, share });
                    }
                }
            }
        }
    }
    runs
}
