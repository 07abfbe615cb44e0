//! Whether members hold the same data, judged from their hashes at one revision.

use crate::api::MemberId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Digest {
    Of {
        hash: u32,
        compacted: i64,
    },
    /// It lacks the revision, although it has applied the whole log.
    Behind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Agreed,
    /// A majority agrees, and these do not.
    Odd(Vec<MemberId>),
    Split,
}

/// Nothing can be said if a compaction came between the members' hashes.
pub fn verdict(digests: &[(MemberId, Digest)]) -> Option<Verdict> {
    let mut compactions = digests
        .iter()
        .filter_map(|(_, digest)| if let Digest::Of { compacted, .. } = digest { Some(compacted) } else { None });
    let first = compactions.next()?;
    if compactions.any(|compacted| compacted != first) {
        return None;
    }
    let dissenters =
        |from: &Digest| digests.iter().filter(|(_, digest)| digest != from).map(|(id, _)| *id).collect::<Vec<_>>();
    let odd = digests.iter().map(|(_, digest)| dissenters(digest)).min_by_key(Vec::len)?;
    Some(match odd.len() {
        0 => Verdict::Agreed,
        count if digests.len() - count >= super::quorum(digests.len()) => Verdict::Odd(odd),
        _ => Verdict::Split,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_majority_can_outvote_a_member() {
        let of = |hash| Digest::Of { hash, compacted: 7 };
        let judge = |digests: &[Digest]| verdict(&(1..).map(MemberId).zip(digests.iter().copied()).collect::<Vec<_>>());
        assert_eq!(judge(&[of(1), of(1), of(1)]), Some(Verdict::Agreed));
        assert_eq!(judge(&[of(1), of(2), of(1)]), Some(Verdict::Odd(vec![MemberId(2)])));
        assert_eq!(judge(&[of(1), Digest::Behind, Digest::Behind]), Some(Verdict::Odd(vec![MemberId(1)])));
        assert_eq!(judge(&[of(1), of(2), of(3)]), Some(Verdict::Split));
        assert_eq!(judge(&[of(1), of(2)]), Some(Verdict::Split));
        assert_eq!(judge(&[of(1), of(1), Digest::Of { hash: 2, compacted: 8 }]), None);
    }
}
