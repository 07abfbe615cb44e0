//! Times the operator in the lab, beside floors that are measured in the same run. `make bench` runs it, and
//! `docs/performance.md` gives the method.

mod backups;
mod figures;
mod fleet;
mod floor;
mod footing;
mod gateway;
#[allow(dead_code, unused_imports, reason = "it is the end-to-end tests', which use more of it")]
#[path = "../../tests/e2e/harness/mod.rs"]
mod harness;
mod lifecycle;
mod subject;

const PARTS: [(&str, fn()); 9] = [
    ("start", lifecycle::start),
    ("faults", lifecycle::faults),
    ("rolling", lifecycle::rolling),
    ("plugin", footing::plugin),
    ("footing", footing::cut_off),
    ("gateway", gateway::run),
    ("backups", backups::run),
    ("watched", fleet::watched),
    ("managed", fleet::managed),
];

fn main() {
    let asked: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let names = PARTS.map(|(name, _)| name);
    assert!(asked.iter().all(|name| names.contains(&name.as_str())), "the parts are {names:?}");
    // Another operator has only the first two.
    let parts = &PARTS[..if subject::Subject::is_other() { 2 } else { PARTS.len() }];
    for (name, part) in parts.iter().filter(|(name, _)| asked.is_empty() || asked.iter().any(|asked| asked == name)) {
        println!("\n## {name}");
        part();
    }
}
