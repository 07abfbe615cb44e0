//! etcd's membership rules, faults included. The end-to-end tests hold this file to real etcd.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Up,
    /// Its connections stay open, so etcd's own checks count it as alive.
    Hung,
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// There is no quorum to commit the change.
    NoAnswer,
    Unhealthy,
    NotEnoughStarted,
    TooManyLearners,
    NotInSync,
    /// The change has been made already.
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: u64,
    /// Stands for its peer URL.
    pub place: u32,
    pub learner: bool,
    pub started: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Membership {
    pub entries: Vec<Entry>,
}

pub type Lives<'a> = &'a dyn Fn(&Entry) -> Life;

fn majority(of: usize) -> usize {
    of / 2 + 1
}

impl Membership {
    pub fn voters(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| !entry.learner)
    }

    pub fn has_quorum(&self, life: Lives) -> bool {
        self.voters().filter(|voter| life(voter) == Life::Up).count() >= majority(self.voters().count())
    }

    fn connected(&self, life: Lives) -> usize {
        self.voters().filter(|voter| life(voter) != Life::Down).count()
    }

    fn find(&self, id: u64, life: Lives) -> Result<Entry, Refusal> {
        if !self.has_quorum(life) {
            return Err(Refusal::NoAnswer);
        }
        self.entries.iter().find(|entry| entry.id == id).copied().ok_or(Refusal::Done)
    }

    pub fn add_learner(&mut self, id: u64, place: u32, life: Lives) -> Result<(), Refusal> {
        let voters = self.voters().count();
        if !self.has_quorum(life) {
            Err(Refusal::NoAnswer)
        } else if voters > 1 && self.connected(life) < majority(voters + 1) {
            Err(Refusal::Unhealthy)
        } else if self.entries.iter().any(|entry| entry.place == place) {
            Err(Refusal::Done)
        } else if self.entries.iter().any(|entry| entry.learner) {
            Err(Refusal::TooManyLearners)
        } else {
            self.entries.push(Entry { id, place, learner: true, started: false });
            Ok(())
        }
    }

    /// A learner that caught up and then stopped still passes for one in sync.
    pub fn promote(&mut self, id: u64, life: Lives) -> Result<(), Refusal> {
        match self.find(id, life)? {
            Entry { learner: false, .. } => Err(Refusal::Done),
            Entry { started: false, .. } => Err(Refusal::NotInSync),
            _ => {
                self.entries.iter_mut().filter(|entry| entry.id == id).for_each(|entry| entry.learner = false);
                Ok(())
            }
        }
    }

    pub fn remove(&mut self, id: u64, life: Lives) -> Result<(), Refusal> {
        let target = self.find(id, life)?;
        let needed = majority(self.voters().count() - 1);
        if !target.learner && self.voters().filter(|voter| voter.started && voter.id != id).count() < needed {
            return Err(Refusal::NotEnoughStarted);
        }
        if !target.learner && life(&target) != Life::Down && self.connected(life) - 1 < needed {
            return Err(Refusal::Unhealthy);
        }
        self.entries.retain(|entry| entry.id != id);
        Ok(())
    }
}
