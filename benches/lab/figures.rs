//! Taking and printing measurements.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

pub fn setting(name: &str, default: &[usize]) -> Vec<usize> {
    std::env::var(name).map_or(default.into(), |list| list.split(',').map(|number| number.parse().unwrap()).collect())
}

pub fn runs() -> usize {
    setting("RUNS", &[5])[0]
}

/// Seconds from `began` until it holds; infinite if it has not within `limit` of them.
pub fn until(began: Instant, limit: u64, mut holds: impl FnMut() -> bool) -> f64 {
    while !holds() {
        if began.elapsed().as_secs() >= limit {
            return f64::INFINITY;
        }
        // Often enough to cost under 2 % in precision, and little of the lab's CPU.
        thread::sleep((began.elapsed() / 50).clamp(Duration::from_millis(25), Duration::from_millis(500)));
    }
    began.elapsed().as_secs_f64()
}

/// For what a measurement rests on.
#[track_caller]
pub fn require(limit: u64, holds: impl FnMut() -> bool) {
    assert!(until(Instant::now(), limit, holds).is_finite(), "it did not come about within {limit} s");
}

pub fn timed(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// Prints, for each name, the median and the range of its column.
pub fn report<const N: usize>(names: [&str; N], rows: impl IntoIterator<Item = [f64; N]>) {
    let rows: Vec<_> = rows.into_iter().collect();
    for (at, name) in names.iter().enumerate() {
        let mut column: Vec<_> = rows.iter().map(|row| row[at]).collect();
        column.sort_by(f64::total_cmp);
        let [median, least, most] = [column.len() / 2, 0, column.len() - 1].map(|at| column[at]);
        println!("{name:58} {median:9.3}  ({least:.3} to {most:.3}, {} runs)", column.len());
    }
}

/// A field of a process's status, such as VmRSS or VmHWM, in MiB.
pub fn memory(pid: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}

pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit(')')
        .next()
        .unwrap()
        .split_whitespace()
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap() / 100.0)
        .sum()
}

pub fn rest(seconds: f64) {
    thread::sleep(Duration::from_secs_f64(seconds));
}

/// So that a fault falls anywhere between two probes.
pub fn rest_at_random(least: f64) {
    rest(least + 2.0 * fastrand::f64());
}
