//! Draws at random when the demo's pods run, and when its spot nodes exist.

use fastrand::Rng;
use slicebook_model::time::{DAY, HOUR, Span, Timestamp};

use crate::blueprint::RunPattern;

pub fn is_weekend(time: Timestamp) -> bool {
    // 1970 began on a Thursday.
    matches!(time / DAY % 7, 2 | 3)
}

/// The first time after `from` at which it is this hour of the day.
fn next_time_at(hour: i64, from: Timestamp) -> Timestamp {
    (from - hour * HOUR).div_euclid(DAY) * DAY + DAY + hour * HOUR
}

/// The life of a workload's next pod, whose devices are free `from` then.
pub fn next_run(pattern: RunPattern, from: Timestamp, random: &mut Rng) -> Span {
    let (start, seconds) = match pattern {
        RunPattern::Service => (from + random.i64(20..90), random.i64(2 * DAY..9 * DAY)),
        RunPattern::Forgotten => (from, 100 * DAY),
        RunPattern::Jobs { hours, busy_percent } => {
            let mean_pause = hours * HOUR * (100 - busy_percent) / busy_percent;
            let mut pause = random.i64(0..=2 * mean_pause);
            // Few people start a job at the weekend.
            if is_weekend(from) {
                pause += random.i64(0..14 * HOUR);
            }
            (from + pause, random.i64(hours * HOUR / 3..hours * HOUR * 5 / 3))
        }
        RunPattern::Nightly => (next_time_at(1, from), random.i64(3 * HOUR..7 * HOUR)),
        RunPattern::OfficeHours => {
            let mut morning = next_time_at(7, from);
            while random.u8(0..100) >= attendance_percent(morning) {
                morning += DAY;
            }
            (morning + random.i64(0..3 * HOUR), random.i64(5 * HOUR..13 * HOUR))
        }
    };
    Span::new(start, start + seconds)
}

fn attendance_percent(day: Timestamp) -> u8 {
    if is_weekend(day) { 8 } else { 75 }
}

/// The lives of a pool's spot node at `index`. Each further node is needed for less of the day.
pub fn spot_lives(period: Span, index: u32, random: &mut Rng) -> Vec<Span> {
    let index = i64::from(index);
    let mut lives = Vec::new();
    for day in (period.start..period.end).step_by(DAY as usize) {
        let hours = if is_weekend(day) { 9 - 3 * index } else { 18 - 2 * index };
        let start = day + 14 * HOUR - hours * HOUR / 2 + random.i64(0..HOUR);
        let life = Span::new(start, start + hours * HOUR + random.i64(-HOUR..0));
        if life.seconds() > HOUR {
            lives.push(life);
        }
    }
    lives
}
