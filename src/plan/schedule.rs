//! When backups are due, and which have outlived `keep`.

use croner::Cron;
use jiff::{Timestamp, Zoned, tz::TimeZone};

use crate::api::{BackupSpec, Keep};

/// Times are seconds since 1970.
pub struct Timetable {
    cron: Cron,
    zone: TimeZone,
}

impl Timetable {
    pub fn new(spec: &BackupSpec) -> Result<Self, String> {
        let (schedule, zone) = (spec.schedule.trim(), spec.time_zone.trim());
        Ok(Self {
            cron: schedule
                .parse()
                .map_err(|error| format!("spec.backup.schedule {schedule:?} cannot be read: {error}"))?,
            zone: TimeZone::get(zone)
                .map_err(|_| format!("spec.backup.timeZone {zone:?} is not a zone such as UTC or Europe/Berlin"))?,
        })
    }

    fn local(&self, time: i64) -> Zoned {
        Timestamp::from_second(time).unwrap_or_default().to_zoned(self.zone.clone())
    }

    /// The latest time that a backup was due. However many were missed, only this one is made up for.
    pub fn latest(&self, now: i64) -> Option<i64> {
        Some(self.cron.find_previous_occurrence(&self.local(now), true).ok()?.timestamp().as_second())
    }

    pub fn next(&self, now: i64) -> Option<i64> {
        Some(self.cron.find_next_occurrence(&self.local(now), false).ok()?.timestamp().as_second())
    }

    /// Of good backups with their times, those that `keep` does not cover, oldest first. The newest always stays.
    pub fn expired<T>(&self, keep: Keep, mut backups: Vec<(i64, T)>) -> Vec<T> {
        backups.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
        let (mut days, mut expired) = (Vec::new(), Vec::new());
        for (rank, (time, backup)) in backups.into_iter().enumerate() {
            let day = self.local(time).date();
            if !days.contains(&day) && days.len() < keep.daily as usize {
                days.push(day);
            } else if rank >= keep.last.max(1) as usize {
                expired.insert(0, backup);
            }
        }
        expired
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn timetable(schedule: &str, zone: &str) -> Result<Timetable, String> {
        Timetable::new(&serde_json::from_value(json!({"schedule": schedule, "timeZone": zone, "to": {}})).unwrap())
    }

    fn at(time: &str) -> i64 {
        time.parse::<Timestamp>().unwrap().as_second()
    }

    #[test]
    fn follows_the_zone_across_its_clock_changes() {
        let nightly = timetable(" 30  2 * * * ", "europe/berlin").unwrap();
        assert_eq!(nightly.latest(at("2027-01-10T12:00Z")), Some(at("2027-01-10T01:30Z")));
        assert_eq!(nightly.next(at("2027-07-10T12:00Z")), Some(at("2027-07-11T00:30Z")));
        // 02:30 comes twice on one night and never on another. Each night gets one backup.
        for noon in [at("2027-03-27T12:00Z"), at("2027-10-30T12:00Z")] {
            let mut due: Vec<_> = (0..24 * 12).map(|step| nightly.latest(noon + step * 300)).collect();
            due.dedup();
            assert_eq!(due.len(), 2, "{due:?}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        assert!(timetable("@daily", "UTC").is_ok());
        assert!(timetable("61 * * * *", "UTC").is_err_and(|why| why.contains("schedule")));
        assert!(timetable("0 * * * *", "Berlin").is_err_and(|why| why.contains("timeZone")));
    }

    #[test]
    fn keeps_the_newest_and_the_last_of_each_day() {
        let (hourly, midnight) = (timetable("@hourly", "UTC").unwrap(), at("2027-01-01T00:00Z"));
        let kept = |last, daily| {
            let expired =
                hourly.expired(Keep { last, daily }, (0..100).map(|hour| (midnight + hour * 3600, hour)).collect());
            (0..100).filter(|hour| !expired.contains(hour)).collect::<Vec<_>>()
        };
        assert_eq!(kept(2, 3), [71, 95, 98, 99]);
        assert_eq!(kept(0, 0), [99]);
    }
}
