//! Keeps a monitor aimed at a cluster whose members are found by asking it.

use super::{Monitor, Settings, Target};
use crate::{
    api::{Discovery, Endpoint},
    client::Route,
    health::{
        Reason, Row, Vitals,
        discovery::{Aim, Directory},
    },
};

pub struct Discoverer {
    pub monitor: Monitor,
    pub directory: Directory,
}

impl Discoverer {
    fn findings(&self) -> Vec<(Aim, Vitals)> {
        let finding = |(target, vitals): (Target, _)| {
            (Aim { name: target.name, endpoint: target.route.endpoint, expect: target.expect }, vitals)
        };
        self.monitor.board().findings().into_iter().map(finding).collect()
    }

    /// To be called whenever the monitor wakes its owner.
    pub fn follow(
        &mut self,
        seeds: &[Endpoint],
        discovery: Discovery,
        settings: &Settings,
        route: impl Fn(Endpoint) -> Route,
    ) {
        let found = self.findings();
        self.directory.identify(&found);
        match discovery {
            Discovery::Members => {
                self.directory.learn(seeds, self.monitor.board().roster(self.directory.cluster).as_ref(), &found)
            }
            Discovery::None => self.directory.forget_members(),
        }
        let target = |Aim { name, endpoint, expect }| Target { name, route: route(endpoint), expect, managed: None };
        self.monitor.aim(settings, self.directory.aims(seeds, &found).into_iter().map(target).collect());
    }

    /// `unasked` is the reason for rows that have no finding.
    pub fn rows(&self, seeds: &[Endpoint], unasked: &Reason) -> Vec<Row> {
        self.directory.rows(seeds, &self.findings(), unasked)
    }
}
