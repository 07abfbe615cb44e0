//! The product as users meet it: installed by Helm, under its own RBAC, with real etcd. `make e2e` runs these.
//!
//! Most tests have a namespace and an operator of their own, and run side by side. Those under `whole_lab` disturb
//! nodes or install for all namespaces, so they run alone; their name sorts them last.

mod external;
mod footing;
mod founding;
mod harness;
mod health;
mod membership;
mod pd;
mod refusals;
mod whole_lab;
